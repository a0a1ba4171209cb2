"""A simulation on ROS topics: /clock, /tf, /odom, /scan, /map and a camera out, and /cmd_vel in.

Simulated time waits for each image to be mapped, so a slow machine drops none.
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

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND, nanoseconds
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.grid import Grid
from lqdm_core.geometry.poses import translation_and_quaternion, xy_yaw
from lqdm_core.sim.closed_loop.simulation import FLOOR_FRAME, Frame, Simulation, optical_frame
from lqdm_core.sim.closed_loop.world import LIDAR_BEARINGS, LIDAR_HEIGHT_M, LIDAR_RANGE_M
from lqdm_ros.demo.robot import Robot
from lqdm_ros.support import messages
from lqdm_ros.support.subscriptions import LATCHED

COMMAND_TIMEOUT = SECOND // 2
SCAN_PERIOD = SECOND // 5
MASK_WAIT_S = 2.0
PHOTO_WAIT_S = 10.0


class ClosedLoop(Robot):
    """It sends the simulation's masks, or with `photos` images for the segmentation node.

    Without `localise`, it leaves /map and the map frame to a real map server and localiser.
    `root` is the robot's namespace, such as /r1.
    """

    def __init__(
        self,
        simulation: Simulation,
        photos: bool = False,
        command_kind: type = Twist,
        localise: bool = True,
        root: str = "",
    ) -> None:
        super().__init__(f"{root}/lqdm")
        self.root = root
        self.tf = f"{root}/tf"
        self.simulation = simulation
        self._photos = photos
        self._localise = localise
        self.photo: Array = np.empty(0)  # the last one sent
        self.mapping_seconds = 0.0  # of the wall clock, from the last image to its costmap
        self.grids: dict[str, Grid] = {}
        self.on_respawn: Callable[[], Any] = lambda: None  # where to clear the costmaps
        self.command = Velocity()  # the base's last
        self.commanded = 0  # when it came
        self._mapped: set[int] = set()  # the stamps of the spill grids
        self._hazard_parameters: dict[str, Any] | None = None
        self.listen(f"{root}/cmd_vel", command_kind, 10, self._on_command)
        for layer in messages.GRID_TOPICS:
            self._follow_grid(layer)
        self.listen("clean_floor", OccupancyGrid)
        lidar = np.eye(4)
        lidar[2, 3] = LIDAR_HEIGHT_M
        links = {(FLOOR_FRAME, "base_link"): np.eye(4), (FLOOR_FRAME, "laser"): lidar}
        self.publish(f"{root}/tf_static", messages.transforms(0, links | simulation.urdf), LATCHED)
        walls = simulation.scenario.world.static_map
        head = messages.header(self.now(), "map")
        if localise:
            self.publish(f"{root}/map", messages.occupancy_grid(walls, head), LATCHED)
        classes = simulation.perception.classes if simulation.perception and not photos else {}
        for camera in simulation.scenario.robot.cameras:
            for layer, names in classes.items():
                topic = f"{camera}/{layer}/label_info".lstrip("/")
                self.publish(topic, messages.label_info(names, head), LATCHED)

    def now(self) -> int:
        return self.simulation.now

    def start_nodes(self, cmd_vel_in: str | None, **hazard_parameters: Any) -> None:
        """Starts the hazard node, and the guard after `cmd_vel_in`, and waits until they map."""
        parameters = self.simulation.parameters | hazard_parameters
        self._hazard_parameters = {"use_sim_time": True, "guarded": bool(cmd_vel_in), **parameters}
        self.start("hazard_node", **self._hazard_parameters)
        if cmd_vel_in:
            wires = (f"cmd_vel_in:={cmd_vel_in}", f"cmd_vel_out:={self.root}/cmd_vel")
            self.start("guard_node", wires, use_sim_time=True)
        self._wait_for(*({"hazard_node", "guard_node"} & self.processes.keys()))
        self.until(lambda: self.counts["clean_floor"] > 3, "clean floor", 600, self.tick)

    def tick(self) -> bool:
        """Makes one step, and returns whether an image was sent in it."""
        simulation = self.simulation
        is_fresh = self.now() - self.commanded <= COMMAND_TIMEOUT
        simulation.step(self.command if is_fresh else Velocity())
        self._publish_base()
        self._kill_or_respawn()
        frames = simulation.frames()
        if "hazard_node" not in self.processes:
            return False
        for frame in frames:
            self._publish_frame(frame)
        return bool(frames)

    def _wait_for(self, *nodes: str) -> None:
        """Waits for the nodes to start, while simulated time stands still."""
        for node in nodes:
            self.status.pop(node, None)
        self.until(lambda: set(nodes) <= self.status.keys(), "the nodes", 120, self._publish_base)
        self.spin(0.6)  # they look for publishers twice a second

    def _kill_or_respawn(self) -> None:
        is_dead = self.simulation.during(self.simulation.scenario.hazard_node_dead)
        if self._hazard_parameters is None or is_dead != ("hazard_node" in self.processes):
            return
        if is_dead:
            self.processes.pop("hazard_node").popen.kill()
        else:
            self.start("hazard_node", **self._hazard_parameters)
            self.on_respawn()
            self._wait_for("hazard_node")

    def _publish_base(self) -> None:
        simulation = self.simulation
        base = self.simulation.base
        now = self.now()
        self.publish("/clock", Clock(clock=messages.header(now, "").stamp))
        for stamp, links in simulation.transforms():
            if self._localise or ("map", "odom") not in links:
                self.publish(self.tf, messages.transforms(stamp, links))
        odometry = Odometry(header=messages.header(now, "odom"), child_frame_id=FLOOR_FRAME)
        p = odometry.pose.pose.position
        q = odometry.pose.pose.orientation
        (p.x, p.y, p.z), (q.x, q.y, q.z, q.w) = translation_and_quaternion(base.odom_from_floor)
        twist = odometry.twist.twist
        twist.linear.x, twist.linear.y, twist.angular.z = base.velocity
        self.publish(f"{self.root}/odom", odometry)
        if now % SCAN_PERIOD == 0:
            scan = LaserScan(header=messages.header(now, "laser"), range_max=LIDAR_RANGE_M)
            scan.angle_min, second, *_, scan.angle_max = LIDAR_BEARINGS.tolist()
            scan.angle_increment = second - scan.angle_min
            scan.ranges = array("f", simulation.scenario.world.scan(*xy_yaw(base.pose)))
            self.publish(f"{self.root}/scan", scan)

    def _publish_frame(self, frame: Frame) -> None:
        def send(topic: str, message: Any, depth: int = 10) -> None:
            self.publish(f"{frame.camera}/{topic}".lstrip("/"), message, depth)

        head = messages.header(frame.stamp, optical_frame(frame.camera))
        send("camera_info", messages.camera_info(self.simulation.camera, head))
        if self._photos:
            self.photo = frame.view.photo(np.random.default_rng(0), wear=0.5)
            send("image", messages.image(self.photo, "rgb8", head), 1)
        else:
            masks, picture = self.simulation.segment(frame)
            if picture:
                send("picture_info", messages.picture_info(picture, head))
            for layer, mask in masks.items():
                send(f"{layer}/mask", messages.image(mask, "mono8", head))
        sent = time.monotonic()
        end = sent + (PHOTO_WAIT_S if self._photos else MASK_WAIT_S)  # a blind image maps nothing
        self.until(lambda: frame.stamp in self._mapped or time.monotonic() > end)
        self.mapping_seconds = time.monotonic() - sent

    def _follow_grid(self, layer: str) -> None:
        def keep(message: OccupancyGrid) -> None:
            if layer == "liquid":
                self._mapped.add(nanoseconds(message.header.stamp))
            self.grids[layer] = messages.read_grid(message)
            self.simulation.marks = np.vstack([grid.marked() for grid in self.grids.values()])

        self.listen(messages.GRID_TOPICS[layer], OccupancyGrid, LATCHED, keep)

    def _on_command(self, message: Any) -> None:
        self.command, self.commanded = messages.read_velocity(message), self.now()
