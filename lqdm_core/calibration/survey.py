"""Measures a camera's mounting from a whole recorded drive. Times are nanoseconds."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.calibration.consensus import MIN_PAIRS, Estimate
from lqdm_core.calibration.edges import MIN_DIP
from lqdm_core.calibration.estimator import MountingEstimator, Odometry
from lqdm_core.calibration.pairs import DEGREE, ERROR_SIZE, HEIGHT, OFFSET, ROLL, TILT, corrected
from lqdm_core.calibration.tracker import FloorTracker
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import invert, planar_pose

MIN_DRIVE_M = 1.0
MAX_SIGMA = {ROLL: 0.4 * DEGREE, TILT: 0.3 * DEGREE, HEIGHT: 0.04}  # of a result
ADVICE = "drive 4 m or more at about 0.3 m/s, weaving gently, over a flat floor with some texture"
AMPLE_FLOW_PX = 36.0  # a long baseline is more exact, and odometry keeps its track
GRID = (32, 24)  # of places in the picture, from which the floor's motion is predicted
MIN_SHARED_PLACES = 16


class RecordedFrame(NamedTuple):
    stamp: int
    texture: Array
    mounting: Array  # by TF


@dataclass
class RecordedDrive:
    pictures: list[RecordedFrame] = field(default_factory=list)
    path: list[tuple[int, float, float, float]] = field(default_factory=list)  # stamp, x, y, yaw

    def odometry(self) -> Odometry:
        """Returns a function that interpolates the path."""
        start = self.path[0][0]  # stamps since 1970 do not fit a float
        times, x, y, yaw = np.array([(stamp - start, *pose) for stamp, *pose in self.path]).T.copy()
        yaw = np.unwrap(yaw)

        def at(stamp: int) -> Array:
            time = stamp - start
            if not 0 <= time <= times[-1]:
                raise LqdmError("no odometry")
            return planar_pose(*(float(np.interp(time, times, part)) for part in (x, y, yaw)))

        return at


def survey(drive: RecordedDrive, camera: Camera) -> Estimate:
    """Returns the mounting's error. Raises, with advice, if unsure of height, tilt or roll."""
    places = np.array([(x, y) for _, x, y, _ in drive.path])
    extent = math.hypot(*np.ptp(places, axis=0))
    if extent < MIN_DRIVE_M:
        raise LqdmError(f"the robot moved only {extent:.1f} m: {ADVICE}")
    odometry = drive.odometry()
    error = np.zeros(ERROR_SIZE)
    # The first pass finds a mounting however wrong TF is. The others know where to look.
    for is_guided in (False, True, True):
        found = _pass(drive, camera, odometry, error, is_guided)
        if found.pairs >= MIN_PAIRS:
            error = error + found.error
    if found.pairs < MIN_PAIRS and extent > 2 * MIN_DRIVE_M:
        raise LqdmError(
            "the floor could not be followed from picture to picture. It may be plain, dark or "
            f"blurred, or camera_info, TF or the stamps may be far out: {ADVICE}"
        )
    if any(found.sigma[index] > limit for index, limit in MAX_SIGMA.items()):
        raise LqdmError(
            f"the drive is too short, or its parts disagree, as on a ramp or with slipping wheels "
            f"({found.pairs} pairs of pictures agree): {ADVICE}"
        )
    return found._replace(error=error)


def _pass(
    drive: RecordedDrive, camera: Camera, odometry: Odometry, error: Array, is_guided: bool
) -> Estimate:
    """Returns the error that is left once `error` is corrected."""
    tracker = FloorTracker(AMPLE_FLOW_PX)
    estimator = MountingEstimator()
    x, y = np.meshgrid(*((np.arange(side) + 0.5) / side for side in GRID))
    grid = np.column_stack((x.ravel(), y.ravel()))
    rays = camera.rays(grid * (camera.width, camera.height) - 0.5)

    def expected(mounting: Array, size: Array, earlier: int, later: int) -> Array:
        """Returns the floor's homography earlier_from_later, in a texture of this size."""
        earlier_from_later = invert(odometry(earlier) @ mounting) @ (odometry(later) @ mounting)
        dips = -rays @ mounting[2, :3]
        points = rays * (mounting[2, 3] / np.maximum(dips, MIN_DIP))[:, None]
        points = points @ earlier_from_later[:3, :3].T + earlier_from_later[:3, 3]
        before, in_view = camera.project(points)
        is_shared = in_view & (dips > MIN_DIP)
        if np.count_nonzero(is_shared) < MIN_SHARED_PLACES:
            raise LqdmError("the two pictures share no floor")
        return cv2.findHomography(grid[is_shared] * size - 0.5, before[is_shared] * size - 0.5)[0]

    for recorded in drive.pictures:
        stamp = recorded.stamp + round(error[OFFSET] * SECOND)
        mounting = corrected(recorded.mounting, error)
        floor = (rays @ mounting[2, :3] < -MIN_DIP).reshape(x.shape).astype(np.uint8)
        size = np.array(recorded.texture.shape[::-1])
        guide = partial(expected, mounting, size) if is_guided else None
        try:
            tracks = tracker.follow(recorded.texture, stamp, floor, guide)
        except LqdmError:  # the guide has no odometry, or no shared floor
            continue
        estimator.update(stamp, camera, mounting, odometry, tracks)
    return estimator.estimate
