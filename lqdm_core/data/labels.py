"""One photo's labels: a mask picture, YOLO lines or COCO annotations."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ImageOps

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.limits import MAX_CLASSES, UNLABELLED
from lqdm_core.media.photos import open_image

COLOUR = 1 << 24  # a code from here up is 0xRRGGBB; one below is an index or a grey level


def read_mask_codes(data: bytes, name: str) -> Array:
    """H x W codes. A palette PNG gives its indices, never its colours."""
    with open_image(io.BytesIO(data), name) as stored:
        image = ImageOps.exif_transpose(stored)
        if len(image.getbands()) == 1:
            return np.asarray(image).astype(np.int32).clip(0, COLOUR - 1)
        red, green, blue, alpha = np.asarray(image.convert("RGBA")).transpose(2, 0, 1)
    colours = COLOUR | red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
    codes = np.where((red == green) & (green == blue), red, colours)
    return np.where(alpha == 0, 0, codes) if alpha.any() else codes


def colour_code(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else COLOUR | red << 16 | green << 8 | blue


def describe_code(code: int) -> str:
    return f"colour #{code - COLOUR:06x}" if code >= COLOUR else f"id {code}"


@dataclass(frozen=True)
class Shape:
    """A labelled polygon or box. `points` are N x 2, from 0 to 1 across the photo."""

    code: int
    points: Array
    is_box: bool = False

    def raster(self, height: int, width: int) -> Array:
        return _coco_mask([(self.points * (width, height)).ravel().tolist()], height, width)


def parse_yolo(text: str, name: str) -> list[Shape]:
    """YOLO's class n becomes code n + 1, as 0 is background."""
    shapes = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        where = f"{name}, line {number}"
        try:
            class_id, *rest = (float(word) for word in line.split())
        except ValueError as error:
            raise LqdmError(f"{where}: expected numbers separated by spaces") from error
        if not (class_id.is_integer() and 0 <= class_id < MAX_CLASSES - 1):
            raise LqdmError(f"{where}: unknown class id {line.split()[0]}")
        if len(rest) < 4 or len(rest) % 2:
            raise LqdmError(
                f"{where}: expected a box (4 numbers) or a polygon (3 or more x y pairs)"
            )
        points = np.reshape(rest, (-1, 2))
        if not ((points >= -0.1) & (points <= 1.1)).all():
            raise LqdmError(f"{where}: coordinates must run from 0 to 1, not in pixels")
        if len(rest) == 4:
            points = points[0] + points[1] * [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]]
        shapes.append(Shape(int(class_id) + 1, points, is_box=len(rest) == 4))
    return shapes


def coco_regions(
    annotations: list[dict[str, Any]], codes: dict[Any, int], height: int, width: int, name: str
) -> list[tuple[int, Array]]:
    """Each annotation's code and boolean mask, largest first so that small ones stay on top."""
    regions = []
    for annotation in annotations:
        try:
            category = annotation["category_id"]
            if category not in codes:
                raise ValueError(f"unknown category id {category}")
            if not annotation.get("segmentation"):
                raise ValueError("it has no segmentation; export polygons or masks, not boxes")
            regions.append((codes[category], _coco_mask(annotation["segmentation"], height, width)))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise LqdmError(f"{name}, annotation {annotation.get('id')}: {error}") from error
    return sorted(regions, key=lambda region: -np.count_nonzero(region[1]))


def _coco_mask(segmentation: Any, height: int, width: int) -> Array:
    from pycocotools import mask as coco

    if isinstance(segmentation, list):
        polygons = [np.array(polygon, float).reshape(-1, 2) for polygon in segmentation]
        # pycocotools walks every edge point by point, so a wild coordinate exhausts memory.
        if not all((np.abs(polygon) <= 3 * max(height, width)).all() for polygon in polygons):
            raise ValueError("a polygon lies far outside the photo")
        outlines = [polygon.ravel().tolist() for polygon in polygons if len(polygon) >= 3]
        if not outlines:
            return np.zeros((height, width), bool)
        return coco.decode(coco.merge(coco.frPyObjects(outlines, height, width))).astype(bool)
    if list(segmentation["size"]) != [height, width]:
        raise ValueError(f"its RLE is {segmentation['size']} for a photo of {[height, width]}")
    if isinstance(segmentation["counts"], list):
        if sum(segmentation["counts"]) != height * width:
            raise ValueError("its RLE does not cover the photo")
        segmentation = coco.frPyObjects(segmentation, height, width)
    return coco.decode(segmentation).astype(bool)


def recode(codes: Array, table: dict[int, int]) -> Array:
    """Codes to uint8 class ids."""
    if codes.max() < 256:
        return np.array([table.get(code, UNLABELLED) for code in range(256)], np.uint8)[codes]
    ids = np.full(codes.shape, UNLABELLED, np.uint8)
    for code, class_id in table.items():
        ids[codes == code] = class_id
    return ids
