"""Where the robot and its cameras are, from TF. Times are nanoseconds."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.floor_view import FloorView, check_mounting
from lqdm_core.geometry.frame_tree import FrameTree, NoTransformError
from lqdm_core.geometry.poses import BODY_FROM_OPTICAL, invert
from lqdm_core.mapping.settings import CameraSettings, MapSettings

BEARINGS = np.linspace(0, 2 * np.pi, 72, endpoint=False)  # along which a camera may see floor
MAX_POSITION_M = 1e7  # farther from the origin, TF must be damaged


class Locator:
    def __init__(self, frames: FrameTree, settings: MapSettings) -> None:
        self._frames = frames
        self._settings = settings
        self._floor_from_frame = np.eye(4)
        self._floor_from_frame[2, 3] = settings.floor_frame_height

    def newest_stamp(self, now: int) -> int:
        """Returns the stamp of odometry's last transform, or `now` if it is static."""
        with self._naming_the_remedy():
            latest = self._frames.latest(self._settings.map_frame, self._settings.floor_frame)
        return now if latest is None else latest

    def newest_pose(self, now: int) -> tuple[int, Array]:
        """Returns the stamp of the newest pose up to `now`, and its odom_from_floor."""
        settings = self._settings
        stamp = min(self.newest_stamp(now), now)
        age = (now - stamp) / SECOND
        if age > settings.stale_after:
            raise NoTransformError(
                f"TF from '{settings.map_frame}' to '{settings.floor_frame}' is {age:.1f} s old"
            )
        return stamp, self.odom_from_floor(stamp)

    def odom_from_floor(self, stamp: int) -> Array:
        with self._naming_the_remedy():
            pose = self._frames.lookup(self._settings.map_frame, self._settings.floor_frame, stamp)
        if np.abs(pose[:3, 3]).max() > MAX_POSITION_M:
            raise LqdmError(f"TF puts the robot over {MAX_POSITION_M:g} m from the map's origin")
        return pose

    def from_odom(self, frame: str, stamp: int) -> Array | None:
        """Returns frame_from_odom, if TF has one."""
        try:
            pose = self._frames.lookup_held(frame, self._settings.map_frame, stamp)
        except NoTransformError:
            return None
        return pose if np.abs(pose[:3, 3]).max() <= MAX_POSITION_M else None

    def newest_correction(self) -> Array | None:
        """Returns the localiser's last global_from_odom, which it may have dated ahead."""
        return self.from_odom(self._settings.global_frame, sys.maxsize)

    def odometry_period(self) -> float:
        """Returns the seconds between odometry's last two transforms."""
        return self._frames.period(self._settings.floor_frame) / SECOND

    def mounting(self, camera: CameraSettings, frame_id: str, stamp: int | None) -> Array:
        """Returns floor_from_camera, of the optical frame. With no stamp it is the latest."""
        frame = camera.camera_frame or frame_id
        floor = self._settings.floor_frame
        if not frame:
            raise LqdmError("the images have no frame_id: set camera_frame")
        with self._naming_the_remedy():
            floor_from_camera = self._floor_from_frame @ self._frames.lookup(floor, frame, stamp)
        if not camera.frame_is_optical:
            floor_from_camera = floor_from_camera @ BODY_FROM_OPTICAL
        check_mounting(floor_from_camera, frame, floor)
        return floor_from_camera

    def floor_view(self, lens: Camera, anchor_from_floor: Array, mounting: Array) -> FloorView:
        """Returns the camera's view. Raises if it shows no floor within `max_range`."""
        anchor_from_floor = anchor_from_floor @ invert(self._floor_from_frame)
        view = FloorView(lens, anchor_from_floor, mounting)
        max_range = self._settings.max_range
        if not view.bearings_in_view(BEARINGS, max_range).any():
            raise LqdmError(
                f"the camera cannot see the floor within max_range ({max_range:g} m): "
                "tilt it down, or mend its transform"
            )
        return view

    def covers(self, camera_frame: str, stamp: int) -> bool:
        """Returns whether TF has come as far as this stamp."""
        floor = self._settings.floor_frame
        try:
            odometry_end = self._frames.latest(floor, self._settings.map_frame)
            mounting_end = self._frames.latest(floor, camera_frame)
        except LqdmError:
            return False
        return all(end is None or end >= stamp for end in (odometry_end, mounting_end))

    @contextmanager
    def _naming_the_remedy(self) -> Iterator[None]:
        try:
            yield
        except NoTransformError as error:
            if f"'{self._settings.floor_frame}' is not in TF" not in str(error):
                raise
            raise NoTransformError(
                f"{error}: set floor_frame to a frame of the robot, such as base_link, and "
                "floor_frame_height to its height above the floor"
            ) from error
