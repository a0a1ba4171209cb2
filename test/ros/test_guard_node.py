"""The real guard beside the real hazard node, over DDS."""

import signal
import sys

import pytest
import world
from geometry_msgs.msg import Point32, PolygonStamped, Twist, TwistStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from live import Live
from sensor_msgs.msg import LaserScan
from std_srvs.srv import SetBool

from lqdm_core.common.errors import LqdmError
from lqdm_core.sim.closed_loop.perception import Perception
from lqdm_core.sim.closed_loop.scenarios import scenarios
from lqdm_core.sim.closed_loop.simulation import Simulation
from lqdm_ros.demo import showcase
from lqdm_ros.demo.closed_loop import ClosedLoop
from lqdm_ros.demo.processes import Process
from lqdm_ros.support import messages
from lqdm_ros.support.managed import ERROR, WARN


class Driver:
    def __init__(self, robot, kind):
        self.robot = robot
        self.kind = kind
        self.speed = 0.5
        robot.listen("cmd_vel_out", kind)
        robot.extras.append(self.send)
        robot.simulated = 100 * 10**9

    def send(self, stamp):
        if self.speed is not None:
            message = self.kind()
            getattr(message, "twist", message).linear.x = self.speed
            self.robot.publish("cmd_vel_in", message)

    def gets(self, speed):
        def arrived():
            out = self.robot.last.get("cmd_vel_out")
            return out and getattr(out, "twist", out).linear.x == pytest.approx(speed)

        self.robot.last.pop("cmd_vel_out", None)
        self.robot.wait(arrived, f"a speed of {speed}")


@pytest.mark.parametrize("kind", [Twist, TwistStamped])
def test_it_limits_says_why_stops_in_an_outage_and_resumes(kind):
    with Live("tf", "camera_info", "liquid", "floor") as robot:
        driver = Driver(robot, kind)
        robot.start("guard_node", use_sim_time=True, robot_radius=0.22)
        driver.gets(0)
        robot.says("guard_node", "nothing has arrived on clean_floor", ERROR)

        robot.start("hazard_node", use_sim_time=True)
        driver.gets(0.1)
        robot.says("guard_node", "has not been seen clean")
        robot.look(world.scene(world.spill(2.9)), world.pose(0.9))
        driver.gets(0.5)

        # The base may hold that command, so the stop must come with no new one.
        driver.speed = None
        robot.sends -= {"liquid"}
        driver.gets(0)
        robot.says("guard_node", "perception is late", ERROR)
        sent = robot.counts["cmd_vel_out"]
        robot.sends |= {"liquid"}
        robot.says("guard_node", "passing")
        assert robot.counts["cmd_vel_out"] == sent
        driver.speed = 0.5
        driver.gets(0.5)

        def long_nose(stamp):  # in odom, as Nav2 sends it
            footprint = PolygonStamped(header=messages.header(stamp, "odom"))
            corners = [
                world.ahead(x, y) for x, y in ((0.6, -0.2), (2.6, -0.2), (2.6, 0.2), (0.6, 0.2))
            ]
            footprint.polygon.points = [Point32(x=x, y=y) for x, y in corners]
            robot.publish("local_costmap/published_footprint", footprint)

        robot.extras.append(long_nose)
        robot.says("guard_node", "stopped for a spill", WARN)
        driver.speed = -0.1
        driver.gets(-0.1)


def test_with_no_size_it_creeps_and_a_person_can_move_it_with_the_camera_dead():
    with Live("tf", "camera_info", "liquid", "floor") as robot:
        driver = Driver(robot, Twist)
        robot.start("guard_node", use_sim_time=True)
        robot.start("hazard_node", use_sim_time=True)
        robot.says("guard_node", "set footprint or robot_radius", WARN)
        robot.sends = set()
        driver.gets(0)
        assert robot.call("override", SetBool, SetBool.Request(data=True)).success
        driver.gets(0.1)
        robot.says("guard_node", "override", WARN)
        robot.simulated += 60 * 10**9
        driver.gets(0)
        robot.says("guard_node", "stopped", ERROR)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_it_outlives_a_wrong_transition_and_its_last_word_is_a_stop(number):
    with Live() as robot:
        driver = Driver(robot, TwistStamped)
        robot.start("guard_node", use_sim_time=True, footprint="[[1, 0], [-1, 1], [-1, -1]]")
        driver.gets(0)
        configure = ChangeState.Request(transition=Transition(id=Transition.TRANSITION_CONFIGURE))
        assert not robot.call("guard_node/change_state", ChangeState, configure).success
        robot.call("override", SetBool, SetBool.Request(data=True))
        driver.gets(0.1)
        robot.says("guard_node", "override")
        assert [robot.value("guard_node", key) for key in ("footprint", "front")] == [
            "footprint",
            "1.0",
        ]
        guard = robot.processes.pop("guard_node").popen
        guard.send_signal(number)
        robot.until(lambda: robot.last["cmd_vel_out"].twist.linear.x == 0, "a stop")
        assert guard.wait(30) == 0


IDLE = """import rclpy, sys
from geometry_msgs.msg import Twist
rclpy.init()
node = rclpy.create_node("teleop")
node.create_publisher(Twist, sys.argv[1], 1)
rclpy.spin(node)"""


def test_an_idle_publisher_of_the_other_type_silences_no_command():
    with Live() as robot:
        Driver(robot, TwistStamped)
        idle = [sys.executable, "-c", IDLE, f"{robot.namespace}/cmd_vel_in"]
        robot.enter_context(Process(idle, robot.ros_home))
        robot.start("guard_node", use_sim_time=True)
        robot.says("guard_node", "both Twist and TwistStamped publishers: only TwistStamped")
        robot.play(40, "cmd_vel_out")


def test_it_refuses_to_feed_itself():
    with Live() as robot, pytest.raises(LqdmError, match="both /cmd_vel: they must differ"):
        robot.start("guard_node", ("cmd_vel_in:=/cmd_vel", "cmd_vel_out:=/cmd_vel"))
        robot.wait(lambda: False)


def test_over_dds_a_robot_gets_round_a_spill_that_the_hazard_node_respawned_beside():
    scenario = scenarios()["respawn"]
    simulation = Simulation(scenario, Perception())
    with ClosedLoop(simulation, command_kind=TwistStamped) as loop:
        driver = showcase.Driver(loop)
        loop.listen("/scan", LaserScan)
        loop.start_nodes(showcase.PLANNED)
        assert loop.last["/scan"].ranges[180] == pytest.approx(scenario.world.room[2])
        first = loop.processes["hazard_node"]
        simulation.begin()
        while not simulation.is_over:
            driver.step()
        assert loop.processes["hazard_node"] is not first
    assert scenario.faults(simulation.outcome) == []
