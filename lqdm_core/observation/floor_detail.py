"""Whether the floor's detail can be seen round a cell. Other light is not a worse look.

A hazard's own pixels are left out, since mopping a spill or opening a door changes those.
"""

from functools import cached_property

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_view import Pixels
from lqdm_core.sensors.classes import dilated
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.sensors.picture_check import DETAIL, NOISE, TILES

DETAIL_KEPT = 0.52  # another viewpoint may leave only 0.55 of it, and a blur of 3 px under 0.5
MAX_NOISE = 0.008  # as a share of the brightness: more would hide a faint spill's edge
MIN_DETAIL_TO_NOISE = 0.9  # less cannot be measured. The plainest of 28 real floors has 0.92
SAMPLES_PER_TILE = 4  # each way, at which hazards are looked for
# A cell takes a weighted mean of the tiles round it. The nearest floor counts most, and the
# small weights matter only where there is none, as inside a large hazard.
NEAR_TILES = 1.6  # a Gaussian's sigma
FAR_TILES = 5.0
SIDEWAYS = 1.5  # it is so much wider, and as much less high: detail changes with range
NOT_FLOOR_WEIGHT = 0.02
FAR_WEIGHT = 0.01
PANE_WEIGHT = 1e-4


class FloorDetail:
    """Of one frame, in which the map holds the cells `known`."""

    def __init__(self, frame: SyncedFrame, known: Array, resolution: float) -> None:
        self._frame = frame
        self._known = known
        self._resolution = resolution

    def is_as_good(self, keys: Array, then: Array) -> bool:
        """Returns whether it shows these cells as well as the looks that found them did.

        `then` is what `at` returned for those looks.
        """
        both = np.hstack((self.at(keys), then))
        both = both[np.isfinite(both).all(axis=1)]
        if not len(both):
            return True
        detail, noise, detail_then, noise_then = np.median(both, axis=0)
        is_swamped_by_noise = noise > max(MAX_NOISE, detail, noise_then / DETAIL_KEPT)
        if is_swamped_by_noise:
            return False
        had_no_detail_to_lose = detail_then < MIN_DETAIL_TO_NOISE * noise_then
        if had_no_detail_to_lose:
            return True
        hidden_by_new_noise = max(noise - noise_then, 0)
        return bool(np.hypot(detail, hidden_by_new_noise) >= DETAIL_KEPT * detail_then)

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
        """Rows x columns x 2: the detail and the noise of the floor round each tile."""
        frame = self._frame
        assert frame.tiles is not None
        weights = np.where(frame.floor_tiles(), 1, NOT_FLOOR_WEIGHT).astype(np.float32)
        weights[self._tiles_with_hazards()] = 0
        if frame.layer == "glass":  # a pane may fill the picture, and the room shows through it
            weights += PANE_WEIGHT
        weighted = np.dstack((frame.tiles[..., [DETAIL, NOISE]] * weights[..., None], weights))
        near, far = (
            cv2.GaussianBlur(weighted, (0, 0), sigmaX=sigma * SIDEWAYS, sigmaY=sigma / SIDEWAYS)
            for sigma in (NEAR_TILES, FAR_TILES)
        )
        total = near + FAR_WEIGHT * far
        with np.errstate(invalid="ignore"):
            return np.asarray(total[..., :2] / total[..., 2:])

    def _tiles_with_hazards(self) -> Array:
        """Returns the tiles within half a tile of a hazard, of this mask or of the map."""
        size = (SAMPLES_PER_TILE * TILES[0], SAMPLES_PER_TILE * TILES[1])
        marks = cv2.resize(self._frame.mask, size, interpolation=cv2.INTER_NEAREST)
        self._frame.view.pixels(self._offsets(self._known)).paint(marks, 1)
        marks = dilated(marks, SAMPLES_PER_TILE // 2).astype(np.float32)
        return cv2.resize(marks, TILES, interpolation=cv2.INTER_AREA) > 0
