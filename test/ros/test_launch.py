"""colcon and the real `ros2 launch`. They skip where those are absent."""

import os
import re
import signal
from pathlib import Path

import pytest
import workspace
import world
from geometry_msgs.msg import Twist
from live import Live
from rcl_interfaces.srv import GetParameters
from sensor_msgs.msg import Image
from std_srvs.srv import SetBool
from tiny import ROOT, put

from lqdm_ros.support.managed import OK

pytestmark = workspace.NEEDS_LAUNCH


def launch(robot, *arguments):
    return workspace.launch(robot, "lqdm_ros", "perception.launch.py", *arguments)


def child(process, name):
    tasks = Path(f"/proc/{process.popen.pid}/task").glob("*/children")
    pids = [pid for task in tasks for pid in task.read_text().split()]
    return next(
        int(pid) for pid in pids if f"lqdm_ros/{name}" in Path(f"/proc/{pid}/cmdline").read_text()
    )


def test_the_defaults_give_masks_and_costmaps_and_a_dead_node_is_restarted():
    spill = world.spill(1.6)
    with Live("tf", "camera_info", "image", namespace="/lqdm") as robot:
        robot.look(world.scene(spill))
        robot.listen("liquid/mask", Image)
        process = launch(robot)
        robot.wait(
            lambda: robot.marked_at(spill.centre, within=0.1) and robot.counts["liquid/mask"]
        )
        for name in ("segmentation_node", "hazard_node"):
            dead = child(process, name)
            os.kill(dead, signal.SIGKILL)
            robot.wait(lambda: not Path(f"/proc/{dead}").exists())  # noqa: B023
            robot.spin(0.5)
            robot.play(5, "liquid/mask")
            robot.says("hazard_node", "mapping", OK)
            assert child(process, name) != dead


def test_arguments_set_topics_models_and_parameters_for_two_cameras(
    tiny_model, tiny_glass_model, tmp_path
):
    parameters = put(
        tmp_path / "my params.yaml", "/**/hazard_node:\n  ros__parameters:\n    resolution: 0.1\n"
    )
    with Live("tf", "camera_info", "image", "depth") as robot:
        robot.prefixes = ["/cam_a/", "/cam_b/"]
        robot.listen("rear/glass/mask", Image)
        process = launch(
            robot,
            "image:=front=/cam_a/image,rear=cam_b/image",
            "depth:=front=/cam_a/depth",
            f"namespace:={robot.namespace}",
            f"liquid_model:={tiny_model}",
            f"glass_model:={tiny_glass_model}",
            f"params_file:={parameters}",
            "device:=cpu",
            "cmd_vel_in:=planned",
            "cmd_vel_out:=safe",
            "use_sim_time:=false",
        )
        robot.says("hazard_node", "mapping", OK)
        robot.wait(
            lambda: robot.counts["rear/glass/mask"] and robot.node.count_subscribers("/cam_a/depth")
        )
        assert robot.last["spill_costmap"].info.resolution == pytest.approx(0.1)
        segmenter, mapper = (
            os.getpriority(os.PRIO_PROCESS, child(process, name))
            for name in ("segmentation_node", "hazard_node")
        )
        assert segmenter > mapper
        request = GetParameters.Request(names=["guarded"])
        assert robot.call("hazard_node/get_parameters", GetParameters, request).values[0].bool_value


def test_the_manuals_commands_start_each_node_without_the_launch_file():
    pytest.importorskip("ros2run")
    manual = (ROOT / "docs/nodes.md").read_text().split("### Without the launch file")[1]
    script = manual.split("```")[1].removeprefix("bash")
    with Live("tf", "camera_info", "image", namespace="/lqdm") as robot:
        robot.extras = [lambda _: robot.publish("/cmd_vel_unguarded", Twist())]
        robot.listen("/cmd_vel", Twist)
        robot.prefixes = ["/camera/"]
        script = script.replace("image_raw", "image")
        shell = workspace.sourced(robot.ros_home, "setsid", "bash", "-c", script)
        robot.processes["shell"] = robot.enter_context(shell)
        robot.callback(os.killpg, shell.popen.pid, signal.SIGTERM)
        robot.says("hazard_node", "mapping", OK)
        robot.says("report_node", "reporting", OK)
        robot.wait(lambda: robot.counts["/cmd_vel"] and robot.value("guard_node", "latency_s"))


def test_the_containers_stop_signal_ends_with_a_zero_from_a_guard_of_the_given_radius():
    (stop,) = re.findall(r"^STOPSIGNAL (\w+)", (ROOT / "Dockerfile").read_text(), re.M)
    with Live() as robot:
        command = Twist()
        command.linear.x = 0.05
        robot.extras = [lambda _: robot.publish("/planned", command)]
        robot.listen("/safe", Twist)
        topics = ("cmd_vel_in:=planned", "cmd_vel_out:=safe", f"namespace:={robot.namespace}")
        process = launch(robot, *topics, "robot_radius:=0.3")
        robot.call("override", SetBool, SetBool.Request(data=True))
        robot.wait(lambda: robot.last.get("/safe") == command)
        robot.wait(lambda: robot.value("guard_node", "front"))
        assert float(robot.value("guard_node", "front")) == pytest.approx(0.3, abs=0.02)
        guard = child(process, "guard_node")
        del robot.processes["launch"]
        process.popen.send_signal(signal.Signals[stop])
        robot.wait(lambda: process.popen.poll() is not None)
        assert not Path(f"/proc/{guard}").exists()  # a container would now kill what is left
        robot.until(lambda: robot.last["/safe"] == Twist(), "a stop", timeout=10)
