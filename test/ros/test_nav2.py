"""Stock Nav2, with a file that `lqdm nav2` has edited. These tests skip where it is absent."""

import sys

import numpy as np
import pytest
import world
from geometry_msgs.msg import PoseStamped, Twist
from live import Live
from nav2_servers import DISTRO, add_lqdm, start_servers, users_file
from nav_msgs.msg import OccupancyGrid
from rclpy.action import ActionClient
from sensor_msgs.msg import LaserScan
from tiny import ROOT

from lqdm_core.geometry.grid import Grid
from lqdm_core.geometry.poses import invert, move_xy, planar_pose
from lqdm_ros.demo.processes import Process
from lqdm_ros.support import messages
from lqdm_ros.support.subscriptions import LATCHED

actions = pytest.importorskip("nav2_msgs.action", reason="needs Nav2")
IS_HUMBLE = DISTRO == "humble"
GLOBAL, LOCAL = "/global_costmap/costmap", "/local_costmap/costmap"
MONITORED = "/cmd_vel_unguarded"
SPILL = world.spill(1.8)


class Nav2(Live):
    """The robot starts at the map's origin, facing along x. Its lidar sees only the far walls."""

    def __init__(self, *sends, graded=False, unmapped=np.s_[:0]):
        super().__init__("tf", "camera_info", *sends, namespace="/lqdm")
        self.map_from_odom, self.speed = invert(world.START), 0.0
        self.scan_range = 5.9
        self.extras.append(self._sense)
        walls = np.pad(np.zeros((118, 158), np.int8), 1, constant_values=100)
        walls[unmapped] = -1
        static = messages.occupancy_grid(Grid(walls, (-2.0, -3.0), 0.05), messages.header(0, "map"))
        self.publish("/map", static, LATCHED)
        for topic in (GLOBAL, LOCAL):
            self.listen(topic, OccupancyGrid, LATCHED)
        self.listen(MONITORED, Twist)
        self._graded = graded

    def bring_up(self):
        servers = ["planner_server", "local_costmap/local_costmap", "collision_monitor"]
        servers += ["lqdm_filter_info_server"] * self._graded
        file = users_file(self, "standing", *["humble"] * IS_HUMBLE)
        start_servers(self, servers, add_lqdm(file, self._graded), self.tick)
        self._planner = ActionClient(self.node, actions.ComputePathToPose, "/compute_path_to_pose")
        self.callback(self._planner.destroy)
        self.wait(
            lambda: self._planner.server_is_ready() and GLOBAL in self.last and LOCAL in self.last
        )

    def _sense(self, stamp):
        self.publish("/tf", messages.transforms(stamp, {("map", "odom"): self.map_from_odom}))
        head = messages.header(stamp, "base_footprint")
        scan = LaserScan(
            header=head, angle_min=-0.3, angle_max=0.3, angle_increment=0.005, range_max=10.0
        )
        scan.ranges = [self.scan_range] * 121
        self.publish("/scan", scan)
        command = Twist()
        command.linear.x = self.speed
        self.publish("/cmd_vel_smoothed", command)

    def path(self):
        """To 4.5 m ahead, as N x 2; empty if the planner refuses."""
        goal = PoseStamped(header=messages.header(0, "map"))
        goal.pose.position.x = 4.5
        sent = self._planner.send_goal_async(
            actions.ComputePathToPose.Goal(goal=goal, planner_id="GridBased")
        )
        self.wait(sent.done, "the planner")
        result = sent.result().get_result_async()
        self.wait(result.done, "a plan")
        return np.array(
            [(p.pose.position.x, p.pose.position.y) for p in result.result().result.path.poses]
        ).reshape(-1, 2)

    def wait_for_path(self, good):
        for _ in range(40):
            if len(path := self.path()) and good(path):
                return path
            self.play(1, GLOBAL)
        pytest.fail(f"the last path was {path.round(2).tolist()}")

    def cost(self, topic, point):
        grid = messages.read_grid(self.last[topic])
        x, y = ((np.array(point) - grid.origin) / grid.resolution).astype(int)
        return grid.costs[y - 1 : y + 2, x - 1 : x + 2].max()

    def allowed_speed(self):
        return self.last[MONITORED].linear.x if MONITORED in self.last else None


def straight(path):
    return np.abs(path[:, 1]).max() < 0.12


def start_facing_the_spill(robot):
    robot.look(world.scene(SPILL))
    robot.start("hazard_node")
    robot.play(3, "hazard_cloud")
    robot.bring_up()


