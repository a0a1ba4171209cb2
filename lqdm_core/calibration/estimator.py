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
from lqdm_core.calibration.pairs import DEGREE, OFFSET, SIZE, Shot
from lqdm_core.calibration.tracker import LONG_SIDE, NO_TRACKS
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import xy_yaw

Odometry = Callable[[int], Array]  # odom_from_floor at a stamp; raises LqdmError if it has none

VELOCITY_SPAN = SECOND // 12  # either side of a stamp
KEYFRAME_GAP, KEYFRAME_M, KEYFRAME_RAD = 0.18 * SECOND, 0.08, 0.08
ENOUGH_PAIRS, SETTLED_GAP = 30, 0.6 * SECOND
TRACKS_LAST = 1.5 * SECOND  # for so long after good tracks, masks are not needed
# A model's edges are biased, and no floor is quite flat.
CORNER_BIAS = np.array([0.05 * DEGREE, 0.05 * DEGREE, 0.05 * DEGREE, 0.005, 0.002, 0])
EDGE_BIAS = np.array([0.8 * DEGREE, 0.2 * DEGREE, 0.7 * DEGREE, 0.05, 0.005, 0])
# Corners show a ramp for what it is. Edges must outlast its foot.
CORNER_SPAN_M = 0.4
EDGE_SPAN_M = 1.2
LEAST_CHANGE = np.array([0.2 * DEGREE, 0.15 * DEGREE, 0.3 * DEGREE, np.inf, 0.005, np.inf])
WARN_ABOVE = DEGREE


class _Picture(NamedTuple):
    stamp: int
    camera: Camera
    mounting: Array
    tracks: Array
    masks: Mapping[str, Array]


