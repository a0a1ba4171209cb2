"""Gathers each camera's messages into frames, and says which are down. Times are nanoseconds."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.media.frames import decode_depth, decode_mask
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera, checked_camera
from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.mapping.camera.camera_health import State
from lqdm_core.mapping.camera.frame import FloorMask, SyncedFrame, having, roles_of, subsampled
from lqdm_core.mapping.camera.frame_builder import FrameBuilder, Messages
from lqdm_core.mapping.camera.locator import Locator
from lqdm_core.mapping.camera.topic import Stamped, Topic
from lqdm_core.mapping.settings import HAZARD_LAYERS, CameraSettings, MapSettings

DEPTH_WIDTH = 320  # depth is thinned to about this many pixels
MIN_VALID_DEPTH = 0.02  # a share of the pixels: with less, depth is lost
# A mask is overdue after the longer of these two.
MIN_OVERDUE = SECOND // 2
OVERDUE_PERIODS = 2.5  # so that one lost mask is no outage


class CameraSynchronizer:
    """Each hazard mask waits for its pose, and for the other messages of its image."""

    def __init__(
        self, camera: CameraSettings, settings: MapSettings, saved_mounting: dict[str, Any] | None
    ) -> None:
        self.camera_settings = camera
        self.settings = settings
        self.frame_id = ""  # of the last image, or else of the calibration
        # By layer, "depth" or "image". Once one is announced or heard, its silence is a loss.
        self._topics: dict[str, Topic] = defaultdict(Topic)
        self._builder = FrameBuilder(camera, saved_mounting)
        self._camera_info: Any = None
        self._first_info_at: int | None = None  # on the node's clock
        self._last_info_at = 0
        self._size: tuple[int, int] | None = None  # of the images, if picture_info says
        self._rectified = camera.rectified is True
        self._lens: Camera | None = None
        self._why_no_lens = "no calibration: nothing has arrived on camera_info"
        self._mapped_at: dict[str, int] = {}  # by layer, on the node's clock

    @property
    def hazard_topics(self) -> dict[str, Topic]:
        return {name: self._topics[name] for name in HAZARD_LAYERS if name in self._topics}

    @property
    def is_optional(self) -> bool:
        return self.camera_settings.optional

    @property
    def is_healthy(self) -> bool:
        return self._builder.camera_health.health.state is State.OK

    @property
    def saved_mounting(self) -> dict[str, Any] | None:
        return self._builder.estimator.saved

    @property
    def _timeout(self) -> int:
        return round(self.settings.stale_after * SECOND)

    @property
    def _supporting_topics(self) -> list[Topic]:
        """Those of the floor mask, depth and picture_info."""
        return [topic for name, topic in self._topics.items() if name not in HAZARD_LAYERS]

    def add_camera_info(self, info: Any, now: int) -> None:
        """Takes a `sensor_msgs/CameraInfo` or a `Camera`."""
        self._camera_info = info
        if self._first_info_at is None:
            self._first_info_at = now
        self._last_info_at = now
        if not isinstance(info, Camera):
            self.frame_id = self.frame_id or info.header.frame_id
        self._read_camera_info()

    def add_class_names(self, layer: str, names: dict[int, str]) -> None:
        self._topics[layer].class_names = names

    def add_picture_info(self, picture: Stamped) -> None:
        info = picture.content
        topic = self._topics["picture"]
        topic.problem = info.problem
        if topic.problem:
            picture = picture._replace(content=info._replace(tiles=None, tracks=None))
        topic.add(picture)
        self.frame_id = picture.frame_id
        rectified = info.rectified if self.camera_settings.rectified == "auto" else self._rectified
        if rectified != self._rectified or info.size != self._size:
            self._rectified = rectified
            self._size = info.size
            self._read_camera_info()

    def add_mask(self, layer: str, mask: Stamped) -> None:
        topic = self._topics[layer]
        classes = _decoded(mask, decode_mask, topic, f"{layer} mask")
        if classes is None:
            return
        self.frame_id = mask.frame_id
        if layer == "floor":
            roles = roles_of(layer, topic.class_names, self.settings)
            topic.add(mask._replace(content=FloorMask(having(roles.floor, classes))))
        else:
            topic.enqueue(mask._replace(content=classes), self._timeout)

    def add_depth(self, depth: Stamped) -> None:
        topic = self._topics["depth"]
        metres = _decoded(depth, decode_depth, topic, "depth")
        if metres is not None:
            small = subsampled(metres, metres.shape[1] // DEPTH_WIDTH)
            topic.add(depth._replace(content=small.copy()))

    def add_confirmed(self, layer: str, keys: Array, positions: Array) -> None:
        """Records the cells that the last frame confirmed, in case their mark proves false."""
        self._builder.motion[layer].add_confirmed(keys, positions)

    def restart_clock(self) -> None:
        """Forgets all messages but the calibration and class names, which are latched."""
        for name, old in self._topics.items():
            self._topics[name] = Topic(old.class_names)
        self._first_info_at = None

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
        """Returns why this camera cannot be relied on, or "" if it can."""
        topics = self.hazard_topics or {"liquid": Topic()}  # one that has sent nothing
        texts = {}  # by cause: one that both layers share is given once, with no layer
        for layer, topic in topics.items():
            if cause := topic.fault(now, self._timeout):
                texts[cause] = cause if cause in texts else f"{layer}: {cause}"
        if cause := self._calibration_fault(now):
            texts[cause] = cause
        return "; ".join(texts.values())

    def is_overdue(self, now: int) -> bool:
        """Returns whether a mask should have been mapped by now. That shows well before a fault."""
        for layer, topic in self.hazard_topics.items():
            stamps = [mask.stamp for mask in topic.recent]
            period = np.median(np.diff(stamps)) if len(stamps) > 1 else 0
            if now - self._mapped_at.get(layer, 0) > max(MIN_OVERDUE, OVERDUE_PERIODS * period):
                return True
        return False

    def coverage(self, locator: Locator) -> FloorView | None:
        """Returns its view in the floor frame, if its calibration and its mounting are known."""
        if self._lens is None:
            return None
        try:
            mounting = locator.mounting(self.camera_settings, self.frame_id, None)
            return locator.floor_view(self._lens, np.eye(4), mounting)
        except LqdmError:
            return None

    def warnings(self) -> list[str]:
        problems = [topic.problem for topic in self._supporting_topics if topic.problem]
        return problems + self._builder.warnings()

    def _read_camera_info(self) -> None:
        lens = self._camera_info
        if lens is not None and not isinstance(lens, Camera):
            is_trusted = self.camera_settings.trust_calibration
            try:
                lens = checked_camera(self._camera_info, self._size, self._rectified, is_trusted)
            except LqdmError as error:
                lens = None
                self._why_no_lens = str(error)
        if lens != self._lens:  # otherwise keep the one whose tables are built
            self._lens = lens

    def _calibration_fault(self, now: int) -> str | None:
        if self._lens is None:
            return self._why_no_lens
        # A calibration that was sent once holds for good. One that was streaming must go on.
        first = self._first_info_at
        was_streaming = first is not None and self._last_info_at - first > SECOND
        silence = now - self._last_info_at
        if was_streaming and silence > self._timeout:
            return f"no fresh calibration: camera_info stopped {silence / SECOND:.0f} s ago"
        return None

    def _must_wait(self, layer: str, mask: Stamped, now: int, locator: Locator) -> bool:
        """Returns whether something that this mask needs has yet to come, and still may."""
        needed = self._supporting_topics
        glass = self._topics.get("glass")
        if layer == "liquid" and glass and glass.recent:  # it tells a drink from a spill
            needed.append(glass)
        if any(topic.is_awaited(mask, now, self._timeout) for topic in needed):
            return True
        if now - mask.arrived >= self.settings.pose_wait * SECOND:
            return False
        if self._calibration_fault(now):
            return True
        pose_stamp = mask.stamp + max(self._builder.estimator.time_offset, 0)
        return not locator.covers(self.camera_settings.camera_frame or mask.frame_id, pose_stamp)

    def _frame(
        self, layer: str, mask: Stamped, now: int, locator: Locator, anchor_from_odom: Array
    ) -> SyncedFrame | None:
        fault = self._calibration_fault(now)
        if fault or self._lens is None:
            raise LqdmError(fault)
        last_stamp = self._topics[layer].used
        floor = self._match("floor", mask)
        depth = self._depth(mask)
        glass = self._topics.get("glass", Topic()).at(mask.stamp)
        messages = Messages(
            layer,
            mask,
            interval=0.0 if last_stamp is None else (mask.stamp - last_stamp) / SECOND,
            class_names={name: topic.class_names for name, topic in self._topics.items()},
            floor=floor.content if floor else None,
            depth=depth.content if depth else None,
            glass=glass.content if glass else None,
            picture=self._topics.get("picture", Topic()).at(mask.stamp, within=SECOND),
        )
        return self._builder.build(messages, self._lens, locator, anchor_from_odom, self.settings)

    def _match(self, name: str, mask: Stamped) -> Stamped | None:
        """Returns that topic's message for the mask's image, and notes if the topic is lost."""
        if name not in self._topics:
            return None
        topic = self._topics[name]
        found = topic.at(mask.stamp)
        if found:
            topic.count_used(mask.stamp, self._timeout)
        elif topic.used is None:  # its silence is timed from the first mask
            topic.used = mask.stamp
        elif mask.stamp - topic.used > self._timeout and not topic.problem:
            seconds = self.settings.stale_after
            topic.drop(f"{name} is lost: none has come with the masks for over {seconds:g} s")
        return found

    def _depth(self, mask: Stamped) -> Stamped | None:
        """Returns the depth of the mask's image, if it has come and can be used."""
        depth = self._match("depth", mask)
        if not depth:
            return None
        topic = self._topics["depth"]
        if depth.frame_id.lstrip("/") != mask.frame_id.lstrip("/"):
            topic.drop(
                f"depth is in '{depth.frame_id}' and masks are in '{mask.frame_id}', so depth is "
                "not used: give depth that is aligned to the colour camera"
            )
        elif np.isfinite(depth.content[::4, ::4]).mean() < MIN_VALID_DEPTH:
            topic.drop("depth is lost: its images hold no readings")
        return None if topic.problem else depth


