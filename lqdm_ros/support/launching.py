"""What both launch files read from their context. `ros2 launch` may run outside the venv."""

import os
import posixpath
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.frontend.parse_substitution import parse_substitution
from launch.launch_context import LaunchContext
from launch.utilities import perform_substitutions

from lqdm_core.common.ros_parameters import load
from lqdm_core.tools.nav2.robot import Nav2Robot, known_distro


def share(package: str, *names: str) -> Path:
    return Path(get_package_share_directory(package), *names)


def full_namespace(context: LaunchContext, namespace: str) -> str:
    """Returns it inside any that an outer launch file has pushed. The root is ''."""
    outer = context.launch_configurations.get("ros_namespace", "")
    return posixpath.join("/", outer, namespace).rstrip("/")


def read_nav2_robot(context: LaunchContext, path: str, namespace: str) -> Nav2Robot:
    def substitute(text: str) -> str:
        if "$(" not in text:
            return text
        return str(perform_substitutions(context, parse_substitution(text)))

    distro = known_distro(os.environ.get("ROS_DISTRO"))
    robot = Nav2Robot(load(Path(path).expanduser()), distro, namespace, substitute)
    robot.check()
    return robot
