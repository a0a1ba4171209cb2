"""Corrects one camera's mounting and stamps while the robot drives. Times are nanoseconds.

`Keyframes` pairs each image with an earlier one, `Consensus` finds the error that most pairs agree
on, and `MountingEstimator` decides when to correct it.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import xy_yaw
from lqdm_core.mapping.calibration import pairs
from lqdm_core.mapping.calibration.edges import Edges, find_edges
from lqdm_core.mapping.calibration.pairs import (
    ANGLES,
    DEGREE,
    ERROR_SIZE,
    LIKELY_ERROR,
    MIN_POINTS,
    OFFSET,
    TILT,
    Viewpoint,
    distance_and_turn,
    error_of,
    features,
    measure_edges,
    travel,
)
from lqdm_core.segmentation.image_check import LONG_SIDE, NO_TRACKS

# Of the pairs of images in a consensus.
MIN_PAIRS = 4
MAX_PAIRS = 150
KEPT_FOR_M = 60.0  # of driving
# A part of the error is unknown until the pairs have narrowed its prior to this share.
MAX_SIGMA = LIKELY_ERROR * (0.5, 0.5, 0.5, 0.9, 0.4, 1)
MAX_MISFIT = 15  # of a pair that agrees: chi-square of six degrees of freedom, at 98%
UNKNOWN = np.full(ERROR_SIZE, np.inf)

MAX_KEYFRAMES = 40
# Between the two images of a pair.
SHORT_BASELINE_M = 0.5
MAX_BASELINE_M = 3.0
MAX_TURN_RAD = 0.6
MAX_AGE = 10 * SECOND
MAX_ACCELERATION = 0.4  # m/s2, at the far end of a long baseline: more makes the robot dive
RECENT_FITS = 10  # over half of so many must succeed, or none is trusted

# Where a model's sight ends, its masks have an edge that stays put in the image.
NO_END = -1.0  # as a dip
SIGHT_MARGIN = 2 * DEGREE  # edges this near that end are left out too
MAX_SIGHT_TURN = 10 * DEGREE  # of a pair that can tell
MIN_FACING_TRAVEL = 0.6  # an edge that can tell lies across the way
MIN_FLOW = 1.5 * DEGREE  # and should have moved this far
MAX_TWIN_DISTANCE = 6 * DEGREE
MAX_STUCK_FLOW = 0.3  # a point has stayed put if it moved less than this share of what it should
MIN_STUCK_SHARE = 0.4  # of the points that can tell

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


class Estimate(NamedTuple):
    error: Array = np.zeros(ERROR_SIZE)  # as `pairs` defines it
    sigma: Array = UNKNOWN  # standard deviations; inf where the drive does not show it
    pairs: int = 0  # that agree with it


class _Pair(NamedTuple):
    odometer: float
    measurement: Array


class Consensus:
    """Of the latest pairs of one kind. No number of them gets its sigma under `bias`."""

    def __init__(self, bias: Array, min_span_m: float) -> None:
        self._bias = bias
        self._min_span_m = min_span_m  # of driving, before any angle is known
        self._estimate = Estimate()
        self._pairs: deque[_Pair] = deque(maxlen=MAX_PAIRS)

    def at(self, odometer: float) -> Estimate:
        """Returns the last estimate, unless all its pairs are now too old."""
        while self._pairs and self._pairs[0].odometer < odometer - KEPT_FOR_M:
            self._pairs.popleft()
        return self._estimate if self._pairs else Estimate()

    def add(self, measurement: Array, odometer: float, expected: Array) -> None:
        self._pairs.append(_Pair(odometer, measurement))
        measurements = np.array([pair.measurement for pair in self._pairs])
        fit = _solve(measurements, expected)
        is_unknown = (fit.sigma > MAX_SIGMA) | (fit.pairs < MIN_PAIRS)
        if odometer - self._pairs[0].odometer < self._min_span_m:
            is_unknown[ANGLES] = True
        sigma = np.sqrt(fit.sigma**2 + _disagreement(measurements, fit.error) ** 2 + self._bias**2)
        self._estimate = fit._replace(sigma=np.where(is_unknown, np.inf, sigma))


def _disagreement(measurements: Array, error: Array) -> Array:
    """Returns by how much more than their noise the earlier and the later half differ.

    A wrong mounting is wrong everywhere. A ramp or a slip passes, and the halves then differ.
    """
    weight_so_far = np.linalg.norm(measurements[..., TILT], axis=1).cumsum()
    middle = int(np.searchsorted(weight_so_far, weight_so_far[-1] / 2))
    earlier = _solve(measurements[: middle + 1], error)
    later = _solve(measurements[middle:], error)
    excess = np.abs(earlier.error - later.error) - np.hypot(earlier.sigma, later.sigma)
    return np.maximum(excess, 0)


def _solve(measurements: Array, expected: Array) -> Estimate:
    """Returns the robust least-squares fit of N measurements, any of which may be an outlier."""
    design = measurements[..., :ERROR_SIZE]
    values = measurements[..., ERROR_SIZE]
    prior = np.diag(LIKELY_ERROR**-2.0)
    weights = np.ones(len(measurements))
    for _ in range(4):
        weighted = (design * weights[:, None, None]).reshape(-1, ERROR_SIZE).T
        covariance = np.linalg.inv(weighted @ design.reshape(-1, ERROR_SIZE) + prior)
        error = covariance @ (weighted @ values.ravel() + prior @ expected)
        misfit = ((design @ error - values) ** 2).sum(axis=1)
        weights = 1 / (1 + misfit / ERROR_SIZE)
    # Pairs that scatter more than their noise allows widen the result.
    median_misfit = float(np.sort(misfit)[len(misfit) // 2])
    scatter = max(median_misfit / 3, 0.5)
    sigma = np.sqrt(np.diag(covariance) * scatter)
    return Estimate(error, sigma, pairs=int(np.count_nonzero(misfit < MAX_MISFIT)))


@dataclass
class Keyframe:
    stamp: int
    viewpoint: Viewpoint
    edges: Edges
    uses: int = 0  # at the far end of a long baseline


class Keyframes:
    """Pairs the edges in each image's masks with those of an earlier one."""

    def __init__(self) -> None:
        self.recent: deque[Keyframe] = deque(maxlen=MAX_KEYFRAMES)
        self._is_long = False  # the last baseline
        # The last few ends of sight, by whether they are liquid's.
        self._ends = {is_liquid: deque([NO_END], maxlen=4) for is_liquid in (False, True)}
        self._fitted: deque[bool] = deque(maxlen=RECENT_FITS)

    def add(self, new: Keyframe, guess: Array) -> Array | None:
        """Returns a measurement of it with an earlier keyframe, if one can be trusted."""
        partners = [old for old in self.recent if _can_pair(old, new)]
        self.recent.append(new)
        if not partners:
            return None
        # A long baseline shows the tilt. But only a short one tells that from the foot of a ramp.
        self._is_long = not self._is_long
        old = _short_partner(partners, new)
        if self._is_long:
            old = next(filter(_suits_long_baseline, partners), old)
            old.uses += 1
        for is_liquid, ends in self._ends.items():
            end = _end_of_sight(old, new, is_liquid)
            if end is not None:
                ends.append(end)
        old_edges = self._in_sight(old)
        new_edges = self._in_sight(new)
        if min(len(old_edges.rays), len(new_edges.rays)) < MIN_POINTS:
            return None
        measurement = measure_edges(old.viewpoint, new.viewpoint, old_edges, new_edges, guess)
        self._fitted.append(measurement is not None)
        if measurement is None:  # what came before a failure may be of another floor
            outdated = old if self._is_long else partners[-1]
            while self.recent[0].stamp <= outdated.stamp:
                self.recent.popleft()
        mostly_fit = self._fitted.count(True) > len(self._fitted) / 2
        return measurement if mostly_fit else None

    def _in_sight(self, keyframe: Keyframe) -> Edges:
        """Returns its edges that are nearer than where the model's sight has lately ended."""
        edges = keyframe.edges
        end = np.where(edges.is_liquid, max(self._ends[True]), max(self._ends[False]))
        dips = -edges.rays @ keyframe.viewpoint.mounting[2, :3]
        return edges.where(dips > end + SIGHT_MARGIN)


