"""A model's masks with their photos, as a dataset to correct and train on."""

import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.files import Write
from lqdm_core.common.limits import LAYER_FOLDERS
from lqdm_core.common.media.drawing import palette_png
from lqdm_core.common.media.photos import jpeg

MIN_AREA_PIXELS = 4  # a speck or pinhole under this cannot be picked up in an editor
TOLERANCE_PIXELS = 0.75  # takes the steps out of an outline, and leaves few points to drag

NOTE_FILE = "MODEL_LABELLED.txt"
PLACES = ("images", "annotations", NOTE_FILE, *LAYER_FOLDERS.values())  # all that it writes
NOTE = """Model-labelled: these labels were made by a model, and no person has checked them.
Correct them before you train on them: either paint the masks, whose pixel values are class ids in
the order of classes.txt, or import images/ and a file of annotations/ into CVAT or Label Studio.
"""


class CocoWriter:
    """One layer's COCO polygons, the one form that both CVAT and Label Studio import.

    Category ids are the class ids.
    """

    def __init__(self, class_names: list[str]) -> None:
        self._categories = dict(list(enumerate(class_names))[1:])
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def add(self, file_name: str, labels: Array) -> None:
        image_id = len(self._images) + 1
        height, width = labels.shape
        self._images.append(
            {"id": image_id, "file_name": file_name, "width": width, "height": height}
        )
        for class_id in sorted(self._categories.keys() & set(np.unique(labels).tolist())):
            for points in outlines(labels == class_id):
                low, high = points.min(axis=0), points.max(axis=0)
                self._annotations.append(
                    {
                        "id": len(self._annotations) + 1,
                        "image_id": image_id,
                        "category_id": class_id,
                        "segmentation": [points.ravel().tolist()],
                        "bbox": [*low.tolist(), *(high - low).tolist()],
                        "area": cv2.contourArea(points),
                        "iscrowd": 0,
                    }
                )

    def text(self) -> str:
        document = {
            "info": {"description": "model-labelled by lqdm_ros: no person has checked it"},
            "licenses": [],
            "categories": [
                {"id": class_id, "name": name, "supercategory": ""}
                for class_id, name in self._categories.items()
            ],
            "images": self._images,
            "annotations": self._annotations,
        }
        return json.dumps(document | {"lqdm_checksum": _checksum(document)}) + "\n"


def is_uncorrected(document: dict[str, Any]) -> bool:
    """Returns whether it is ours and untouched, and so says no more than the masks beside it."""
    return "lqdm_checksum" in document and document["lqdm_checksum"] == _checksum(document)


def _checksum(document: dict[str, Any]) -> int:
    labels = [document.get(key) for key in ("categories", "images", "annotations")]
    return zlib.crc32(json.dumps(labels, sort_keys=True).encode())


def outlines(mask: Array) -> Iterator[Array]:
    """Yields N x 2 points round each region, along the pixels' edges."""
    # A pixel's corner belongs to the region if any of the four pixels round it does.
    padded = np.pad(mask, 1)
    corners = padded[1:, 1:] | padded[1:, :-1] | padded[:-1, 1:] | padded[:-1, :-1]
    contours, tree = cv2.findContours(
        corners.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    regions: dict[int, list[Array]] = {}
    for index in sorted(range(len(contours)), key=lambda index: tree[0, index, 3]):  # holes last
        parent = int(tree[0, index, 3])
        points = cv2.approxPolyDP(contours[index], TOLERANCE_PIXELS, closed=True)[:, 0]
        if cv2.contourArea(points) < MIN_AREA_PIXELS:
            continue
        if parent < 0:
            regions[index] = [points]
        elif parent in regions:
            regions[parent].append(points)
    for outline, *holes in regions.values():
        for hole in holes:
            outline = _cut_to(outline, hole)
        yield outline


def _cut_to(outline: Array, hole: Array) -> Array:
    """Returns the outline joined to the hole by a slit of no width: COCO polygons have no holes."""
    at = int(np.linalg.norm(outline - hole[0], axis=1).argmin())
    return np.vstack((outline[: at + 1], hole, hole[:1], outline[at:]))


class DatasetWriter:
    """Writes images/, each layer's masks and, when closed, each layer's COCO file.

    `write` is `files.writer_into(folder)`, or anything like it. `class_names` is by layer.
    """

    def __init__(self, write: Write, class_names: Mapping[str, list[str]]) -> None:
        self._write = write
        self._class_names = class_names
        self._coco = {layer: CocoWriter(names) for layer, names in class_names.items()}
        self.count = 0

    def add(self, name: str, rgb: Array, masks: Mapping[str, Array]) -> None:
        """Writes a photo and its masks, by layer. `name` has no suffix, and may hold folders."""
        if not self.count:
            self._write(NOTE_FILE, NOTE.encode())
            for layer, names in self._class_names.items():
                self._write(f"{LAYER_FOLDERS[layer]}/classes.txt", "\n".join([*names, ""]).encode())
        self._write(f"images/{name}.jpg", jpeg(rgb, 95))
        write_masks(self._write, name, masks)
        for layer, labels in masks.items():
            self._coco[layer].add(f"{name}.jpg", labels)
        self.count += 1

    def close(self) -> None:
        if not self.count:
            return
        for layer, coco in self._coco.items():
            self._write(f"annotations/instances_{layer}.json", coco.text().encode())


def write_masks(write: Write, name: str, masks: Mapping[str, Array]) -> None:
    """Writes each as a palette PNG of class ids, in its layer's folder."""
    for layer, labels in masks.items():
        write(f"{LAYER_FOLDERS[layer]}/{name}.png", palette_png(labels))
