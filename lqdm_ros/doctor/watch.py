"""Gathers what the doctor goes by."""

import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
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

from lqdm_core.camera_topics import camera_info_topic, colour_topics, is_ours, robot_topics
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.frame_tree import FrameTree, nanoseconds
from lqdm_core.guard.settings import GuardSettings
from lqdm_core.media.frames import IMAGE_TYPES
from lqdm_core.parameter_file import plain
from lqdm_core.settings import LAYERS, CameraSettings, MapSettings
from lqdm_ros.support.subscriptions import MatchedSubscription, image_choices, type_name

# Topics show at once. A node's name may wait for a DDS heartbeat, which is 3 s apart.
TOPICS_S, NODES_S = 1.5, 6.5


@dataclass
class Evidence:
    settings: MapSettings = field(default_factory=MapSettings)
    camera: CameraSettings = field(default_factory=CameraSettings)
    guard: GuardSettings = field(default_factory=GuardSettings)
    guard_name: str = ""
    nodes: dict[str, bool] = field(default_factory=dict)  # by full name: whether it is running
    sim_time: dict[str, bool] = field(default_factory=dict)  # each running node's use_sim_time
    statuses: dict[str, Any] = field(default_factory=dict)
    topics: dict[str, str] = field(default_factory=dict)  # the camera's, the cloud, the guard's
    # By topic: its publishers and its subscribers.
    endpoints: dict[str, tuple[list[Any], list[Any]]] = field(default_factory=dict)
    image_topics: list[str] = field(default_factory=list)  # all that are published
    layers: list[str] = field(default_factory=list)  # whose masks have a publisher
    image: Any = None
    image_count: int = 0
    image_rate: float = 0.0
    wall_at_image: int = 0
    clock_at_image: int | None = None  # /clock, if it is published
    camera_info: Any = None
    frames: FrameTree = field(default_factory=FrameTree)

    @property
    def guard_values(self) -> dict[str, str]:
        status = self.statuses.get(self.guard_name)
        return {item.key: item.value for item in status.values} if status else {}


def watch(arguments: Namespace) -> Evidence:
    context = Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    watcher = _Watcher(context, arguments)
    try:
        return watcher.run()
    except InvalidTopicNameException as error:
        raise LqdmError(str(error)) from error
    finally:
        watcher.executor.shutdown()
        watcher.node.destroy_node()
        context.try_shutdown()