def _can_pair(old: Keyframe, new: Keyframe) -> bool:
    distance, turn = distance_and_turn(old.viewpoint, new.viewpoint)
    has_edges = min(len(old.edges.rays), len(new.edges.rays)) >= MIN_POINTS
    is_near = distance < MAX_BASELINE_M and turn < MAX_TURN_RAD
    return has_edges and is_near and new.stamp - old.stamp < MAX_AGE


def _short_partner(partners: list[Keyframe], new: Keyframe) -> Keyframe:
    distances = np.array([distance_and_turn(old.viewpoint, new.viewpoint)[0] for old in partners])
    return partners[np.abs(distances - SHORT_BASELINE_M).argmin()]


def _suits_long_baseline(keyframe: Keyframe) -> bool:
    return keyframe.uses < 2 and keyframe.viewpoint.acceleration < MAX_ACCELERATION


def _end_of_sight(old: Keyframe, new: Keyframe, is_liquid: bool) -> float | None:
    """Returns the dip at which far edges of this kind stay put, or NO_END if they move.

    Returns None if they should hardly have moved in any case.
    """
    edges = new.edges.where(new.edges.is_liquid == is_liquid)
    up = new.viewpoint.mounting[2, :3]
    height = new.viewpoint.mounting[2, 3]
    way = travel(old.viewpoint, new.viewpoint)
    distance = float(np.linalg.norm(way))
    dips = -edges.rays @ up
    facing = np.abs(edges.normals @ way)
    expected_flow = facing * dips / (height + distance * dips)
    is_far_side = edges.normals @ up > 0
    lies_across = facing > MIN_FACING_TRAVEL * distance * dips
    can_tell = is_far_side & lies_across & (expected_flow > MIN_FLOW)
    _, turn = distance_and_turn(old.viewpoint, new.viewpoint)
    if not can_tell.any() or turn > MAX_SIGHT_TURN:
        return None
    judged = edges.where(can_tell)
    twin_distance, twin = KDTree(features(old.edges)).query(features(judged))
    flow = np.abs((judged.rays * old.edges.normals[twin]).sum(axis=1))
    has_twin = twin_distance < MAX_TWIN_DISTANCE
    is_stuck = has_twin & (flow < MAX_STUCK_FLOW * expected_flow[can_tell])
    return float(dips[can_tell][is_stuck].max()) if is_stuck.mean() > MIN_STUCK_SHARE else NO_END


class _Input(NamedTuple):
    """What `update` was given of one image."""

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
        """Add it to a stamp for the time, by odometry's clock, at which the image was taken."""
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
        """Takes one image, with its own stamp and the URDF's mounting.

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
