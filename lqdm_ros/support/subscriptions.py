"""Subscriptions that take on the QoS and the transport of whoever publishes."""

from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

from lqdm_core.common.camera_topics import TRANSPORTS, robot_topics
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.media.frames import VIDEO_TYPES

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
POLICIES = {"reliability": ReliabilityPolicy, "durability": DurabilityPolicy}
TopicCandidate = tuple[str, type]  # a resolved topic and its message type


def type_name(kind: type) -> str:
    return f"{kind.__module__.split('.')[0]}/msg/{kind.__name__}"


def message_type(name: str) -> type:
    """Returns the class of a name such as sensor_msgs/msg/Image."""
    package, _, class_name = name.split("/")
    return getattr(import_module(f"{package}.msg"), class_name)


def image_candidates(node: Node, topic: str, transport: str = "") -> list[TopicCandidate]:
    """Returns raw, then compressed or video: under the topic's own name, or one level down."""
    kinds = [CompressedImage]
    transports: Iterable[str] = [transport]
    if not transport:
        # Only a robot that publishes video need have its packages.
        kinds += [message_type(name) for name in VIDEO_TYPES if find_spec(name.split("/")[0])]
        transports = TRANSPORTS
    raw = node.resolve_topic_name(topic)
    topics = [raw]
    for name in transports:
        remapped = node.resolve_topic_name(f"{topic}/{name}")
        is_remapped = remapped != node.resolve_topic_name(f"{topic}/{name}", only_expand=True)
        topics.append(remapped if is_remapped else f"{raw}/{name}")
    return [(raw, Image), *product(topics, kinds)]


def robot_candidates(node: Node, name: str, kind: type) -> list[TopicCandidate]:
    """Returns where the robot's tf, tf_static or map is remapped to, or else the nearest first."""
    remapped = node.resolve_topic_name(f"/{name}")
    if remapped != f"/{name}":
        return [(remapped, kind)]
    topics = robot_topics(node.get_namespace(), name)
    return [(node.resolve_topic_name(topic), kind) for topic in topics]


class MatchedSubscription:
    """Reliable when every publisher is, and else best effort; latched likewise.

    Best effort alone would connect to any camera, but it loses large frames, where one lost
    fragment drops the whole. Call `refresh` now and then to follow publishers as they come.
    """

    def __init__(
        self,
        node: Node,
        candidates: list[TopicCandidate],
        callback: Callable[[Any], None],
        depth: int,
        latched: bool = False,
    ) -> None:
        """Takes the first of `candidates` that has a publisher. `latched` insists on that QoS."""
        self._node = node
        self._candidates = candidates
        self._callback = callback
        self._depth = depth
        self._forced: dict[str, Any] = {}
        if latched:
            self._forced = {"reliability": LATCHED.reliability, "durability": LATCHED.durability}
        for topic in dict.fromkeys(topic for topic, _ in reversed(candidates)):
            for policy, kind in POLICIES.items():
                forced = _override(node, topic, policy, kind)
                if forced is not None:
                    self._forced[policy] = forced
        self._current: tuple[TopicCandidate, dict[str, Any]] | None = None
        self._subscription: Any = None
        self.publishers = 0
        self.refresh()

    @property
    def topic(self) -> str:
        return self._chosen[0]

    @property
    def kind(self) -> type:
        return self._chosen[1]

    def refresh(self) -> None:
        choice, offers = self._first_published()
        self.publishers = len(offers)
        if not offers and self._current:
            return
        policies = _matching_policies(offers) | self._forced
        if self._current != (choice, policies):
            topic, kind = choice
            self.destroy()
            self._subscription = self._subscribe(kind, topic, policies)
            self._current = choice, policies

    def destroy(self) -> None:
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
        self._subscription = None
        self._current = None

    @property
    def _chosen(self) -> TopicCandidate:
        return self._current[0] if self._current else self._candidates[0]

    def _first_published(self) -> tuple[TopicCandidate, list[QoSProfile]]:
        """Returns the first choice that has publishers, or else the very first, and their QoS."""
        for topic, kind in self._candidates:
            found = self._node.get_publishers_info_by_topic(topic)
            offers = [info.qos_profile for info in found if info.topic_type == type_name(kind)]
            if offers:
                return (topic, kind), offers
        return self._candidates[0], []

    def _subscribe(self, kind: type, topic: str, policies: dict[str, Any]) -> Any:
        qos = QoSProfile(depth=self._depth, **policies)
        return self._node.create_subscription(kind, topic, self._callback, qos)


def _matching_policies(offers: list[QoSProfile]) -> dict[str, Any]:
    """Returns the strongest policies that connect to all of these publishers."""
    reliability = ReliabilityPolicy.BEST_EFFORT
    durability = DurabilityPolicy.VOLATILE
    if offers and all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in offers):
        reliability = ReliabilityPolicy.RELIABLE
        if all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in offers):
            durability = DurabilityPolicy.TRANSIENT_LOCAL
    return {"reliability": reliability, "durability": durability}


def _override(node: Node, topic: str, policy: str, kind: Any) -> Any:
    """Returns what the parameter for ROS's own QoS overrides asks for, or None."""
    name = f"qos_overrides.{topic}.subscription.{policy}"
    if not node.has_parameter(name):
        descriptor = ParameterDescriptor(description="auto follows the publishers", read_only=True)
        node.declare_parameter(name, "auto", descriptor)
    value = node.get_parameter(name).value
    if value == "auto":
        return None
    if value.upper() not in kind.__members__:
        raise LqdmError(f"bad parameter {name}: unknown {policy} '{value}'")
    return kind[value.upper()]
