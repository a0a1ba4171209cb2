"""Measures a camera's mounting from a recorded drive, and gives it as users read it.

`Recorder` keeps what is needed of the messages, `survey` measures, and `summary` and `describe`
give the result in degrees and as a line of a URDF. Times are nanoseconds.
"""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.media.bags import Topics
from lqdm_core.common.media.camera_decoder import CameraDecoder, CameraFrame
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera, checked_camera, clock_mismatch
from lqdm_core.geometry.frame_tree import HISTORY, FrameTree
from lqdm_core.geometry.poses import BODY_FROM_OPTICAL, invert, planar_pose, xy_yaw
from lqdm_core.mapping.calibration.edges import MIN_DIP
from lqdm_core.mapping.calibration.estimator import MIN_PAIRS, Estimate, MountingEstimator, Odometry
from lqdm_core.mapping.calibration.pairs import (
    DEGREE,
    ERROR_SIZE,
    HEIGHT,
    OFFSET,
    ROLL,
    TILT,
    corrected,
)
from lqdm_core.mapping.camera.locator import Locator
from lqdm_core.mapping.settings import CameraSettings, MapSettings
from lqdm_core.segmentation.image_check import (
    MIN_INTERVAL,
    FloorTracker,
    RectificationCheck,
    texture,
)

MIN_DRIVE_M = 1.0
MAX_SIGMA = {ROLL: 0.4 * DEGREE, TILT: 0.3 * DEGREE, HEIGHT: 0.04}  # of a result
ADVICE = "drive 4 m or more at about 0.3 m/s, weaving gently, over a flat floor with some texture"
AMPLE_FLOW_PX = 36.0  # a long baseline is more exact, and odometry keeps its track
GRID = (32, 24)  # of places in the image, from which the floor's motion is predicted
MIN_SHARED_PLACES = 16

MAX_OFFSET_SIGMA_S = 0.02  # of a time offset that is reported
UNITS = {"height": "m", "tilt": "degrees down", "roll": "degrees clockwise"}

MAX_IMAGES = 600  # a minute of driving
MIN_MOVE = 0.005  # m and rad between two images: a robot that stands shows nothing new
MIN_DECODED_SIDE = 360  # pixels: a larger image may be decoded at a reduced size
MIN_BRACKET_M = 0.1  # the links inside a camera are shorter


class RecordedFrame(NamedTuple):
    stamp: int
    texture: Array
    mounting: Array  # by TF


