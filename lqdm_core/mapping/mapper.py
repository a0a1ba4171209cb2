"""Messages in, hazards out: all of the hazard node but ROS. Bag replay runs it too.

Messages are read by their fields alone, so rclpy's and rosbags' both do.
Times are nanoseconds, and `now` is the node's clock.
"""

from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.frame_tree import SECOND, FrameTree, NoTransformError, nanoseconds
from lqdm_core.geometry.poses import BODY_FROM_OPTICAL
from lqdm_core.limits import UNLABELLED
from lqdm_core.mapping import cells
from lqdm_core.mapping.cloud import CloudBuilder
from lqdm_core.mapping.feed import LAYERS, Feed, Frame, Stream
from lqdm_core.mapping.floor import FloorView, check_mounting
from lqdm_core.mapping.glass import observe_glass
from lqdm_core.mapping.hazard_map import HazardMap
from lqdm_core.mapping.settings import CameraSettings, MapSettings
from lqdm_core.mapping.spills import observe_spills
from lqdm_core.media.frames import decode_depth, decode_mask

CLOCK_JUMP = SECOND // 2
BEARINGS = np.linspace(0, 2 * np.pi, 72, endpoint=False)
FARTHEST_POSE_M = 1e7


class Mapper:
    def __init__(
        self, settings: MapSettings, cameras: dict[str, CameraSettings] | None = None
    ) -> None:
        """The one camera of a robot that has no more is named ""."""
        self.map = HazardMap(settings)
        self.frames = FrameTree()
        cameras = cameras or {name: CameraSettings() for name in settings.cameras or [""]}
        self.feeds = {name: Feed(camera) for name, camera in cameras.items()}
        self.robot_xy = np.zeros(2)  # at the last mask
        self._cloud = CloudBuilder()
        self._now, self._last_cloud = 0, 0

    @property
    def settings(self) -> MapSettings:
        return self.map.settings

    @property
    def _patience(self) -> int:
        return round(self.settings.stale_after * SECOND)

    def set_class_names(self, camera: str, layer: str, names: dict[int, str]) -> None:
        self.feeds[camera].stream(layer).class_names = names

    def add_mask_message(self, camera: str, layer: str, message: Any, now: int) -> None:
        stamp, stream = nanoseconds(message.header.stamp), self.feeds[camera].stream(layer)
        try:
            mask = decode_mask(message)
        except LqdmError as error:
            stream.arrived = now
            stream.drop(f"bad mask: {error}")
        else:
            self.add_mask(camera, layer, Frame(stamp, message.header.frame_id, mask, now))

    def add_mask(self, camera: str, layer: str, mask: Frame) -> None:
        self.set_time(mask.arrived)
        feed = self.feeds[camera]
        if feed.stream(layer).accept(mask, self._patience) and layer == "glass":
            feed.glass.frames.append(mask)

    def add_depth_message(self, camera: str, message: Any, now: int) -> None:
        feed, header = self.feeds[camera], message.header
        try:
            feed.add_depth(
                Frame(nanoseconds(header.stamp), header.frame_id, decode_depth(message), now)
            )
        except LqdmError as error:
            feed.depth_problem = f"bad depth, which is not used: {error}"

    def set_time(self, now: int) -> None:
        """When the clock jumps back, as a looping bag's does, poses and hazards start again."""
        if now < self._now - CLOCK_JUMP:
            self.frames.forget_motion()
            self.map.clear()
            for feed in self.feeds.values():
                feed.restart()
        self._now = now

    def step(self, now: int) -> dict[str, int]:
        """Map every mask that has what it needs. Returns the newest stamp of each such layer."""
        self.set_time(now)
        updated: dict[str, int] = {}
        for feed in self.feeds.values():
            for layer, stream in feed.streams.items():
                while stream.waiting and not self._must_wait(feed, layer, stream.waiting[0], now):
                    mask = stream.waiting.popleft()
                    try:
                        self._map(feed, layer, stream, mask, now)
                    except LqdmError as error:
                        stream.drop(str(error))
                    else:
                        stream.mapped, stream.problem = mask.stamp, None
                        updated[layer] = max(mask.stamp, updated.get(layer, 0))
        return updated

    def camera_faults(self, now: int) -> dict[str, str]:
        """Why each camera that cannot be trusted cannot."""
        faults = {}
        for name, feed in self.feeds.items():
            found = {}  # each cause once, though both layers suffer from it
            for layer, stream in (feed.streams or {LAYERS[0]: Stream()}).items():
                if fault := stream.fault(now, self._patience):
                    found[fault] = fault if fault in found else f"{layer}: {fault}"
            try:
                feed.camera(now, self._patience)
            except LqdmError as error:
                found[str(error)] = str(error)
            if found:
                faults[name] = "; ".join(found.values())
        return faults

    def stop_reasons(self, now: int) -> list[str]:
        """Why the cloud must not go out. Silence is what tells Nav2 to stop."""
        faults = self.camera_faults(now)
        reasons = [
            f"camera {name}: {fault}" if name else fault
            for name, fault in faults.items()
            if not self.feeds[name].settings.optional or len(faults) == len(self.feeds)
        ]
        try:
            self.pose(now)
        except LqdmError as error:
            reasons.append(f"no fresh pose: {error}")
        return reasons

    def pose(self, now: int) -> tuple[int, Array]:
        """The newest map_from_floor, and its stamp."""
        frames = self.settings.map_frame, self.settings.floor_frame
        latest = self.frames.latest(*frames)
        stamp = now if latest is None else min(latest, now)
        if now - stamp > self._patience:
            age = (now - stamp) / SECOND
            raise NoTransformError(f"TF from '{frames[0]}' to '{frames[1]}' is {age:.1f} s old")
        return stamp, self._map_from_floor(stamp)

    def cloud(self, now: int) -> tuple[int, Array] | None:
        """The stamp and points of `hazard_cloud`, in the floor frame; None while it is stopped."""
        self.set_time(now)
        if self.stop_reasons(now):
            return None
        stamp, map_from_floor = self.pose(now)
        elapsed, self._last_cloud = min(max(now - self._last_cloud, 0) / SECOND, 0.5), now
        global_from_map = self.from_map(self.settings.global_frame)
        marks = self.map.lethal_points()
        return stamp, self._cloud.build(marks, map_from_floor, global_from_map, elapsed)

    def from_map(self, frame: str) -> Array | None:
        """The latest frame_from_map, if TF has one."""
        try:
            return self.frames.lookup(frame, self.settings.map_frame)
        except NoTransformError:
            return None

    def floor_view(self, feed: Feed, frame_id: str, stamp: int, now: int) -> FloorView:
        camera, settings = feed.camera(now, self._patience), self.settings
        map_from_floor, floor_from_camera = self._poses(feed, frame_id, stamp)
        check_mounting(
            floor_from_camera, feed.settings.camera_frame or frame_id, settings.floor_frame
        )
        view = FloorView(camera, map_from_floor, floor_from_camera)
        if not view.bearings_in_view(BEARINGS, settings.max_range).any():
            raise LqdmError(
                f"the camera cannot see the floor within max_range ({settings.max_range:g} m): "
                "tilt it down, or mend its transform"
            )
        return view

    def _map_from_floor(self, stamp: int) -> Array:
        pose = self.frames.lookup(self.settings.map_frame, self.settings.floor_frame, stamp)
        if np.abs(pose[:3, 3]).max() > FARTHEST_POSE_M:
            raise LqdmError(f"TF puts the robot over {FARTHEST_POSE_M:g} m from the map's origin")
        return pose

    def _poses(self, feed: Feed, frame_id: str, stamp: int) -> tuple[Array, Array]:
        frame = feed.settings.camera_frame or frame_id
        if not frame:
            raise LqdmError("the images have no frame_id: set camera_frame")
        floor_from_camera = self.frames.lookup(self.settings.floor_frame, frame, stamp)
        if not feed.settings.frame_is_optical:
            floor_from_camera = floor_from_camera @ BODY_FROM_OPTICAL
        return self._map_from_floor(stamp), floor_from_camera

    def _must_wait(self, feed: Feed, layer: str, mask: Frame, now: int) -> bool:
        companions = (feed.depth, feed.glass) if layer == "liquid" else (feed.depth,)
        if any(companion.is_awaited(mask, now, self._patience) for companion in companions):
            return True
        if now - mask.arrived >= self.settings.pose_wait * SECOND:
            return False
        frame = feed.settings.camera_frame or mask.frame_id
        try:
            feed.camera(now, self._patience)
            chains = (
                (self.settings.map_frame, self.settings.floor_frame),
                (self.settings.floor_frame, frame),
            )
            ends = [self.frames.latest(*chain) for chain in chains]
        except LqdmError:
            return True
        return any(end is not None and end < mask.stamp for end in ends)

    def _map(self, feed: Feed, layer: str, stream: Stream, mask: Frame, now: int) -> None:
        settings = self.settings
        view = self.floor_view(feed, mask.frame_id, mask.stamp, now)
        if mask.image.min() == UNLABELLED:
            raise LqdmError("the whole mask is unlabelled (255)")
        self.map.advance_to(mask.stamp)
        self.robot_xy = view.origin
        depth = feed.depth_for(mask)
        is_container = np.zeros(256, bool)
        for class_id, name in feed.streams.get("glass", Stream()).class_names.items():
            is_container[class_id % 256] = name in settings.container_classes

        if layer == "glass":
            memory = self.map.layers[layer]
            seen = observe_glass(view, mask.image, depth, is_container, memory, settings)
        else:
            glass = feed.glass.at(mask.stamp) if is_container.any() else None
            containers = is_container.view(np.uint8)[glass.image] if glass else None
            seen = observe_spills(view, mask.image, depth, containers, settings)
            seen = feed.parallax.apply(seen, view, self.map.clock, settings.resolution)
        if feed.depth_was_lost(mask):
            seen.clean = cells.NONE  # the floor may be hidden
        interval = 0.0 if stream.mapped is None else (mask.stamp - stream.mapped) / SECOND
        self.map.update(layer, seen, stream.class_names, interval)
