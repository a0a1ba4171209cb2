"""Confirmed cells, grouped into hazards."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.poses import is_identity, move_xy

NEIGHBOURS = cells.disc(2.3)[cells.disc(2.3) > 0]  # a gap of one cell does not split a hazard


@dataclass(frozen=True)
class Hazard:
    """In metres, without the margin."""

    id: int
    layer: str  # "liquid" or "glass"
    class_name: str
    area: float
    centre: tuple[float, float]
    outline: list[tuple[float, float]]


@dataclass(frozen=True, eq=False)
class HazardRecord:
    """One hazard as its site keeps it, in the site's memory frame. A change makes a new record."""

    id: int
    layer: str
    class_name: str
    resolution: float
    keys: Array
    cells: Array  # of layer.CELL
    seen: float  # on the site's clock
    since: int  # the stamp at which it was confirmed
    largest: float = 0.0  # its area at the most, before any mopping
    reports: tuple[int, ...] = ()  # the parts of a spill share one, and a merged spill has several
    dismissed: bool = False
    seen_again: bool = False  # since it was dismissed
    is_guess: bool = False  # a copy that went with a robot that may have been carried off

    @property
    def area(self) -> float:
        return round(len(self.keys) * self.resolution**2, 6)

    @property
    def points(self) -> Array:
        return cells.centres(self.keys, self.resolution)

    @cached_property
    def shape(self) -> Array:
        """N x 2: its centre, and then its outline."""
        picture, _ = cells.picture(self.keys, border=2)
        # Pixels now stand for the corners of cells, so the contour runs round them.
        corners = cv2.dilate(picture, np.ones((2, 2), np.uint8), anchor=(1, 1))
        contours, _ = cv2.findContours(corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        outline = max(contours, key=len)[:, 0, ::-1] + cells.unpack(self.keys).min(axis=0) - 2
        return np.vstack((self.points.mean(axis=0), outline * self.resolution))

    def described(self, frame_from_memory: Array) -> Hazard:
        centre, *outline = map(tuple, move_xy(frame_from_memory, self.shape).round(4).tolist())
        return Hazard(self.id, self.layer, self.class_name, self.area, centre, outline)

    def moved(self, shift: Array, resolution: float | None = None) -> "HazardRecord":
        resolution = resolution or self.resolution
        if resolution == self.resolution and is_identity(shift):
            return self
        keys, source = cells.moved(self.keys, self.resolution, shift, resolution)
        return replace(self, resolution=resolution, keys=keys, cells=self.cells[source])


def connected_parts(keys: Array) -> list[Array]:
    """The indices of each hazard's cells among the sorted `keys`, the largest hazard first."""
    if not len(keys):
        return []
    index, found = cells.find(keys, keys + NEIGHBOURS[:, None])
    links = coo_matrix((found[found], (np.nonzero(found)[1], index[found])), (len(keys),) * 2)
    labels = connected_components(links, directed=False)[1]
    parts = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return sorted(parts, key=len, reverse=True)
