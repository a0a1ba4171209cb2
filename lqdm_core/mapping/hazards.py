"""Confirmed cells, grouped into hazards that keep their ids."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from lqdm_core.arrays import Array
from lqdm_core.mapping import cells
from lqdm_core.mapping.memory import Memory

NEIGHBOURS = cells.disc(2.3)[cells.disc(2.3) > 0]  # a gap of one cell does not split a hazard


@dataclass(frozen=True)
class Hazard:
    """In the map frame, in metres, without the margin."""

    id: int
    layer: str  # "liquid" or "glass"
    class_name: str
    area: float
    centre: tuple[float, float]
    outline: list[tuple[float, float]]


def group(
    memory: Memory, layer: str, class_names: list[str], resolution: float, new_ids: Iterator[int]
) -> list[Hazard]:
    """When hazards merge, the oldest id lives on. When one splits, its largest part keeps it."""
    rows = np.flatnonzero(memory.confirmed)
    keys, ids = memory.keys[rows], memory.cells["hazard"]
    if not len(keys):
        return []
    index, found = cells.find(keys, keys[:, None] + NEIGHBOURS)
    links = coo_matrix((found[found], (np.nonzero(found)[0], index[found])), (len(keys),) * 2)
    labels = connected_components(links, directed=False)[1]
    parts = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])

    hazards: dict[int, Hazard] = {}
    for part in sorted(parts, key=len, reverse=True):
        free = set(ids[rows[part]].tolist()) - {0} - hazards.keys()
        ids[rows[part]] = chosen = min(free) if free else next(new_ids)
        name = class_names[np.bincount(memory.cells["kind"][rows[part]]).argmax()]
        x, y = cells.centres(keys[part], resolution).mean(axis=0).round(4).tolist()
        area = round(len(part) * resolution**2, 6)
        hazards[chosen] = Hazard(
            chosen, layer, name, area, (x, y), _outline(keys[part], resolution)
        )
    return sorted(hazards.values(), key=lambda hazard: hazard.id)


def _outline(keys: Array, resolution: float) -> list[tuple[float, float]]:
    picture, _ = cells.picture(keys, border=2)
    # Pixels now stand for the corners of cells, so the contour runs round them, not through them.
    corners = cv2.dilate(picture, np.ones((2, 2), np.uint8), anchor=(1, 1))
    contours, _ = cv2.findContours(corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    ring = max(contours, key=len)[:, 0, ::-1] + cells.unpack(keys).min(axis=0) - 2
    return [(x, y) for x, y in (ring * resolution).round(4).tolist()]