@dataclass
class RecordedDrive:
    images: list[RecordedFrame] = field(default_factory=list)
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
            "the floor could not be followed from image to image. It may be plain, dark or "
            f"blurred, or camera_info, TF or the stamps may be far out: {ADVICE}"
        )
    if any(found.sigma[index] > limit for index, limit in MAX_SIGMA.items()):
        raise LqdmError(
            f"the drive is too short, or its parts disagree, as on a ramp or with slipping wheels "
            f"({found.pairs} pairs of images agree): {ADVICE}"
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
            raise LqdmError("the two images share no floor")
        return cv2.findHomography(grid[is_shared] * size - 0.5, before[is_shared] * size - 0.5)[0]

    for recorded in drive.images:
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


class Joint(NamedTuple):
    """The one in the URDF that holds the camera."""

    parent: str
    child: str
    parent_from_child: Array
    child_from_camera: Array  # of the optical frame


def summary(found: Estimate, by_tf: Array, joint: Joint) -> dict[str, Any]:
    """Returns the result as `lqdm calibrate --json` writes it. `by_tf` is the mounting in TF."""
    mounting = corrected(by_tf, found.error)
    sigmas = {
        "height": found.sigma[HEIGHT] * mounting[2, 3],
        "tilt": found.sigma[TILT] / DEGREE,
        "roll": found.sigma[ROLL] / DEGREE,
        "time_offset": found.sigma[OFFSET],
    }
    is_offset_known = found.sigma[OFFSET] < MAX_OFFSET_SIGMA_S
    return {
        **_height_tilt_and_roll(mounting),
        "time_offset": _rounded(found.error[OFFSET]) if is_offset_known else None,
        "standard_deviation": {
            name: _rounded(sigma) if sigma < math.inf else None for name, sigma in sigmas.items()
        },
        "before": _height_tilt_and_roll(by_tf),
        "parent": joint.parent,
        "child": joint.child,
        "origin": _urdf_origin(joint, by_tf, mounting),
    }


def describe(result: dict[str, Any]) -> list[str]:
    """Returns a `summary` as lines to print."""
    sigma = result["standard_deviation"]
    before = result["before"]
    offset = result["time_offset"]
    lines = [
        f"{name:<7}{result[name]:8.3f} +/- {sigma[name]:.3f} {unit} (was {before[name]:.3f})"
        for name, unit in UNITS.items()
    ]
    if offset is None:
        lines.append("time offset unknown: it takes a drive that turns to and fro")
    else:
        lines.append(
            f"stamps {abs(offset):8.3f} +/- {sigma['time_offset']:.3f} s "
            f"{'early' if offset > 0 else 'late'}"
        )
    joint = f"In the URDF's joint from {result['parent']} to {result['child']}, write:"
    return [*lines, joint, f"  {result['origin']}"]


def _urdf_origin(joint: Joint, by_tf: Array, mounting: Array) -> str:
    """Returns the joint's `<origin>` line that gives the camera this mounting."""
    change = joint.child_from_camera @ invert(by_tf) @ mounting @ invert(joint.child_from_camera)
    origin = joint.parent_from_child @ change
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of gimbal lock, where any answer will do
        rpy = Rotation.from_matrix(origin[:3, :3]).as_euler("xyz")
    return f'<origin xyz="{_spaced(origin[:3, 3])}" rpy="{_spaced(rpy)}"/>'


def _height_tilt_and_roll(mounting: Array) -> dict[str, float]:
    right, down, forward, height = mounting[2].tolist()
    return {
        "height": _rounded(height),
        "tilt": _rounded(math.atan2(-forward, math.hypot(right, down)) / DEGREE),
        "roll": _rounded(math.atan2(-right, -down) / DEGREE),
    }


def _spaced(values: Iterable[float]) -> str:
    return " ".join(f"{_rounded(value):.4f}" for value in values)


def _rounded(value: float) -> float:
    return round(float(value), 4) + 0.0  # which turns -0.0 into 0.0


class Recorder:
    """Keeps what a calibration needs of a camera's and a robot's messages."""

    def __init__(self, settings: MapSettings, camera: CameraSettings, given: Array | None) -> None:
        """Starts from the mounting `given`, if there is one, in place of TF's."""
        self._settings = settings
        self._camera = camera
        self._given = given
        self._tf = FrameTree()
        self._locator = Locator(self._tf, settings)
        self._drive = RecordedDrive()
        self._camera_frame = ""
        self._size = (0, 0)
        self._last_image_pose: Sequence[float] = (math.inf, 0.0, 0.0)
        self._rectification = RectificationCheck()
        self._looks_rectified = False
        self._problems: Counter[str] = Counter()

    def record(self, source: Any, topics: Topics) -> tuple[RecordedDrive, Camera]:
        """Returns the drive and the lens. `source` is a bag, or has its `messages`."""
        info = self._read(source, topics)
        self._add_pose()
        if not self._drive.images or info is None:
            silent = topics.camera_info if self._drive.images else topics.image
            cause = max(self._problems, key=self._problems.__getitem__, default=None)
            raise LqdmError(cause or f"nothing came on {silent}")
        rectified = self._camera.rectified
        if rectified == "auto":
            rectified = self._looks_rectified
        lens = checked_camera(info, self._size, rectified, self._camera.trust_calibration)
        return self._drive, lens

    def joint(self) -> Joint:
        """Returns the joint to correct: the first above the camera that is not inside it."""
        floor_frame = self._settings.floor_frame
        camera_frame = self._camera_frame
        lookup = self._tf.lookup
        camera_from_optical = np.eye(4) if self._camera.frame_is_optical else BODY_FROM_OPTICAL
        if self._given is not None:
            origin = self._given @ camera_from_optical.T
            origin[2, 3] -= self._settings.floor_frame_height
            return Joint(floor_frame, camera_frame or "camera", origin, camera_from_optical)
        for child, parent in pairwise(self._tf.ancestors(camera_frame)):
            origin = lookup(parent, child)
            is_bracket = math.hypot(*origin[:3, 3]) > MIN_BRACKET_M
            if is_bracket or parent in self._tf.ancestors(floor_frame):
                child_from_optical = lookup(child, camera_frame) @ camera_from_optical
                return Joint(parent, child, origin, child_from_optical)
        origin = lookup(floor_frame, camera_frame)
        return Joint(floor_frame, camera_frame, origin, camera_from_optical)

    def _read(self, source: Any, topics: Topics) -> Any:
        """Takes messages until there are enough images, and returns the last CameraInfo."""
        decoder = CameraDecoder()
        info = None
        for topic, arrived, message in source.messages([topic for topic in topics if topic]):
            try:
                if topic == topics.camera_info:
                    info = message
                elif topic == topics.image:
                    for frame in decoder(message):
                        self._add_image(frame._replace(stamp=frame.stamp or arrived), info, topic)
                else:
                    self._tf.add_message(message, static=topic == topics.tf_static)
                    with suppress(LqdmError):
                        self._add_pose()
            except LqdmError as error:
                self._problems[str(error)] += 1
            if len(self._drive.images) >= MAX_IMAGES:
                break
        return info

    def _add_pose(self) -> None:
        odom_frame = self._settings.map_frame
        floor_frame = self._settings.floor_frame
        stamp = self._tf.latest(odom_frame, floor_frame)
        if stamp is None:
            raise LqdmError(f"TF from '{odom_frame}' to '{floor_frame}' is static: {ADVICE}")
        path = self._drive.path
        if not path or stamp > path[-1][0]:
            path.append((stamp, *xy_yaw(self._locator.odom_from_floor(stamp))))

    def _add_image(self, frame: CameraFrame, info: Any, topic: str) -> None:
        images = self._drive.images
        is_too_soon = images and frame.stamp < images[-1].stamp + MIN_INTERVAL
        if is_too_soon or not self._drive.path:
            return
        pose_stamp, *pose = self._drive.path[-1]
        if abs(frame.stamp - pose_stamp) > HISTORY:
            raise LqdmError(clock_mismatch(frame.stamp, pose_stamp, "odometry"))
        if math.dist(pose, self._last_image_pose) < MIN_MOVE:
            return
        mounting = self._given
        if mounting is None:
            mounting = self._locator.mounting(self._camera, frame.frame_id, None)
        rgb, self._size = frame.decode(MIN_DECODED_SIDE)
        self._looks_rectified = self._rectification(rgb, info, topic)
        self._camera_frame = self._camera.camera_frame or frame.frame_id
        self._last_image_pose = pose
        images.append(RecordedFrame(frame.stamp, texture(rgb), mounting))
