"""Tells a drink on a table from a spill, by how views disagree about where it is.

Liquid at height h, seen from height H, is drawn on the floor behind itself. As the camera moves
by d, that drawing keeps its shape and slides by -d * h / (H - h). A real spill does not slide.
"""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.mapping import cells
from lqdm_core.mapping.floor import FloorView
from lqdm_core.mapping.memory import Observation

VIEW_SPACING_M = 0.06
BASELINES_M = (
    0.12,
    0.24,
)  # both earlier views must agree, which one jolt of the camera cannot fake
# Errors in odometry or mounting also make spills slide, but less than this.
LOWEST_TABLE_M, LEAST_SLIDE, MOST_SLIDE = 0.3, 0.4, 8.0
MATCH, BETTER_BY = 0.5, 0.3  # in IoU
MOST_BLOBS, MOST_SAMPLES = 12, 120


class _Sighting(NamedTuple):
    origin: Array
    time: float
    keys: Array
    blobs: Array  # per key
    areas: Array  # per blob


class ParallaxFilter:
    """For one camera."""

    def __init__(self) -> None:
        self._earlier: deque[_Sighting] = deque(maxlen=12)

    def apply(
        self, seen: Observation, view: FloorView, now: float, resolution: float
    ) -> Observation:
        current = _Sighting(view.origin, now, seen.marked, *_blobs(seen.marked))
        moves = [(view.origin - old.origin) / resolution for old in self._earlier]
        lengths = np.array([np.hypot(*move) * resolution for move in moves])
        chosen = [np.flatnonzero(lengths >= baseline)[-1:] for baseline in BASELINES_M]
        raised, trails = np.zeros(len(seen.marked), bool), [cells.NONE]
        if view.height > LOWEST_TABLE_M and all(map(len, chosen)):
            views = [(self._earlier[index[0]], moves[index[0]]) for index in chosen]
            least = max(LEAST_SLIDE, LOWEST_TABLE_M / (view.height - LOWEST_TABLE_M))
            for blob in np.argsort(-current.areas)[:MOST_BLOBS]:
                inside = current.blobs == blob
                if slide := _slide(seen.marked[inside], views, least):
                    raised |= inside
                    path = np.linspace(0, slide, 40)[:, None, None] * np.array(moves)
                    shifts = cells.union(_key(path.reshape(-1, 2)))
                    trails.append(seen.marked[inside][:, None] + shifts)
        since = self._earlier[0].time if self._earlier else now
        if not len(lengths) or lengths[-1] >= VIEW_SPACING_M:
            self._earlier.append(current)
        if not raised.any():
            return seen
        return replace(
            seen,
            marked=seen.marked[~raised],
            classes=seen.classes[~raised],
            refuted=np.setdiff1d(cells.grow(cells.union(*trails), 1.5), seen.marked[~raised], True),
            refuted_since=since,
        )


def _slide(blob: Array, views: list[tuple[_Sighting, Array]], least: float) -> float | None:
    """The slide per unit of camera motion that explains the blob far better than none does."""
    far, far_move = views[-1]
    if not all(len(old.keys) for old, _ in views):
        return None
    standing = _overlap(blob, far, np.zeros((1, 2)))[0]
    slides = np.arange(least, MOST_SLIDE, 0.7 / np.hypot(*far_move))
    if standing > 1 - BETTER_BY or not len(slides):
        return None
    fits = np.minimum(*(_overlap(blob, old, slides[:, None] * move) for old, move in views))
    return float(slides[fits.argmax()]) if fits.max() >= max(MATCH, standing + BETTER_BY) else None


def _overlap(blob: Array, old: _Sighting, shifts: Array) -> Array:
    """Per shift (in cells), the IoU of the shifted blob with the earlier blobs that it meets."""
    sample = blob[:: 1 + len(blob) // MOST_SAMPLES]
    index, found = cells.find(old.keys, _key(shifts)[:, None] + sample)
    shared = found.mean(axis=1) * len(blob)
    other = (old.areas[old.blobs[index]] * found).max(axis=1)
    return shared / (len(blob) + np.maximum(other - shared, 0))


def _key(shifts: Array) -> Array:
    return cells.pack(*shifts.round().astype(np.int64).T)


def _blobs(keys: Array) -> tuple[Array, Array]:
    if not len(keys):
        return cells.NONE, cells.NONE
    picture, (i, j) = cells.picture(keys)
    blobs = cv2.connectedComponents(picture)[1][i, j] - 1
    return blobs, np.bincount(blobs)
