"""Gathers one camera's messages into frames. Times are nanoseconds."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.media.frames import decode_depth, decode_mask
from lqdm_core.sensors.camera_check import checked_camera
from lqdm_core.sensors.camera_health import State
from lqdm_core.sensors.classes import having, roles_of
from lqdm_core.sensors.frame import FloorMask, SyncedFrame
from lqdm_core.sensors.frame_builder import FrameBuilder, Messages
from lqdm_core.sensors.locator import Locator
from lqdm_core.sensors.topic import Stamped, Topic
from lqdm_core.settings import HAZARD_LAYERS, CameraSettings, MapSettings

DEPTH_WIDTH = 320
LEAST_VALID_DEPTH = 0.02
OVERDUE, OVERDUE_PERIODS = SECOND // 2, 2.5


class CameraSynchronizer:
    """Each hazard mask waits for its pose, and for the other messages of its picture."""

    def __init__(
        self, camera: CameraSettings, settings: MapSettings, saved_mounting: dict[str, Any] | None
    ) -> None:
        self.camera = camera
        self.settings = settings
        self.frame_id = ""  # of the last picture, or else of the calibration
        # By layer, "depth" or "picture". Once one is announced or heard, its silence is a loss.
        self._topics: dict[str, Topic] = defaultdict(Topic)
        self._builder = FrameBuilder(camera, saved_mounting)
        self._info: Any = None
        self._size: tuple[int, int] | None = None  # of the pictures, if picture_info says
        self._rectified = camera.rectified is True
        self._lens: Camera | str = "no calibration: nothing has arrived on camera_info"
        self._info_arrivals: list[int] = []  # the first and the last
        self._mapped_at: dict[str, int] = {}  # by layer, on the node's clock

    @property
    def hazard_topics(self) -> dict[str, Topic]:
        return {name: self._topics[name] for name in HAZARD_LAYERS if name in self._topics}

    @property
    def is_healthy(self) -> bool:
        return self._builder.camera_health.health.state is State.OK

    @property
    def saved_mounting(self) -> dict[str, Any] | None:
        return self._builder.estimator.saved

    @property
    def _timeout(self) -> int:
        return round(self.settings.stale_after * SECOND)

    def add_camera_info(self, info: Any, now: int) -> None:
        self._info, self._info_arrivals = info, [*(self._info_arrivals[:1] or [now]), now]
        if not isinstance(info, Camera):
            self.frame_id = self.frame_id or info.header.frame_id
        self._read_camera_info()

    def add_class_names(self, layer: str, names: dict[int, str]) -> None:
        self._topics[layer].class_names = names

    def add_picture_info(self, picture: Stamped) -> None:
        topic = self._topics["picture"]
        topic.problem = picture.content.problem
        if topic.problem:
            picture = picture._replace(content=picture.content._replace(tiles=None, tracks=None))
        topic.add(picture)
        self.frame_id = picture.frame_id
        info, is_auto = picture.content, self.camera.rectified == "auto"
        rectified = info.rectified if is_auto else self._rectified
        if (rectified, info.size) != (self._rectified, self._size):
            self._rectified, self._size = rectified, info.size
            self._read_camera_info()

    def add_mask(self, layer: str, mask: Stamped) -> None:
        if (pixels := self._decode(layer, mask, decode_mask)) is None:
            return
        self.frame_id = mask.frame_id
        if layer == "floor":
            roles = roles_of(layer, self._topics[layer].class_names, self.settings)
            floor = FloorMask(having(roles.floor, pixels))
            self._topics[layer].add(mask._replace(content=floor))
        else:
            self._topics[layer].enqueue(mask._replace(content=pixels), self._timeout)

    def add_depth(self, depth: Stamped) -> None:
        if (image := self._decode("depth", depth, decode_depth)) is not None:
            step = max(image.shape[1] // DEPTH_WIDTH, 1)
            small = image[step // 2 :: step, step // 2 :: step]
            self._topics["depth"].add(depth._replace(content=small.copy() if small.size else image))

    def add_confirmed(self, layer: str, keys: Array, positions: Array) -> None:
        """The cells that the last frame confirmed, in case their mark proves not to be real."""
        self._builder.motion[layer].add_confirmed(keys, positions)

    def restart_clock(self) -> None:
        """The clock has jumped back. Calibration and class names are latched, and stay."""
        self._topics.update({name: Topic(old.class_names) for name, old in self._topics.items()})
        self._info_arrivals = []

    def forget_motion(self) -> None:
        self._builder.forget_motion()

    def frames(
        self, now: int, locator: Locator, anchor_from_odom: Array, since: int
    ) -> Iterator[SyncedFrame]:
        """Yields each mask that has what it needs and can be trusted, if it was taken `since`."""
        for layer, topic in self.hazard_topics.items():
            while topic.pending and not self._must_wait(layer, topic.pending[0], now, locator):
                mask = topic.pending.popleft()
                if mask.stamp + self._builder.estimator.time_offset < since:
                    continue
                try:
                    frame = self._frame(layer, mask, now, locator, anchor_from_odom)
                except LqdmError as error:
                    topic.drop(str(error))
                    continue
                topic.count_used(mask.stamp, self._timeout)
                self._mapped_at[layer] = now
                if frame:
                    yield frame

    def fault(self, now: int) -> str:
        """Why this camera cannot be relied on, if it cannot."""
        found = {}  # each cause once, though both layers suffer from it
        for layer, topic in (self.hazard_topics or {"liquid": Topic()}).items():
            if fault := topic.fault(now, self._timeout):
                found[fault] = fault if fault in found else f"{layer}: {fault}"
        if fault := self._calibration_fault(now):
            found[fault] = fault
        return "; ".join(found.values())

    def is_overdue(self, now: int) -> bool:
        """Whether a mask should have been mapped by now. That shows well before a fault does."""
        for layer, topic in self.hazard_topics.items():
            period = np.median(np.diff([mask.stamp for mask in topic.recent]).tolist() or 0)
            if now - self._mapped_at.get(layer, 0) > max(OVERDUE, OVERDUE_PERIODS * period):
                return True
        return False

    def coverage(self, locator: Locator) -> FloorView | None:
        """Its view in the floor frame, if its calibration and its mounting are known."""
        with suppress(LqdmError):
            if isinstance(self._lens, Camera):
                mounting = locator.mounting(self.camera, self.frame_id, None)
                return locator.floor_view(self._lens, np.eye(4), mounting)
        return None

    def warnings(self) -> list[str]:
        others = (topic for name, topic in self._topics.items() if name not in HAZARD_LAYERS)
        return list(filter(None, (*(topic.problem for topic in others), *self._builder.warnings())))

    def _read_camera_info(self) -> None:
        lens = self._info or self._lens
        if not isinstance(lens, Camera | str):
            try:
                lens = checked_camera(
                    lens, self._size, self._rectified, self.camera.trust_calibration
                )
            except LqdmError as error:
                lens = str(error)
        if lens != self._lens:  # otherwise keep the one whose tables are built
            self._lens = lens

    def _calibration_fault(self, now: int) -> str | None:
        if isinstance(self._lens, str):
            return self._lens
        # A calibration that was sent once holds for good. One that was streaming must go on.
        first, last = self._info_arrivals or (now, now)
        if last - first > SECOND and now - last > self._timeout:
            return f"no fresh calibration: camera_info stopped {(now - last) / SECOND:.0f} s ago"
        return None

    def _decode(self, name: str, item: Stamped, decode: Callable[[Any], Array]) -> Array | None:
        topic = self._topics[name]
        try:
            return item.content if isinstance(item.content, np.ndarray) else decode(item.content)
        except LqdmError as error:
            topic.arrived = item.arrived
            topic.drop(f"bad {name if name == 'depth' else f'{name} mask'}: {error}")
            return None

    def _must_wait(self, layer: str, mask: Stamped, now: int, locator: Locator) -> bool:
        others = [topic for name, topic in self._topics.items() if name not in HAZARD_LAYERS]
        if layer == "liquid" and (glass := self._topics.get("glass")) and glass.recent:
            others.append(glass)
        if any(topic.is_awaited(mask, now, self._timeout) for topic in others):
            return True
        if now - mask.arrived >= self.settings.pose_wait * SECOND:
            return False
        frame = self.camera.camera_frame or mask.frame_id
        taken = mask.stamp + max(self._builder.estimator.time_offset, 0)
        return bool(self._calibration_fault(now)) or not locator.covers(frame, taken)

    def _frame(
        self, layer: str, mask: Stamped, now: int, locator: Locator, anchor_from_odom: Array
    ) -> SyncedFrame | None:
        if (fault := self._calibration_fault(now)) or isinstance(self._lens, str):
            raise LqdmError(fault)
        used, floor, depth = self._topics[layer].used, self._match("floor", mask), self._depth(mask)
        glass = self._topics.get("glass", Topic()).at(mask.stamp)
        messages = Messages(
            layer,
            mask,
            interval=0.0 if used is None else (mask.stamp - used) / SECOND,
            class_names={name: topic.class_names for name, topic in self._topics.items()},
            floor=floor and floor.content,
            depth=depth and depth.content,
            glass=glass and glass.content,
            picture=self._topics.get("picture", Topic()).at(mask.stamp, within=SECOND),
        )
        return self._builder.build(messages, self._lens, locator, anchor_from_odom, self.settings)

    def _match(self, name: str, mask: Stamped) -> Stamped | None:
        """That topic's message for the mask's picture."""
        if name not in self._topics:
            return None
        topic = self._topics[name]
        if found := topic.at(mask.stamp):
            topic.count_used(mask.stamp, self._timeout)
        elif topic.used is None:
            topic.used = mask.stamp
        elif mask.stamp - topic.used > self._timeout and not topic.problem:
            seconds = self.settings.stale_after
            topic.drop(f"{name} is lost: none has come with the masks for over {seconds:g} s")
        return found

    def _depth(self, mask: Stamped) -> Stamped | None:
        if not (depth := self._match("depth", mask)):
            return None
        topic = self._topics["depth"]
        if depth.frame_id.lstrip("/") != mask.frame_id.lstrip("/"):
            topic.drop(
                f"depth is in '{depth.frame_id}' and masks are in '{mask.frame_id}', so depth is "
                "not used: give depth that is aligned to the colour camera"
            )
        elif np.isfinite(depth.content[::4, ::4]).mean() < LEAST_VALID_DEPTH:
            topic.drop("depth is lost: its images hold no readings")
        return None if topic.problem else depth
