"""Labels: masks, whose pixels are labels, and shapes, which are drawn rather than painted."""

import io
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
from PIL import ImageOps

from lqdm_core.common.arrays import Array
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.common.media.drawing import PALETTE
from lqdm_core.common.media.photos import open_image

COLOUR = 1 << 24  # a code from here up is 0xRRGGBB; one below is an index or a grey level
VOID = 256  # index 255, where the palette itself shows that it is not white
MAX_COUNTED_CODES = 300  # more than any mask has: a photo that is taken for one has thousands
# What labels of the wrong form raise while they are parsed.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
MAX_RELATIVE = 1.1  # coordinates that run from 0 to 1 may overshoot the photo a little


def is_lossless(name: PurePath) -> bool:
    return name.suffix.lower() not in (".jpg", ".jpeg")


def read_mask_codes(data: bytes, name: str, colours: Collection[int] = ()) -> Array:
    """Returns H x W codes. A palette PNG gives indices, unless it shows only `colours`."""
    with open_image(io.BytesIO(data), name) as stored:
        image = ImageOps.exif_transpose(stored)
        indices = None
        if len(image.getbands()) == 1:
            indices = np.asarray(image).astype(np.int32).clip(0, COLOUR - 1)
            last_colour = (image.getpalette() or [])[3 * UNLABELLED :]
            if last_colour == PALETTE[UNLABELLED].tolist():
                indices[indices == UNLABELLED] = VOID
            if not (colours and image.mode in ("P", "L", "1")):
                return indices
        red, green, blue, alpha = np.asarray(image.convert("RGBA")).transpose(2, 0, 1)
    shown = COLOUR | (red.astype(np.int32) << 16) | (green.astype(np.int32) << 8) | blue
    listed = np.isin(shown, list(colours))
    if indices is not None:
        return shown if listed.all() else indices
    is_grey = (red == green) & (green == blue)
    codes = np.where(is_grey & ~listed, red, shown)
    return np.where(alpha == 0, 0, codes) if alpha.any() else codes


def read_first_channel(data: bytes, name: str) -> Array:
    """Returns H x W codes as LQDS's authors read them: the first channel, as stored."""
    with open_image(io.BytesIO(data), name) as image:
        return np.atleast_3d(np.asarray(image))[..., 0].astype(np.int32).clip(0, UNLABELLED)


def colour_code(red: int, green: int, blue: int) -> int:
    return COLOUR | (red << 16) | (green << 8) | blue


def describe_code(code: int) -> str:
    return f"colour #{code - COLOUR:06x}" if code >= COLOUR else f"id {code}"


def count_codes(codes: Array) -> dict[int, int]:
    """Returns how many pixels have each code."""
    if codes.max() > VOID:
        values, counts = np.unique(codes, return_counts=True)
    else:
        counts = np.bincount(codes.ravel())
        values = np.flatnonzero(counts)
        counts = counts[counts > 0]
    kept = slice(MAX_COUNTED_CODES)
    return dict(zip(values[kept].tolist(), counts[kept].tolist(), strict=True))


def recode(codes: Array, table: dict[int, int]) -> Array:
    """Returns H x W uint8 class ids. A code that the table lacks is unlabelled."""
    if codes.max() <= VOID:
        return np.array([table.get(code, UNLABELLED) for code in range(VOID + 1)], np.uint8)[codes]
    ids = np.full(codes.shape, UNLABELLED, np.uint8)
    for code, class_id in table.items():
        ids[codes == code] = class_id
    return ids


