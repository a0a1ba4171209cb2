"""Masks in; costmaps, the cloud and markers out."""

import sys
import time
from collections import deque
from contextlib import suppress
from functools import partial
from statistics import median
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PolygonStamped
from nav_msgs.msg import OccupancyGrid
from pydantic import Field
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import UInt8
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import LabelInfo
from visualization_msgs.msg import MarkerArray

from lqdm_core.errors import LqdmError
from lqdm_core.geometry.frame_tree import nanoseconds
from lqdm_core.mapping.hazards import Hazard
from lqdm_core.mapping.keeper import static_map_checksum
from lqdm_core.mapping.mapper import Mapper
from lqdm_core.mapping.streams import Stamped
from lqdm_core.settings import HAZARD_LAYERS, LAYERS, CameraSettings, MapSettings
from lqdm_ros.support import messages
from lqdm_ros.support.clearing import Clearing
from lqdm_ros.support.footprint import FOOTPRINT_TOPIC, read_footprint
from lqdm_ros.support.keepout import KeepoutMask
from lqdm_ros.support.managed import ERROR, OK, WARN, Health, ManagedNode, run_node
from lqdm_ros.support.map_file import MapFile, map_path
from lqdm_ros.support.messages import GRID_TOPICS
from lqdm_ros.support.parameters import Parameters
from lqdm_ros.support.subscriptions import LATCHED, image_choices, robot_choices

CLOUD_PERIOD_S, MARKER_PERIOD_S, SLOW_PERIOD_S = 0.1, 0.5, 1.0
SAVE_PERIOD_S = 0.5
MOST_MARKERS = 200  # per layer; building more would hold up the cloud


class HazardSettings(MapSettings):
    map_topic: str = Field("", description="A static map to size keepout_mask by; '' for no mask")
    save_map: bool = Field(True, description="Keep the hazards under ROS_HOME, for the next start")