def test_the_path_bends_round_the_starters_spill_and_the_robot_stops_when_the_camera_dies():
    with Nav2("image") as robot:
        robot.start_perception(threads=1)
        robot.play(3, "hazard_cloud")
        robot.bring_up()
        robot.wait_for_path(straight)

        robot.look(world.scene(SPILL))
        robot.wait_for_path(lambda path: np.hypot(*(path - (1.8, 0)).T).min() > 0.45)
        robot.wait(lambda: robot.cost(LOCAL, SPILL.centre) == 100)

        robot.look(world.scene())
        robot.wait_for_path(straight)
        robot.wait(lambda: robot.cost(LOCAL, SPILL.centre) == robot.cost(GLOBAL, (1.8, 0)) == 0)

        robot.speed = 0.3
        robot.wait(lambda: robot.allowed_speed() == 0.3)
        robot.sends.remove("image")
        robot.says("hazard_node", "no fresh mask")
        if not IS_HUMBLE:  # Humble's monitor ignores a silent source, and its planner only waits
            robot.wait(lambda: robot.allowed_speed() == 0)
            robot.play(8, GLOBAL)
            assert not len(robot.path())
        robot.sends.add("image")
        robot.wait(lambda: robot.allowed_speed() == 0.3)


def test_a_pane_that_the_lidar_sees_through_is_avoided_and_slows_the_robot():
    glass = world.pane()
    with Nav2("liquid", "glass") as robot:
        robot.look(world.scene(glass))
        robot.start("hazard_node")
        robot.play(3, "hazard_cloud")
        robot.bring_up()
        path = robot.wait_for_path(lambda path: not straight(path))
        assert world.distance_to_pane(glass, move_xy(world.START, path)).min() > 0.2
        robot.play(6, GLOBAL)
        assert robot.cost(GLOBAL, (2.5, 0)) == robot.cost(LOCAL, world.ahead(2.5)) == 100

        robot.speed = 0.5
        robot.wait(lambda: robot.allowed_speed() == 0.5)
        robot.look(world.scene(glass), world.pose(2.2))
        robot.wait(lambda: robot.allowed_speed() < 0.15)
        assert robot.status["hazard_node"].message == "mapping"


def test_a_localisation_jump_leaves_no_ghost():
    with Nav2("liquid") as robot:
        start_facing_the_spill(robot)
        robot.wait(lambda: robot.cost(GLOBAL, (1.8, 0)) == 100)
        robot.map_from_odom = planar_pose(0, 1.5) @ robot.map_from_odom
        robot.wait(
            lambda: robot.cost(GLOBAL, (1.8, 1.5)) == 100 and robot.cost(GLOBAL, (1.8, 0)) == 0
        )
        inside = messages.read_grid(robot.last[GLOBAL]).costs[2:-2, 2:-12]
        assert (inside == 100).sum() < 1.3 * len(robot.marks())


@pytest.mark.skipif(IS_HUMBLE, reason="Humble's ObstacleLayer cannot leave unknown cells alone")
def test_clearing_rays_leave_unknown_space_unknown():
    with Nav2("liquid", unmapped=np.s_[:, 55:62]) as robot:
        robot.scan_range = np.inf  # the lidar's own rays would open it
        start_facing_the_spill(robot)
        robot.wait(lambda: robot.cost(GLOBAL, (1.8, 0)) == 100)
        assert (messages.read_grid(robot.last[GLOBAL]).costs[10:-10, 57:60] == -1).all()


def test_the_monitor_lets_a_robot_on_a_mark_back_off_and_not_drive_on():
    with Nav2("liquid") as robot:
        start_facing_the_spill(robot)
        robot.wait(lambda: robot.cost(LOCAL, SPILL.centre) == 100)
        for x in np.linspace(0, 1.7, 35):
            robot.look(world.scene(SPILL), world.pose(x))
            robot.play(1)
        robot.speed = 0.3
        robot.wait(lambda: robot.allowed_speed() == 0)
        robot.speed = -0.2
        robot.wait(lambda: robot.allowed_speed() == -0.2)
        assert robot.marked_at(SPILL.centre, within=0.1)


@pytest.mark.skipif(IS_HUMBLE, reason="older KeepoutFilters ignore updates")
def test_graded_cost_reaches_both_costmaps_keeps_the_walls_and_clears():
    with Nav2("liquid", "floor", graded=True) as robot:
        robot.look(world.scene(SPILL))
        command = [
            "-m",
            "lqdm_ros.nodes.hazard_node",
            "--ros-args",
            "-r",
            "__ns:=/lqdm",
            "--params-file",
        ]
        robot.enter_context(
            Process(
                [sys.executable, *command, str(ROOT / "config/nav2_graded.yaml")], robot.ros_home
            )
        )
        robot.play(3, "hazard_cloud")
        robot.bring_up()

        def costs():
            return robot.cost(GLOBAL, (1.8, 0)), robot.cost(LOCAL, SPILL.centre)

        robot.wait(lambda: all(58 <= cost <= 61 for cost in costs()))
        assert robot.cost(GLOBAL, (0, -2.94)) == 100
        robot.look(world.scene())
        robot.wait(lambda: costs() == (0, 0))
