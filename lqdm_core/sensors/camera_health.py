"""Whether a camera can be trusted: its pictures, judged against its own past and its motion.

Even fog looks like a plain floor, and uneven fog like a mottled one, so one picture cannot tell.
"""

from collections import deque
from enum import Enum
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.floor_view import polar
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import separation
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.sensors.picture_check import BLIND, CLEAR, PictureInfo, mottle

# Each is metres plus radians.
STILL = 0.02
MOVED = 0.1
DRIVEN = 0.3
PAST_ANY_WALL_M = 1.0
PAST_ANY_WALL_RAD = 2.5
MOVED_WITHIN = 10 * SECOND  # slower than that is the drift of a robot that stands still
NEAR_FLOOR = polar(np.linspace(0, 2 * np.pi, 72), np.linspace(0.3, 3, 10))
DETAIL_KEPT = 1 / 3  # fog leaves less than this share
PLAIN = 0.002  # a tile with less detail has none to lose
SOME_OF_IT = 0.2  # a share of the picture: a cable or a shoe covers less
SAME_SCENE = 0.9  # the correlation of two pictures' coarse shapes, which blur and haze both keep
SAME_LIGHT = 0.06  # a share of a tile's brightness
LEAST_MOTTLE = 0.015  # the same


class State(Enum):
    OK = "marks and clears"
    DEGRADED = "marks, and clears nothing"
    BLIND = "maps nothing"


class Health(NamedTuple):
    state: State = State.OK
    reason: str | None = None


FOGGED = Health(State.BLIND, f"the camera is blind: {BLIND['fogged']}")
FROZEN = Health(
    State.BLIND, "the camera is frozen: its picture stays the same while the robot moves"
)
FADED = Health(State.DEGRADED, "the floor has lost its detail all at once: see the lens for mist")
# Slipping wheels do this too. A robot that was stopped for it could never disprove it.
STAYS_PUT = Health(
    State.DEGRADED, "the floor does not move through the picture: see the lens for mist"
)


class _Reference(NamedTuple):
    """The last good picture: the first that was taken from there."""

    pose: Array
    tiles: Array
    is_floor: Array


class CameraHealth:
    """For one camera. Poses are the camera's, in the odometry frame."""

    def __init__(self) -> None:
        self.health = Health()
        self.is_repeat = False  # the last picture came before, from somewhere else
        self._reference: _Reference | None = None
        self._bare_since: Array | None = None
        self._checksum: int | None = None
        self._first_pose = np.eye(4)  # of the picture with that checksum
        self._poses: deque[tuple[int, Array]] = deque()
        self._is_frozen = self._has_lost_track = False

    def forget_motion(self) -> None:
        """The reference picture stays, as one that was taken from the next pose."""
        self._checksum = self._bare_since = None
        self._has_lost_track = True

    def judge(self, frame: SyncedFrame, picture: PictureInfo, is_own: bool, pose: Array) -> Health:
        """`is_own` says that the picture is this frame's, and not one from just before."""
        is_blocked = picture.quality != CLEAR and _is_blocked(frame)
        is_bare = picture.quality != CLEAR and not (frame.shows_floor or is_blocked)
        self.is_repeat = is_own and self._is_repeat(picture, frame.stamp, pose)
        if picture.quality in BLIND and not (is_blocked and picture.quality in ("black", "white")):
            self.health = Health(State.BLIND, f"the camera is blind: {BLIND[picture.quality]}")
        elif self.is_repeat and self._is_frozen:
            self.health = FROZEN
        elif self._is_bare_past_any_wall(is_bare, pose):
            self.health = FOGGED
        elif frame.tiles is not None and not (is_blocked or self.is_repeat):
            now = _Reference(pose, frame.tiles, frame.floor_tiles())
            self.health = self._against_reference(now, frame.shows_floor, picture.quality == CLEAR)
        else:
            self.health = Health()
        return self.health

    def _against_reference(self, now: _Reference, shows_floor: bool, is_clear: bool) -> Health:
        then = self._reference or now
        if self._has_lost_track:
            self._has_lost_track = False
            then = self._reference = then._replace(pose=now.pose)
        motion = sum(separation(then.pose, now.pose))
        has_lost_edges, is_faded = _loss_of_detail(then, now)
        is_standing = shows_floor and motion <= STILL
        is_veiled = has_lost_edges and is_standing and _has_changed_all_over(then, now)
        if is_veiled or (is_faded and _correlation(then, now) > SAME_SCENE):
            return FOGGED
        if is_faded and shows_floor and motion > STILL and not is_clear:
            return FADED
        if motion > STILL and _has_same_mottle(then, now):
            return STAYS_PUT if motion > DRIVEN else Health()
        self._reference = now if motion > STILL else then
        return Health()

    def _is_repeat(self, picture: PictureInfo, stamp: int, pose: Array) -> bool:
        if picture.checksum != self._checksum:
            self._checksum = picture.checksum
            self._first_pose = pose
            self._is_frozen = False
            self._poses.clear()
        if picture.quality != CLEAR:  # a simulator's bare wall looks the same from anywhere
            return False
        self._poses.append((stamp, pose))
        while self._poses[0][0] < stamp - MOVED_WITHIN:
            self._poses.popleft()
        self._is_frozen |= sum(separation(self._poses[0][1], pose)) > MOVED
        return sum(separation(self._first_pose, pose)) > STILL

    def _is_bare_past_any_wall(self, is_bare: bool, pose: Array) -> bool:
        if not is_bare:
            self._bare_since = None
            return False
        if self._bare_since is None:
            self._bare_since = pose
        distance, angle = separation(self._bare_since, pose)
        return self.health is FOGGED or distance > PAST_ANY_WALL_M or angle > PAST_ANY_WALL_RAD


