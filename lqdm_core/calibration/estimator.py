"""Corrects one camera's mounting and stamps while the robot drives. Times are nanoseconds."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.calibration import pairs
from lqdm_core.calibration.consensus import Consensus, Estimate
from lqdm_core.calibration.edges import find_edges
from lqdm_core.calibration.keyframes import Keyframe, Keyframes
from lqdm_core.calibration.pairs import ANGLES, DEGREE, ERROR_SIZE, OFFSET, Viewpoint, error_of
from lqdm_core.calibration.tracker import LONG_SIDE, NO_TRACKS
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import xy_yaw

Odometry = Callable[[int], Array]  # odom_from_floor at a stamp; raises LqdmError if it has none

VELOCITY_SPAN = SECOND // 12  # either side of a stamp
# Masks are taken at these intervals, which saves time once there is little left to learn.
MASK_INTERVAL = 0.18 * SECOND
SETTLED_MASK_INTERVAL = 0.6 * SECOND
SETTLED_PAIRS = 30
TRACKS_LAST = 1.5 * SECOND  # for so long after good tracks, masks are not needed
# Less motion than this makes no new keyframe.
KEYFRAME_M = 0.08
KEYFRAME_RAD = 0.08
MAX_STEP_M = 1.0  # that one keyframe adds to the odometer
# A model's edges are biased, and no floor is quite flat.
CORNER_BIAS = error_of(roll=0.05, tilt=0.05, yaw=0.05, height=0.005, offset=0.002, slope=0)
EDGE_BIAS = error_of(roll=0.8, tilt=0.2, yaw=0.7, height=0.05, offset=0.005, slope=0)
# Corners show a ramp for what it is. Edges must outlast its foot.
CORNER_SPAN_M = 0.4
EDGE_SPAN_M = 1.2
# It takes more to leave what this run began with than to refine what has replaced it.
SIGMAS_TO_LEAVE = 3
SIGMAS_TO_STAY_AWAY = 1.5
MIN_CHANGE = error_of(roll=0.2, tilt=0.15, yaw=0.3, height=np.inf, offset=0.005, slope=np.inf)
WARN_ABOVE = DEGREE
# For a negative and a positive roll, tilt and yaw.
DIRECTIONS = (("anticlockwise", "clockwise"), ("higher", "lower"), ("to the right", "to the left"))


class _Input(NamedTuple):
    """What `update` was given of one picture."""

    stamp: int
    camera: Camera
    mounting: Array
    tracks: Array
    masks: Mapping[str, Array]


class MountingEstimator:
    """Height is estimated and never corrected, since wheels of the wrong size look the same."""

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        self.saved = saved  # the correction and the URDF's mounting that it is for, as JSON
        self.correction = np.zeros(ERROR_SIZE)  # the part of the error that is certain, and in use
        self.estimate = Estimate()
        self._first_correction: Array | None = None  # the one that this run began with
        self._corners = Consensus(CORNER_BIAS, CORNER_SPAN_M)
        self._edges = Consensus(EDGE_BIAS, EDGE_SPAN_M)
        self._odometer = 0.0
        self.forget_motion()

    def forget_motion(self) -> None:
        """Starts pairing again, as after a jump. What is known of the mounting stays."""
        self._waiting: deque[_Input] = deque(maxlen=2)  # for odometry to pass their stamps
        self._keyframes = Keyframes()
        self._last_stamp = 0
        self._last_tracked_stamp = 0

    @property
    def time_offset(self) -> int:
        """Add it to a stamp for the time, by odometry's clock, at which the picture was taken."""
        return round(self.correction[OFFSET] * SECOND)

    def corrected(self, mounting: Array) -> Array:
        """Returns the URDF's mounting, put right. A saved correction holds until that is mended."""
        if self._first_correction is None:
            if self.saved and np.allclose(self.saved["mounting"], mounting, atol=1e-3):
                self.correction = np.array(self.saved["correction"])
            self._first_correction = self.correction
        return pairs.corrected(mounting, self.correction) if self.correction.any() else mounting

    @property
    def warning(self) -> str | None:
        found = [
            f"{abs(angle) / DEGREE:.1f} degrees {positive if angle > 0 else negative}"
            for angle, (negative, positive) in zip(self.correction[ANGLES], DIRECTIONS, strict=True)
            if abs(angle) > WARN_ABOVE
        ]
        if not found:
            return None
        return (
            f"the camera points {' and '.join(found)} compared with its URDF. The map corrects "
            "for it: run lqdm calibrate to mend the URDF"
        )

    def update(
        self,
        stamp: int,
        camera: Camera,
        mounting: Array,
        odometry: Odometry,
        tracks: Array | None = None,
        masks: Mapping[str, Array] | None = None,
    ) -> None:
        """Takes one picture, with its own stamp and the URDF's mounting.

        `tracks` are `FloorTracker`'s. `masks` are by layer: 0 is background and 255 is unknown.
        """
        tracks = NO_TRACKS if tracks is None else tracks
        if stamp - self._last_stamp > self._min_interval(stamp, has_tracks=len(tracks) > 0):
            self._last_stamp = stamp
            self._waiting.append(_Input(stamp, camera, mounting, tracks, masks or {}))
        before = self.correction
        with suppress(LqdmError):  # odometry has yet to pass the stamp
            while self._waiting:
                oldest = self._waiting[0]
                viewpoint = self._viewpoint(oldest.stamp, oldest.mounting, odometry)
                self._waiting.popleft()
                self._add_corners(oldest, viewpoint, odometry)
                self._add_edges(oldest, viewpoint)
        if self.correction is not before:
            self.saved = {"correction": self.correction.tolist(), "mounting": mounting.tolist()}

    def _is_tracking(self, stamp: int) -> bool:
        return 0 <= stamp - self._last_tracked_stamp < TRACKS_LAST

    def _min_interval(self, stamp: int, has_tracks: bool) -> float:
        if has_tracks:
            return 0
        if self._is_tracking(stamp):
            return TRACKS_LAST
        is_settled = self.estimate.pairs >= SETTLED_PAIRS and not self.warning
        return SETTLED_MASK_INTERVAL if is_settled else MASK_INTERVAL

    def _viewpoint(self, stamp: int, mounting: Array, odometry: Odometry) -> Viewpoint:
        """Returns the robot's state at the stamp. Raises if odometry does not reach round it."""
        taken_at = stamp + self.time_offset
        stamps = [taken_at + spans * VELOCITY_SPAN for spans in (1, 0, -1, -5)]
        poses = np.array([xy_yaw(odometry(each)) for each in stamps])
        poses[:, 2] = np.unwrap(poses[:, 2])
        after, pose, before, long_before = poses
        span_s = VELOCITY_SPAN / SECOND
        velocity = (after - before) / (2 * span_s)
        speed = math.hypot(*velocity[:2])
        earlier_speed = math.dist(before[:2], long_before[:2]) / (4 * span_s)
        acceleration = abs(speed - earlier_speed) / (3 * span_s)
        pose_at_stamp = pose - self.correction[OFFSET] * velocity
        return Viewpoint(pose_at_stamp, velocity, acceleration, mounting)

    def _add_corners(self, new: _Input, viewpoint: Viewpoint, odometry: Odometry) -> None:
        is_sane = (np.abs(new.tracks) < 2).all()  # positions reach 1, and intervals 2 s
        if len(new.tracks) < pairs.MIN_POINTS or not is_sane:
            return
        camera = new.camera
        interval = round(float(new.tracks[0, -1]) * SECOND)
        earlier = self._viewpoint(new.stamp - interval, new.mounting, odometry)
        positions = new.tracks[:, :-1].reshape(-1, 2)  # earlier and later by turns
        rays = camera.rays(positions * (camera.width, camera.height) - 0.5)
        pixel_rad = max(camera.width, camera.height) / camera.fx / LONG_SIDE
        measurement = pairs.measure_corners(
            earlier, viewpoint, rays[::2], rays[1::2], pixel_rad, self.estimate.error
        )
        if measurement is not None:
            self._last_tracked_stamp = new.stamp
            self._add(self._corners, measurement)

    def _add_edges(self, new: _Input, viewpoint: Viewpoint) -> None:
        if self._keyframes.recent:
            last = self._keyframes.recent[-1]
            distance, turn = pairs.distance_and_turn(last.viewpoint, viewpoint)
            if distance < KEYFRAME_M and turn < KEYFRAME_RAD:
                last.stamp = new.stamp  # standing still adds no drift
                return
            self._odometer += min(distance, MAX_STEP_M)
        masks = {} if self._is_tracking(new.stamp) else new.masks
        edges = find_edges(masks, new.camera, up=viewpoint.mounting[2, :3])
        keyframe = Keyframe(new.stamp, viewpoint, edges)
        measurement = self._keyframes.add(keyframe, self.estimate.error)
        if measurement is not None:
            self._add(self._edges, measurement)

    def _add(self, consensus: Consensus, measurement: Array) -> None:
        """Takes each part of the estimate from whichever of corners and edges is surer of it."""
        consensus.add(measurement, self._odometer, self.correction)
        corners = self._corners.at(self._odometer)
        edges = self._edges.at(self._odometer)
        use_corners = (corners.sigma <= edges.sigma) & (corners.pairs > 0)
        self.estimate = Estimate(
            error=np.where(use_corners, corners.error, edges.error),
            sigma=np.minimum(corners.sigma, edges.sigma),
            pairs=max(corners.pairs, edges.pairs),
        )
        self._adopt(self.estimate.error, self.estimate.sigma)

    def _adopt(self, error: Array, sigma: Array) -> None:
        """Corrects each part that is proven. One that no longer is goes back to how it began."""
        first = np.zeros(ERROR_SIZE) if self._first_correction is None else self._first_correction
        sigmas_needed = np.where(self.correction == first, SIGMAS_TO_LEAVE, SIGMAS_TO_STAY_AWAY)
        is_proven = np.abs(error - first) > sigmas_needed * sigma
        target = np.where(is_proven, error, first)
        is_worth_a_change = np.abs(target - self.correction) > np.maximum(sigma / 2, MIN_CHANGE)
        if is_worth_a_change.any():
            self.correction = np.where(is_worth_a_change, target, self.correction)
