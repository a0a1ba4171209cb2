"""A hazard: a patch of floor or a line along it, with one state and one class."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.poses import is_identity, move_xy

SAME_RANGE_M = 0.1  # a look must be this much nearer to be the better one


class State(str, Enum):
    """Every state gets the same looks. Only the cost differs."""

    ACTIVE = "active"
    EXPIRED = "expired"  # free to the planner, and barred by the guard
    DISMISSED = "dismissed"  # free to both


class Cells(NamedTuple):
    """N cells in the anchor frame, each with what its nearest look showed."""

    keys: Array = cells.NONE
    sight: Array = np.empty((0, 2))  # from the camera to the cell, m
    floor_margin: Array = np.empty(0)  # how far inside the floor mask it lay
    detail: Array = np.empty((0, 2))  # of the floor beside it, and the noise; NaN if unknown
    farthest: Array = np.empty(0)  # the longest range of all its looks
    clean_for: Array = np.empty(0)  # seconds of clean looks since it was last marked
    looked: Array = np.empty(0)  # when it was last marked or clean, on the site's clock

    @property
    def ranges(self) -> Array:
        return np.hypot(self.sight[:, 0], self.sight[:, 1])

    def where(self, chosen: Array) -> "Cells":
        return Cells(*(column[chosen] for column in self))

    @classmethod
    def joined(cls, parts: Iterable["Cells"]) -> "Cells":
        """Returns the parts laid end to end."""
        return cls(*map(np.concatenate, zip(cls(), *parts, strict=True)))

    @classmethod
    def union(cls, parts: Iterable["Cells"]) -> "Cells":
        """Returns each cell once, sorted. Its nearest look wins, or else the earliest part's."""
        every = cls.joined(parts)
        order = np.lexsort((np.round(every.ranges / SAME_RANGE_M), every.keys))
        first = np.unique(every.keys[order], return_index=True)[1]
        if not len(first):
            return every
        farthest = np.maximum.reduceat(every.farthest[order], first)
        return every.where(order[first])._replace(farthest=farthest)


class Shape:
    """What is worked out from a hazard's cells, and kept until they change."""

    def __init__(self, keys: Array, resolution: float) -> None:
        self.keys = keys
        self.resolution = resolution
        self.points = cells.centres(keys, resolution)
        self.area = round(len(keys) * resolution**2, 6)
        self._grown: dict[float, Array] = {}

    def grown(self, margin_m: float) -> Array:
        """Returns the sorted keys of the cells within that margin."""
        if margin_m not in self._grown:
            self._grown[margin_m] = cells.grow(self.keys, margin_m / self.resolution + 1e-6)
        return self._grown[margin_m]

    @cached_property
    def centre(self) -> Array:
        return self.points.mean(axis=0)

    @cached_property
    def outline(self) -> Array:
        """N x 2 corners, in metres."""
        picture, _ = cells.picture(self.keys, border=2)
        # Pixels now stand for the corners of cells, so the contour runs round them.
        corners = cv2.dilate(picture, np.ones((2, 2), np.uint8), anchor=(1, 1))
        contours, _ = cv2.findContours(corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        points = np.concatenate(contours)
        contour = points if len(contours) == 1 else cv2.convexHull(points)
        first_cell = cells.unpack(self.keys).min(axis=0) - 2
        return (contour[:, 0, ::-1] + first_cell) * self.resolution


@dataclass(frozen=True)
class HazardSummary:
    """A hazard as it is published: in metres, and without the margin."""

    id: int
    layer: str  # "liquid" or "glass"
    class_name: str
    area: float
    centre: tuple[float, float]
    outline: list[tuple[float, float]]


@dataclass(eq=False)
class Hazard:
    id: int
    layer: str
    class_name: str
    resolution: float
    cells: Cells  # sorted
    seen: float  # on the site's clock
    state: State = State.ACTIVE
    reports: tuple[int, ...] = ()  # parts and copies share one, and a merged hazard has several
    former_reports: tuple[int, ...] = ()  # those that it held when it expired
    class_shares: dict[str, float] = field(default_factory=dict)  # of the votes of its looks
    largest_area: float = 0.0  # before any mopping, m2
    largest_detection: float = 0.0  # in one mask, m2
    was_expired: bool = False  # and has not been detected since
    seen_by: int = 0  # a bit for each camera that has detected it
    missed_by: int = 0  # and for each that has not, and called it clean while another saw it
    # See `doubt.py` for these four.
    odometer: float = -math.inf
    doubt: int = 0
    is_copy: bool = False
    lapses: bool = False
    _shape: Shape | None = field(default=None, repr=False)

    @property
    def shape(self) -> Shape:
        keys = self.cells.keys
        if not (
            self._shape and (self._shape.keys is keys or np.array_equal(self._shape.keys, keys))
        ):
            self._shape = Shape(keys, self.resolution)
        return self._shape

    @property
    def is_active(self) -> bool:
        return self.state is State.ACTIVE

    def summary(self, frame_from_anchor: Array) -> HazardSummary:
        shape = self.shape
        points = move_xy(frame_from_anchor, np.vstack((shape.centre, shape.outline)))
        centre, *outline = map(tuple, points.round(4).tolist())
        return HazardSummary(self.id, self.layer, self.class_name, shape.area, centre, outline)

    def copy(self) -> "Hazard":
        return replace(self, cells=Cells.joined([self.cells]))

    def moved(self, shift: Array, resolution: float | None = None) -> "Hazard":
        """Returns a copy after a rigid move, on a grid of that resolution."""
        resolution = resolution or self.resolution
        if resolution == self.resolution and is_identity(shift):
            return self.copy()
        keys, source = cells.moved(self.cells.keys, self.resolution, shift, resolution)
        own = self.cells.where(source)
        own = own._replace(keys=keys, sight=own.sight @ shift[:2, :2].T)
        return replace(self, resolution=resolution, cells=own, _shape=None)
