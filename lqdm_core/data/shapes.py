"""Labels that are drawn rather than painted: polygons, boxes, ellipses and run-length masks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lqdm_core.arrays import Array

# What labels of the wrong form raise while they are parsed.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
MAX_RELATIVE = 1.1  # coordinates that run from 0 to 1 may overshoot the photo a little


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
