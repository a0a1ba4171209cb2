"""Starts segmentation, the hazard map and the guard, and restarts a node that dies."""

import posixpath
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from lqdm_core.camera_topics import camera_info_topic

PACKAGE = "lqdm_ros"
ARGUMENTS = {
    "image": ("image", "The camera's colour topic. For several: front=/topic,rear=/topic"),
    "camera_info": ("", "Its calibration; by default, camera_info beside the image"),
    "depth": ("", "Optional depth, aligned to the image"),
    "liquid_model": ("", "'starter', a model file, or 'none'; by default, as in params_file"),
    "glass_model": ("", "'starter', a model file, or 'none'; by default, as in params_file"),
    "floor_model": ("", "'starter', a model file, or 'none'; by default, as in params_file"),
    "device": ("", "auto, cpu, cuda[:N] or tensorrt[:N]; by default, as in params_file"),
    "cmd_vel_in": ("", "Velocity commands for the guard. With cmd_vel_out, it starts the guard"),
    "cmd_vel_out": ("", "The topic that the base obeys"),
    "robot_radius": ("", "The guard's, in m, where no footprint is published"),
    "params_file": ("", "In place of config/perception.yaml"),
    "namespace": ("lqdm", "Of the nodes. For a robot in /NAME, give NAME/lqdm"),
    "use_sim_time": ("", "true for a simulator, or a bag played with --clock"),
    "rviz": ("false", "Open RViz"),
}


def by_camera(text: str) -> dict[str, str]:
    """'front=/a,rear=/b' by name. A lone topic is the camera named ''."""
    pairs = (item.strip().rpartition("=") for item in text.split(",") if item.strip())
    return {name: topic for name, _, topic in pairs}


def start(context: LaunchContext) -> list[Node]:
    given = {name: context.launch_configurations[name] for name in ARGUMENTS}
    config = Path(get_package_share_directory(PACKAGE), "config")
    params_file = Path(given["params_file"] or config / "perception.yaml").expanduser()
    if not params_file.is_file():
        raise RuntimeError(f"no params_file at {params_file}")
    common: list[Any] = [str(params_file)]
    clock = (
        {"use_sim_time": given["use_sim_time"].lower() in ("true", "1")}
        if given["use_sim_time"]
        else {}
    )
    models = {
        name: ParameterValue(given[name], value_type=str)
        for name in ("liquid_model", "glass_model", "floor_model", "device")
        if given[name]
    }

    def node(name: str, namespace: str, parameters: dict[str, Any], remappings: list[Any]) -> Node:
        return Node(
            package=PACKAGE,
            executable=name,
            name=name,
            namespace=namespace,
            parameters=[*common, parameters | clock] if parameters | clock else common,
            remappings=remappings,
            output="screen",
            respawn=True,
            respawn_delay=2.0,
        )

    images, infos, depths = (by_camera(given[name]) for name in ("image", "camera_info", "depth"))
    if (infos.keys() | depths.keys()) - images.keys() or ("" in images and len(images) > 1):
        raise RuntimeError(
            "with several cameras, give each topic as NAME=/topic, using image's names"
        )
    actions, remappings = [], []
    for camera, image in images.items():
        namespace = f"{given['namespace']}/{camera}".rstrip("/")
        actions.append(node("segmentation_node", namespace, models, [("image", image)]))
        prefix = f"{camera}/" if camera else ""
        remappings.append((f"{prefix}camera_info", infos.get(camera, camera_info_topic(image))))
        if camera in depths:
            remappings.append((f"{prefix}depth", depths[camera]))
    cameras = {} if "" in images else {"cameras": list(images)}
    actions.append(node("hazard_node", given["namespace"], cameras, remappings))
    space = f"/{given['namespace'].strip('/')}"
    robot = space.removesuffix("/lqdm") if space.endswith("/lqdm") else ""
    wires = {name: given[name] for name in ("cmd_vel_in", "cmd_vel_out") if given[name]}
    if len(wires) == 1:
        raise RuntimeError("the guard needs both cmd_vel_in and cmd_vel_out")
    if wires:
        # A relative name is the robot's own, as it is to Nav2 and to the base.
        topics = [(name, posixpath.join(f"{robot}/", topic)) for name, topic in wires.items()]
        size = {"robot_radius": float(given["robot_radius"])} if given["robot_radius"] else {}
        actions.append(node("guard_node", given["namespace"], size, topics))
    if given["rviz"].lower() in ("true", "1"):
        layout = ["-d", str(config / "perception.rviz")]
        actions.append(
            Node(
                package="rviz2",
                executable="rviz2",
                namespace=given["namespace"],
                arguments=layout,
                remappings=[(f"/{name}", f"{robot}/{name}") for name in ("tf", "tf_static")],
                parameters=[clock] if clock else None,
            )
        )
    return actions


def generate_launch_description() -> LaunchDescription:
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=start)])
