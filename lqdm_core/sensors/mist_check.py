"""Mist that a model takes for floor.

Even mist looks like a plain floor, and uneven mist like a mottled one. One picture cannot tell, so
the floor is judged against its own past.
"""

from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.poses import separation
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.sensors.picture_check import BLIND, relative_detail

STILL, DRIVEN_M, TURNED_RAD = 0.03, 0.3, 0.25  # the first is metres plus radians
EDGES_KEPT, FLOOR_DETAIL_KEPT = 0.45, 0.5
LEAST_FLOOR, LEAST_CHANGE = 0.25, 0.06  # shares of the picture, and of a tile's brightness
LEAST_MOTTLE, SAME_MOTTLE = 0.015, 0.25  # shares of a tile's brightness, and of that mottle


class _Past(NamedTuple):
    pose: Array
    tiles: Array
    is_floor: Array


class MistCheck:
    """For one camera. Poses are the camera's, in the odometry frame."""

    def __init__(self) -> None:
        self._here: _Past | None = None  # the first picture from where the robot stands
        self._pattern: _Past | None = None  # the first with this pattern of light and dark
        self._floor_detail = 0.0

    def doubt(self, frame: SyncedFrame, is_clear: bool, pose: Array) -> str | None:
        """Why the floor in this picture may be mist. Raises once that is certain."""
        if frame.tiles is None:
            return None
        now = _Past(pose, frame.tiles, frame.floor_tiles())
        if not self._here or sum(separation(self._here.pose, pose)) > STILL:
            self._here = now
        if not self._pattern or not _has_same_mottle(self._pattern, now):
            self._pattern = now
        driven, turned = separation(self._pattern.pose, pose)
        if self._here is not now and frame.shows_floor and _is_veiled(self._here, now):
            raise LqdmError(f"the camera is blind: {BLIND['fogged']}")
        # Slipping wheels do this too. A robot that was stopped for it could never disprove it.
        if driven > DRIVEN_M or turned > TURNED_RAD:
            return "the floor does not move through the picture: see the lens for mist"
        detail = _median(relative_detail(now.tiles)[now.is_floor])
        if not is_clear and 0 < detail < FLOOR_DETAIL_KEPT * self._floor_detail:
            return "the floor has lost its detail all at once: see the lens for mist"
        self._floor_detail = detail
        return None


def _is_veiled(then: _Past, now: _Past) -> bool:
    """From one place: the picture's edges have gone, and most of the floor looks different."""
    floor = then.is_floor & now.is_floor
    before, after = relative_detail(then.tiles), relative_detail(now.tiles)
    plain, strong = np.sort(before, axis=None)[[before.size // 10, -before.size // 10]]
    edges = before >= strong
    # Noise alone is the same everywhere, and goes when the light improves.
    left = max(_median(after[edges]), plain)
    if floor.mean() < LEAST_FLOOR or not left < EDGES_KEPT * _median(before[edges]):
        return False
    gain = np.log((now.tiles[floor, 0] + 1) / (then.tiles[floor, 0] + 1))
    return bool(_median(np.abs(gain - _median(gain))) > LEAST_CHANGE)


def _has_same_mottle(then: _Past, now: _Past) -> bool:
    """Whether most of the picture is mottled floor, and the mottle lies where it did."""
    first, second = (np.log(past.tiles[..., 0] + 10) for past in (then, now))
    first, second = (light - cv2.blur(light, (3, 3)) for light in (first, second))
    mottle, change = (_median(np.abs(each) * now.is_floor) for each in (first, second - first))
    return bool(mottle > LEAST_MOTTLE and change < SAME_MOTTLE * mottle)


def _median(values: Array) -> float:
    """Or 0 of none. NumPy's own takes several times as long on so few."""
    return float(np.sort(values, axis=None)[values.size // 2]) if values.size else 0.0
