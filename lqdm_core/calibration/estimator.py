"""Corrects one camera's mounting and stamps while the robot drives. Times are nanoseconds."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.calibration import pairs
from lqdm_core.calibration.edges import Edges, find_edges
from lqdm_core.calibration.pairs import DEGREE, HEIGHT, LIKELY_ERROR, OFFSET, Shot
from lqdm_core.calibration.tracker import NO_TRACKS
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import xy_yaw

Odometry = Callable[[int], Array]  # odom_from_floor at a stamp; raises LqdmError if it has none

CLOCK_JUMP = 2 * SECOND
VELOCITY_SPAN = SECOND // 12  # either side of a stamp
KEYFRAME_GAP, KEYFRAME_M, KEYFRAME_RAD = 0.18 * SECOND, 0.08, 0.08
SHORT_M, LONGEST_BASELINE_M, WIDEST_TURN, OLDEST_KEYFRAME = 0.5, 3.0, 0.6, 10 * SECOND
LEAST_PAIRS, LEAST_SPAN_M, PAIRS_KEPT, KEPT_FOR_M = 4, 1.5, 150, 60.0
# No number of pairs gets under these: a model's edges are biased, and no floor is quite flat.
CORNER_BIAS = np.array([0.05 * DEGREE, 0.05 * DEGREE, 0.05 * DEGREE, 0.005, 0.002])
EDGE_BIAS = np.array([0.25 * DEGREE, 0.2 * DEGREE, 0.25 * DEGREE, 0.05, 0.005])
LEAST_CHANGE = np.array([0.2 * DEGREE, 0.15 * DEGREE, 0.3 * DEGREE, np.inf, 0.005])
WARN_ABOVE = DEGREE


class Estimate(NamedTuple):
    error: Array  # as `pairs` defines it
    sigma: Array  # its standard deviations
    pairs: int = 0  # that agree with it


@dataclass
class _Keyframe:
    stamp: int
    shot: Shot
    edges: Edges
    uses: int = 0


class MountingEstimator:
    """Height is estimated and never corrected, since wheels of the wrong size look the same."""

    def __init__(self) -> None:
        self.correction = np.zeros(5)  # the part of the error that is certain, and in use
        self.estimate = Estimate(np.zeros(5), LIKELY_ERROR)
        self._waiting: deque[tuple[int, Camera, Array, Array, Mapping[str, Array]]] = deque(
            maxlen=2
        )
        self._keyframes: deque[_Keyframe] = deque(maxlen=40)
        self._corners, self._edges = _Pool(CORNER_BIAS), _Pool(EDGE_BIAS)
        self._last, self._last_tracked, self._odometer = 0, 0, 0.0
        self._is_long = False
        self._fitted: deque[bool] = deque(maxlen=10)

    @property
    def time_offset(self) -> int:
        """Add it to a stamp for the time, by odometry's clock, at which the picture was taken."""
        return round(self.correction[OFFSET] * SECOND)

    def corrected(self, mounting: Array) -> Array:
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
    ) -> bool:
        """Take one picture, with its own stamp and the URDF's mounting. True: a new correction.

        `tracks` are `FloorTracker`'s. `masks` are by layer: 0 is background and 255 is unknown.
        """
        tracks = NO_TRACKS if tracks is None else tracks
        if stamp < self._last - CLOCK_JUMP:  # the mounting outlasts the clock
            self._keyframes.clear()
            self._waiting.clear()
            self._last = 0
        if stamp > self._last + (0 if len(tracks) else KEYFRAME_GAP):
            self._last = stamp
            self._waiting.append((stamp, camera, mounting, tracks, masks or {}))
        before = self.correction
        while self._waiting:
            try:
                shot = self._shot(self._waiting[0][0], self._waiting[0][2], odometry)
            except LqdmError:  # odometry has yet to pass the stamp
                break
            stamp, camera, _, tracks, masks = self._waiting.popleft()
            self._add_corners(stamp, camera, shot, odometry, tracks)
            self._add_edges(stamp, camera, shot, masks)
        return self.correction is not before

    def _shot(self, stamp: int, mounting: Array, odometry: Odometry) -> Shot:
        offset, span = self.correction[OFFSET], VELOCITY_SPAN / SECOND
        stamps = (stamp + self.time_offset + step * VELOCITY_SPAN for step in (1, 0, -1, -5))
        poses = np.array([xy_yaw(odometry(each)) for each in stamps])
        poses[:, 2] = np.unwrap(poses[:, 2])
        after, pose, before, earlier = poses
        velocity = (after - before) / (2 * span)
        gained = math.hypot(*velocity[:2]) - math.dist(before[:2], earlier[:2]) / (4 * span)
        return Shot(pose - offset * velocity, velocity, abs(gained) / (3 * span), mounting)

    def _add_corners(
        self, stamp: int, camera: Camera, shot: Shot, odometry: Odometry, tracks: Array
    ) -> None:
        if len(tracks) < pairs.LEAST_POINTS or not (np.abs(tracks) < 2).all():
            return
        try:
            earlier = self._shot(
                stamp - round(float(tracks[0, 4]) * SECOND), shot.mounting, odometry
            )
        except LqdmError:
            return
        pixels = tracks[:, :4].reshape(-1, 2) * (camera.width, camera.height) - 0.5
        rays = camera.rays(pixels)
        rows = pairs.measure_corners(earlier, shot, rays[::2], rays[1::2], self.estimate.error)
        if rows is not None:
            self._last_tracked = stamp
            self._pool(self._corners, rows)

    def _add_edges(
        self, stamp: int, camera: Camera, shot: Shot, masks: Mapping[str, Array]
    ) -> None:
        if self._keyframes:
            distance, turn = pairs.separation(self._keyframes[-1].shot, shot)
            if distance < KEYFRAME_M and turn < KEYFRAME_RAD:
                self._keyframes[-1].stamp = stamp  # standing still adds no drift
                return
            self._odometer += min(distance, 1.0)
        masks = {} if 0 <= stamp - self._last_tracked < SECOND else masks
        new = _Keyframe(stamp, shot, find_edges(masks, camera, shot.mounting[2, :3]))
        partners = [each for each in self._keyframes if _can_pair(each, new)]
        self._keyframes.append(new)
        if not partners:
            return
        # A long baseline shows the tilt. But only a short one tells that from the foot of a ramp.
        self._is_long = not self._is_long
        old = min(partners, key=lambda each: abs(pairs.separation(each.shot, shot)[0] - SHORT_M))
        if self._is_long:
            old = next((each for each in partners if each.uses < 2), old)
            old.uses += 1
        rows = pairs.measure_edges(old.shot, shot, old.edges, new.edges, self.estimate.error)
        self._fitted.append(rows is not None)
        if rows is not None and sum(self._fitted) > len(self._fitted) / 2:
            self._pool(self._edges, rows)
        while (
            rows is None
            and self._keyframes[0].stamp <= (old if self._is_long else partners[-1]).stamp
        ):
            self._keyframes.popleft()

    def _pool(self, pool: "_Pool", rows: Array) -> None:
        pool.add(rows, self._odometer, self.correction)
        corners, edges = (each.current(self._odometer) for each in (self._corners, self._edges))
        better = corners.sigma <= edges.sigma
        error = np.where(better, corners.error, edges.error)
        sigma = np.minimum(corners.sigma, edges.sigma)
        self.estimate = Estimate(error, sigma, max(corners.pairs, edges.pairs))
        is_known = sigma < LIKELY_ERROR * (0.9, 0.9, 0.9, 0.9, 0.4)
        # It takes more to leave the URDF than to refine what has replaced it.
        is_proven = np.abs(error) > np.where(self.correction, 1.5, 3) * sigma
        target = np.where(is_proven, error, 0)
        adopt = np.abs(target - self.correction) > np.maximum(sigma / 2, LEAST_CHANGE)
        adopt &= is_known
        if adopt.any():
            self.correction = np.where(adopt, target, self.correction)


