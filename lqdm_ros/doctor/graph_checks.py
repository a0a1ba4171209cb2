"""The nodes, and how they are wired to the camera, to Nav2 and to the base."""

from itertools import product
from typing import Any

from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from lqdm_ros.doctor.watch import FAULT, FINE, NOTE, Findings, Snapshot
from lqdm_ros.support.managed import ERROR, OK

# A policy, what a publisher may offer, and what a subscriber then cannot have.
QOS_CLASHES = (
    ("reliability", ReliabilityPolicy.BEST_EFFORT, ReliabilityPolicy.RELIABLE),
    ("durability", DurabilityPolicy.VOLATILE, DurabilityPolicy.TRANSIENT_LOCAL),
)
WITHOUT_LAYER = {
    "liquid": "no spill is marked",
    "glass": "no glass is marked",
    "floor": "only depth can show that floor is clean",
}
COMMAND_TYPES = {"geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped"}


def findings(seen: Snapshot) -> Findings:
    for check in (_qos, _cuda, _nodes, _masks, _cloud, _guard):
        yield from check(seen)


def _qos(seen: Snapshot) -> Findings:
    for topic, publishers in seen.publishers.items():
        for publisher, subscriber in product(publishers, seen.subscribers[topic]):
            name = subscriber.node_name
            is_ours = name in ("segmentation_node", "hazard_node", "guard_node")
            for policy, weak, strong in QOS_CLASHES:
                offered = getattr(publisher.qos_profile, policy)
                requested = getattr(subscriber.qos_profile, policy)
                if offered == weak and requested == strong:
                    offer = weak.name.lower()
                    yield (
                        FAULT if is_ours or topic == seen.topics["cloud"] else NOTE,
                        f"mismatched QoS on {topic}: it is published {offer}, so {name}, which "
                        f"asks for {strong.name.lower()}, gets nothing. "
                        f"Set its qos_overrides.{topic}.subscription.{policy} to {offer}",
                    )


def _cuda(seen: Snapshot) -> Findings:
    from lqdm_core.segmentation.runtimes.devices import cuda_problem

    why = cuda_problem()
    yield (NOTE, f"no CUDA on this machine: {why}") if why else (FINE, "CUDA is available")


def _nodes(seen: Snapshot) -> Findings:
    cure = "Start navigation.launch.py or perception.launch.py"
    for name in sorted(seen.statuses.keys() - seen.nodes.keys()):
        if name.endswith("/hazard_node"):
            cure += f", or give --namespace {name.rpartition('/')[0] or '/'}"
    for name, running in seen.nodes.items():
        status = seen.statuses.get(name)
        if not running:
            yield FAULT, f"{name} is not running. {cure}"
        elif status is None:
            yield FAULT, f"{name} sends no diagnostics: it is still loading, or has hung"
        else:
            yield {OK: FINE, ERROR: FAULT}.get(status.level, NOTE), f"{name}: {status.message}"


def _masks(seen: Snapshot) -> Findings:
    if seen.layers:
        yield FINE, f"masks of {', '.join(seen.layers)}"
        for layer, effect in WITHOUT_LAYER.items():
            if layer not in seen.layers:
                yield NOTE, f"no {layer} masks, so {effect}. Set {layer}_model"


def _cloud(seen: Snapshot) -> Findings:
    topic = seen.topics["cloud"]
    cure = "With Nav2, run lqdm nav2 on its parameter file"
    if planners := _names(seen.subscribers[topic]):
        yield FINE, f"{topic} goes to {planners}"
    elif seen.subscribers[topic]:
        yield NOTE, f"only the guard takes {topic}, so nothing plans a way round a hazard. {cure}"
    else:
        yield FAULT, f"no subscriber to {topic}, so nothing avoids the hazards. {cure}"


def _guard(seen: Snapshot) -> Findings:
    if not seen.guard:
        yield (
            NOTE,
            "no guard is in the command chain, so NOTHING WILL STOP THE ROBOT at a hazard, or when "
            "the camera dies. Start navigation.launch.py, or without Nav2 see docs/guard.md",
        )
    elif "cmd_vel_in" in seen.topics:  # if not, its diagnostics say why, or their absence does
        yield from _commands(seen, seen.topics["cmd_vel_in"], seen.topics["cmd_vel_out"])
    source = seen.guard_values.get("footprint")
    if source == "unknown":
        yield (
            FAULT,
            "the guard only creeps, since it has no footprint. Set footprint or robot_radius",
        )
    elif source in ("footprint", "robot_radius"):
        yield NOTE, f"no footprint is published, so the guard goes by its {source} parameter"


def _commands(seen: Snapshot, source: str, sink: str) -> Findings:
    senders = seen.publishers[source]
    bases = seen.subscribers[sink]
    faults = []
    if not senders:
        faults.append(f"nothing publishes {source}. Send the robot's commands there")
    if not bases:
        faults.append(f"no base listens to {sink}. Give its topic as cmd_vel_out")
    if others := _names(seen.publishers[sink]):
        effect = "past the guard, so nothing stops its commands"
        faults.append(f"{others} also publishes {sink}, {effect}. Remap it to {source}")
    kinds = {end.topic_type for end in (*senders, *bases)}
    if len(kinds) > 1 or kinds - COMMAND_TYPES:
        cure = "Their source and the base must both use Twist, or both TwistStamped"
        faults.append(f"the commands are {' and '.join(sorted(kinds))}. {cure}")
    yield from ((FAULT, text) for text in faults)
    if others := _names(seen.subscribers[source]):
        yield NOTE, f"{others} listens to {source}. If it drives, give it {sink} instead"
    if not faults:
        yield FINE, f"commands go from {_names(senders)} through the guard to {_names(bases)}"


def _names(ends: list[Any]) -> str:
    """Returns the names of the nodes at these ends of a topic, but for the guard's."""
    return ", ".join(sorted({end.node_name for end in ends} - {"guard_node"}))
