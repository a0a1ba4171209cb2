"""A scenario against stock Nav2, with the real hazard and guard nodes, on simulated time.

Nav2's loops run on the wall clock whatever `use_sim_time` says. So the simulated clock is never
faster than that, and it waits for whichever node falls behind.
"""

import time
from array import array
from functools import partial
from typing import Any

import numpy as np
from geometry_msgs.msg import PolygonStamped, PoseStamped, Twist
from nav2_msgs.action import NavigateToPose
from nav2_msgs.srv import ClearEntireCostmap
from nav2_servers import add_lqdm, start_servers, users_file
from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy.action import ActionClient
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import LaserScan
from tiny import ROOT

from lqdm_core.arrays import Array
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.frame_tree import SECOND, nanoseconds
from lqdm_core.geometry.poses import xy_yaw
from lqdm_core.loop.eyes import Eyes, exact_eyes
from lqdm_core.loop.scenarios import Outcome
from lqdm_core.loop.simulation import STEP, Frame, Simulation
from lqdm_core.loop.world import LIDAR_BEARINGS, LIDAR_HEIGHT_M, LIDAR_RANGE_M
from lqdm_core.sim.render import CLASSES
from lqdm_ros.demo.robot import CAMERA_FRAME, Robot
from lqdm_ros.support import messages
from lqdm_ros.support.footprint import FOOTPRINT_TOPIC
from lqdm_ros.support.subscriptions import LATCHED

SERVERS = (
    "controller_server",
    "planner_server",
    "behavior_server",
    "velocity_smoother",
    "collision_monitor",
    "bt_navigator",
)
FOOTPRINT, BASE, CONTROLLER = f"/{FOOTPRINT_TOPIC}", "/cmd_vel", "/cmd_vel_nav"
SCAN_PERIOD, BASE_TIMEOUT, WARM_UP = SECOND // 5, SECOND // 2, 2 * SECOND
COMMAND_LAG, COSTMAP_LAG = 3 * STEP, 7 * STEP  # beyond which the clock waits
LONGEST_WAIT_S = 1.0  # a node may itself be waiting for the clock


