"""Stock Nav2's servers as child processes of a simulated robot. Nav2 must be installed."""

import os
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from ament_index_python import get_package_prefix
from lifecycle_msgs.msg import State, Transition
from lifecycle_msgs.srv import ChangeState, GetState
from tiny import ROOT

from lqdm_core.common.errors import LqdmError
from lqdm_core.tools.nav2.edit import Nav2Edit
from lqdm_ros.demo.processes import Process
from lqdm_ros.demo.robot import Robot

DISTRO = os.environ.get("ROS_DISTRO", "jazzy")
SHARE = "$(find-pkg-share lqdm_ros)"
TO_SMOOTHER = "cmd_vel:=cmd_vel_nav"
# By node: its package, its program, and its remappings, which are nav2_bringup's.
PROGRAMS = {
    "controller_server": ("nav2_controller", "controller_server", TO_SMOOTHER),
    "planner_server": ("nav2_planner", "planner_server"),
    "behavior_server": ("nav2_behaviors", "behavior_server", TO_SMOOTHER),
    "velocity_smoother": ("nav2_velocity_smoother", "velocity_smoother", TO_SMOOTHER),
    "collision_monitor": ("nav2_collision_monitor", "collision_monitor"),
    "bt_navigator": ("nav2_bt_navigator", "bt_navigator"),
    "lqdm_filter_info_server": (
        "nav2_map_server",
        "costmap_filter_info_server",
        "__node:=lqdm_filter_info_server",
    ),
    "local_costmap/local_costmap": (
        "nav2_costmap_2d",
        "nav2_costmap_2d",
        "__node:=local_costmap",
        "__ns:=/local_costmap",
    ),
}


def users_file(robot: Robot, *names: str) -> Path:
    """The files of test/ros/nav2, merged into one."""

    def merge(base: Any, top: Any) -> Any:
        if not (isinstance(base, dict) and isinstance(top, dict)):
            return top
        return base | {key: merge(base.get(key), value) for key, value in top.items()}

    texts = ((ROOT / f"test/ros/nav2/{name}.yaml").read_text() for name in names)
    path = Path(robot.ros_home, "nav2.yaml")
    path.write_text(yaml.dump(reduce(merge, map(yaml.safe_load, texts))))
    return path


def add_lqdm(path: Path, graded: bool) -> list[Path]:
    """Edits the file as `lqdm nav2` does. Returns all the files that the servers then need."""
    edit = Nav2Edit([path], DISTRO, None, graded)
    edit.apply()
    path.write_text(edit.document.text().replace(SHARE, str(ROOT)))
    return [*[ROOT / "config/nav2_graded.yaml"] * graded, path]


def start_servers(
    robot: Robot, nodes: Sequence[str], files: Sequence[Path], tick: Callable[[], Any]
) -> None:
    """Activate each of `nodes` in turn. `tick` publishes the TF that costmaps wait for."""
    arguments = ["--ros-args", *(word for file in files for word in ("--params-file", str(file)))]
    for node in nodes:
        package, program, *remaps = PROGRAMS[node]
        command = [f"{get_package_prefix(package)}/lib/{package}/{program}", *arguments]
        command += [word for rule in remaps for word in ("-r", rule)]
        robot.processes[node] = robot.enter_context(Process(command, robot.ros_home))
    for transition, state in (
        (Transition.TRANSITION_CONFIGURE, State.PRIMARY_STATE_INACTIVE),
        (Transition.TRANSITION_ACTIVATE, State.PRIMARY_STATE_ACTIVE),
    ):
        for node in nodes:
            _change_state(robot, node, transition, tick)
            if robot.call(f"/{node}/get_state", GetState).current_state.id != state:
                raise LqdmError(f"{node} did not start: {robot.processes[node].output()[-2000:]}")


def _change_state(robot: Robot, node: str, transition: int, tick: Callable[[], Any]) -> None:
    client = robot.node.create_client(ChangeState, f"/{node}/change_state")
    robot.until(client.service_is_ready, node, meanwhile=tick)
    future = client.call_async(ChangeState.Request(transition=Transition(id=transition)))
    start = robot.now()  # its reply may be lost
    robot.until(lambda: future.done() or robot.now() - start > 20e9, node, 120, tick)
    robot.node.destroy_client(client)
