"""Whether a camera can be trusted: its images, judged against its own past and its motion.

Even fog looks like a plain floor, and uneven fog like a mottled one, so one image cannot tell.
"""

from collections import deque
from enum import Enum
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.floor_view import polar
from lqdm_core.geometry.poses import motion_between, separation
from lqdm_core.mapping.camera.frame import STILL, SyncedFrame
from lqdm_core.segmentation.image_check import (
    BLIND_REASONS,
    BRIGHTNESS,
    CLEAR,
    DETAIL,
    PictureInfo,
    mottle,
)

# Motion is metres plus radians.
FROZEN_AFTER = 0.1  # with the same pixels
FROZEN_WITHIN = 10 * SECOND  # slower than that is the drift of a robot that stands still
STAYS_PUT_AFTER = 0.3  # with the same mottle
# A bare wall fills the view for no longer a drive or turn than this. Fog does.
MAX_BARE_M = 1.0
MAX_BARE_RAD = 2.5
NEAR_FLOOR = polar(np.linspace(0, 2 * np.pi, 72), np.linspace(0.3, 3, 10))
DETAIL_KEPT = 1 / 3  # fog leaves less than this share
MIN_DETAIL = 0.002  # a tile with less has none to lose
MIN_IMAGE_SHARE = 0.2  # a cable or a shoe covers less
SAME_SCENE = 0.9  # the correlation of two images' coarse shapes, which blur and haze both keep
SAME_LIGHT = 0.06  # a share of a tile's brightness
MIN_MOTTLE = 0.015  # a share of a tile's brightness


class State(Enum):
    OK = "marks and clears"
    DEGRADED = "marks, and clears nothing"
    BLIND = "maps nothing"


class Health(NamedTuple):
    state: State = State.OK
    reason: str = ""


FOGGED = Health(State.BLIND, f"the camera is blind: {BLIND_REASONS['fogged']}")
FROZEN = Health(State.BLIND, "the camera is frozen: its image stays the same while the robot moves")
FADED = Health(State.DEGRADED, "the floor has lost its detail all at once: see the lens for mist")
# Slipping wheels do this too. A robot that was stopped for it could never disprove it.
STAYS_PUT = Health(
    State.DEGRADED, "the floor does not move through the image: see the lens for mist"
)


class _Sample(NamedTuple):
    """What is kept of one image."""

    pose: Array
    tiles: Array
    is_floor: Array  # by tile


class CameraHealth:
    """For one camera. Poses are the camera's, in the odometry frame."""

    def __init__(self) -> None:
        self.health = Health()
        self.is_repeat = False  # the last image came before, from somewhere else
        # The last good image: the first that was taken from its place.
        self._reference: _Sample | None = None
        self._has_lost_track = False  # so the reference's pose no longer holds
        self._bare_since: Array | None = None
        # Of the run of images that have had the same pixels.
        self._checksum: int | None = None
        self._first_pose = np.eye(4)
        self._recent_poses: deque[tuple[int, Array]] = deque()  # with their stamps
        self._is_frozen = False

    def forget_motion(self) -> None:
        """Keeps the reference image, as one that was taken from the next pose."""
        self._checksum = None
        self._bare_since = None
        self._has_lost_track = True

    def judge(self, frame: SyncedFrame, picture: PictureInfo, is_own: bool, pose: Array) -> Health:
        """Returns the new health. `is_own` says that the image is this very frame's."""
        is_clear = picture.quality == CLEAR
        is_blocked = not is_clear and _is_blocked(frame)
        is_bare = not (is_clear or is_blocked or frame.shows_floor)
        is_black_or_white_wall = is_blocked and picture.quality in ("black", "white")
        self.is_repeat = is_own and self._is_repeat(picture, frame.stamp, pose)
        if picture.quality in BLIND_REASONS and not is_black_or_white_wall:
            self.health = Health(
                State.BLIND, f"the camera is blind: {BLIND_REASONS[picture.quality]}"
            )
        elif self.is_repeat and self._is_frozen:
            self.health = FROZEN
        elif self._is_bare_past_any_wall(is_bare, pose):
            self.health = FOGGED
        elif frame.tiles is None or is_blocked or self.is_repeat:
            self.health = Health()
        else:
            now = _Sample(pose, frame.tiles, frame.floor_tiles())
            self.health = self._against_reference(now, frame.shows_floor, is_clear)
        return self.health

    def _against_reference(self, now: _Sample, shows_floor: bool, is_clear: bool) -> Health:
        """Returns the health of this image. A good one from a new place is the next reference."""
        then = self._reference or now
        if self._has_lost_track:
            self._has_lost_track = False
            then = then._replace(pose=now.pose)
        self._reference = then
        motion = motion_between(then.pose, now.pose)
        has_moved = motion > STILL
        has_lost_edges, is_faded = _loss_of_detail(then, now)
        stands_over_floor = shows_floor and not has_moved
        is_veiled = has_lost_edges and stands_over_floor and _has_changed_all_over(then, now)
        is_same_scene_faded = is_faded and _correlation(then, now) > SAME_SCENE
        if is_veiled or is_same_scene_faded:
            return FOGGED
        if not has_moved:
            return Health()
        if is_faded and shows_floor and not is_clear:
            return FADED
        if _has_same_mottle(then, now):
            return STAYS_PUT if motion > STAYS_PUT_AFTER else Health()
        self._reference = now
        return Health()

    def _is_repeat(self, picture: PictureInfo, stamp: int, pose: Array) -> bool:
        """Returns whether these pixels came before from elsewhere, and notes a frozen camera."""
        if picture.checksum != self._checksum:
            self._checksum = picture.checksum
            self._first_pose = pose
            self._is_frozen = False
            self._recent_poses.clear()
        if picture.quality != CLEAR:  # a simulator's bare wall looks the same from anywhere
            return False
        self._recent_poses.append((stamp, pose))
        while self._recent_poses[0][0] < stamp - FROZEN_WITHIN:
            self._recent_poses.popleft()
        _, oldest_pose = self._recent_poses[0]
        if motion_between(oldest_pose, pose) > FROZEN_AFTER:
            self._is_frozen = True
        return motion_between(self._first_pose, pose) > STILL

    def _is_bare_past_any_wall(self, is_bare: bool, pose: Array) -> bool:
        if not is_bare:
            self._bare_since = None
            return False
        if self._bare_since is None:
            self._bare_since = pose
        distance, angle = separation(self._bare_since, pose)
        return self.health is FOGGED or distance > MAX_BARE_M or angle > MAX_BARE_RAD


