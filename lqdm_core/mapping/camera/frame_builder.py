"""Places one camera's synchronised messages on the floor, and checks them against its motion."""

from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import cv2

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import separation
from lqdm_core.mapping.calibration.estimator import MountingEstimator
from lqdm_core.mapping.camera.camera_health import CameraHealth, State
from lqdm_core.mapping.camera.frame import FloorMask, SyncedFrame, hazard_classes, roles_of
from lqdm_core.mapping.camera.locator import Locator
from lqdm_core.mapping.camera.motion_check import CameraPose, MotionCheck
from lqdm_core.mapping.camera.topic import Stamped
from lqdm_core.mapping.settings import CameraSettings, MapSettings
from lqdm_core.segmentation.image_check import BLIND_REASONS, CLEAR, PictureInfo

MAX_STAMP_ERROR = 80 * SECOND // 1000  # what a camera's stamps may be off by


class Messages(NamedTuple):
    """A hazard mask, and what else came of its image."""

    layer: str
    mask: Stamped
    interval: float
    class_names: dict[str, dict[int, str]]  # by topic, for all that are expected
    floor: FloorMask | None
    depth: Array | None
    glass: Array | None
    picture: Stamped | None  # a PictureInfo: the mask's own, or else the nearest

    @property
    def has_own_image(self) -> bool:
        return self.picture is not None and self.picture.stamp == self.mask.stamp

    @property
    def tracks(self) -> Array | None:
        return self.picture.content.tracks if self.picture and self.has_own_image else None

    @property
    def has_lost_sight_of_floor(self) -> bool:
        """Whether what has told floor from the things that hide it is missing."""
        if "floor" in self.class_names:
            return self.floor is None
        return "depth" in self.class_names and self.depth is None


class FrameBuilder:
    def __init__(self, camera: CameraSettings, saved_mounting: dict[str, Any] | None) -> None:
        self._camera_settings = camera
        self.estimator = MountingEstimator(saved_mounting if camera.self_calibrate else None)
        self.camera_health = CameraHealth()
        self.motion: dict[str, MotionCheck] = defaultdict(MotionCheck)  # by layer

    def forget_motion(self) -> None:
        """Drops earlier poses, which can no longer be compared with the next."""
        self.estimator.forget_motion()
        self.camera_health.forget_motion()
        for check in self.motion.values():
            check.forget_motion()

    def warnings(self) -> list[str]:
        warnings = []
        if wrong_mounting := self.estimator.warning:
            warnings.append(wrong_mounting)
        health = self.camera_health.health
        if health.state is State.DEGRADED:
            warnings.append(health.reason)
        for layer, check in self.motion.items():
            if check.has_dirt:
                warnings.append(
                    f"a {layer} mark stays put in the image while the robot moves, and is "
                    "ignored: wipe the lens, or keep the robot's own body out of view"
                )
        return warnings

    def build(
        self,
        messages: Messages,
        lens: Camera,
        locator: Locator,
        anchor_from_odom: Array,
        settings: MapSettings,
    ) -> SyncedFrame | None:
        """Returns the frame, or None for an image that was taken elsewhere.

        Raises if it cannot be placed or trusted.
        """
        layer = messages.layer
        mask = messages.mask
        class_names = messages.class_names
        taken_at = mask.stamp + self.estimator.time_offset
        urdf_mounting = locator.mounting(self._camera_settings, mask.frame_id, taken_at)
        odom_from_floor = locator.odom_from_floor(taken_at)
        mounting = self.estimator.corrected(urdf_mounting)
        if mask.content.min() == UNLABELLED:
            raise LqdmError("the whole mask is unlabelled (255)")
        frame = SyncedFrame(
            layer=layer,
            stamp=mask.stamp,
            interval=messages.interval,
            mask=hazard_classes(mask.content, roles_of(layer, class_names[layer], settings)),
            class_names=class_names[layer],
            view=locator.floor_view(lens, anchor_from_odom @ odom_from_floor, mounting),
            floor=messages.floor,
            depth=messages.depth,
            glass=messages.glass,
            glass_roles=roles_of("glass", class_names.get("glass", {}), settings),
            has_liquid_layer="liquid" in class_names,
            can_clear=not messages.has_lost_sight_of_floor,
            tiles=messages.picture.content.tiles if messages.picture else None,
        )
        odom_from_camera = odom_from_floor @ mounting
        if messages.picture:
            self._judge(frame, messages.picture.content, messages.has_own_image, odom_from_camera)
            if self.camera_health.is_repeat:
                return None

        global_from_camera = odom_from_camera
        if (global_from_odom := locator.newest_correction()) is not None:
            global_from_camera = global_from_odom @ odom_from_camera
        pose = CameraPose(odom_from_camera, global_from_camera, mounting)
        self.motion[layer].filter(frame, pose, settings.max_range)
        with suppress(LqdmError):  # TF has only just started
            earlier = locator.odom_from_floor(taken_at - MAX_STAMP_ERROR)
            _, frame.heading_error = separation(earlier, odom_from_floor)

        is_leading_layer = layer == "liquid" or not frame.has_liquid_layer  # once for each image
        if self._camera_settings.self_calibrate and is_leading_layer:
            self.estimator.update(
                frame.stamp,
                lens,
                urdf_mounting,
                locator.odom_from_floor,
                messages.tracks,
                _masks(frame),
            )
        return frame

    def _judge(self, frame: SyncedFrame, info: PictureInfo, is_own: bool, pose: Array) -> None:
        """Raises if the camera is blind, and lets a frame that is in doubt clear nothing."""
        health = self.camera_health.judge(frame, info, is_own, pose)
        if health.state is State.BLIND:
            raise LqdmError(health.reason)
        is_plain_floor = (
            frame.tiles is not None and frame.shows_floor and info.quality not in BLIND_REASONS
        )
        is_readable = info.quality == CLEAR or is_plain_floor
        if health.state is not State.OK or not is_readable:
            frame.can_clear = False


def _masks(frame: SyncedFrame) -> dict[str, Array]:
    """Returns the frame's masks by layer. In its own, what is unlabelled becomes background."""
    masks = {}
    if frame.glass is not None:
        masks["glass"] = frame.glass
    if frame.floor is not None:
        masks["floor"] = frame.floor.is_floor
    _, masks[frame.layer] = cv2.threshold(frame.mask, UNLABELLED - 1, 0, cv2.THRESH_TOZERO_INV)
    return masks
