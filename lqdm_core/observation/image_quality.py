"""How well a picture shows the floor round each cell. Only as good a look clears a hazard.

A hazard's own pixels are left out, since mopping a spill or opening a door changes those.
"""

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.sensors.picture_check import TILES

# The shares of its brightness and detail that the floor must keep, and the most brightness.
DIMMEST, LEAST_DETAIL, BRIGHTEST = 0.6, 0.6, 1.4
FINE = 4  # places per tile, each way, at which hazards are looked for


def quality_map(frame: SyncedFrame, tiles: Array, hazards: Array) -> Array:
    """Rows x columns x 2: brightness and detail. `hazards` are the known ones' offsets."""
    size = (FINE * TILES[0], FINE * TILES[1])
    marks = cv2.resize(frame.mask, size, interpolation=cv2.INTER_NEAREST)
    frame.view.pixels(hazards).paint(marks, 1)
    marks = cv2.dilate(marks, np.ones((5, 5), np.uint8)).astype(np.float32)
    is_clear = cv2.resize(marks, TILES, interpolation=cv2.INTER_AREA) == 0
    weights = (is_clear * np.where(frame.floor_tiles(), 1, 0.02)).astype(np.float32)[..., None]
    if frame.layer == "glass":  # a pane may fill the picture, and the room shows through it
        weights += 1e-4
    values = np.dstack((np.log(tiles + 0.05) * weights, weights))
    # The nearest floor counts most. Inside a large hazard, floor farther off takes its place.
    near, wide = (cv2.GaussianBlur(values, (0, 0), sigma) for sigma in (1.6, 5.0))
    total = near + 0.01 * wide
    with np.errstate(invalid="ignore"):
        return np.exp(total[..., :2] / total[..., 2:])


def is_as_good(now: Array, then: Array) -> Array:
    """Of N x 2 qualities. Where either is unknown, it is."""
    brightness, detail = (now / np.where(then > 0, then, np.nan)).T
    return ~((brightness < DIMMEST) | (brightness > BRIGHTEST) | (detail < LEAST_DETAIL))
