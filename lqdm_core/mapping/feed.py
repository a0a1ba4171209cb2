"""What has arrived from one camera, and how far it can be trusted. Times are nanoseconds."""

from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.floor_view import FloorView, polar
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.mapping.streams import Companion, Stamped, Stream
from lqdm_core.observation.evidence import Sight
from lqdm_core.sensors.camera_health import CameraWatch
from lqdm_core.sensors.picture_check import CLEAR, PictureInfo
from lqdm_core.settings import CameraSettings

DEPTH_WIDTH = 320
LEAST_VALID_DEPTH = 0.02
NEAR_FLOOR = polar(np.linspace(0, 2 * np.pi, 72), np.linspace(0.3, 3, 10))


class Feed:
    def __init__(self, settings: CameraSettings) -> None:
        self.settings = settings
        self.streams: dict[str, Stream] = {}  # of hazards; each is expected from its first message
        self.depth, self.glass, self.floor = Companion(100), Companion(64), Companion(64)
        self.pictures = Companion(100)
        self.floor_names: dict[int, str] = {}
        self.problems: dict[str, str] = {}  # why "depth" or "floor" is not used
        self.frame_id = ""  # of the last mask, or else of the calibration
        self._watch = CameraWatch()
        self._last_used: dict[str, int] = {}  # the mask that depth, or floor, last went with
        self._info: Any = None
        self._rectified = settings.rectified is True
        self._camera: Camera | None = None
        self._camera_problem = "no calibration: nothing has arrived on camera_info"
        self._info_arrivals: list[int] = []  # the first and the last

    def stream(self, layer: str) -> Stream:
        return self.streams.setdefault(layer, Stream())

    def companions(self, layer: str) -> list[Companion]:
        return [self.pictures, self.depth, self.floor, *[self.glass] * (layer == "liquid")]

    def set_camera_info(self, info: Any, now: int) -> None:
        self._info, self.frame_id = info, self.frame_id or info.header.frame_id
        try:
            self.set_camera(Camera.from_camera_info(info, self._rectified), now)
        except LqdmError as error:
            self._camera, self._camera_problem = None, str(error)

    def set_camera(self, camera: Camera, now: int) -> None:
        self._info_arrivals = [*(self._info_arrivals[:1] or [now]), now]
        if camera != self._camera:  # otherwise keep the one whose tables are built
            self._camera = camera

    def camera(self, now: int, patience: int) -> Camera:
        if self._camera is None:
            raise LqdmError(self._camera_problem)
        # A calibration that was sent once holds for good. One that was streaming must go on.
        first, last = self._info_arrivals or (now, now)
        if last - first > SECOND and now - last > patience:
            raise LqdmError(
                f"no fresh calibration: camera_info stopped {(now - last) / SECOND:.0f} s ago"
            )
        return self._camera

    def add_picture(self, picture: Stamped) -> None:
        self.pictures.add(picture)
        self.frame_id = picture.frame_id
        if self.settings.rectified == "auto" and picture.content.rectified != self._rectified:
            self._rectified = picture.content.rectified
            if self._info is not None:
                self.set_camera_info(self._info, (self._info_arrivals or [picture.arrived])[-1])

    def add_depth(self, depth: Stamped) -> None:
        image = depth.content
        step = max(image.shape[1] // DEPTH_WIDTH, 1)
        small = image[step // 2 :: step, step // 2 :: step]
        self.depth.add(depth._replace(content=small.copy() if small.size else image))

    def sight(self, mask: Stamped, view: FloorView, pose: Array, patience: int) -> Sight | None:
        """None for a picture that was taken elsewhere. Raises if the camera is blind or frozen.

        `pose` is the camera's, in the map frame.
        """
        floor = self._companion("floor", self.floor, mask, patience)
        sight = Sight(view, floor.content if floor else None, self._depth_for(mask, patience))
        # Whatever has told floor from the things that hide it must go on doing so.
        if self.floor.is_expected:
            sight.can_clear = sight.floor is not None
        elif self.depth.is_expected:
            sight.can_clear = sight.depth is not None
        if not (found := self.pictures.at(mask.stamp, within=SECOND)):
            return sight
        picture: PictureInfo = found.content
        if picture.quality != CLEAR:
            sight.can_clear = False
        shows_floor = sight.floor is not None and sight.floor.is_plausible
        self._watch.check_sight(
            picture, pose, shows_floor, picture.quality != CLEAR and _is_blocked(sight)
        )
        is_own = found.stamp == mask.stamp
        return None if is_own and self._watch.is_outdated(picture, mask.stamp, pose) else sight

    def _companion(
        self, name: str, kind: Companion, mask: Stamped, patience: int
    ) -> Stamped | None:
        found = kind.at(mask.stamp)
        if found or not kind.is_expected:
            self._last_used[name] = mask.stamp
            self.problems.pop(name, None)
        elif mask.stamp - self._last_used.setdefault(name, mask.stamp) > patience:
            lost = f"{name} is lost: none has come with the masks for over {patience / SECOND:g} s"
            self.problems.setdefault(name, lost)
        return found

    def _depth_for(self, mask: Stamped, patience: int) -> Array | None:
        depth = self._companion("depth", self.depth, mask, patience)
        if not depth:
            return None
        if depth.frame_id.lstrip("/") != mask.frame_id.lstrip("/"):
            self.problems["depth"] = (
                f"depth is in '{depth.frame_id}' and masks are in '{mask.frame_id}', so depth is "
                "not used: give depth that is aligned to the colour camera"
            )
        elif np.isfinite(depth.content[::4, ::4]).mean() < LEAST_VALID_DEPTH:
            self.problems["depth"] = "depth is lost: its images hold no readings"
        return None if "depth" in self.problems else depth.content

    def restart(self) -> None:
        """The clock has jumped back. Calibration and class names are latched, and stay."""
        self.streams = {name: Stream(old.class_names) for name, old in self.streams.items()}
        for companion in self.companions("liquid"):
            companion.recent.clear()
        self._watch, self._info_arrivals, self._last_used = CameraWatch(), [], {}


def _is_blocked(sight: Sight) -> bool:
    """Whether depth shows something that covers the near floor."""
    return bool(sight.hidden(NEAR_FLOOR).sum() > 0.8 * sight.view.project(NEAR_FLOOR)[1].sum())
