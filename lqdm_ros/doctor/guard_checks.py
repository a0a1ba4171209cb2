"""The guard's wiring, and how fast this mounting lets the robot go."""

from collections.abc import Iterator
from typing import Any

from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.guard.limits import top_speed
from lqdm_core.mapping.clean_floor import trusted_ahead
from lqdm_ros.doctor.findings import FAULT, FINE, NOTE, Finding, problem
from lqdm_ros.doctor.watch import Evidence

COMMAND_TYPES = ("geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped")
ASSUMED_LATENCY_S = 0.5


def wiring(seen: Evidence) -> Iterator[Finding]:
    if not seen.nodes.get(seen.guard_name):
        yield problem(
            "no guard is running, so nothing holds the robot to floor that it has seen",
            "Launch with cmd_vel_in:=TOPIC cmd_vel_out:=TOPIC, as in docs/guard.md",
            NOTE,
        )
        return
    if "cmd_vel_in" not in seen.topics:  # its diagnostics say why, or their absence does
        return
    source, sink = seen.topics["cmd_vel_in"], seen.topics["cmd_vel_out"]
    (senders, leaks), (drivers, bases) = seen.endpoints[source], seen.endpoints[sink]
    found = []
    if not senders:
        found.append(problem(f"nothing publishes {source}", "Send the robot's commands there"))
    if not bases:
        found.append(problem(f"no base listens to {sink}", "Give its topic as cmd_vel_out"))
    if others := _names(drivers):
        found.append(
            problem(f"{others} also publishes {sink}, past the guard", f"Remap it to {source}")
        )
    if others := _names(leaks):
        found.append(
            problem(f"{others} listens to {source}", f"If it drives, give it {sink} instead", NOTE)
        )
    kinds = sorted({end.topic_type for end in (*senders, *bases)})
    if len(kinds) > 1 or set(kinds) - set(COMMAND_TYPES):
        found.append(
            problem(
                f"the commands are {' and '.join(kinds)}",
                "Their source and the base must both use Twist, or both TwistStamped",
            )
        )
    yield from found
    if not any(level == FAULT for level, _ in found):
        yield FINE, f"commands go from {_names(senders)} through the guard to {_names(bases)}"
    if seen.guard_values.get("footprint") == "robot_radius":
        yield problem(
            f"no footprint is published, so the guard takes a {seen.guard.robot_radius:g} m radius",
            "If the robot is larger, set robot_radius",
            NOTE,
        )


def reach(seen: Evidence, view: FloorView) -> Iterator[Finding]:
    """`view` is in the robot's own frame."""
    guard, values = seen.guard, seen.guard_values
    if not (sight := trusted_ahead(view, seen.settings)):
        yield (
            NOTE,
            "this camera sees no floor straight ahead: unless another does, the guard creeps",
        )
        return
    front = float(values.get("front", guard.robot_radius))
    latency = float(values.get("latency_s", ASSUMED_LATENCY_S))
    yield (
        FINE,
        f"blind zone: floor shows from {sight[0]:.2f} m ahead of '{seen.settings.floor_frame}', "
        f"which is {max(sight[0] - front, 0):.2f} m from the robot's front",
    )
    # The picture is a latency old when it is used, and a hazard takes as long again to be marked.
    speed = top_speed(sight[1] - front, guard.reaction_time + 2 * latency, guard.deceleration)
    source = "a measured" if "latency_s" in values else "an assumed"
    yield (
        FINE,
        f"top safe speed: {speed:.2f} m/s, with floor trusted to {sight[1]:.1f} m, braking of "
        f"{guard.deceleration:g} m/s2 and {source} latency of {latency:.2f} s",
    )


def _names(ends: list[Any]) -> str:
    return ", ".join(sorted({end.node_name for end in ends} - {"guard_node"}))
