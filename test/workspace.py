"""This package, built with colcon and run as a user would run it."""

import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from tiny import copy_project

from lqdm_ros.demo.processes import Process

NEEDS_LAUNCH = pytest.mark.skipif(
    not (find_spec("launch_ros") and find_spec("colcon_core") and shutil.which("ros2")),
    reason="needs colcon and ros2 launch",
)


@cache
def _built():
    folder = TemporaryDirectory()
    copy_project(Path(folder.name, "src/lqdm_ros"))
    subprocess.run(
        [sys.executable, "-m", "colcon", "build"],
        cwd=folder.name,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return folder


def sourced(home, *command):
    """Runs in the folder `home`, which is also its ROS_HOME."""
    script = f'cd "$0" && . {_built().name}/install/local_setup.bash && exec "$@"'
    return Process(["bash", "-c", script, str(home), *map(str, command)], str(home))


def launch(robot, *arguments):
    process = robot.enter_context(sourced(robot.ros_home, "ros2", "launch", *arguments))
    robot.processes["launch"] = process
    robot.callback(lambda: print(process.output()))  # for pytest to show on a failure
    return process


def lqdm(home, *arguments):
    return sourced(home, Path(_built().name, "install/lqdm_ros/lib/lqdm_ros/lqdm"), *arguments)
