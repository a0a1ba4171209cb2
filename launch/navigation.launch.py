"""Starts Nav2's bringup, our nodes and the guard, with all of Nav2's commands behind the guard.

It also takes every argument of nav2_bringup's bringup_launch.py and of perception.launch.py.
"""

import os
from pathlib import Path
from typing import Any

from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    UnsetLaunchConfiguration,
)
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import SetRemap

from lqdm_ros.support.launching import full_namespace, read_nav2_robot, share

ARGUMENTS = {
    "params_file": (None, "The Nav2 parameter file that lqdm nav2 wrote"),
    "map": ("", "The map's YAML file"),
    "image": (None, "The camera's colour topic. For several: front=/topic,rear=/topic"),
    "namespace": ("", "The robot's"),
    "lqdm_params_file": ("", "Our nodes' parameters, in place of config/perception.yaml"),
}


def include(file: Path, arguments: dict[str, str], *before: Any) -> GroupAction:
    """Returns it in a scope of its own, since the two files use the same arguments' names."""
    source = PythonLaunchDescriptionSource(str(file))
    included = IncludeLaunchDescription(source, launch_arguments=arguments.items())
    return GroupAction([*before, included])


def start(context: LaunchContext) -> list[GroupAction]:
    given = context.launch_configurations
    namespace = full_namespace(context, given["namespace"])
    paths = {name: os.path.expanduser(given[name]) for name in ("params_file", "map")}
    robot = read_nav2_robot(context, paths["params_file"], namespace)
    # Nav2's bringup evaluates its switches as Python, where 'true' is an error.
    switches = {name: text.title() for name, text in given.items() if text in ("true", "false")}
    bringup = include(
        share("nav2_bringup", "launch", "bringup_launch.py"),
        {
            **switches,
            **paths,
            "namespace": namespace.lstrip("/"),
            "use_namespace": str(bool(namespace)),
        },
        UnsetLaunchConfiguration("ros_namespace"),  # bringup must push the whole of it
        *(SetRemap(*rule) for rule in robot.remappings),
    )
    perception = include(
        share("lqdm_ros", "launch", "perception.launch.py"),
        {
            "namespace": f"{namespace}/lqdm",
            "params_file": given["lqdm_params_file"],
            "nav2_params_file": paths["params_file"],
        },
    )
    return [perception, bringup]


def generate_launch_description() -> LaunchDescription:
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=start)])
