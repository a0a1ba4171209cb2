"""Masks in; costmaps, the cloud and markers out."""

import gc
import json
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from statistics import median
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PolygonStamped
from nav_msgs.msg import OccupancyGrid
from pydantic import Field
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import String, UInt8
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import LabelInfo

from lqdm_core.common.errors import LqdmError
from lqdm_core.mapping.camera.topic import Stamped
from lqdm_core.mapping.outputs import Output, Outputs
from lqdm_core.mapping.pipeline import HazardPipeline
from lqdm_core.mapping.settings import LAYERS, CameraSettings, MapSettings
from lqdm_core.mapping.sites.store import node_folder
from lqdm_ros.support import messages
from lqdm_ros.support.clearing import Clearing
from lqdm_ros.support.hazard_lists import HazardLists
from lqdm_ros.support.image_subscription import receive_large_frames
from lqdm_ros.support.managed import ERROR, OK, WARN, Health, ManagedNode, Parameters, run_node
from lqdm_ros.support.messages import FOOTPRINT_TOPIC, GRID_TOPICS, LATCHED_LOG, read_footprint
from lqdm_ros.support.subscriptions import LATCHED, image_candidates, robot_candidates

STEP_PERIOD_S = 0.05  # half the cloud's period
FIXED_SETTINGS = ("map_frame", "floor_frame", "resolution", "cameras", "map_topic", "save_map")


class HazardSettings(MapSettings):
    map_topic: str = Field("", description="A static map to size keepout_mask by; '' for no mask")
    save_map: bool = Field(True, description="Keep the hazards under ROS_HOME, for the next start")


