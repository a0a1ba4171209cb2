"""The polygons of training/labels, as masks. That folder's README gives the format."""

from pathlib import Path

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.limits import UNLABELLED

LABELS = Path(__file__).parents[1] / "labels"
KINDS = SOLID, FLOOR, GLASS, DOORWAY, TOP, UNSURE, WET = range(7)
NAMES = ("solid", "floor", "glass", "doorway", "top", "unsure", "wet")
Shapes = list[tuple[int, Array]]


def read_outlines(source: str) -> dict[str, Shapes]:
    found: dict[str, Shapes] = {}
    for line in (LABELS / f"{source}.txt").read_text("utf-8").splitlines():
        photo, kind, *points = line.split()
        shapes = found.setdefault(photo, [])
        if kind != "none":
            shapes.append((NAMES.index(kind), np.array([p.split(",") for p in points], float)))
    return found


def paint(shapes: Shapes, height: int, width: int) -> Array:
    """Returns the kind of each pixel, as height x width."""
    kinds = np.zeros((height, width), np.uint8)
    for kind, points in shapes:
        corners = (points * (width, height) / 1000 - 0.5).round().astype(np.int32)
        cv2.fillPoly(kinds, [corners], (kind,))
    return kinds


def mask_of(kinds: Array, *marked: int) -> Array:
    return np.where(kinds == UNSURE, UNLABELLED, np.isin(kinds, marked)).astype(np.uint8)
