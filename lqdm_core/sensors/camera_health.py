"""Faults of a camera that show only beside its motion: a frozen picture, and lasting fog."""

from collections import deque

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.floor_view import polar
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import separation
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.sensors.mist_check import MistCheck
from lqdm_core.sensors.picture_check import BLIND, CLEAR, PictureInfo
from lqdm_core.sensors.topic import Stamped

# Each is metres and radians.
STILL, MOVED, PAST_ANY_WALL = (0.02, 0.015), (0.1, 0.1), (1.0, 2.5)
MOVED_WITHIN = 10 * SECOND  # slower than that is the drift of a robot that stands still
NEAR_FLOOR = polar(np.linspace(0, 2 * np.pi, 72), np.linspace(0.3, 3, 10))


def _beyond(limit: tuple[float, float], a: Array, b: Array) -> bool:
    distance, angle = separation(a, b)
    return distance > limit[0] or angle > limit[1]


class CameraHealth:
    """For one camera. Poses are the camera's, in the odometry frame."""

    def __init__(self) -> None:
        self._checksum: int | None = None
        self._first_pose: Array | None = None  # of this same picture
        self._poses: deque[tuple[int, Array]] = deque()
        self._is_frozen = False
        self._bare_since: Array | None = None
        self._is_fogged = False
        self._mist = MistCheck()
        self.warning: str | None = None

    def judge(self, frame: SyncedFrame, picture: Stamped, pose: Array) -> bool:
        """False for a picture that was taken elsewhere. Raises if the camera is blind or frozen."""
        info: PictureInfo = picture.content
        is_blocked = info.quality != CLEAR and _is_blocked(frame)
        self._check_blindness(info, pose, frame.shows_floor, is_blocked)
        if picture.stamp == frame.stamp and self._is_outdated(info, frame.stamp, pose):
            return False
        self.warning = self._mist.doubt(frame, info.quality == CLEAR, pose)
        is_plain_floor = frame.tiles is not None and frame.shows_floor and info.quality not in BLIND
        frame.can_clear &= (info.quality == CLEAR or is_plain_floor) and not self.warning
        return True

    def _is_outdated(self, picture: PictureInfo, stamp: int, pose: Array) -> bool:
        """Whether this same picture came before, from elsewhere. Raises once that is a fault."""
        if picture.checksum != self._checksum or self._first_pose is None:
            self._checksum, self._first_pose, self._is_frozen = picture.checksum, pose, False
            self._poses.clear()
        if picture.quality != CLEAR:  # a simulator's bare wall looks the same from anywhere
            return False
        self._poses.append((stamp, pose))
        while self._poses[0][0] < stamp - MOVED_WITHIN:
            self._poses.popleft()
        self._is_frozen |= _beyond(MOVED, self._poses[0][1], pose)
        if self._is_frozen and _beyond(STILL, self._first_pose, pose):
            raise LqdmError(
                "the camera is frozen: its picture stays the same while the robot moves"
            )
        return _beyond(STILL, self._first_pose, pose)

    def _check_blindness(
        self, picture: PictureInfo, pose: Array, shows_floor: bool, is_blocked: bool
    ) -> None:
        """Raises if the camera is blind. `is_blocked`: depth shows something close ahead."""
        if picture.quality in BLIND and not (is_blocked and picture.quality in ("black", "white")):
            raise LqdmError(f"the camera is blind: {BLIND[picture.quality]}")
        if picture.quality == CLEAR or shows_floor or is_blocked:
            self._bare_since, self._is_fogged = None, False
            return
        self._bare_since = pose if self._bare_since is None else self._bare_since
        self._is_fogged |= _beyond(PAST_ANY_WALL, self._bare_since, pose)
        if self._is_fogged:
            raise LqdmError(f"the camera is blind: {BLIND['fogged']}")


def _is_blocked(frame: SyncedFrame) -> bool:
    """Whether depth shows something that covers the near floor."""
    return bool(frame.hidden(NEAR_FLOOR).sum() > 0.8 * frame.view.project(NEAR_FLOOR)[1].sum())
