"""Whether the floor's detail can be seen round a cell. Other light is not a worse look.

A hazard's own pixels are left out, since mopping a spill or opening a door changes those.
"""

from functools import cached_property

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_view import Pixels
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.sensors.picture_check import TILES

DETAIL_KEPT = 0.52  # another viewpoint may leave only 0.55 of it, and a blur of 3 px under 0.5
MOST_NOISE = 0.008  # as a share of the brightness: more would hide a faint spill's edge
FINE = 4  # places per tile, each way, at which hazards are looked for


class FloorDetail:
    """Of one frame, in which the map holds the cells `known`."""

    def __init__(self, frame: SyncedFrame, known: Array, resolution: float) -> None:
        self._frame = frame
        self._known = known
        self._resolution = resolution

    def is_as_good(self, keys: Array, then: Array) -> bool:
        """Returns whether it shows these cells as well as the looks that found them did."""
        both = np.hstack((self.at(keys), then))
        both = both[np.isfinite(both).all(axis=1)]
        if not len(both):
            return True
        detail, noise, detail_then, noise_then = np.median(both, axis=0)
        if noise > max(MOST_NOISE, detail, noise_then / DETAIL_KEPT):
            return False
        if detail_then < DETAIL_KEPT * noise_then:  # a plain floor has none to lose
            return True
        may_be_hidden = max(noise - noise_then, 0)
        return bool(np.hypot(detail, may_be_hidden) >= DETAIL_KEPT * detail_then)

    def at(self, keys: Array) -> Array:
        """Returns N x 2: the floor's detail and the picture's noise beside each cell, or NaN."""
        if self._frame.tiles is None or not len(keys):
            return np.full((len(keys), 2), np.nan)
        positions = self._frame.view.nearest_in_view(self._offsets(keys))
        return Pixels(positions, np.ones(len(keys), bool)).read(self._by_tile, np.nan)

    def _offsets(self, keys: Array) -> Array:
        return cells.centres(keys, self._resolution) - self._frame.view.origin

    @cached_property
    def _by_tile(self) -> Array:
        frame = self._frame
        assert frame.tiles is not None
        size = (FINE * TILES[0], FINE * TILES[1])
        marks = cv2.resize(frame.mask, size, interpolation=cv2.INTER_NEAREST)
        frame.view.pixels(self._offsets(self._known)).paint(marks, 1)
        marks = cv2.dilate(marks, np.ones((FINE + 1, FINE + 1), np.uint8)).astype(np.float32)
        is_clear = cv2.resize(marks, TILES, interpolation=cv2.INTER_AREA) == 0
        weights = (is_clear * np.where(frame.floor_tiles(), 1, 0.02)).astype(np.float32)
        if frame.layer == "glass":  # a pane may fill the picture, and the room shows through it
            weights += 1e-4
        values = np.dstack((frame.tiles[..., 1:] * weights[..., None], weights))
        # The nearest floor counts most. Inside a large hazard, floor farther off takes its place.
        near, wide = (cv2.GaussianBlur(values, (0, 0), sigma) for sigma in (1.6, 5.0))
        total = near + 0.01 * wide
        with np.errstate(invalid="ignore"):
            return np.asarray(total[..., :2] / total[..., 2:])