def _decoded(
    message: Stamped, decode: Callable[[Any], Array], topic: Topic, name: str
) -> Array | None:
    """Returns the message's array. If it is damaged, returns None and tells the topic why."""
    if isinstance(message.content, np.ndarray):
        return message.content
    try:
        return decode(message.content)
    except LqdmError as error:
        topic.arrived = message.arrived
        topic.drop(f"bad {name}: {error}")
        return None


class CameraSet(dict[str, CameraSynchronizer]):
    """All of a robot's cameras by name, and what it means for the robot when some are down.

    Times are on the node's clock.
    """

    def __init__(
        self, cameras: dict[str, CameraSettings], settings: MapSettings, mountings: dict[str, Any]
    ) -> None:
        for name, camera in cameras.items():
            self[name] = CameraSynchronizer(camera, settings, mountings.get(name))

    @property
    def hazard_topics(self) -> list[Topic]:
        return [topic for camera in self.values() for topic in camera.hazard_topics.values()]

    def creeps_blind(self, now: int, is_guarded: bool) -> bool:
        """Returns whether a guard lets the robot creep on: all cameras are optional and down."""
        are_all_optional = all(camera.is_optional for camera in self.values())
        return is_guarded and are_all_optional and not self.fresh_views(now)

    def fresh_views(self, now: int) -> dict[CameraSynchronizer, int]:
        """Returns each camera that is up, with the stamp of its last mapped image."""
        return {
            camera: min(topic.used or 0 for topic in camera.hazard_topics.values())
            for camera in self.values()
            if not (camera.fault(now) or camera.is_overdue(now))
        }

    def errors(self, now: int, is_guarded: bool) -> list[str]:
        """Returns the faults that stop the cloud."""
        faults = {name: camera.fault(now) for name, camera in self.items()}
        is_blind = all(faults.values()) and not self.creeps_blind(now, is_guarded)
        errors = []
        for name, fault in faults.items():
            is_covered = is_guarded or self[name].is_optional
            if fault and (is_blind or not is_covered):
                errors.append(_named(name, fault))
        return errors

    def warnings(self, now: int, is_cloud_stopped: bool) -> list[str]:
        warnings = []
        for name, camera in self.items():
            fault = camera.fault(now)
            if fault and camera.is_optional:
                warnings.append(f"optional camera {name}".strip() + f": {fault}")
            elif fault and not is_cloud_stopped:
                warnings.append(f"camera {name}: {fault}; the guard keeps the robot off its floor")
            warnings += [_named(name, warning) for warning in camera.warnings()]
        return warnings


def _named(camera: str, problem: str) -> str:
    return f"camera {camera}: {problem}" if camera else problem