class Nav2Run(Robot):
    """`controller` names a file of test/ros/nav2. With no `eyes`, this package is left out."""

    def __init__(
        self,
        simulation: Simulation,
        controller: str,
        eyes: Eyes | None = exact_eyes,
        guarded: bool = True,
    ) -> None:
        super().__init__()
        self.simulation, self._controller = simulation, controller
        self._eyes, self._guarded = eyes, guarded
        self._is_graded = "class_costs" in simulation.scenario.parameters
        self._commands = dict.fromkeys((BASE, CONTROLLER), (0, Velocity()))  # when, and what
        self._marks: dict[str, Array] = {}
        self._shown, self._stepped = 0, 0.0
        self._clears = [
            self.node.create_client(ClearEntireCostmap, f"/{name}/clear_entirely_{name}")
            for name in ("local_costmap", "global_costmap")
        ]
        for topic in self._commands:
            self.listen(topic, Twist, 1, partial(self._on_command, topic))
        for topic in messages.GRID_TOPICS.values():
            self.listen(topic, OccupancyGrid, 1, partial(self._on_grid, topic))
        self.listen(FOOTPRINT, PolygonStamped, 1)
        self.listen("clean_floor", OccupancyGrid, 1)

    def now(self) -> int:
        return self.simulation.now

    def finish(self) -> Outcome:
        """Until the robot arrives, the time is up, or the navigator gives up."""
        simulation = self.simulation
        navigator = self._bring_up()
        goal = PoseStamped(header=messages.header(self.now(), "map"))
        goal.pose.position.x, goal.pose.position.y = map(float, simulation.scenario.goal)
        sent = navigator.send_goal_async(NavigateToPose.Goal(pose=goal))
        self.until(sent.done, "the navigator to take the goal")
        result = sent.result().get_result_async()
        simulation.begin()
        while not (simulation.is_over or result.done()):
            self._step()
        return simulation.outcome

    def _bring_up(self) -> Any:
        simulation, head = self.simulation, messages.header(0, "map")
        self.publish(
            "/map", messages.occupancy_grid(simulation.scenario.world.static_map, head), LATCHED
        )
        lidar = np.eye(4)
        lidar[2, 3] = LIDAR_HEIGHT_M
        links = {
            ("base_footprint", CAMERA_FRAME): simulation.mounting,
            ("base_footprint", "base_link"): np.eye(4),
            ("base_footprint", "lidar"): lidar,
        }
        self.publish("/tf_static", messages.transforms(0, links), LATCHED)
        if self._eyes:
            for layer, names in CLASSES.items():
                self.publish(f"{layer}/label_info", messages.label_info(names, head), LATCHED)
            self._start_hazard_node()
            if self._guarded:
                wires = ("cmd_vel_in:=/cmd_vel_unguarded", f"cmd_vel_out:={BASE}")
                self.start("guard_node", wires, use_sim_time=True)
        servers = [*["lqdm_filter_info_server"] * self._is_graded, *SERVERS]
        navigator = ActionClient(self.node, NavigateToPose, "/navigate_to_pose")
        self.callback(navigator.destroy)
        file = users_file(self, "driving", self._controller)
        files = add_lqdm(file, self._is_graded) if self._eyes else [file]
        files += [ROOT / "test/ros/nav2/unguarded.yaml"] * (not self._guarded)
        start_servers(self, servers, files, self._tick)

        def is_ready() -> bool:
            sees = not self._eyes or "clean_floor" in self.last
            return bool(sees and self.node.count_publishers(BASE) and navigator.server_is_ready())

        self.until(is_ready, "Nav2 and the nodes", 120, self._tick)
        ready = self.now() + WARM_UP
        while self.now() < ready:
            self._step()
        return navigator

    def _start_hazard_node(self) -> None:
        parameters: dict[str, Any] = {"map_topic": "/map"} if self._is_graded else {}
        self.start(
            "hazard_node", use_sim_time=True, **parameters, **self.simulation.scenario.parameters
        )

    def _step(self) -> None:
        self.spin(max(self._stepped + STEP / SECOND - time.monotonic(), 0.002))
        latest = time.monotonic() + LONGEST_WAIT_S
        self.until(lambda: self._has_caught_up() or time.monotonic() > latest)
        self._tick()

    def _has_caught_up(self) -> bool:
        def stamp(topic: str) -> float:
            return nanoseconds(self.last[topic].header.stamp) if topic in self.last else np.inf

        now = self.now()
        return (
            stamp("clean_floor") >= self._shown
            and stamp(FOOTPRINT) > now - COSTMAP_LAG
            and not any(
                any(command) and COMMAND_LAG <= now - sent < BASE_TIMEOUT
                for sent, command in self._commands.values()
            )
        )

    def _tick(self) -> None:
        simulation = self.simulation
        self._stepped = max(self._stepped + STEP / SECOND, time.monotonic() - STEP / SECOND)
        sent, command = self._commands[BASE]
        simulation.step(command if self.now() - sent < BASE_TIMEOUT else Velocity())
        self._sense()
        frame = simulation.frame()
        if not self._eyes:
            return
        if frame:
            self._show(self._eyes, frame)
        if simulation.hazard_node_is_dead:
            self.last.pop("clean_floor", None)
            if process := self.processes.pop("hazard_node", None):
                process.popen.kill()
        elif "hazard_node" not in self.processes:
            self._start_hazard_node()
            for client in self._clears:
                client.call_async(ClearEntireCostmap.Request())

    def _sense(self) -> None:
        simulation, now = self.simulation, self.now()
        head = messages.header(now, "odom")
        self.publish("/clock", Clock(clock=head.stamp))
        links = messages.transforms(now, {("odom", "base_footprint"): simulation.pose})
        # A localiser dates its correction ahead, so that no lookup has to wait for it.
        links.transforms += messages.transforms(
            now + SECOND, {("map", "odom"): np.eye(4)}
        ).transforms
        self.publish("/tf", links)
        odometry = Odometry(header=head, child_frame_id="base_footprint")
        twist = odometry.twist.twist
        twist.linear.x, twist.linear.y, twist.angular.z = simulation.velocity
        self.publish("/odom", odometry)
        if now % SCAN_PERIOD == 0:
            ranges = simulation.scenario.world.scan(*xy_yaw(simulation.pose))
            scan = LaserScan(
                header=messages.header(now, "lidar"),
                angle_min=float(LIDAR_BEARINGS[0]),
                angle_max=float(LIDAR_BEARINGS[-1]),
                angle_increment=float(LIDAR_BEARINGS[1] - LIDAR_BEARINGS[0]),
                range_max=LIDAR_RANGE_M,
                ranges=array("f", ranges.tolist()),
            )
            self.publish("/scan", scan)

    def _show(self, eyes: Eyes, frame: Frame) -> None:
        head, (masks, picture) = messages.header(frame.stamp, CAMERA_FRAME), eyes(frame.view)
        self.publish("camera_info", messages.camera_info(self.simulation.camera, head))
        if picture:
            self.publish("picture_info", messages.picture_info(picture, head))
        for layer, mask in masks.items():
            self.publish(f"{layer}/mask", messages.image(mask, "mono8", head))
        self._shown = frame.stamp

    def _on_command(self, topic: str, message: Twist) -> None:
        self._commands[topic] = self.now(), messages.read_velocity(message)

    def _on_grid(self, topic: str, message: OccupancyGrid) -> None:
        self._marks[topic] = messages.read_grid(message).marked()
        self.simulation.marks = np.concatenate(list(self._marks.values()))
