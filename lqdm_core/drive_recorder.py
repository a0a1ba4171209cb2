"""Keeps what a calibration needs of a camera's and a robot's messages."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.bags.topics import Topics
from lqdm_core.calibration.report import Joint
from lqdm_core.calibration.survey import ADVICE, RecordedDrive, RecordedFrame
from lqdm_core.calibration.tracker import MIN_INTERVAL, texture
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.frame_tree import HISTORY, FrameTree
from lqdm_core.geometry.poses import BODY_FROM_OPTICAL, xy_yaw
from lqdm_core.media.camera_decoder import CameraDecoder, CameraFrame
from lqdm_core.sensors.camera_check import checked_camera, clock_mismatch
from lqdm_core.sensors.locator import Locator
from lqdm_core.sensors.rectification import RectificationCheck
from lqdm_core.settings import CameraSettings, MapSettings

MAX_PICTURES = 600  # a minute of driving
MIN_MOVE = 0.005  # m and rad between two pictures: a robot that stands shows nothing new
MIN_DECODED_SIDE = 360  # pixels: a larger picture may be decoded at a reduced size
MIN_BRACKET_M = 0.1  # the links inside a camera are shorter


class Recorder:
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
        self._last_picture_pose: Sequence[float] = (math.inf, 0.0, 0.0)
        self._rectification = RectificationCheck()
        self._looks_rectified = False
        self._problems: Counter[str] = Counter()

    def record(self, source: Any, topics: Topics) -> tuple[RecordedDrive, Camera]:
        """Returns the drive and the lens. `source` is a bag, or has its `messages`."""
        info = self._read(source, topics)
        self._add_pose()
        if not self._drive.pictures or info is None:
            silent = topics.camera_info if self._drive.pictures else topics.image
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
        """Takes messages until there are enough pictures, and returns the last CameraInfo."""
        decoder = CameraDecoder()
        info = None
        for topic, arrived, message in source.messages([topic for topic in topics if topic]):
            try:
                if topic == topics.camera_info:
                    info = message
                elif topic == topics.image:
                    for frame in decoder(message):
                        self._add_picture(frame._replace(stamp=frame.stamp or arrived), info, topic)
                else:
                    self._tf.add_message(message, static=topic == topics.tf_static)
                    with suppress(LqdmError):
                        self._add_pose()
            except LqdmError as error:
                self._problems[str(error)] += 1
            if len(self._drive.pictures) >= MAX_PICTURES:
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

    def _add_picture(self, frame: CameraFrame, info: Any, topic: str) -> None:
        pictures = self._drive.pictures
        is_too_soon = pictures and frame.stamp < pictures[-1].stamp + MIN_INTERVAL
        if is_too_soon or not self._drive.path:
            return
        pose_stamp, *pose = self._drive.path[-1]
        if abs(frame.stamp - pose_stamp) > HISTORY:
            raise LqdmError(clock_mismatch(frame.stamp, pose_stamp, "odometry"))
        if math.dist(pose, self._last_picture_pose) < MIN_MOVE:
            return
        mounting = self._given
        if mounting is None:
            mounting = self._locator.mounting(self._camera, frame.frame_id, None)
        rgb, self._size = frame.decode(MIN_DECODED_SIDE)
        self._looks_rectified = self._rectification(rgb, info, topic)
        self._camera_frame = self._camera.camera_frame or frame.frame_id
        self._last_picture_pose = pose
        pictures.append(RecordedFrame(frame.stamp, texture(rgb), mounting))
