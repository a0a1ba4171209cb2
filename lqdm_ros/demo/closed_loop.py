"""A simulation on ROS topics: /clock, /tf, /odom, /scan, /map and a camera out, and /cmd_vel in.

Simulated time waits for each picture to be mapped, so a slow machine gives the same drive.
"""

import time
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np
from geometry_msgs.msg import Twist
from nav_msgs.msg import OccupancyGrid, Odometry
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import LaserScan

from lqdm_core.arrays import Array
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.frame_tree import SECOND, nanoseconds
from lqdm_core.geometry.grid import Grid
from lqdm_core.geometry.poses import translation_and_quaternion, xy_yaw
from lqdm_core.loop.simulation import STEP, Frame, Simulation
from lqdm_core.loop.world import LIDAR_BEARINGS, LIDAR_HEIGHT_M, LIDAR_RANGE_M
from lqdm_core.sim.render import CLASSES
from lqdm_ros.demo.robot import CAMERA_FRAME, Robot
from lqdm_ros.support import messages
from lqdm_ros.support.subscriptions import LATCHED

FLOOR_FRAME = "base_footprint"
COMMAND_TIMEOUT, SCAN_PERIOD = SECOND // 2, SECOND // 10
MASK_WAIT_S, PHOTO_WAIT_S = 2.0, 10.0


