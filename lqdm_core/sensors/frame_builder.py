"""Places one camera's synchronised messages on the floor, and checks them against its motion."""

from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import cv2

from lqdm_core.arrays import Array
from lqdm_core.calibration.estimator import MountingEstimator
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import separation
from lqdm_core.limits import UNLABELLED
from lqdm_core.sensors.camera_health import CameraHealth, State
from lqdm_core.sensors.classes import hazard_classes, roles_of
from lqdm_core.sensors.frame import FloorMask, SyncedFrame
from lqdm_core.sensors.locator import Locator
from lqdm_core.sensors.motion_check import CameraPose, MotionCheck
from lqdm_core.sensors.picture_check import BLIND, CLEAR
from lqdm_core.sensors.topic import Stamped
from lqdm_core.settings import CameraSettings, MapSettings

STAMP_ERROR = 80 * SECOND // 1000  # what a camera's stamps may be off by


class Messages(NamedTuple):
    """A hazard mask, and what else came of its picture."""

    layer: str
    mask: Stamped
    interval: float
    class_names: dict[str, dict[int, str]]  # by topic, for all that are expected
    floor: FloorMask | None
    depth: Array | None
    glass: Array | None
    picture: Stamped | None


class FrameBuilder:
    def __init__(self, camera: CameraSettings, saved_mounting: dict[str, Any] | None) -> None:
        self._camera = camera
        self.estimator = MountingEstimator(saved_mounting if camera.self_calibrate else None)
        self.camera_health = CameraHealth()
        self.motion: dict[str, MotionCheck] = defaultdict(MotionCheck)

    def forget_motion(self) -> None:
        """Earlier poses can no longer be compared with the next."""
        self.estimator.forget_motion()
        self.camera_health.forget_motion()
        for check in self.motion.values():
            check.forget_motion()

    def warnings(self) -> list[str | None]:
        dirt = (
            f"a {layer} mark stays put in the picture while the robot moves, and is ignored: "
            "wipe the lens, or keep the robot's own body out of view"
            for layer, check in self.motion.items()
            if check.has_dirt
        )
        state, reason = self.camera_health.health
        return [self.estimator.warning, reason if state is State.DEGRADED else None, *dirt]

    def build(
        self,
        messages: Messages,
        lens: Camera,
        locator: Locator,
        anchor_from_odom: Array,
        settings: MapSettings,
    ) -> SyncedFrame | None:
        """None for a picture that was taken elsewhere. Raises if it cannot be placed or trusted."""
        layer, mask, interval, class_names, floor, depth, glass, picture = messages
        taken = mask.stamp + self.estimator.time_offset
        urdf = locator.mounting(self._camera, mask.frame_id, taken)
        odom_from_floor = locator.odom_from_floor(taken)
        mounting = self.estimator.corrected(urdf)
        if mask.content.min() == UNLABELLED:
            raise LqdmError("the whole mask is unlabelled (255)")
        # Whatever has told floor from the things that hide it must go on doing so.
        needed = floor if "floor" in class_names else depth if "depth" in class_names else True
        frame = SyncedFrame(
            layer=layer,
            stamp=mask.stamp,
            interval=interval,
            mask=hazard_classes(mask.content, roles_of(layer, class_names[layer], settings)),
            class_names=class_names[layer],
            view=locator.floor_view(lens, anchor_from_odom @ odom_from_floor, mounting),
            floor=floor,
            depth=depth,
            glass=glass,
            glass_roles=roles_of("glass", class_names.get("glass", {}), settings),
            has_liquid_layer="liquid" in class_names,
            can_clear=needed is not None,
            tiles=picture and picture.content.tiles,
        )
        pose = odom_from_floor @ mounting
        if picture and not self._can_use(frame, picture, pose):
            return None
        global_from_odom = locator.newest_correction()
        localised = pose if global_from_odom is None else global_from_odom @ pose
        self.motion[layer].filter(frame, CameraPose(pose, localised, mounting), settings.max_range)
        with suppress(LqdmError):  # TF has only just started
            earlier = locator.odom_from_floor(taken - STAMP_ERROR)
            frame.heading_error = separation(earlier, odom_from_floor)[1]
        if self._camera.self_calibrate and (layer == "liquid" or not frame.has_liquid_layer):
            self._calibrate(frame, picture, lens, urdf, locator)
        return frame

    def _can_use(self, frame: SyncedFrame, picture: Stamped, pose: Array) -> bool:
        """Raises if the camera is blind, and settles whether the frame may clear anything."""
        info = picture.content
        state, reason = self.camera_health.judge(frame, info, picture.stamp == frame.stamp, pose)
        if state is State.BLIND:
            raise LqdmError(reason)
        is_plain_floor = frame.tiles is not None and frame.shows_floor and info.quality not in BLIND
        frame.can_clear &= state is State.OK and (info.quality == CLEAR or is_plain_floor)
        return not self.camera_health.is_repeat

    def _calibrate(
        self,
        frame: SyncedFrame,
        picture: Stamped | None,
        lens: Camera,
        urdf: Array,
        locator: Locator,
    ) -> None:
        """Call it once for each picture."""
        masks = {"glass": frame.glass, "floor": frame.floor.is_floor if frame.floor else None}
        masks[frame.layer] = cv2.threshold(frame.mask, UNLABELLED - 1, 0, cv2.THRESH_TOZERO_INV)[1]
        given = {name: mask for name, mask in masks.items() if mask is not None}
        tracks = picture.content.tracks if picture and picture.stamp == frame.stamp else None
        self.estimator.update(frame.stamp, lens, urdf, locator.odom_from_floor, tracks, given)