def _is_blocked(frame: SyncedFrame) -> bool:
    """Whether depth shows something that covers the near floor."""
    in_view = frame.view.project(NEAR_FLOOR)[1]
    return bool(frame.hidden(NEAR_FLOOR).sum() > (1 - SOME_OF_IT) * in_view.sum())


def _loss_of_detail(then: _Reference, now: _Reference) -> tuple[bool, bool]:
    """Returns whether the strongest edges have gone, and whether detail has gone all over too."""
    before = then.tiles[..., 1]
    had_detail = before > PLAIN
    is_lost = had_detail & (now.tiles[..., 1] < DETAIL_KEPT * before)
    strongest = np.argsort(before, axis=None)[-before.size // 10 :]
    has_lost_edges = bool(is_lost.flat[strongest].mean() > 0.5)
    # A patterned door that opens takes its own detail along, and none of the floor's.
    floor_kept = (had_detail & ~is_lost)[then.is_floor].sum() > is_lost[then.is_floor].sum()
    return has_lost_edges, bool(has_lost_edges and is_lost.mean() > SOME_OF_IT and not floor_kept)


def _has_changed_all_over(then: _Reference, now: _Reference) -> bool:
    """Whether the floor's light has changed unevenly. What leaves changes only its own."""
    floor = then.is_floor & now.is_floor
    if floor.mean() < SOME_OF_IT:
        return False
    gain = np.log((now.tiles[floor, 0] + 1) / (then.tiles[floor, 0] + 1))
    return _median(np.abs(gain - _median(gain))) > SAME_LIGHT


def _correlation(then: _Reference, now: _Reference) -> float:
    first, second = (np.ascontiguousarray(each.tiles[..., 0]) for each in (then, now))
    return float(cv2.matchTemplate(first, second, cv2.TM_CCOEFF_NORMED)[0, 0])


def _has_same_mottle(then: _Reference, now: _Reference) -> bool:
    """Whether most of the picture is mottled floor, and the mottle lies where it did."""
    first = mottle(then.tiles)
    strength = _median(np.abs(first) * now.is_floor)
    change = _median(np.abs(mottle(now.tiles) - first) * now.is_floor)
    return strength > LEAST_MOTTLE and change < strength / 4


def _median(values: Array) -> float:
    """NumPy's own takes several times as long on so few."""
    return float(np.sort(values, axis=None)[values.size // 2])
