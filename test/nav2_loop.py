"""A scenario against stock Nav2, with the real hazard and guard nodes, on simulated time.

Nav2's loops run on the wall clock whatever `use_sim_time` says. So the simulated clock is never
faster than that, and it waits for whichever node falls behind.
"""

import math
import re
import time
from collections.abc import Callable
from typing import Any

from action_msgs.msg import GoalStatus
from geometry_msgs.msg import PolygonStamped, PoseStamped, Twist
from nav2_msgs.action import NavigateThroughPoses, NavigateToPose
from nav2_msgs.srv import ClearEntireCostmap
from nav2_servers import add_lqdm, start_servers, users_file
from rclpy.action import ActionClient
from tiny import ROOT

from lqdm_core.common.stamps import SECOND, nanoseconds
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.sim.closed_loop.robots import STEP
from lqdm_core.sim.closed_loop.scenarios import GOAL_M, Outcome
from lqdm_core.sim.closed_loop.simulation import Simulation
from lqdm_ros.demo.closed_loop import COMMAND_TIMEOUT, ClosedLoop
from lqdm_ros.support import messages
from lqdm_ros.support.messages import FOOTPRINT_TOPIC

SERVERS = (
    "controller_server",
    "planner_server",
    "behavior_server",
    "velocity_smoother",
    "collision_monitor",
    "bt_navigator",
)
COMMAND_LAG, COSTMAP_LAG = 3 * STEP, 7 * STEP  # beyond which the clock waits
LOCALISER_M = 0.15  # its error, and a planner's cell
MAX_WAIT_S = 1.0  # a node may itself be waiting for the clock
# From each of bringup's two managers. Graded cost has a third.
BRINGUP_IS_ACTIVE = re.compile(r"manager_(?:localization|navigation)\].*Managed nodes are active")


class Nav2Run(ClosedLoop):
    """Call `start_servers`, or launch Nav2 some other way, and then `navigate`."""

    def __init__(self, simulation: Simulation, **options: Any) -> None:
        super().__init__(simulation, **options)
        self._planned, self._stepped = (Velocity(), 0), 0.0  # the controller's command, and when
        self._footprint = f"{self.root}/{FOOTPRINT_TOPIC}"
        self.listen(f"{self.root}/cmd_vel_nav", Twist, 1, self._on_planned)
        self.listen(self._footprint, PolygonStamped, 1)
        clears = [
            self.node.create_client(ClearEntireCostmap, f"/{name}/clear_entirely_{name}")
            for name in ("local_costmap", "global_costmap")
        ]
        self.on_respawn = lambda: [c.call_async(ClearEntireCostmap.Request()) for c in clears]

    def start_servers(self, controller: str, guarded: bool = True) -> None:
        """`controller` names a file of test/ros/nav2."""
        is_graded = "class_costs" in self.simulation.scenario.parameters
        files = [users_file(self, "driving", controller)]
        if self.simulation.perception:
            graded = {"map_topic": "/map"} if is_graded else {}
            self.start_nodes("/cmd_vel_unguarded" if guarded else None, **graded)
            files = add_lqdm(files[0], is_graded)
            files += [ROOT / "test/ros/nav2/unguarded.yaml"] * (not guarded)
        start_servers(self, [*["lqdm_filter_info_server"] * is_graded, *SERVERS], files, self.tick)

    def wait_for_launch(self) -> None:
        """Simulated time stands still while the nodes load. Then Nav2 needs it, to activate."""
        cameras = self.simulation.scenario.robot.cameras
        ours = {"hazard_node", *(f"{name}/segmentation_node".lstrip("/") for name in cameras)}
        self.until(lambda: ours <= self.status.keys(), "the nodes", 300, self._publish_base, 0.5)
        launch = self.processes["launch"]
        self.processes["hazard_node"] = launch  # images are sent only while that node runs
        self.run(lambda: len(BRINGUP_IS_ACTIVE.findall(launch.output())) == 2, 100)

    def pose(self, x: float, y: float) -> PoseStamped:
        pose = PoseStamped(header=messages.header(self.now(), "map"))
        pose.pose.position.x, pose.pose.position.y = float(x), float(y)
        return pose

    def send(self, name: str, action: Any, goal: Any) -> Any:
        """Returns the future of its result."""
        client = ActionClient(self.node, action, self.root + name)
        self.callback(client.destroy)
        base = f"{self.root}/cmd_vel"
        self.run(lambda: client.server_is_ready() and self.node.count_publishers(base))
        ready = self.now() + 2 * SECOND
        self.run(lambda: self.now() >= ready)
        sent = client.send_goal_async(goal)
        self.until(sent.done, f"{name} to take the goal")
        assert sent.result().accepted, f"{name} rejected the goal"
        self.simulation.begin()
        return sent.result().get_result_async()

    def navigate(self, *via: tuple[float, float], stop: Callable[[], Any] = bool) -> Outcome:
        """Until the robot arrives, the time is up, the navigator gives up, or `stop`."""
        poses = [self.pose(*point) for point in (*via, self.simulation.scenario.goal)]
        if via:
            goal = NavigateThroughPoses.Goal(poses=poses)
            result = self.send("/navigate_through_poses", NavigateThroughPoses, goal)
        else:
            goal = NavigateToPose.Goal(pose=poses[0])
            result = self.send("/navigate_to_pose", NavigateToPose, goal)
        result.add_done_callback(self._on_result)
        self.run(lambda: self.simulation.is_over or result.done() or stop())
        self.spin(0.1)  # for that callback
        return self.simulation.outcome

    def run(self, is_done: Callable[[], Any], simulated_seconds: float = 300) -> None:
        end, period = self.now() + simulated_seconds * SECOND, STEP / SECOND
        while not is_done():
            assert self.now() < end, {name: status.message for name, status in self.status.items()}
            self.spin(max(self._stepped + period - time.monotonic(), 0.002))
            latest = time.monotonic() + MAX_WAIT_S
            self.until(lambda: self._has_caught_up() or time.monotonic() > latest)  # noqa: B023
            self._stepped = max(self._stepped + period, time.monotonic() - period)
            self.tick()

    def _has_caught_up(self) -> bool:
        now, footprint = self.now(), self.last.get(self._footprint)
        if footprint and nanoseconds(footprint.header.stamp) <= now - COSTMAP_LAG:
            return False
        return not any(
            any(command) and COMMAND_LAG <= now - sent < COMMAND_TIMEOUT
            for command, sent in (self._planned, (self.command, self.commanded))
        )

    def _on_result(self, result: Any) -> None:
        """Nav2 stops where its localiser puts it within GOAL_M, which may be just short of that."""
        is_near = (
            math.dist(self.simulation.xy, self.simulation.scenario.goal) < GOAL_M + LOCALISER_M
        )
        if is_near and result.result().status == GoalStatus.STATUS_SUCCEEDED:
            self.simulation.outcome.arrived = True

    def _on_planned(self, message: Twist) -> None:
        self._planned = messages.read_velocity(message), self.now()
