"""Velocity commands in; the share of each that is safe out. It goes last before the base."""

import math
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from geometry_msgs.msg import PolygonStamped, Twist, TwistStamped
from nav_msgs.msg import OccupancyGrid
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage

from lqdm_core.errors import LqdmError
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.frame_tree import SECOND, FrameTree, NoTransformError, nanoseconds
from lqdm_core.guard.guard import Guard
from lqdm_core.guard.limits import NOT_FINITE, PASSING, Verdict
from lqdm_core.guard.settings import GuardSettings
from lqdm_ros.support import messages
from lqdm_ros.support.footprint import FOOTPRINT_TOPIC, read_footprint
from lqdm_ros.support.managed import ERROR, OK, WARN, Health, ManagedNode, run_node
from lqdm_ros.support.parameters import Parameters
from lqdm_ros.support.subscriptions import robot_choices

WATCH_PERIOD_S = 0.05
ALL_CLEAR = Verdict(1.0, PASSING)


class GuardNode(ManagedNode):
    def __init__(self) -> None:
        super().__init__("guard_node")
        self._settings = Parameters(self, GuardSettings, (), lambda: self.is_configured)
        self._out: Any = None

    def configure(self) -> None:
        self._topics = {
            name: self.resolve_topic_name(name) for name in ("cmd_vel_in", "cmd_vel_out")
        }
        if len(set(self._topics.values())) == 1:
            topic = self._topics["cmd_vel_in"]
            raise LqdmError(f"cmd_vel_in and cmd_vel_out are both {topic}: they must differ")

    def activate(self) -> None:
        self._guard, self._frames = Guard(self._settings.value), FrameTree()
        self._map_frame = self._floor_frame = self._footprint_problem = ""
        self._moving: tuple[Velocity, float, int] | None = None  # the command, its share, and when
        self._strictest = ALL_CLEAR  # since the last report
        self.follow(robot_choices(self, "tf", TFMessage), partial(self._on_tf, False), 100)
        static = robot_choices(self, "tf_static", TFMessage)
        self.follow(static, partial(self._on_tf, True), 100, latched=True)
        self.follow(robot_choices(self, FOOTPRINT_TOPIC, PolygonStamped), self._on_footprint, 1)
        for layer, topic in messages.GRID_TOPICS.items():
            self.follow(self.choice(topic, OccupancyGrid), partial(self._on_hazards, layer), 1)
        self.follow(self.choice("clean_floor", OccupancyGrid), self._on_clean_floor, 1)
        self.follow(self.choice("hazard_cloud", PointCloud2), self._on_cloud, 1)
        kinds = self.choice("cmd_vel_in", Twist) + self.choice("cmd_vel_in", TwistStamped)
        self._in = self.follow(kinds, self._on_command, 1)
        self.on_deactivate_do.callback(self._close)
        self.every(WATCH_PERIOD_S, self._watch)

    def _on_tf(self, static: bool, message: TFMessage) -> None:
        self._frames.add_message(message, static)

    def _on_hazards(self, layer: str, message: OccupancyGrid) -> None:
        self._guard.set_hazards(layer, messages.read_grid(message))

    def _on_clean_floor(self, message: OccupancyGrid) -> None:
        self._map_frame, stamp = message.header.frame_id, nanoseconds(message.header.stamp)
        self._guard.set_clean_floor(messages.read_grid(message), stamp, self.now())

    def _on_cloud(self, message: PointCloud2) -> None:
        """Only for its frame, so that the two nodes cannot disagree on where the robot is."""
        self._floor_frame = message.header.frame_id

    def _on_footprint(self, message: PolygonStamped) -> None:
        try:
            footprint = read_footprint(message, self._frames, self._floor_frame)
            self._guard.published_footprint = footprint
            self._footprint_problem = ""
        except NoTransformError:
            pass  # another will come
        except LqdmError as error:
            self._footprint_problem = f"the published footprint is not used: {error}"

    def _on_command(self, message: Twist | TwistStamped) -> None:
        twist, command = getattr(message, "twist", message), messages.read_velocity(message)
        self._follow_robot()
        share = self._check(command)
        for vector in (twist.linear, twist.angular):
            for axis in "xyz":
                value = share * getattr(vector, axis)
                setattr(vector, axis, value if math.isfinite(value) else 0.0)
        self._moving = (command, share, self.now()) if share and any(command) else None
        self._publisher(type(message)).publish(message)

    def _check(self, command: Velocity) -> float:
        verdict = self._guard.check(command, self.now())
        if any(command) and verdict.share < self._strictest.share:
            self._strictest = verdict
        return verdict.share

    def _follow_robot(self) -> None:
        self._guard.settings, frames = self._settings.value, (self._map_frame, self._floor_frame)
        with suppress(LqdmError):  # the pose grows stale, which stops the robot
            if all(frames):
                stamp = self._frames.latest(*frames)
                self._guard.set_pose(self._frames.lookup(*frames), stamp or self.now())

    def _watch(self) -> None:
        """A base may hold its last command. When that is no longer safe, only a stop is sent.

        A slower command would start a base that had timed out.
        """
        self._follow_robot()
        if self._in.publishers and not self._moving:
            self._publisher(self._in.kind)
        if self._moving:
            command, share, sent = self._moving
            is_held = abs(self.now() - sent) > self._guard.settings.reaction_time * SECOND
            if is_held and self._check(command) < 0.9 * share:
                self._stop()

    def _stop(self) -> None:
        if self._moving and self.context.ok():
            stop = self._out.msg_type()
            if isinstance(stop, TwistStamped):
                stop.header = messages.header(self.now(), self._floor_frame)
            self._out.publish(stop)
        self._moving = None

    def _publisher(self, kind: type) -> Any:
        """The output has the input's type, which only its publisher can tell."""
        if self._out is None or self._out.msg_type is not kind:
            self._close()
            self._out = self.create_publisher(kind, "cmd_vel_out", 1)
        return self._out

    def _close(self) -> None:
        if self._out is not None:
            self._stop()
            self.destroy_publisher(self._out)
        self._out = None

    def health(self) -> Health:
        guard, (share, reason), self._strictest = self._guard, self._strictest, ALL_CLEAR
        values: dict[str, Any] = {
            "share": round(share, 2),
            "front": round(guard.footprint.front, 3),
            "footprint": "published" if guard.published_footprint else "robot_radius",
            **self._topics,
        }
        if self.now() == 0:
            return Health(ERROR, "use_sim_time is set, and nothing publishes /clock", values)
        if outage := guard.outage(self.now()):
            return Health(ERROR, f"stopped: {outage}", values)
        values["latency_s"] = round(guard.latency, 2)
        if self._footprint_problem and reason == PASSING:
            return Health(WARN, self._footprint_problem, values)
        return Health(ERROR if reason == NOT_FINITE else OK if share else WARN, reason, values)


def main() -> int:
    return run_node(GuardNode)


if __name__ == "__main__":
    sys.exit(main())
