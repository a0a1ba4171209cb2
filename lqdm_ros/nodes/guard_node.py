"""Velocity commands in; the part of each that is safe out. It goes last before the base."""

import math
import sys
from functools import partial
from typing import Any, NamedTuple

from geometry_msgs.msg import PolygonStamped, Twist, TwistStamped
from nav_msgs.msg import OccupancyGrid
from rclpy.duration import Duration
from sensor_msgs.msg import PointCloud2
from std_srvs.srv import SetBool
from tf2_msgs.msg import TFMessage

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.stamps import SECOND, nanoseconds
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.frame_tree import NoTransformError
from lqdm_core.guard.guard import NO_FOOTPRINT, OVERRIDDEN, OVERRIDE_S, Guard
from lqdm_core.guard.limits import NOT_FINITE, PASSING, Verdict, strictest
from lqdm_core.guard.settings import GuardSettings
from lqdm_ros.support import messages
from lqdm_ros.support.managed import ERROR, OK, WARN, Health, ManagedNode, Parameters, run_node
from lqdm_ros.support.messages import FOOTPRINT_TOPIC, read_footprint
from lqdm_ros.support.subscriptions import robot_candidates, type_name

WATCH_PERIOD_S = 0.05
MIN_STILL_SAFE_SHARE = 0.9  # of a held command: under 1, so that a flicker of the map stops nothing
LAST_STOP_WAIT_S = 0.5  # for the base to acknowledge it
ALL_CLEAR = Verdict(1.0, PASSING)

Finding = tuple[bytes, str]  # a diagnostic level, and why


class _Sent(NamedTuple):
    """A command that set the base moving."""

    command: Velocity
    scale: float
    stamp: int


