"""Messages in, hazards out: all of the hazard node but ROS. Bag replay runs it too.

Messages are read by their fields alone, so rclpy's and rosbags' both do.
Times are nanoseconds, and `now` is the node's clock. A frame is one of TF's.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.costmap.cloud import CloudBuilder
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.frame_tree import SECOND, FrameTree, nanoseconds
from lqdm_core.geometry.poses import move_xy
from lqdm_core.geometry.upright import quarter_turns
from lqdm_core.limits import UNLABELLED
from lqdm_core.mapping.feed import Feed
from lqdm_core.mapping.hazard_map import HazardMap
from lqdm_core.mapping.keeper import Keeper
from lqdm_core.mapping.streams import Stamped, Stream
from lqdm_core.media.frames import decode_depth, decode_mask
from lqdm_core.observation.evidence import Evidence, FloorMask, Looks, Sight
from lqdm_core.observation.glass import observe_glass
from lqdm_core.observation.roles import Roles, having, hazard_classes, roles_of
from lqdm_core.observation.spills import observe_spills
from lqdm_core.sensors.locator import Locator
from lqdm_core.settings import CameraSettings, MapSettings

CLOCK_JUMP = 2 * SECOND  # a shorter step back is waited out
NO_LIQUID = np.zeros((1, 1), np.uint8)


class Mapper:
    def __init__(
        self,
        settings: MapSettings,
        cameras: dict[str, CameraSettings] | None = None,
        on_wall_time: bool = False,
    ) -> None:
        """The one camera of a robot that has no more is named ""."""
        self.map, self.frames = HazardMap(settings), FrameTree()
        cameras = cameras or {name: CameraSettings() for name in settings.cameras or [""]}
        self.feeds = {name: Feed(camera) for name, camera in cameras.items()}
        self.on_wall_time = on_wall_time
        self.robot_xy = np.zeros(2)  # in the map frame, at the last mask
        self._cloud = CloudBuilder()
        self.keeper = Keeper(self.map, self._cloud)
        self._now, self._last_cloud = 0, 0

    @property
    def settings(self) -> MapSettings:
        return self.map.settings

    @property
    def locator(self) -> Locator:
        return Locator(self.frames, self.settings)

    @property
    def _patience(self) -> int:
        return round(self.settings.stale_after * SECOND)

    def set_class_names(self, camera: str, layer: str, names: dict[int, str]) -> None:
        feed = self.feeds[camera]
        if layer == "floor":
            feed.floor_names, feed.floor.is_expected = names, True
        else:
            feed.stream(layer).class_names = names

    def add_mask_message(self, camera: str, layer: str, message: Any, now: int) -> None:
        feed, header = self.feeds[camera], message.header
        try:
            mask = Stamped(nanoseconds(header.stamp), header.frame_id, decode_mask(message), now)
        except LqdmError as error:
            if layer == "floor":
                feed.problems[layer], feed.floor.is_expected = f"bad floor mask: {error}", True
            else:
                feed.stream(layer).arrived = now
                feed.stream(layer).drop(f"bad mask: {error}")
        else:
            self.add_mask(camera, layer, mask)

    def add_mask(self, camera: str, layer: str, mask: Stamped) -> None:
        self.set_time(mask.arrived)
        feed = self.feeds[camera]
        feed.frame_id = mask.frame_id
        if layer == "floor":
            is_floor = having(roles_of(layer, feed.floor_names, self.settings).floor, mask.content)
            feed.floor.add(mask._replace(content=FloorMask(is_floor)))
        elif feed.stream(layer).accept(mask, self._patience) and layer == "glass":
            feed.glass.add(mask)

    def add_depth_message(self, camera: str, message: Any, now: int) -> None:
        feed, header = self.feeds[camera], message.header
        try:
            depth = Stamped(nanoseconds(header.stamp), header.frame_id, decode_depth(message), now)
        except LqdmError as error:
            feed.problems["depth"] = f"bad depth, which is not used: {error}"
            feed.depth.is_expected = True
        else:
            feed.add_depth(depth)

    def set_time(self, now: int) -> None:
        """When the clock jumps back, poses start again.

        So do hazards if it is a bag's or a simulator's. Setting a wall clock mops nothing up.
        """
        if now < self._now - CLOCK_JUMP:
            self.frames.forget_motion()
            self.map.restart_clock()
            for feed in self.feeds.values():
                feed.restart()
            if not self.on_wall_time:
                self.clear()
                self.map.forget_place()
        self._now = now

    def clear(self) -> None:
        self.map.clear()
        self.keeper.discard()

    def step(self, now: int) -> dict[str, int]:
        """Map every mask that has what it needs. Returns the newest stamp of each such layer."""
        self.set_time(now)
        updated: dict[str, int] = {}
        for feed in self.feeds.values():
            for layer, stream in feed.streams.items():
                while stream.waiting and not self._must_wait(feed, layer, stream.waiting[0], now):
                    mask = stream.waiting.popleft()
                    try:
                        self._map(feed, layer, mask, now)
                    except LqdmError as error:
                        stream.drop(str(error))
                    else:
                        stream.count_mapped(mask.stamp, self._patience)
                        updated[layer] = max(mask.stamp, updated.get(layer, 0))
        return updated

    def quarter_turns(self, camera: str) -> int | None:
        """What makes this camera's pictures upright, once TF says."""
        feed = self.feeds[camera]
        try:
            return quarter_turns(self.locator.mounting(feed.settings, feed.frame_id, None))
        except LqdmError:
            return None

    def camera_faults(self, now: int) -> dict[str, str]:
        """Why each camera that cannot be trusted cannot."""
        faults = {}
        for name, feed in self.feeds.items():
            found = {}  # each cause once, though both layers suffer from it
            for layer, stream in (feed.streams or {"liquid": Stream()}).items():
                if fault := stream.fault(now, self._patience):
                    found[fault] = fault if fault in found else f"{layer}: {fault}"
            try:
                feed.camera(now, self._patience)
            except LqdmError as error:
                found[str(error)] = str(error)
            if found:
                faults[name] = "; ".join(found.values())
        return faults

    def warnings(self, now: int) -> list[str]:
        """What is amiss, though the cloud may go on."""
        found = [f"optional camera {name}: {why}" for name, why in self.camera_faults(now).items()]
        for name, feed in self.feeds.items():
            found += [f"camera {name}: {why}" if name else why for why in feed.problems.values()]
        return found

    def stop_reasons(self, now: int) -> list[str]:
        """Why the cloud must not go out. Silence is what tells Nav2 to stop."""
        faults = self.camera_faults(now)
        reasons = [
            f"camera {name}: {fault}" if name else fault
            for name, fault in faults.items()
            if not self.feeds[name].settings.optional or len(faults) == len(self.feeds)
        ]
        try:
            self.locator.newest_pose(now)
        except LqdmError as error:
            reasons.append(f"no fresh pose: {error}")
        return reasons

    def follow(self, now: int) -> tuple[int, Array]:
        """Bring the map up to the newest pose. Returns its stamp, and map_from_floor."""
        stamp, map_from_floor = self.locator.newest_pose(now)
        global_from_map = self.locator.from_map(self.settings.global_frame, stamp)
        self.map.follow(stamp, map_from_floor, global_from_map)
        self.keeper.restore()
        return stamp, map_from_floor

    def cloud(self, now: int) -> tuple[int, Array] | None:
        """The stamp and points of `hazard_cloud`, in the floor frame; None while it is stopped."""
        self.set_time(now)
        try:
            stamp, map_from_floor = self.follow(now)
        except LqdmError:
            return None
        if self.stop_reasons(now):
            return None
        elapsed, self._last_cloud = min(max(now - self._last_cloud, 0) / SECOND, 0.5), now
        global_from_map = self.locator.from_map(self.settings.global_frame, stamp)
        marks, footprint = self.map.lethal_points(), self.map.footprint
        return stamp, self._cloud.build(marks, map_from_floor, global_from_map, elapsed, footprint)

    def seen_until(self, now: int) -> int | None:
        """The stamp of the stalest view that the robot needs; None while the cloud is stopped."""
        if self.stop_reasons(now):
            return None
        views = {
            feed: min(stream.mapped or 0 for stream in feed.streams.values())
            for feed in self.feeds.values()
            if feed.streams
        }
        needed = [stamp for feed, stamp in views.items() if not feed.settings.optional]
        return min(needed, default=max(views.values()))

    def _must_wait(self, feed: Feed, layer: str, mask: Stamped, now: int) -> bool:
        if any(each.is_awaited(mask, now, self._patience) for each in feed.companions(layer)):
            return True
        if now - mask.arrived >= self.settings.pose_wait * SECOND:
            return False
        try:
            feed.camera(now, self._patience)
        except LqdmError:
            return True
        return not self.locator.covers(feed.settings.camera_frame or mask.frame_id, mask.stamp)

    def _map(self, feed: Feed, layer: str, mask: Stamped, now: int) -> None:
        sight = self._sight(feed, mask, now)
        self.map.advance_to(mask.stamp)
        if sight is None:
            return
        stream, xy = feed.streams[layer], sight.view.origin
        self.robot_xy = move_xy(self.map.map_from_memory, xy)
        roles = self._roles(feed, layer)
        classes = hazard_classes(mask.content, roles)
        if layer == "liquid":
            seen = on_floor = self._observe_floor(feed, sight, classes, mask.stamp)
        else:
            memory = self.map.layers[layer]
            seen = observe_glass(sight, classes, roles.container, memory, self.settings)
            on_floor = Evidence(marked=seen.marked)
            if "liquid" not in feed.streams:  # which would have recorded the clean floor
                on_floor.clean = self._observe_floor(feed, sight, NO_LIQUID, mask.stamp).clean
        self.map.clean_floor.record(on_floor, mask.stamp, xy, self.settings)
        if self.map.anchor.is_lost:
            seen.clean = Looks()
        interval = 0.0 if stream.mapped is None else (mask.stamp - stream.mapped) / SECOND
        camera = list(self.feeds.values()).index(feed)
        self.map.update(layer, seen, stream.class_names, camera, xy, interval)

    def _sight(self, feed: Feed, mask: Stamped, now: int) -> Sight | None:
        locator, lens = self.locator, feed.camera(now, self._patience)
        mounting = locator.mounting(feed.settings, mask.frame_id, mask.stamp)
        map_from_floor = locator.map_from_floor(mask.stamp)
        with suppress(LqdmError):  # the mask has its pose, though that is no longer fresh
            self.follow(now)
        memory_from_floor = self.map.anchor.memory_from_map_at(mask.stamp) @ map_from_floor
        view = locator.floor_view(lens, memory_from_floor, mounting)
        if mask.content.min() == UNLABELLED:
            raise LqdmError("the whole mask is unlabelled (255)")
        return feed.sight(mask, view, map_from_floor @ mounting, self._patience)

    def _observe_floor(self, feed: Feed, sight: Sight, liquid: Array, stamp: int) -> Evidence:
        glass = feed.glass.at(stamp)
        roles = self._roles(feed, "glass")
        return observe_spills(sight, liquid, glass and glass.content, roles, self.settings)

    def _roles(self, feed: Feed, layer: str) -> Roles:
        return roles_of(layer, feed.streams.get(layer, Stream()).class_names, self.settings)