class HazardNode(ManagedNode):
    def __init__(self) -> None:
        super().__init__("hazard_node")
        self._settings = Parameters(
            self, HazardSettings, FIXED_SETTINGS, lambda: self.is_configured
        )
        self._cameras: dict[str, Parameters[CameraSettings]] = {}
        self._declare_cameras()
        self._update_seconds: deque[float] = deque(maxlen=30)

    def configure(self) -> None:
        settings = self._settings.value
        cameras = self._declare_cameras()
        on_wall_time = not self.get_parameter("use_sim_time").value
        folder = node_folder(self.get_namespace()) if settings.save_map else None
        self._pipeline = HazardPipeline(settings, cameras, on_wall_time, folder)
        self.on_cleanup_do.callback(self._pipeline.close)
        if self._pipeline.start_warning:
            self.get_logger().warning(self._pipeline.start_warning)
        self._quarter_turns = {
            camera: self.advertise(UInt8, f"{camera}/quarter_turns".lstrip("/"), LATCHED)
            for camera in cameras
        }
        self._clean_floor = self.advertise(OccupancyGrid, "clean_floor", 1)
        self._grids = {
            layer: self.advertise(OccupancyGrid, topic, LATCHED)
            for layer, topic in GRID_TOPICS.items()
        }
        self._cloud = self.advertise(PointCloud2, "hazard_cloud", 1)
        self._lists = HazardLists(self)
        self._changes = self.advertise(String, "hazard_changes", LATCHED_LOG)
        self._views = self.advertise(String, "hazard_views", 5)
        self._keepout = None
        if settings.map_topic:
            self._keepout = self.advertise(OccupancyGrid, "keepout_mask", LATCHED)
        self._clearing = Clearing(self, self._pipeline)

    def activate(self) -> None:
        pipeline = self._pipeline
        add_tf = pipeline.add_transforms
        self._input(robot_candidates(self, "tf", TFMessage), partial(add_tf, static=False), 100)
        static = robot_candidates(self, "tf_static", TFMessage)
        self.subscribe(static, partial(add_tf, static=True), 100, latched=True)
        self.subscribe(
            robot_candidates(self, FOOTPRINT_TOPIC, PolygonStamped), self._on_footprint, 1
        )
        for camera in self._quarter_turns:
            self._subscribe_to_camera(camera)
        if map_topic := self._settings.value.map_topic:
            add_map = partial(pipeline.add_static_map, for_keepout_mask=True)
            self.subscribe(self.topic_candidates(map_topic, OccupancyGrid), add_map, 1)
        else:
            self.subscribe(robot_candidates(self, "map", OccupancyGrid), pipeline.add_static_map, 1)
        self.create_active_timer(STEP_PERIOD_S, self._step)
        self.create_active_timer(STEP_PERIOD_S, self._lists.publish_one)
        gc.freeze()  # or each full collection would walk all that is loaded, for 0.1 s

    def _subscribe_to_camera(self, camera: str) -> None:
        pipeline = self._pipeline
        prefix = f"{camera}/" if camera else ""

        def on_info(message: CameraInfo) -> None:
            pipeline.add_camera_info(camera, message, self.now())

        def on_image(message: DiagnosticArray) -> None:
            if info := messages.read_picture_info(message):
                stamped = Stamped.of(message, self.now())
                pipeline.add_picture_info(camera, stamped._replace(content=info))

        def on_depth(message: Any) -> None:
            pipeline.add_depth(camera, Stamped.of(message, self.now()))

        def on_labels(layer: str, message: LabelInfo) -> None:
            names = {entry.class_id: entry.class_name for entry in message.class_map}
            pipeline.add_class_names(camera, layer, names)

        def on_mask(layer: str, message: Image) -> None:
            pipeline.add_mask(camera, layer, Stamped.of(message, self.now()))

        self._input(self.topic_candidates(f"{prefix}camera_info", CameraInfo), on_info, 1)
        self._input(self.topic_candidates(f"{prefix}picture_info", DiagnosticArray), on_image, 5)
        self._input(image_candidates(self, f"{prefix}depth", "compressedDepth"), on_depth, 5)
        for layer in LAYERS[::-1]:
            labels = self.topic_candidates(f"{prefix}{layer}/label_info", LabelInfo)
            self._input(labels, partial(on_labels, layer), 1)
            self._input(
                self.topic_candidates(f"{prefix}{layer}/mask", Image), partial(on_mask, layer), 5
            )

    def _input(self, candidates: list[Any], add: Callable[[Any], None], depth: int) -> None:
        """Subscribes, and steps the pipeline after each message."""

        def on_message(message: Any) -> None:
            add(message)
            self._step()

        self.subscribe(candidates, on_message, depth)

    def _declare_cameras(self) -> dict[str, CameraSettings]:
        """Declares the parameters of any new camera, and returns the settings of each."""
        names = self._settings.value.cameras or [""]
        for name in set(names) - self._cameras.keys():
            prefix = f"{name}." if name else ""
            fixed = CameraSettings.model_fields
            self._cameras[name] = Parameters(
                self, CameraSettings, fixed, lambda: self.is_configured, prefix
            )
        return {name: self._cameras[name].value for name in names}

    def _on_footprint(self, message: PolygonStamped) -> None:
        pipeline = self._pipeline
        with suppress(LqdmError):  # another will come, and the guard reports a bad one
            pipeline.add_footprint(read_footprint(message, pipeline, pipeline.settings.floor_frame))

    def _step(self) -> None:
        start = time.monotonic()
        self._pipeline.settings = self._settings.value
        outputs = self._pipeline.step(self.now())
        self._publish(outputs)
        if outputs.mapped:
            self._update_seconds.append(time.monotonic() - start)

    def _publish(self, outputs: Outputs) -> None:
        def send(publisher: Any, convert: Callable[..., Any], output: Output | None) -> None:
            if output:
                head = messages.header(output.stamp, output.frame_id)
                publisher.publish(convert(output.content, head))

        for layer, grid in outputs.grids.items():
            send(self._grids[layer], messages.occupancy_grid, grid)
        send(self._clean_floor, messages.occupancy_grid, outputs.clean_floor)
        send(self._cloud, messages.point_cloud, outputs.cloud)
        self._lists.offer(outputs)
        for publisher, items in ((self._views, outputs.views), (self._changes, outputs.changes)):
            if items:
                publisher.publish(String(data=json.dumps(items)))
        send(self._keepout, messages.occupancy_grid, outputs.keepout_mask)
        for camera, turns in outputs.quarter_turns.items():
            self._quarter_turns[camera].publish(UInt8(data=turns))

    def health(self) -> Health:
        errors, warnings, values = self._pipeline.status(self.now())
        values["last_clearing"] = self._clearing.last
        values["update_ms"] = round(1000 * median(self._update_seconds or [0]), 1)
        if self.now() == 0:
            return Health(ERROR, "use_sim_time is set, and nothing publishes /clock", values)
        if errors:
            return Health(ERROR, f"the cloud is stopped: {'; '.join(errors)}", values)
        return Health(WARN if warnings else OK, "; ".join(warnings) or "mapping", values)


def main() -> int:
    receive_large_frames()
    return run_node(HazardNode)


if __name__ == "__main__":
    sys.exit(main())