class GuardNode(ManagedNode):
    def __init__(self) -> None:
        super().__init__("guard_node")
        self._settings = Parameters(self, GuardSettings, (), lambda: self.is_configured)
        self._out: Any = None

    def configure(self) -> None:
        self._in_topic = self.resolve_topic_name("cmd_vel_in")
        self._out_topic = self.resolve_topic_name("cmd_vel_out")
        if self._in_topic == self._out_topic:
            topic = self._in_topic
            raise LqdmError(f"cmd_vel_in and cmd_vel_out are both {topic}: they must differ")

    def activate(self) -> None:
        self._guard = Guard(self._settings.value)
        self._footprint_problem = ""
        self._moving: _Sent | None = None
        self._strictest = ALL_CLEAR  # since the last report
        add_tf = self._guard.frames.add_message
        self.subscribe(robot_candidates(self, "tf", TFMessage), partial(add_tf, static=False), 100)
        static = robot_candidates(self, "tf_static", TFMessage)
        self.subscribe(static, partial(add_tf, static=True), 100, latched=True)
        self.subscribe(
            robot_candidates(self, FOOTPRINT_TOPIC, PolygonStamped), self._on_footprint, 1
        )
        for layer, topic in messages.GRID_TOPICS.items():
            self.subscribe(
                self.topic_candidates(topic, OccupancyGrid), partial(self._on_hazards, layer), 1
            )
        self.subscribe(self.topic_candidates("clean_floor", OccupancyGrid), self._on_clean_floor, 1)
        self.subscribe(self.topic_candidates("hazard_cloud", PointCloud2), self._on_cloud, 1)
        # The subscription shares this list, so sorting it changes which type is preferred.
        self._kinds = self.topic_candidates("cmd_vel_in", Twist) + self.topic_candidates(
            "cmd_vel_in", TwistStamped
        )
        self._in = self.subscribe(self._kinds, self._on_command, 1)
        service = self.create_service(SetBool, "override", self._on_override)
        self.on_deactivate_do.callback(self.destroy_service, service)
        self.on_deactivate_do.callback(self._close)
        self.create_active_timer(WATCH_PERIOD_S, self._watch)

    def _on_hazards(self, layer: str, message: OccupancyGrid) -> None:
        self._guard.set_hazards(layer, messages.read_grid(message))

    def _on_clean_floor(self, message: OccupancyGrid) -> None:
        self._guard.odom_frame = message.header.frame_id
        stamp = nanoseconds(message.header.stamp)
        self._guard.set_clean_floor(messages.read_grid(message), stamp, self.now())

    def _on_cloud(self, message: PointCloud2) -> None:
        """Takes only its frame, so that the two nodes cannot disagree on where the robot is."""
        self._guard.floor_frame = message.header.frame_id

    def _on_footprint(self, message: PolygonStamped) -> None:
        guard = self._guard
        try:
            guard.published_footprint = read_footprint(message, guard.frames, guard.floor_frame)
            self._footprint_problem = ""
        except NoTransformError:
            pass  # another will come
        except LqdmError as error:
            self._footprint_problem = f"the published footprint is not used: {error}"

    def _on_override(self, request: SetBool.Request, _: SetBool.Response) -> SetBool.Response:
        self._guard.set_override(request.data, self.now())
        message = f"{OVERRIDDEN}, for {OVERRIDE_S} s" if request.data else "the override is off"
        return SetBool.Response(success=True, message=message)

    def _on_command(self, message: Twist | TwistStamped) -> None:
        command = messages.read_velocity(message)
        self._guard.settings = self._settings.value
        verdict = self._guard.check(command, self.now())
        self._note(verdict)
        scale = verdict.velocity_scale
        twist = getattr(message, "twist", message)
        for vector in (twist.linear, twist.angular):
            for axis in "xyz":
                value = scale * getattr(vector, axis)
                setattr(vector, axis, value if math.isfinite(value) else 0.0)
        is_moving = scale > 0 and any(command)
        self._moving = _Sent(command, scale, self.now()) if is_moving else None
        self._publisher(type(message)).publish(message)
        self._prefer({type_name(type(message))})

    def _prefer(self, type_names: set[str]) -> None:
        self._kinds.sort(key=lambda choice: type_name(choice[1]) not in type_names)

    def _note(self, verdict: Verdict) -> None:
        self._strictest = strictest(self._strictest, verdict)

    def _watch(self) -> None:
        """Stops a base that may be holding its last command, once that is no longer safe.

        Only a stop is sent: a slower command would start a base that had timed out.
        """
        guard = self._guard
        now = self.now()
        guard.settings = self._settings.value
        guard.update(now)
        if not self._moving:
            if self._in.publishers:
                self._publisher(self._in.kind)  # so that the base is connected before a command
            return
        is_held = abs(now - self._moving.stamp) > guard.settings.reaction_time * SECOND
        if is_held:
            verdict = guard.judge(self._moving.command, now)
            self._note(verdict)
            is_too_fast = verdict.velocity_scale < MIN_STILL_SAFE_SHARE * self._moving.scale
            if is_too_fast:
                self._stop()

    def _stop(self) -> None:
        if self._moving:
            stop = self._out.msg_type()
            if isinstance(stop, TwistStamped):
                stop.header = messages.header(self.now(), self._guard.floor_frame)
            self._out.publish(stop)
            self._guard.check(Velocity(), self.now())
        self._moving = None

    def _publisher(self, kind: type) -> Any:
        """Returns the output's publisher, made anew if the input's type has changed."""
        if self._out is None or self._out.msg_type is not kind:
            self._close()
            self._out = self.create_publisher(kind, "cmd_vel_out", 1)
        return self._out

    def _close(self) -> None:
        if self._out is not None:
            self._stop()
            self._out.wait_for_all_acked(Duration(seconds=LAST_STOP_WAIT_S))
            self.destroy_publisher(self._out)
        self._out = None

    def _settle_type(self) -> list[Finding]:
        """Prefers the base's type if both are published, and returns a warning of that.

        A process can take only one type on a topic.
        """
        offered = {end.topic_type for end in self.get_publishers_info_by_topic(self._in_topic)}
        if not offered.issuperset(type_name(kind) for _, kind in self._kinds):
            return []
        wanted = {end.topic_type for end in self.get_subscriptions_info_by_topic(self._out_topic)}
        self._prefer(wanted)
        _, preferred = self._kinds[0]
        level = WARN if len(wanted) == 1 else ERROR
        clash = f"{self._in_topic} has both Twist and TwistStamped publishers"
        return [(level, f"{clash}: only {preferred.__name__} passes")]

    def health(self) -> Health:
        guard = self._guard
        verdict = self._strictest
        self._strictest = ALL_CLEAR
        values: dict[str, Any] = {
            "share": round(verdict.velocity_scale, 2),
            "front": round(guard.footprint.front, 3),
            "footprint": guard.footprint_source,
            "deceleration": round(guard.motion.deceleration(guard.settings), 2),
            "cmd_vel_in": self._in_topic,
            "cmd_vel_out": self._out_topic,
        }
        if self.now() == 0:
            return Health(ERROR, "use_sim_time is set, and nothing publishes /clock", values)
        if guard.override_left:
            state = WARN, f"{OVERRIDDEN}, for {guard.override_left:.0f} s more"
        elif outage := guard.outage():
            state = ERROR, f"stopped: {outage}"
        else:
            state = _level(verdict), verdict.reason
            values["latency_s"] = round(guard.latency, 2)
        levels, reasons = zip(state, *self._warnings(), *self._settle_type(), strict=True)
        return Health(max(levels), "; ".join(dict.fromkeys(reasons)), values)

    def _warnings(self) -> list[Finding]:
        guard = self._guard
        found = []
        if guard.footprint_source == "unknown":
            found.append((WARN, NO_FOOTPRINT))
        if self._footprint_problem:
            found.append((WARN, self._footprint_problem))
        braking = guard.motion.weak_braking(guard.settings)
        if braking is not None:
            found.append((WARN, f"the base brakes at {braking:.2f} m/s2, less than deceleration"))
        return found


def _level(verdict: Verdict) -> bytes:
    if verdict.reason == NOT_FINITE:
        return ERROR
    return OK if verdict.velocity_scale else WARN


def main() -> int:
    return run_node(GuardNode)


if __name__ == "__main__":
    sys.exit(main())