class ClosedLoop(Robot):
    """It sends exact masks, or with `photos` pictures for the segmentation node."""

    def __init__(
        self, simulation: Simulation, photos: bool = False, command_kind: type = Twist
    ) -> None:
        super().__init__()
        self.simulation, self._photos = simulation, photos
        self.photo: Array = np.empty(0)  # the last one sent
        self.mapping_seconds = 0.0  # of the wall clock, from the last picture to its costmap
        self.grids: dict[str, Grid] = {}
        self.on_respawn: Callable[[], Any] = lambda: None  # where to clear the costmaps
        self._command, self._commanded = Velocity(), 0
        self._mapped: dict[str, set[int]] = {}  # the stamps of each layer's grids
        self._hazard_parameters: dict[str, Any] | None = None
        self.listen("/cmd_vel", command_kind, 10, self._on_command)
        for layer in messages.GRID_TOPICS:
            self._follow_grid(layer)
        self.listen("clean_floor", OccupancyGrid)
        lidar = np.eye(4)
        lidar[2, 3] = LIDAR_HEIGHT_M
        links = {
            ("map", "odom"): np.eye(4),
            (FLOOR_FRAME, "base_link"): np.eye(4),
            (FLOOR_FRAME, "laser"): lidar,
            (FLOOR_FRAME, CAMERA_FRAME): simulation.mounting,
        }
        self.publish("/tf_static", messages.transforms(0, links), LATCHED)
        walls, head = simulation.scenario.world.static_map, messages.header(self.now(), "map")
        self.publish("/map", messages.occupancy_grid(walls, head), LATCHED)
        for layer, names in () if photos else CLASSES.items():
            self.publish(f"{layer}/label_info", messages.label_info(names, head), LATCHED)

    def now(self) -> int:
        return self.simulation.now

    def start_nodes(self, cmd_vel_in: str | None, **hazard_parameters: Any) -> None:
        """The hazard node, and the guard between `cmd_vel_in` and the base. Waits until it maps."""
        parameters = self.simulation.scenario.parameters | hazard_parameters
        self._hazard_parameters = {"use_sim_time": True, **parameters}
        self.start("hazard_node", **self._hazard_parameters)
        if cmd_vel_in:
            wires = (f"cmd_vel_in:={cmd_vel_in}", "cmd_vel_out:=/cmd_vel")
            self.start("guard_node", wires, use_sim_time=True)
        self._wait_for("hazard_node", *["guard_node"] * bool(cmd_vel_in))
        self.run(lambda: self.counts["clean_floor"] > 3, "clean floor")

    def run(
        self, condition: Callable[[], Any], what: str, timeout: float = 600, speed: float = 1.0
    ) -> Any:
        """Until `condition`, at up to `speed` times the wall clock."""
        return self.until(condition, what, timeout, self.tick, STEP / SECOND / speed)

    def tick(self) -> Frame | None:
        """One step. Returns the frame that was sent in it, if any."""
        simulation = self.simulation
        is_fresh = self.now() - self._commanded <= COMMAND_TIMEOUT
        simulation.step(self._command if is_fresh else Velocity())
        self._publish_base()
        self._kill_or_respawn()
        if (frame := simulation.frame()) and "hazard_node" in self.processes:
            self._publish_frame(frame)
            return frame
        return None

    def _wait_for(self, *nodes: str) -> None:
        """Simulated time stands still while they start."""
        for node in nodes:
            self.status.pop(node, None)
        self.until(lambda: set(nodes) <= self.status.keys(), "the nodes", 120, self._publish_base)
        self.spin(0.6)  # they look for publishers twice a second

    def _kill_or_respawn(self) -> None:
        is_running = "hazard_node" in self.processes
        if self._hazard_parameters is None or is_running != self.simulation.hazard_node_is_dead:
            return
        if is_running:
            self.processes.pop("hazard_node").popen.kill()
        else:
            self.start("hazard_node", **self._hazard_parameters)
            self.on_respawn()
            self._wait_for("hazard_node")

    def _publish_base(self) -> None:
        simulation, now = self.simulation, self.now()
        self.publish("/clock", Clock(clock=messages.header(now, "").stamp))
        self.move(now, simulation.pose)
        odometry = Odometry(header=messages.header(now, "odom"), child_frame_id=FLOOR_FRAME)
        p, q = odometry.pose.pose.position, odometry.pose.pose.orientation
        (p.x, p.y, p.z), (q.x, q.y, q.z, q.w) = translation_and_quaternion(simulation.pose)
        twist = odometry.twist.twist
        twist.linear.x, twist.linear.y, twist.angular.z = simulation.velocity
        self.publish("/odom", odometry)
        if now % SCAN_PERIOD == 0:
            scan = LaserScan(header=messages.header(now, "laser"), range_max=LIDAR_RANGE_M)
            scan.angle_min, second, *_, scan.angle_max = LIDAR_BEARINGS.tolist()
            scan.angle_increment = second - scan.angle_min
            scan.ranges = array("f", simulation.scenario.world.scan(*xy_yaw(simulation.pose)))
            self.publish("/scan", scan)

    def _publish_frame(self, frame: Frame) -> None:
        head = messages.header(frame.stamp, CAMERA_FRAME)
        self.publish("camera_info", messages.camera_info(self.simulation.camera, head))
        if self._photos:
            self.photo = frame.view.photo(np.random.default_rng(0), wear=0.5)
            self.publish("image", messages.image(self.photo, "rgb8", head), 1)
        for layer in () if self._photos else reversed(CLASSES):
            self.publish(f"{layer}/mask", messages.image(getattr(frame.view, layer), "mono8", head))
        sent = time.monotonic()
        end = sent + (PHOTO_WAIT_S if self._photos else MASK_WAIT_S)  # a blind picture maps nothing
        self.until(lambda: frame.stamp in self._mapped["liquid"] or time.monotonic() > end)
        self.mapping_seconds = time.monotonic() - sent

    def _follow_grid(self, layer: str) -> None:
        def keep(message: OccupancyGrid) -> None:
            stamps.add(nanoseconds(message.header.stamp))
            self.grids[layer] = messages.read_grid(message)
            self.simulation.marks = np.vstack([grid.marked() for grid in self.grids.values()])

        stamps = self._mapped[layer] = set()
        self.listen(messages.GRID_TOPICS[layer], OccupancyGrid, LATCHED, keep)

    def _on_command(self, message: Any) -> None:
        self._command, self._commanded = messages.read_velocity(message), self.now()
