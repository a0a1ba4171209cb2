"""Subscriptions that take on the QoS and the transport of whoever publishes."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

from lqdm_core.camera_topics import TRANSPORTS, robot_topics
from lqdm_core.errors import LqdmError
from lqdm_core.media.frames import VIDEO_TYPES

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
POLICIES = {"reliability": ReliabilityPolicy, "durability": DurabilityPolicy}
Choice = tuple[str, type]  # a resolved topic and its message type


def type_name(kind: type) -> str:
    return f"{kind.__module__.split('.')[0]}/msg/{kind.__name__}"


def image_choices(node: Node, topic: str, transport: str = "") -> list[Choice]:
    """Raw, then compressed or video: under the topic's own name, or one level down."""
    raw, kinds = node.resolve_topic_name(topic), [CompressedImage]
    for package, _, name in (kind.split("/") for kind in ([] if transport else VIDEO_TYPES)):
        if find_spec(package):  # only a robot that publishes them need have them
            kinds.append(getattr(import_module(f"{package}.msg"), name))
    topics = [raw]
    for name in [transport] if transport else TRANSPORTS:
        remapped = node.resolve_topic_name(f"{topic}/{name}")
        is_remapped = remapped != node.resolve_topic_name(f"{topic}/{name}", only_expand=True)
        topics.append(remapped if is_remapped else f"{raw}/{name}")
    return [(raw, Image), *product(topics, kinds)]


def robot_choices(node: Node, name: str, kind: type) -> list[Choice]:
    """The robot's own tf, tf_static or map: where it is remapped to, or else the nearest."""
    if (remapped := node.resolve_topic_name(f"/{name}")) != f"/{name}":
        return [(remapped, kind)]
    return [(node.resolve_topic_name(t), kind) for t in robot_topics(node.get_namespace(), name)]


class MatchedSubscription:
    """Reliable when every publisher is, and else best effort; latched likewise.

    Best effort alone would connect to any camera, but it loses large frames, where one lost
    fragment drops the whole. Call `refresh` now and then to follow publishers as they come.
    """

    def __init__(
        self,
        node: Node,
        choices: list[Choice],
        callback: Callable[[Any], None],
        depth: int,
        latched: bool = False,
    ) -> None:
        """The first of `choices` that has a publisher is taken. `latched` insists on that."""
        self._node, self._choices, self._callback, self._depth = node, choices, callback, depth
        self._forced: dict[str, Any] = {}
        if latched:
            self._forced = {"reliability": LATCHED.reliability, "durability": LATCHED.durability}
        for topic in dict.fromkeys(topic for topic, _ in reversed(choices)):
            for policy, kind in POLICIES.items():
                if (forced := _override(node, topic, policy, kind)) is not None:
                    self._forced[policy] = forced
        self._current: tuple[Choice, dict[str, Any]] | None = None
        self._subscription: Any = None
        self.publishers = 0
        self.refresh()

    @property
    def topic(self) -> str:
        return (self._current[0] if self._current else self._choices[0])[0]

    @property
    def kind(self) -> type:
        return (self._current[0] if self._current else self._choices[0])[1]

    def refresh(self) -> None:
        for choice in self._choices:
            found = self._node.get_publishers_info_by_topic(choice[0])
            offers = [info.qos_profile for info in found if info.topic_type == type_name(choice[1])]
            if offers:
                break
        self.publishers = len(offers)
        if not offers and self._current:
            return
        reliable = offers and all(q.reliability == ReliabilityPolicy.RELIABLE for q in offers)
        latched = reliable and all(q.durability == DurabilityPolicy.TRANSIENT_LOCAL for q in offers)
        policies: dict[str, Any] = {
            "reliability": ReliabilityPolicy["RELIABLE" if reliable else "BEST_EFFORT"],
            "durability": DurabilityPolicy["TRANSIENT_LOCAL" if latched else "VOLATILE"],
        }
        policies |= self._forced
        topic, kind = choice if offers else self._choices[0]
        if self._current != ((topic, kind), policies):
            self.destroy()
            self._subscription = self._subscribe(kind, topic, policies)
            self._current = (topic, kind), policies

    def destroy(self) -> None:
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
        self._subscription = self._current = None

    def _subscribe(self, kind: type, topic: str, policies: dict[str, Any]) -> Any:
        qos = QoSProfile(depth=self._depth, **policies)
        return self._node.create_subscription(kind, topic, self._callback, qos)


def _override(node: Node, topic: str, policy: str, kind: Any) -> Any:
    """From the parameter that ROS's own QoS overrides use."""
    name = f"qos_overrides.{topic}.subscription.{policy}"
    if not node.has_parameter(name):
        descriptor = ParameterDescriptor(description="auto follows the publishers", read_only=True)
        node.declare_parameter(name, "auto", descriptor)
    value = node.get_parameter(name).value
    if value != "auto" and value.upper() not in kind.__members__:
        raise LqdmError(f"bad parameter {name}: unknown {policy} '{value}'")
    return None if value == "auto" else kind[value.upper()]