class _Pool:
    """The latest pairs of one kind, and the error that most of them agree on."""

    def __init__(self, bias: Array) -> None:
        self._bias = bias
        self._pairs: deque[tuple[float, Array]] = deque(maxlen=PAIRS_KEPT)
        self._estimate = Estimate(np.zeros(5), LIKELY_ERROR)

    def current(self, odometer: float) -> Estimate:
        while self._pairs and self._pairs[0][0] < odometer - KEPT_FOR_M:
            self._pairs.popleft()
        if self._estimate.pairs < LEAST_PAIRS or not self._pairs:
            return self._estimate._replace(sigma=LIKELY_ERROR)
        return self._estimate

    def add(self, rows: Array, odometer: float, expected: Array) -> None:
        self._pairs.append((odometer, rows))
        table = np.array([each for _, each in self._pairs])
        error, sigma, agreeing = _consensus(table, expected)
        # A wrong mounting is wrong everywhere. A ramp or a slip passes, and the halves then differ.
        first, second = (
            _consensus(half, error)
            for half in (table[: 1 + len(table) // 2], table[len(table) // 2 :])
        )
        excess = np.abs(first.error - second.error) - np.hypot(first.sigma, second.sigma)
        sigma = np.sqrt(sigma**2 + np.maximum(excess, 0) ** 2 + self._bias**2)
        if odometer - self._pairs[0][0] < LEAST_SPAN_M:
            sigma[:HEIGHT] = LIKELY_ERROR[:HEIGHT]
        self._estimate = Estimate(error, sigma, agreeing)


def _consensus(table: Array, expected: Array) -> Estimate:
    """Robust least squares over N x 5 x 6 measurements, in which a whole pair may be an outlier."""
    design, found = table[..., :5], table[..., 5]
    weight, prior = np.ones(len(table)), np.diag(LIKELY_ERROR**-2.0)
    for _ in range(5):
        weighted = (design * weight[:, None, None]).reshape(-1, 5).T
        covariance = np.linalg.inv(weighted @ design.reshape(-1, 5) + prior)
        error = covariance @ (weighted @ found.ravel() + prior @ expected)
        misfit = ((design @ error - found) ** 2).sum(axis=1)
        weight = 1 / (1 + misfit / 6)
    scatter = max(float(np.sort(misfit)[len(misfit) // 2]) / 3, 0.5)
    return Estimate(error, np.sqrt(np.diag(covariance) * scatter), int((misfit < 15).sum()))


def _can_pair(old: _Keyframe, new: _Keyframe) -> bool:
    distance, turn = pairs.separation(old.shot, new.shot)
    has_edges = min(len(old.edges.rays), len(new.edges.rays)) >= pairs.LEAST_POINTS
    is_near = distance < LONGEST_BASELINE_M and turn < WIDEST_TURN
    return has_edges and is_near and new.stamp - old.stamp < OLDEST_KEYFRAME
