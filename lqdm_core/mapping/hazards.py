"""Confirmed cells, grouped into hazards that keep their ids."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.poses import move_xy
from lqdm_core.mapping.layer import HazardLayer

NEIGHBOURS = cells.disc(2.3)[cells.disc(2.3) > 0]  # a gap of one cell does not split a hazard


@dataclass(frozen=True)
class Hazard:
    """In the odometry frame, in metres, without the margin."""

    id: int
    layer: str  # "liquid" or "glass"
    class_name: str
    area: float
    centre: tuple[float, float]
    outline: list[tuple[float, float]]


def group(memory: HazardLayer, rows: Array, new_ids: Iterator[int]) -> list[Array]:
    """Split these rows into hazards, and give each its id.

    When hazards merge, the oldest id lives on. When one splits, its largest part keeps it.
    """
    keys, ids = memory.keys[rows], memory.cells["hazard"]
    if not len(keys):
        return []
    index, found = cells.find(keys, keys[:, None] + NEIGHBOURS)
    links = coo_matrix((found[found], (np.nonzero(found)[0], index[found])), (len(keys),) * 2)
    labels = connected_components(links, directed=False)[1]
    parts = np.split(rows[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))[:-1])
    taken = {0}
    for part in sorted(parts, key=len, reverse=True):
        free = set(ids[part].tolist()) - taken
        ids[part] = chosen = min(free) if free else next(new_ids)
        taken.add(chosen)
    return parts


@dataclass
class Describer:
    class_names: list[str]
    resolution: float
    odom_from_memory: Array

    def __call__(self, layer: str, memory: HazardLayer, rows: Array) -> Hazard:
        keys = memory.keys[rows]
        centre = cells.centres(keys, self.resolution).mean(axis=0)
        points = move_xy(
            self.odom_from_memory, np.vstack((centre, _outline(keys) * self.resolution))
        )
        middle, *outline = [(x, y) for x, y in points.round(4).tolist()]
        name = self.class_names[np.bincount(memory.cells["class_id"][rows]).argmax()]
        area = round(len(rows) * self.resolution**2, 6)
        return Hazard(int(memory.cells["hazard"][rows[0]]), layer, name, area, middle, outline)


def _outline(keys: Array) -> Array:
    picture, _ = cells.picture(keys, border=2)
    # Pixels now stand for the corners of cells, so the contour runs round them, not through them.
    corners = cv2.dilate(picture, np.ones((2, 2), np.uint8), anchor=(1, 1))
    contours, _ = cv2.findContours(corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return max(contours, key=len)[:, 0, ::-1] + cells.unpack(keys).min(axis=0) - 2