class MountingEstimator:
    """Height is estimated and never corrected, since wheels of the wrong size look the same."""

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        self.saved = saved  # the correction and the URDF's mounting that it is for, as JSON
        self.correction = np.zeros(SIZE)  # the part of the error that is certain, and in use
        self.estimate = Estimate()
        self._remembered: Array | None = None  # the correction that this run began with
        self._corners = Consensus(CORNER_BIAS, CORNER_SPAN_M)
        self._edges = Consensus(EDGE_BIAS, EDGE_SPAN_M)
        self._odometer = 0.0
        self.forget_motion()

    def forget_motion(self) -> None:
        """After a jump of the clock or of odometry. What is known of the mounting stays."""
        self._waiting: deque[_Picture] = deque(maxlen=2)
        self._keyframes = Keyframes()
        self._last = self._last_tracked = 0

    @property
    def time_offset(self) -> int:
        """Add it to a stamp for the time, by odometry's clock, at which the picture was taken."""
        return round(self.correction[OFFSET] * SECOND)

    def corrected(self, mounting: Array) -> Array:
        """Returns the URDF's mounting, put right. A saved correction holds until that is mended."""
        if self._remembered is None:
            if self.saved and np.allclose(self.saved["mounting"], mounting, atol=1e-3):
                self.correction = np.array(self.saved["correction"])
            self._remembered = self.correction
        return pairs.corrected(mounting, self.correction) if self.correction.any() else mounting

    @property
    def warning(self) -> str | None:
        ways = ("anticlockwise", "clockwise"), ("higher", "lower"), ("to the right", "to the left")
        found = [
            f"{abs(angle) / DEGREE:.1f} degrees {way[int(angle > 0)]}"
            for angle, way in zip(self.correction, ways, strict=False)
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
        """Take one picture, with its own stamp and the URDF's mounting.

        `tracks` are `FloorTracker`'s. `masks` are by layer: 0 is background and 255 is unknown.
        """
        tracks = NO_TRACKS if tracks is None else tracks
        is_tracking = 0 <= stamp - self._last_tracked < TRACKS_LAST
        is_settled = self.estimate.pairs >= ENOUGH_PAIRS and not self.warning
        gap = SETTLED_GAP if is_settled else KEYFRAME_GAP
        if len(tracks):
            gap = 0
        elif is_tracking:
            gap = TRACKS_LAST
        if stamp - self._last > gap:
            self._last = stamp
            self._waiting.append(_Picture(stamp, camera, mounting, tracks, masks or {}))
        before = self.correction
        with suppress(LqdmError):  # odometry has yet to pass the stamp
            while self._waiting:
                shot = self._shot(self._waiting[0].stamp, self._waiting[0].mounting, odometry)
                picture = self._waiting.popleft()
                self._add_corners(picture, shot, odometry)
                self._add_edges(picture, shot)
        if self.correction is not before:
            self.saved = {"correction": self.correction.tolist(), "mounting": mounting.tolist()}

    def _shot(self, stamp: int, mounting: Array, odometry: Odometry) -> Shot:
        offset, span = self.correction[OFFSET], VELOCITY_SPAN / SECOND
        stamps = (stamp + self.time_offset + step * VELOCITY_SPAN for step in (1, 0, -1, -5))
        poses = np.array([xy_yaw(odometry(each)) for each in stamps])
        poses[:, 2] = np.unwrap(poses[:, 2])
        after, pose, before, earlier = poses
        velocity = (after - before) / (2 * span)
        gained = math.hypot(*velocity[:2]) - math.dist(before[:2], earlier[:2]) / (4 * span)
        return Shot(pose - offset * velocity, velocity, abs(gained) / (3 * span), mounting)

    def _add_corners(self, picture: _Picture, shot: Shot, odometry: Odometry) -> None:
        stamp, camera, mounting, tracks, _ = picture
        if len(tracks) < pairs.LEAST_POINTS or not (np.abs(tracks) < 2).all():
            return
        earlier = self._shot(stamp - round(float(tracks[0, 4]) * SECOND), mounting, odometry)
        pixels = tracks[:, :4].reshape(-1, 2) * (camera.width, camera.height) - 0.5
        rays, pixel = camera.rays(pixels), max(camera.width, camera.height) / camera.fx / LONG_SIDE
        rows = pairs.measure_corners(
            earlier, shot, rays[::2], rays[1::2], pixel, self.estimate.error
        )
        if rows is not None:
            self._last_tracked = stamp
            self._add(self._corners, rows)

    def _add_edges(self, picture: _Picture, shot: Shot) -> None:
        stamp, camera, _, _, masks = picture
        if recent := self._keyframes.recent:
            distance, turn = pairs.separation(recent[-1].shot, shot)
            if distance < KEYFRAME_M and turn < KEYFRAME_RAD:
                recent[-1].stamp = stamp  # standing still adds no drift
                return
            self._odometer += min(distance, 1.0)
        masks = {} if 0 <= stamp - self._last_tracked < TRACKS_LAST else masks
        new = Keyframe(stamp, shot, find_edges(masks, camera, shot.mounting[2, :3]))
        if (rows := self._keyframes.add(new, self.estimate.error)) is not None:
            self._add(self._edges, rows)

    def _add(self, consensus: Consensus, rows: Array) -> None:
        consensus.add(rows, self._odometer, self.correction)
        corners, edges = self._corners.at(self._odometer), self._edges.at(self._odometer)
        use_corners = (corners.sigma <= edges.sigma) & (corners.pairs > 0)
        error = np.where(use_corners, corners.error, edges.error)
        sigma = np.minimum(corners.sigma, edges.sigma)
        self.estimate = Estimate(error, sigma, max(corners.pairs, edges.pairs))
        # It takes more to leave what this run began with than to refine what has replaced it.
        start = np.zeros(SIZE) if self._remembered is None else self._remembered
        is_proven = np.abs(error - start) > np.where(self.correction == start, 3, 1.5) * sigma
        target = np.where(is_proven, error, start)
        adopt = np.abs(target - self.correction) > np.maximum(sigma / 2, LEAST_CHANGE)
        if adopt.any():
            self.correction = np.where(adopt, target, self.correction)