def _is_blocked(frame: SyncedFrame) -> bool:
    """Returns whether depth shows something that covers the near floor."""
    _, in_view = frame.view.project(NEAR_FLOOR)
    return bool(frame.hidden(NEAR_FLOOR).sum() > (1 - MIN_IMAGE_SHARE) * in_view.sum())


def _loss_of_detail(then: _Sample, now: _Sample) -> tuple[bool, bool]:
    """Returns whether the strongest edges have gone, and whether detail has gone all over too."""
    before = then.tiles[..., DETAIL]
    had_detail = before > MIN_DETAIL
    is_lost = had_detail & (now.tiles[..., DETAIL] < DETAIL_KEPT * before)
    is_kept = had_detail & ~is_lost
    strongest_tenth = np.argsort(before, axis=None)[-before.size // 10 :]
    has_lost_edges = bool(is_lost.flat[strongest_tenth].mean() > 0.5)
    is_widespread = is_lost.mean() > MIN_IMAGE_SHARE
    # A patterned door that opens takes its own detail along, and none of the floor's.
    is_floor_kept = is_kept[then.is_floor].sum() > is_lost[then.is_floor].sum()
    return has_lost_edges, bool(has_lost_edges and is_widespread and not is_floor_kept)


def _has_changed_all_over(then: _Sample, now: _Sample) -> bool:
    """Returns whether the floor's light has changed unevenly. What leaves changes only its own."""
    is_floor = then.is_floor & now.is_floor
    if is_floor.mean() < MIN_IMAGE_SHARE:
        return False
    gain = np.log((now.tiles[is_floor, BRIGHTNESS] + 1) / (then.tiles[is_floor, BRIGHTNESS] + 1))
    return _median(np.abs(gain - _median(gain))) > SAME_LIGHT


def _correlation(then: _Sample, now: _Sample) -> float:
    before = np.ascontiguousarray(then.tiles[..., BRIGHTNESS])
    after = np.ascontiguousarray(now.tiles[..., BRIGHTNESS])
    return float(cv2.matchTemplate(before, after, cv2.TM_CCOEFF_NORMED)[0, 0])


def _has_same_mottle(then: _Sample, now: _Sample) -> bool:
    """Returns whether most of the image is mottled floor, and the mottle lies where it did."""
    before = mottle(then.tiles)
    strength = _median(np.where(now.is_floor, np.abs(before), 0))
    change = _median(np.where(now.is_floor, np.abs(mottle(now.tiles) - before), 0))
    return strength > MIN_MOTTLE and change < strength / 4


def _median(values: Array) -> float:
    """Returns the upper median. NumPy's own takes several times as long on so few values."""
    return float(np.sort(values, axis=None)[values.size // 2])
