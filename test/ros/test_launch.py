"""colcon and the real `ros2 launch`. They skip where those are absent."""

import os
import signal
from pathlib import Path

import pytest
import workspace
import world
from live import Live
from rcl_interfaces.srv import GetParameters
from sensor_msgs.msg import Image
from tiny import put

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
            "image:=front=/cam_a/image,rear=/cam_b/image",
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
