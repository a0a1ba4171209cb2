"""Measures a camera's mounting from a whole recorded drive. Times are nanoseconds."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.calibration.consensus import LEAST_PAIRS, Estimate
from lqdm_core.calibration.estimator import MountingEstimator, Odometry
from lqdm_core.calibration.pairs import DEGREE, HEIGHT, OFFSET, ROLL, SIZE, TILT, corrected
from lqdm_core.calibration.tracker import FloorTracker
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import invert, planar_pose

LEAST_DRIVE_M, LEAST_DIP = 1.0, math.sin(8 * DEGREE)
SURE = {ROLL: 0.4 * DEGREE, TILT: 0.3 * DEGREE, HEIGHT: 0.04}  # standard deviations
ADVICE = "drive 4 m or more at about 0.3 m/s, weaving gently, over a flat floor with some texture"
AMPLE_FLOW_PX = 36.0  # a long baseline is more exact, and odometry keeps its track


class Picture(NamedTuple):
    stamp: int
    texture: Array
    mounting: Array  # by TF


@dataclass
class Drive:
    pictures: list[Picture] = field(default_factory=list)
    path: list[tuple[int, float, float, float]] = field(default_factory=list)  # stamp, x, y, yaw

    def odometry(self) -> Odometry:
        start = self.path[0][0]
        times, x, y, yaw = np.array([(stamp - start, *pose) for stamp, *pose in self.path]).T.copy()
        yaw = np.unwrap(yaw)

        def at(stamp: int) -> Array:
            if not 0 <= stamp - start <= times[-1]:
                raise LqdmError("no odometry")
            return planar_pose(*(float(np.interp(stamp - start, times, v)) for v in (x, y, yaw)))

        return at


def survey(drive: Drive, camera: Camera) -> Estimate:
    """Raises, naming the drive that it needs, unless it is sure of height, tilt and roll."""
    places = np.array([pose[1:3] for pose in drive.path]).reshape(-1, 2)
    if (reach := math.hypot(*np.ptp(places, axis=0))) < LEAST_DRIVE_M:
        raise LqdmError(f"the robot moved only {reach:.1f} m: {ADVICE}")
    error, odometry = np.zeros(SIZE), drive.odometry()
    # The first pass finds a mounting however wrong TF is. The others know where to look.
    for is_guided in (False, True, True):
        found = _pass(drive, camera, odometry, error, is_guided)
        error = error + found.error * (found.pairs >= LEAST_PAIRS)
    if found.pairs < LEAST_PAIRS and reach > 2 * LEAST_DRIVE_M:
        raise LqdmError(
            "the floor could not be followed from picture to picture. It may be plain, dark or "
            f"blurred, or camera_info, TF or the stamps may be far out: {ADVICE}"
        )
    if any(found.sigma[index] > limit for index, limit in SURE.items()):
        raise LqdmError(
            f"the drive is too short, or its parts disagree, as on a ramp or with slipping wheels "
            f"({found.pairs} pairs of pictures agree): {ADVICE}"
        )
    return found._replace(error=error)


def _pass(
    drive: Drive, camera: Camera, odometry: Odometry, error: Array, is_guided: bool
) -> Estimate:
    tracker, estimator = FloorTracker(AMPLE_FLOW_PX), MountingEstimator()
    x, y = np.meshgrid((np.arange(32) + 0.5) / 32, (np.arange(24) + 0.5) / 24)
    grid = np.column_stack((x.ravel(), y.ravel()))
    rays = camera.rays(grid * (camera.width, camera.height) - 0.5)

    def expected(mounting: Array, size: Array, earlier: int, later: int) -> Array:
        first, second = (odometry(stamp) @ mounting for stamp in (earlier, later))
        dips, motion = -rays @ mounting[2, :3], invert(first) @ second
        points = rays * (mounting[2, 3] / np.maximum(dips, LEAST_DIP))[:, None]
        before, in_view = camera.project(points @ motion[:3, :3].T + motion[:3, 3])
        if (used := in_view & (dips > LEAST_DIP)).sum() < 16:
            raise LqdmError("the two pictures share no floor")
        return cv2.findHomography(grid[used] * size - 0.5, before[used] * size - 0.5)[0]

    for stamp, texture, by_tf in drive.pictures:
        stamp, mounting = stamp + round(error[OFFSET] * SECOND), corrected(by_tf, error)
        floor = (rays @ mounting[2, :3] < -LEAST_DIP).reshape(x.shape).astype(np.uint8)
        guide = partial(expected, mounting, np.array(texture.shape[::-1])) if is_guided else None
        try:
            tracks = tracker.follow(texture, stamp, floor, guide)
        except LqdmError:
            continue
        estimator.update(stamp, camera, mounting, odometry, tracks)
    return estimator.estimate
