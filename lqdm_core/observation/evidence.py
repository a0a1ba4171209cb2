"""The one place that decides what a picture says of a cell: hazard, clean, or nothing.

An empty hazard mask proves nothing, since a wall, a person and a black picture all give one. So a
cell is clean only by its *footing*: how plainly the picture shows floor there. A footing of 0 is
the edge of the floor mask, and 1 lies as far inside it as a model's edges stray.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_view import OBJECT_HEIGHT_M, OBJECT_HEIGHT_PER_M, FloorView, Pixels

EDGE_ERROR = 10 / 640  # of the picture's long side
FOOTING_SIDE = 320
NO_FOOTING, AT_AN_OBJECT, PRESUMED, PLAIN = -2.0, 0.5, 1.0, 2.0
LEAST_FLOOR = 0.05  # a floor mask with less may have failed, and is trusted only to clear
RANGE_SLACK_M, ALWAYS_IN_RANGE_M = 0.3, 1.5


class Looks(NamedTuple):
    """Sorted cells, with the distance and the footing of each."""

    keys: Array = cells.NONE
    ranges: Array = np.empty(0)
    footing: Array = np.empty(0)

    def where(self, chosen: Array) -> "Looks":
        return Looks(*(column[chosen] for column in self))


@dataclass
class Evidence:
    """What one mask says. Every other cell is unknown."""

    marked: Looks = field(default_factory=Looks)
    classes: Array = field(default_factory=cells.NONE.copy)  # the mask's id at each marked cell
    clean: Looks = field(default_factory=Looks)
    guessed: Array = field(default_factory=cells.NONE.copy)  # marked, though the place was not seen
    held: Array = field(default_factory=cells.NONE.copy)  # out of view, and known to be still there
    misplaced: Array = field(default_factory=cells.NONE.copy)  # now seen, from nearer, a little off


def would_show(clean: Looks, farthest: Array, best_footing: Array) -> Array:
    """Which looks would have shown a hazard that was seen from that far, on that footing.

    A hazard seen at the floor's edge, as against a wall, can never have a better footing.
    """
    in_range = clean.ranges <= np.maximum(farthest + RANGE_SLACK_M, ALWAYS_IN_RANGE_M)
    needed = np.interp(best_footing, (-1.5, -1, -0.5, 0, 1, PLAIN), (0, -1, -1, 0, 0, 1))
    return np.asarray(in_range & (clean.footing >= needed))


class FloorMask:
    def __init__(self, is_floor: Array) -> None:
        self._is_floor = is_floor

    @cached_property
    def is_plausible(self) -> bool:
        return cv2.countNonZero(self._is_floor) >= LEAST_FLOOR * self._is_floor.size

    @cached_property
    def footing(self) -> Array:
        step = max(max(self._is_floor.shape) // FOOTING_SIDE, 1)
        small = np.ascontiguousarray(self._is_floor[step // 2 :: step, step // 2 :: step])
        # Pinholes, joints and door tracks are floor too.
        small = cv2.morphologyEx(
            small if small.size else self._is_floor, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)
        )
        inside, outside = (
            cv2.distanceTransform(side, cv2.DIST_L1, 3, dstType=cv2.CV_8U)
            for side in (small, 1 - small)
        )
        pixels = cv2.subtract(inside, outside, dtype=cv2.CV_32F)
        return np.clip(pixels / np.float32(EDGE_ERROR * max(small.shape)), NO_FOOTING, PLAIN)


@dataclass
class Sight:
    """All that is known about one picture, beside the hazard mask itself."""

    view: FloorView
    floor: FloorMask | None = None
    depth: Array | None = None
    can_clear: bool = True  # not if the picture is in doubt, or what tells floor apart is missing

    def hidden(self, offsets: Array) -> Array:
        """Where depth shows an object. Missing depth hides nothing, and nor does a reflection."""
        if self.depth is None:
            return np.zeros(len(offsets), bool)
        return self.view.rise(offsets, self.depth) > 1

    def look(self, keys: Array, offsets: Array, pixels: Pixels) -> tuple[Looks, Array, Array]:
        """How these cells show, which are hidden, and which could count as clean."""
        ranges = np.hypot(*offsets.T)
        rise = np.zeros(len(keys)) if self.depth is None else self.view.rise(offsets, self.depth)
        hidden = rise > 1
        usable = pixels.in_view & ~hidden & self.can_clear
        if self.floor is not None:
            footing = pixels.read(self.floor.footing, NO_FOOTING)
        elif self.depth is not None:
            footing = self._footing_by_depth(offsets, ranges)
            usable &= np.isfinite(rise)
        else:
            footing = np.full(len(keys), PRESUMED)
        return Looks(keys, ranges, footing), hidden, usable

    def _footing_by_depth(self, offsets: Array, ranges: Array) -> Array:
        """The lowest part of a wall passes for floor. It shows as a wall a little higher up."""
        share = 1.3 * (OBJECT_HEIGHT_M + OBJECT_HEIGHT_PER_M * ranges) / self.view.height
        beyond = offsets / (1 - np.minimum(share, 0.8))[:, None]
        return np.where(self.hidden(beyond), AT_AN_OBJECT, PLAIN)
