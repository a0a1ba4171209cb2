"""Keeps what a calibration needs of a camera's and a robot's messages."""

import math
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.bags.topics import Topics
from lqdm_core.calibration.report import Joint
from lqdm_core.calibration.survey import ADVICE, Drive, Picture
from lqdm_core.calibration.tracker import SHORTEST, texture
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.frame_tree import HISTORY, FrameTree
from lqdm_core.geometry.poses import BODY_FROM_OPTICAL, xy_yaw
from lqdm_core.media.camera_decoder import CameraDecoder, CameraFrame
from lqdm_core.sensors.camera_check import checked_camera, clock_mismatch
from lqdm_core.sensors.locator import Locator
from lqdm_core.sensors.rectification import RectificationCheck
from lqdm_core.settings import CameraSettings, MapSettings

MOST_PICTURES = 600  # a minute of driving
STILL = 0.005  # m and rad
LEAST_BRACKET_M = 0.1  # the links inside a camera are shorter


class Recorder:
    def __init__(self, settings: MapSettings, camera: CameraSettings, given: Array | None) -> None:
        """`given` is a mounting to start from, in place of TF's."""
        self._settings, self._camera, self._given = settings, camera, given
        self._tf, self._drive = FrameTree(), Drive()
        self._locator = Locator(self._tf, settings)
        self._frame, self._size, self._last_pose = "", (0, 0), (math.inf, 0.0, 0.0)
        self._rectification, self._looks_rectified = RectificationCheck(), False
        self._problems: Counter[str] = Counter()

    def record(self, source: Any, topics: Topics) -> tuple[Drive, Camera]:
        """`source` is a bag, or has its `messages`."""
        decoder, info, drive = CameraDecoder(), None, self._drive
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
            if len(drive.pictures) >= MOST_PICTURES:
                break
        self._add_pose()
        if not drive.pictures or info is None:
            silent = topics.camera_info if drive.pictures else topics.image
            cause = max(self._problems, key=self._problems.__getitem__, default=None)
            raise LqdmError(cause or f"nothing came on {silent}")
        rectified = self._camera.rectified
        rectified = self._looks_rectified if rectified == "auto" else rectified
        return drive, checked_camera(info, self._size, rectified, self._camera.trust_calibration)

    def joint(self) -> Joint:
        floor, lookup = self._settings.floor_frame, self._tf.lookup
        axes = np.eye(4) if self._camera.frame_is_optical else BODY_FROM_OPTICAL
        if self._given is not None:
            origin = self._given @ axes.T
            origin[2, 3] -= self._settings.floor_frame_height
            return Joint(floor, self._frame or "camera", origin, axes)
        for child, parent in pairwise(self._tf.ancestors(self._frame)):
            origin = lookup(parent, child)
            if parent in self._tf.ancestors(floor) or math.hypot(*origin[:3, 3]) > LEAST_BRACKET_M:
                return Joint(parent, child, origin, lookup(child, self._frame) @ axes)
        return Joint(floor, self._frame, lookup(floor, self._frame), axes)

    def _add_pose(self) -> None:
        path, frames = self._drive.path, (self._settings.map_frame, self._settings.floor_frame)
        if (stamp := self._tf.latest(*frames)) is None:
            raise LqdmError(f"TF from '{frames[0]}' to '{frames[1]}' is static: {ADVICE}")
        if not path or stamp > path[-1][0]:
            path.append((stamp, *xy_yaw(self._locator.odom_from_floor(stamp))))

    def _add_picture(self, frame: CameraFrame, info: Any, topic: str) -> None:
        pictures, path = self._drive.pictures, self._drive.path
        if not path or (pictures and frame.stamp < pictures[-1].stamp + SHORTEST):
            return
        if abs(frame.stamp - path[-1][0]) > HISTORY:
            raise LqdmError(clock_mismatch(frame.stamp, path[-1][0], "odometry"))
        if math.dist(path[-1][1:], self._last_pose) < STILL:
            return
        mounting = self._given
        if mounting is None:
            mounting = self._locator.mounting(self._camera, frame.frame_id, None)
        rgb, self._size = frame.decode(360)
        self._looks_rectified = self._rectification(rgb, info, topic)
        self._frame, self._last_pose = self._camera.camera_frame or frame.frame_id, path[-1][1:]
        pictures.append(Picture(frame.stamp, texture(rgb), mounting))