def same_shape(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Returns whether the smaller is the larger scaled down, but for rounding."""
    (height, width), (full_height, full_width) = sorted((one, other))
    return abs(height * full_width - width * full_height) < max(full_height, full_width)


def resized(labels: Array, size: tuple[int, ...], offset: float = 0.5) -> Array:
    """Returns them at `size`. Each pixel takes the label that lies `offset` of the way into it."""
    if labels.shape == size:
        return labels
    rows, columns = (
        ((np.arange(new) + offset) * old / new).astype(int)
        for old, new in zip(labels.shape, size, strict=True)
    )
    return labels[rows[:, None], columns]


# Labels that are drawn rather than painted: polygons, boxes, ellipses and run-length masks.


def cause_of(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


@dataclass(frozen=True)
class Polygons:
    code: int
    parts: list[Array]  # each N x 2
    relative: bool = False  # from 0 to 1 across the photo, and not in pixels
    is_box: bool = False

    def raster(self, height: int, width: int) -> Array:
        from pycocotools import mask as coco

        parts = [part * (width, height) if self.relative else part for part in self.parts]
        # pycocotools walks every edge point by point, so a wild coordinate exhausts memory.
        if not all((np.abs(part) <= 3 * max(height, width)).all() for part in parts):
            raise ValueError(
                "a polygon has a point far outside the photo, or one that is no number"
            )
        outlines = [part.ravel().tolist() for part in parts]
        return coco.decode(coco.merge(coco.frPyObjects(outlines, height, width))).astype(bool)


@dataclass(frozen=True)
class Runs:
    """Lengths of runs that are off and on by turns, through a window of the photo."""

    code: int
    counts: Array
    size: tuple[int, int]  # the window's height and width
    corner: tuple[int, int] | None = None  # its top and left; None for COCO's whole photo by column
    is_box = False

    def __post_init__(self) -> None:
        if (self.counts < 0).any() or sum(self.counts.tolist()) != self.size[0] * self.size[1]:
            raise ValueError("its RLE is cut short or damaged")

    def raster(self, height: int, width: int) -> Array:
        rows, columns = self.size
        if self.corner is None and self.size != (height, width):
            raise ValueError(f"an RLE is {columns} x {rows} for a photo of {width} x {height}")
        top, left = self.corner or (0, 0)
        if not (0 <= top < height and 0 <= left < width and rows * columns <= 4 * height * width):
            raise ValueError("a mask lies outside the photo")
        pixels = np.repeat(np.arange(len(self.counts)) % 2 == 1, self.counts)
        window = pixels.reshape(self.size, order="F" if self.corner is None else "C")
        mask = np.zeros((height, width), bool)
        mask[top : top + rows, left : left + columns] = window[: height - top, : width - left]
        return mask


Shape = Polygons | Runs


def polygon(code: int, points: Any) -> Polygons:
    return Polygons(code, [np.array(points, float).reshape(-1, 2)])


def is_stray_click(shape: Shape) -> bool:
    """Returns whether it has under three distinct corners, as one or two clicks leave behind."""
    return isinstance(shape, Polygons) and all(len(np.unique(p, axis=0)) < 3 for p in shape.parts)


def box(code: int, one: Any, other: Any, degrees: float = 0) -> Polygons:
    """Returns the box between two opposite corners, turned clockwise about its centre."""
    (left, top), (right, bottom) = np.array([one, other], float)
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    return Polygons(code, [_turned(corners, degrees)], is_box=True)


def ellipse(code: int, centre: Any, radii: Any, degrees: float = 0) -> Polygons:
    angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    circle = np.column_stack((np.cos(angles), np.sin(angles)))
    points = np.array(centre, float) + circle * np.array(radii, float)
    return Polygons(code, [_turned(points, degrees)])


def _turned(points: Array, degrees: float) -> Array:
    if not degrees:
        return points
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    centre = points.mean(axis=0)
    return centre + (points - centre) @ np.array([[cos, sin], [-sin, cos]])


def without_outlined_boxes(shapes: list[Shape]) -> list[Shape]:
    """Returns the shapes without the boxes that importers draw round polygons, and export."""
    polygons = [s for s in shapes if isinstance(s, Polygons) and not s.is_box]

    def outlined(shape: Shape) -> bool:
        return (
            isinstance(shape, Polygons)
            and shape.is_box
            and any(p.code == shape.code and _overlap(p, shape) > 0.5 for p in polygons)
        )

    return [shape for shape in shapes if not outlined(shape)]


def _overlap(one: Polygons, other: Polygons) -> float:
    """Returns the IoU of their bounding boxes."""
    points = [np.vstack(one.parts), np.vstack(other.parts)]
    lows = np.array([corners.min(axis=0) for corners in points])
    highs = np.array([corners.max(axis=0) for corners in points])
    with np.errstate(all="ignore"):
        intersection = (highs.min(axis=0) - lows.max(axis=0)).clip(0).prod()
        union = (highs - lows).prod(axis=1).sum() - intersection
        return float(intersection / union)