class _Watcher:
    def __init__(self, context: Context, arguments: Namespace) -> None:
        self.arguments, self.seen = arguments, Evidence()
        self.node = rclpy.create_node("lqdm_doctor", context=context)
        self.executor = SingleThreadedExecutor(context=context)
        self.executor.add_node(self.node)
        self._clock: int | None = None
        self._first_image = 0.0
        self._root = "/".join(["", *filter(None, arguments.namespace.split("/"))])
        self._camera_root = f"{self._root}/{arguments.camera}".rstrip("/")
        self._hazard = f"{self._root}/hazard_node"
        self.seen.guard_name = f"{self._root}/guard_node"
        self._segmentation = f"{self._camera_root}/segmentation_node"

    def run(self) -> Evidence:
        node, seen, arguments = self.node, self.seen, self.arguments
        node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 20)
        node.create_subscription(Clock, "/clock", self._on_clock, qos_profile_sensor_data)
        self._spin(TOPICS_S)
        self._spin(NODES_S, lambda: all(self._running().values()))
        seen.nodes = self._running()
        self._read_parameters()

        published = [
            (t, kinds) for t, kinds in node.get_topic_names_and_types() if node.count_publishers(t)
        ]
        seen.image_topics = [
            t for t, kinds in published if set(kinds) & set(IMAGE_TYPES) and not is_ours(t)
        ]
        colour = colour_topics(seen.image_topics)
        image = (
            arguments.image
            or self._input(self._segmentation, IMAGE_TYPES)
            or next(iter(colour), f"{self._camera_root}/image")
        )
        sibling = camera_info_topic(image)
        info = (
            arguments.camera_info
            or self._input(self._hazard, (type_name(CameraInfo),), sibling)
            or sibling
        )
        followed = [
            MatchedSubscription(node, image_choices(node, image), self._on_image, 1),
            MatchedSubscription(
                node, [(node.resolve_topic_name(info), CameraInfo)], self._on_info, 1
            ),
            *(self._follow_tf(name) for name in ("tf", "tf_static")),
        ]
        for _ in range(4):
            self._spin(arguments.seconds / 4)
            for subscription in followed:
                subscription.refresh()

        seen.layers = [
            name for name in LAYERS if node.count_publishers(f"{self._camera_root}/{name}/mask")
        ]
        seen.topics = {
            "image": followed[0].topic,
            "camera_info": followed[1].topic,
            "cloud": f"{self._root}/hazard_cloud",
        }
        seen.topics |= {k: v for k, v in seen.guard_values.items() if k.startswith("cmd_vel")}
        for topic in seen.topics.values():
            listeners = [
                i
                for i in node.get_subscriptions_info_by_topic(topic)
                if i.node_name != node.get_name()
            ]
            seen.endpoints[topic] = node.get_publishers_info_by_topic(topic), listeners
        return seen

    def _follow_tf(self, name: str) -> MatchedSubscription:
        """The one that the hazard node uses, if that has a publisher, or else the nearest."""
        static = name == "tf_static"
        used = self._inputs(self._hazard, (type_name(TFMessage),))
        topics = [topic for topic in used if topic.endswith("_static") == static]
        choices = [(topic, TFMessage) for topic in (*topics, *robot_topics(self._root, name))]
        return MatchedSubscription(
            self.node, choices, lambda m: self.seen.frames.add_message(m, static), 100, static
        )

    def _running(self) -> dict[str, bool]:
        nodes = self.node.get_node_names_and_namespaces()
        names = {f"{space.rstrip('/')}/{name}" for name, space in nodes}
        # A robot need not have a guard. One that it has shows in /diagnostics before its name does.
        guard = self.seen.guard_name
        has_guard = guard in names or guard in self.seen.statuses
        wanted = (self._segmentation, self._hazard, *[guard] * bool(has_guard))
        return {name: name in names for name in wanted}

    def _spin(self, seconds: float, done: Callable[[], bool] = lambda: False) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and not done():
            self.executor.spin_once(timeout_sec=min(left, 0.1))

    def _inputs(self, node_name: str, kinds: tuple[str, ...]) -> list[str]:
        """The topics of these types that the node subscribes to."""
        if not self.seen.nodes[node_name]:
            return []
        space, _, name = node_name.rpartition("/")
        inputs = self.node.get_subscriber_names_and_types_by_node(name, space or "/")
        return [topic for topic, types in inputs if set(types) & set(kinds)]

    def _input(self, node_name: str, kinds: tuple[str, ...], preferred: str = "") -> str | None:
        topics = self._inputs(node_name, kinds)
        return preferred if preferred in topics else next(iter(topics), None)

    def _read_parameters(self) -> None:
        seen, arguments = self.seen, self.arguments
        for name in filter(seen.nodes.get, seen.nodes):
            if answer := self._ask(name, ["use_sim_time"]):
                seen.sim_time[name] = answer[0]
        if seen.nodes.get(seen.guard_name):
            names = list(GuardSettings.model_fields)
            values = self._ask(seen.guard_name, names)
            seen.guard = GuardSettings(**dict(zip(names, values, strict=False)))
        settings: dict[str, Any] = {}
        if seen.nodes[self._hazard]:
            names = list(MapSettings.model_fields)
            settings = dict(zip(names, map(plain, self._ask(self._hazard, names)), strict=False))
            cameras = settings.pop("cameras", [])
            if cameras and arguments.camera not in cameras:
                raise LqdmError(f"choose a camera with --camera: {', '.join(cameras)}")
            prefix, names = (
                f"{arguments.camera}." if cameras else "",
                list(CameraSettings.model_fields),
            )
            values = self._ask(self._hazard, [prefix + name for name in names])
            seen.camera = CameraSettings(**dict(zip(names, values, strict=False)))
        settings |= {
            name: given
            for name in ("map_frame", "floor_frame")
            if (given := getattr(arguments, name))
        }
        seen.settings = MapSettings(**settings)

    def _ask(self, node_name: str, names: list[str]) -> list[Any]:
        client = self.node.create_client(GetParameters, f"{node_name}/get_parameters")
        self._spin(10, client.service_is_ready)
        for _ in range(10):  # Fast DDS can lose its first reply to a new client
            future = client.call_async(GetParameters.Request(names=names))
            self._spin(1, future.done)
            if future.done():
                return [parameter_value_to_python(value) for value in future.result().values]
        return []

    def _on_image(self, message: Any) -> None:
        seen = self.seen
        seen.image, seen.wall_at_image, seen.clock_at_image = message, time.time_ns(), self._clock
        if seen.image_count:
            seen.image_rate = seen.image_count / (time.monotonic() - self._first_image)
        else:
            self._first_image = time.monotonic()
        seen.image_count += 1

    def _on_info(self, message: CameraInfo) -> None:
        self.seen.camera_info = message

    def _on_clock(self, message: Clock) -> None:
        self._clock = nanoseconds(message.clock)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            self.seen.statuses[f"/{status.name}"] = status