class HazardNode(ManagedNode):
    def __init__(self) -> None:
        super().__init__("hazard_node")
        fixed = ("map_frame", "floor_frame", "resolution", "cameras", "map_topic", "save_map")
        self._settings = Parameters(self, HazardSettings, fixed, lambda: self.is_configured)
        self._cameras: dict[str, Parameters[CameraSettings]] = {}
        self._declare_cameras()
        self._work: deque[float] = deque(maxlen=30)

    def configure(self) -> None:
        settings = self._settings.value
        on_wall_time = not self.get_parameter("use_sim_time").value
        self._mapper = Mapper(settings, self._declare_cameras(), on_wall_time)
        self._file: MapFile | None = None
        if settings.save_map:
            self._file = MapFile(map_path(self.get_namespace()), self._mapper.keeper)
            self.on_cleanup_do.callback(self._file.close)
            if warning := self._file.load():
                self.get_logger().warning(warning)
        self._turns = {
            camera: self.advertise(UInt8, f"{camera}/quarter_turns".lstrip("/"), LATCHED)
            for camera in self._mapper.feeds
        }
        self._clean_floor = self.advertise(OccupancyGrid, "clean_floor", 1)
        self._grids = {
            layer: self.advertise(OccupancyGrid, topic, LATCHED)
            for layer, topic in GRID_TOPICS.items()
        }
        self._cloud = self.advertise(PointCloud2, "hazard_cloud", 1)
        self._markers = self.advertise(MarkerArray, "markers", LATCHED)
        self._keepout = None
        if settings.map_topic:
            self._keepout = KeepoutMask(
                self._mapper, self.advertise(OccupancyGrid, "keepout_mask", LATCHED)
            )
        service = self.create_service(Trigger, "clear_hazards", self._on_clear)
        self.on_cleanup_do.callback(self.destroy_service, service)
        self._clearing = Clearing(self, self._mapper, self._show_cleared)

    def activate(self) -> None:
        self._shown: list[Hazard] | None = None
        self._fresh_grids: set[str] = set()
        self._sent_turns: dict[str, int] = {}
        self._clean_stamp: int | None = None
        self.follow(robot_choices(self, "tf", TFMessage), partial(self._on_tf, False), 100)
        static = robot_choices(self, "tf_static", TFMessage)
        self.follow(static, partial(self._on_tf, True), 100, latched=True)
        self.follow(robot_choices(self, FOOTPRINT_TOPIC, PolygonStamped), self._on_footprint, 1)
        for camera in self._mapper.feeds:
            self._follow_camera(camera)
        if map_topic := self._settings.value.map_topic:
            self.follow(self.choice(map_topic, OccupancyGrid), self._on_static_map, 1)
        elif self._file:
            self.follow(robot_choices(self, "map", OccupancyGrid), self._on_static_map, 1)
        self.every(CLOUD_PERIOD_S, self._publish_cloud)
        self.every(MARKER_PERIOD_S, self._publish_markers)
        self.every(SLOW_PERIOD_S, self._publish_slow)
        if self._file:
            self.every(SAVE_PERIOD_S, self._file.save)

    def _follow_camera(self, camera: str) -> None:
        prefix = f"{camera}/" if camera else ""

        def follow(topic: str, kind: type, callback: Any, depth: int) -> None:
            self.follow(self.choice(prefix + topic, kind), callback, depth)

        follow("camera_info", CameraInfo, partial(self._on_info, camera), 1)
        follow("picture_info", DiagnosticArray, partial(self._on_picture, camera), 5)
        depth = image_choices(self, f"{prefix}depth", "compressedDepth")
        self.follow(depth, partial(self._on_depth, camera), 5)
        for layer in LAYERS[::-1]:
            follow(f"{layer}/label_info", LabelInfo, partial(self._on_labels, camera, layer), 1)
            follow(f"{layer}/mask", Image, partial(self._on_mask, camera, layer), 5)

    def _declare_cameras(self) -> dict[str, CameraSettings]:
        names = self._settings.value.cameras or [""]
        for name in set(names) - self._cameras.keys():
            prefix, fixed = f"{name}." if name else "", CameraSettings.model_fields
            self._cameras[name] = Parameters(
                self, CameraSettings, fixed, lambda: self.is_configured, prefix
            )
        return {name: self._cameras[name].value for name in names}

    def _on_tf(self, static: bool, message: TFMessage) -> None:
        self._mapper.set_time(self.now())
        self._mapper.frames.add_message(message, static)
        self._step()

    def _on_info(self, camera: str, message: CameraInfo) -> None:
        self._mapper.feeds[camera].set_camera_info(message, self.now())
        self._step()

    def _on_footprint(self, message: PolygonStamped) -> None:
        mapper = self._mapper
        with suppress(LqdmError):  # another will come, and the guard reports a bad one
            mapper.map.footprint = read_footprint(
                message, mapper.frames, mapper.settings.floor_frame
            )

    def _on_static_map(self, message: OccupancyGrid) -> None:
        self._mapper.keeper.static_map = static_map_checksum(message)
        if self._keepout:
            self._keepout.on_map(message)

    def _on_picture(self, camera: str, message: DiagnosticArray) -> None:
        if picture := messages.read_picture_info(message):
            stamp, frame = nanoseconds(message.header.stamp), message.header.frame_id
            self._mapper.feeds[camera].add_picture(Stamped(stamp, frame, picture, self.now()))
            self._step()

    def _on_labels(self, camera: str, layer: str, message: LabelInfo) -> None:
        names = {entry.class_id: entry.class_name for entry in message.class_map}
        self._mapper.set_class_names(camera, layer, names)

    def _on_depth(self, camera: str, message: Any) -> None:
        self._mapper.add_depth_message(camera, message, self.now())
        self._step()

    def _on_mask(self, camera: str, layer: str, message: Image) -> None:
        self._mapper.add_mask_message(camera, layer, message, self.now())
        self._step()

    def _on_clear(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        response.success = True
        response.message = f"cleared {len(self._mapper.map.hazards())} hazards"
        self._mapper.clear()
        self._show_cleared()
        return response

    def _show_cleared(self) -> None:
        if self.is_active:
            for layer in HAZARD_LAYERS:
                self._publish_grid(layer, self.now())
            self._publish_markers()

    def _step(self) -> None:
        if not self.is_active:
            return
        start = time.monotonic()
        self._mapper.map.settings = self._settings.value
        updated = self._mapper.step(self.now())
        for layer, stamp in updated.items():
            self._publish_grid(layer, stamp)
            self._fresh_grids.add(layer)
        if updated:
            self._publish_clean_floor()
            self._work.append(time.monotonic() - start)

    def _publish_grid(self, layer: str, stamp: int) -> None:
        grid = self._mapper.map.grid(layer, self._mapper.robot_xy)
        head = messages.header(stamp, self._mapper.settings.map_frame)
        self._grids[layer].publish(messages.occupancy_grid(grid, head))

    def _publish_clean_floor(self) -> None:
        """Once per picture, when all its masks are on the map."""
        stamp = self._mapper.seen_until(self.now())
        if (
            stamp is not None
            and stamp != self._clean_stamp
            and self._clean_floor.get_subscription_count()
        ):
            self._clean_stamp = stamp
            grid = self._mapper.map.clean_grid(self._mapper.robot_xy, stamp)
            head = messages.header(stamp, self._mapper.settings.map_frame)
            self._clean_floor.publish(messages.occupancy_grid(grid, head))

    def _publish_turns(self) -> None:
        for camera, publisher in self._turns.items():
            turns = self._mapper.quarter_turns(camera)
            if turns is not None and turns != self._sent_turns.get(camera):
                self._sent_turns[camera] = turns
                publisher.publish(UInt8(data=turns))

    def _publish_cloud(self) -> None:
        self._step()
        self._publish_turns()
        if cloud := self._mapper.cloud(self.now()):
            head = messages.header(cloud[0], self._mapper.settings.floor_frame)
            self._cloud.publish(messages.point_cloud(cloud[1], head))

    def _publish_markers(self) -> None:
        hazards = self._mapper.map.hazards(MOST_MARKERS)
        if hazards != self._shown:
            self._shown = hazards
            head = messages.header(self.now(), self._mapper.settings.map_frame)
            self._markers.publish(messages.markers(hazards, head))

    def _publish_slow(self) -> None:
        """A grid that no mask has refreshed still follows the robot, and shows any reset."""
        with suppress(LqdmError):  # the window stays where it was; the diagnostics say why
            self._mapper.robot_xy = self._mapper.follow(self.now())[1][:2, 3]
        for layer in set(HAZARD_LAYERS) - self._fresh_grids:
            self._publish_grid(layer, self.now())
        self._fresh_grids.clear()
        if self._keepout:
            self._keepout.publish(self.now())

    def health(self) -> Health:
        now, mapper = self.now(), self._mapper
        feeds = mapper.feeds.values()
        values = {
            "hazards": len(self._shown or ()),
            "cells": sum(len(memory.keys) for memory in mapper.map.layers.values()),
            "saved_cells_waiting": mapper.keeper.waiting,
            "last_clearing": self._clearing.last,
            "update_ms": round(1000 * median(self._work or [0]), 1),
            "dropped": sum(stream.dropped for feed in feeds for stream in feed.streams.values()),
        }
        if now == 0:
            return Health(ERROR, "use_sim_time is set, and nothing publishes /clock", values)
        if reasons := mapper.stop_reasons(now):
            return Health(ERROR, f"the cloud is stopped: {'; '.join(reasons)}", values)
        warnings = mapper.warnings(now)
        warnings += [part.problem for part in (self._keepout, self._file) if part and part.problem]
        return (
            Health(WARN, "; ".join(warnings), values) if warnings else Health(OK, "mapping", values)
        )


def main() -> int:
    return run_node(HazardNode)


if __name__ == "__main__":
    sys.exit(main())
