"""Watches the live system, and returns a snapshot of it."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from pydantic import BaseModel
from rcl_interfaces.srv import GetParameters
from rclpy.context import Context
from rclpy.exceptions import InvalidTopicNameException
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import parameter_value_to_python
from rclpy.qos import qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo
from tf2_msgs.msg import TFMessage

from lqdm_core.common.camera_topics import camera_info_topic, colour_topics, is_ours, robot_topics
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.media.camera_decoder import CameraFrame
from lqdm_core.common.media.frames import IMAGE_TYPES
from lqdm_core.common.stamps import nanoseconds
from lqdm_core.geometry.frame_tree import FrameTree
from lqdm_core.guard.settings import GuardSettings
from lqdm_core.mapping.settings import LAYERS, CameraSettings, MapSettings, without_blanks
from lqdm_ros.support.image_subscription import ImageSubscription, receive_large_frames
from lqdm_ros.support.subscriptions import MatchedSubscription, image_candidates, type_name

# A finding is one of these levels, and a text that says what is wrong and how to mend it.
FINE = "ok"
NOTE = "note"
FAULT = "FAULT"
Findings = Iterator[tuple[str, str]]

# Topics show at once. A node's name may wait for a DDS heartbeat, which is 3 s apart.
TOPIC_DISCOVERY_S = 1.5
NODE_DISCOVERY_S = 6.5
Settings = TypeVar("Settings", bound=BaseModel)


@dataclass
class Snapshot:
    settings: MapSettings = field(default_factory=MapSettings)
    camera: CameraSettings = field(default_factory=CameraSettings)
    guard: GuardSettings | None = None  # if one is running
    guard_values: dict[str, str] = field(default_factory=dict)  # from its diagnostics
    nodes: dict[str, bool] = field(default_factory=dict)  # by full name: whether it is running
    sim_time: dict[str, bool] = field(default_factory=dict)  # each running node's use_sim_time
    statuses: dict[str, Any] = field(default_factory=dict)
    topics: dict[str, str] = field(default_factory=dict)  # the camera's, the cloud, the guard's
    publishers: dict[str, list[Any]] = field(default_factory=dict)  # by topic
    subscribers: dict[str, list[Any]] = field(default_factory=dict)
    image_topics: list[str] = field(default_factory=list)  # all that are published
    layers: list[str] = field(default_factory=list)  # whose masks have a publisher
    images: list[CameraFrame] = field(default_factory=list)  # the last few
    image_problem: str = ""  # why they are lost, or cannot be read
    has_stamps: bool = True
    arrivals: list[int] = field(default_factory=list)  # of each image, on the wall clock
    clock_at_image: int | None = None  # /clock, if it is published
    camera_info: Any = None
    frames: FrameTree = field(default_factory=FrameTree)


class SeveralCamerasError(LqdmError):
    def __init__(self, names: list[str]) -> None:
        super().__init__(f"choose a camera with --camera: {', '.join(names)}")
        self.names = names


def watch(arguments: Namespace) -> Snapshot:
    with ExitStack() as stack:
        receive_large_frames()
        context = Context()
        rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
        stack.callback(context.try_shutdown)
        watcher = _Watcher(context, arguments)
        stack.callback(watcher.node.destroy_node)
        stack.callback(watcher.executor.shutdown)
        try:
            watcher.find_nodes()
            watcher.follow_topics()
        except InvalidTopicNameException as error:
            raise LqdmError(str(error)) from error
        return watcher.seen


class _Watcher:
    def __init__(self, context: Context, arguments: Namespace) -> None:
        self.arguments = arguments
        self.seen = Snapshot()
        self.node = rclpy.create_node("lqdm_doctor", context=context)
        self.executor = SingleThreadedExecutor(context=context)
        self.executor.add_node(self.node)
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 20)
        self.node.create_subscription(Clock, "/clock", self._on_clock, qos_profile_sensor_data)
        self._clock: int | None = None
        self._root = "/".join(["", *filter(None, arguments.namespace.split("/"))])
        self._camera_root = f"{self._root}/{arguments.camera}".rstrip("/")
        self._hazard = f"{self._root}/hazard_node"
        self._guard = f"{self._root}/guard_node"
        self._segmentation = f"{self._camera_root}/segmentation_node"

    def find_nodes(self) -> None:
        seen = self.seen
        arguments = self.arguments
        self._spin(TOPIC_DISCOVERY_S)
        self._spin(NODE_DISCOVERY_S, lambda: all(self._running().values()))
        seen.nodes = self._running()
        frames = {name: getattr(arguments, name) for name in ("map_frame", "floor_frame")}
        settings = self._settings(MapSettings, self._hazard)
        seen.settings = settings.model_copy(update={k: v for k, v in frames.items() if v})
        if settings.cameras and arguments.camera not in settings.cameras:
            raise SeveralCamerasError(settings.cameras)
        prefix = f"{arguments.camera}." if settings.cameras else ""
        seen.camera = self._settings(CameraSettings, self._hazard, prefix)
        if seen.nodes.get(self._guard):
            seen.guard = self._settings(GuardSettings, self._guard)
        for name in seen.nodes:
            if answer := self._ask(name, ["use_sim_time"]):
                seen.sim_time[name] = answer[0]

    def follow_topics(self) -> None:
        node = self.node
        seen = self.seen
        seen.image_topics = [
            topic
            for topic, kinds in node.get_topic_names_and_types()
            if set(kinds) & set(IMAGE_TYPES) and node.count_publishers(topic) and not is_ours(topic)
        ]
        image = self.arguments.image or self._likeliest_image()
        info = self.arguments.camera_info or self._likeliest_camera_info(image)
        info_choices = [(node.resolve_topic_name(info), CameraInfo)]
        images = ImageSubscription(
            node, image_candidates(node, image), self._on_image, self._on_fault
        )
        infos = MatchedSubscription(node, info_choices, partial(setattr, seen, "camera_info"), 1)
        followed = [images, infos, self._follow_tf("tf"), self._follow_tf("tf_static")]
        for _ in range(4):
            self._spin(self.arguments.seconds / 4)
            for subscription in followed:
                subscription.refresh()

        seen.has_stamps = images.has_stamps
        seen.image_problem = seen.image_problem or images.loss
        if not (seen.images or seen.image_problem):
            seen.image_problem = images.why_silent()
        self._note_wiring(images.topic, infos.topic)

    def _likeliest_image(self) -> str:
        """Returns the segmentation node's topic, or else any colour camera's."""
        used = self._inputs(self._segmentation, *IMAGE_TYPES)
        guesses = [] if self.arguments.camera else colour_topics(self.seen.image_topics)
        return [*used, *guesses, f"{self._camera_root}/image"][0]

    def _likeliest_camera_info(self, image: str) -> str:
        """Returns the one beside the image, unless the hazard node uses only others."""
        beside = camera_info_topic(image)
        used = self._inputs(self._hazard, type_name(CameraInfo))
        return used[0] if used and beside not in used else beside

    def _note_wiring(self, image: str, camera_info: str) -> None:
        node = self.node
        seen = self.seen
        seen.layers = [n for n in LAYERS if node.count_publishers(f"{self._camera_root}/{n}/mask")]
        if status := seen.statuses.get(self._guard):
            seen.guard_values = {item.key: item.value for item in status.values}
        seen.topics = {k: v for k, v in seen.guard_values.items() if k.startswith("cmd_vel")}
        seen.topics |= {"image": image, "camera_info": camera_info}
        seen.topics["cloud"] = f"{self._root}/hazard_cloud"
        for topic in seen.topics.values():
            seen.publishers[topic] = node.get_publishers_info_by_topic(topic)
            everyone = node.get_subscriptions_info_by_topic(topic)
            seen.subscribers[topic] = [end for end in everyone if end.node_name != node.get_name()]

    def _follow_tf(self, name: str) -> MatchedSubscription:
        """Subscribes to the one that the hazard node uses, if it is published, or the nearest."""
        static = name == "tf_static"
        used = self._inputs(self._hazard, type_name(TFMessage))
        topics = [topic for topic in used if topic.endswith("_static") == static]
        candidates = [(topic, TFMessage) for topic in (*topics, *robot_topics(self._root, name))]
        add = partial(self.seen.frames.add_message, static=static)
        return MatchedSubscription(self.node, candidates, add, 100, static)

    def _running(self) -> dict[str, bool]:
        """Returns whether each of our nodes is running, by its full name."""
        nodes = self.node.get_node_names_and_namespaces()
        names = {f"{space.rstrip('/')}/{name}" for name, space in nodes}
        # A robot need not have a guard. One that it has shows in /diagnostics before its name does.
        guards = {self._guard} & {*names, *self.seen.statuses}
        return {name: name in names for name in (self._segmentation, self._hazard, *guards)}

    def _spin(self, seconds: float, done: Callable[[], bool] = lambda: False) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and not done():
            self.executor.spin_once(timeout_sec=min(left, 0.1))

    def _inputs(self, node_name: str, *kinds: str) -> list[str]:
        """Returns the topics of these types that the node subscribes to."""
        if not self.seen.nodes[node_name]:
            return []
        space, _, name = node_name.rpartition("/")
        inputs = self.node.get_subscriber_names_and_types_by_node(name, space or "/")
        return [topic for topic, types in inputs if set(types) & set(kinds)]

    def _settings(self, kind: type[Settings], node_name: str, prefix: str = "") -> Settings:
        """Returns the node's settings, or the defaults if it does not answer."""
        values = self._ask(node_name, [prefix + name for name in kind.model_fields])
        return kind(**dict(zip(kind.model_fields, map(without_blanks, values), strict=False)))

    def _ask(self, node_name: str, names: list[str]) -> list[Any]:
        """Returns the values of the node's parameters, or none if it does not answer."""
        if not self.seen.nodes[node_name]:
            return []
        client = self.node.create_client(GetParameters, f"{node_name}/get_parameters")
        self._spin(10, client.service_is_ready)
        for _ in range(10):  # Fast DDS can lose its first reply to a new client
            future = client.call_async(GetParameters.Request(names=names))
            self._spin(1, future.done)
            if future.done():
                return [parameter_value_to_python(value) for value in future.result().values]
        return []

    def _on_image(self, frame: CameraFrame) -> None:
        self.seen.images = [*self.seen.images[-2:], frame]
        self.seen.clock_at_image = self._clock
        self.seen.arrivals.append(time.time_ns())

    def _on_fault(self, error: LqdmError) -> None:
        self.seen.image_problem = str(error)

    def _on_clock(self, message: Clock) -> None:
        self._clock = nanoseconds(message.clock)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        self.seen.statuses |= {f"/{status.name}": status for status in message.status}
