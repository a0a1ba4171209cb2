"""Starts segmentation, the hazard map, reports and the guard, and restarts a node that dies."""

import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch.logging import get_logger
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from lqdm_core.common.camera_topics import camera_info_topic
from lqdm_core.common.ros_parameters import load, sections
from lqdm_core.tools.nav2.robot import PLACEHOLDER, placeholder_advice
from lqdm_ros.support.launching import full_namespace, read_nav2_robot, share

MODELS = ("liquid_model", "glass_model", "floor_model")
SIZE_PARAMETERS = {"footprint", "robot_radius"}
BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
ARGUMENTS = {
    "image": ("", "The camera's colour topic. For several: front=/topic,rear=/topic"),
    "camera_info": ("", "Its calibration; by default, camera_info beside the image"),
    "depth": ("", "Optional depth, aligned to the image"),
    **dict.fromkeys(MODELS, ("", "'starter', a model file, or 'none'; or as in params_file")),
    "device": ("", "auto, cpu, cuda[:N] or tensorrt[:N]; or as in params_file"),
    "cmd_vel_in": ("", "Velocity commands for the guard. With cmd_vel_out, it starts the guard"),
    "cmd_vel_out": ("", "The topic that the base obeys"),
    "footprint": ("", "The guard's, as [[x, y], ...], where none is published"),
    "robot_radius": ("", "In m, for a round robot, in place of footprint"),
    "robot": ("", "The robot's name in events and alerts; or as in params_file"),
    "notify": ("", "The path of an Apprise configuration file, for alerts; or as in params_file"),
    "params_file": ("", "In place of config/perception.yaml"),
    "nav2_params_file": ("", "From lqdm nav2. It gives the frames, and starts and sets the guard"),
    "namespace": ("lqdm", "Of the nodes. For a robot in /NAME, give NAME/lqdm"),
    "use_sim_time": ("", "true for a simulator, or a bag played with --clock"),
    "rviz": ("false", "Open RViz"),
}


class Nodes:
    """The nodes to start. A launch argument overrides params_file, and that Nav2's file."""

    def __init__(self, context: LaunchContext) -> None:
        given = {name: context.launch_configurations[name] for name in ARGUMENTS}
        self.given = given
        self.namespace = full_namespace(context, given["namespace"])
        if self.namespace.endswith("/lqdm"):
            self.robot_namespace = self.namespace.removesuffix("/lqdm")
        else:
            self.robot_namespace = full_namespace(context, "")
        default = share("lqdm_ros", "config", "perception.yaml")
        self.params_file = Path(given["params_file"] or default).expanduser()
        if not self.params_file.is_file():
            raise RuntimeError(f"no params_file at {self.params_file}")
        self.clock = {"use_sim_time": self.is_on("use_sim_time")} if given["use_sim_time"] else {}
        path = given["nav2_params_file"]
        self.nav2 = read_nav2_robot(context, path, self.robot_namespace) if path else None

    def is_on(self, name: str) -> bool:
        text = self.given[name].lower()
        if text not in BOOLEANS:
            raise RuntimeError(f"{name} is '{self.given[name]}', and must be true or false")
        return BOOLEANS[text]

    def arguments(self, *names: str) -> dict[str, Any]:
        """Returns those that were given, as text that launch does not read as YAML."""
        given = filter(self.given.get, names)
        return {name: ParameterValue(self.given[name], value_type=str) for name in given}

    def topic(self, name: str) -> str:
        """Returns the full name. A relative one is the robot's own, as it is to Nav2."""
        return posixpath.join(f"{self.robot_namespace}/", name)

    def by_camera(self, argument: str) -> dict[str, str]:
        """Returns the topics of 'front=/a,rear=/b' by name. A lone topic is the camera named ''."""
        topics = {}
        for item in filter(str.strip, self.given[argument].split(",")):
            name, _, topic = (part.strip() for part in item.rpartition("="))
            if name in topics or not topic:
                raise RuntimeError(f"{argument} needs one topic for each camera: a=/one,b=/two")
            topics[name] = self.topic(topic)
        return topics

    def from_nav2(self, name: str, arguments: Iterable[str]) -> dict[str, Any]:
        """Returns the node's parameters that only Nav2's file gives."""
        if not self.nav2:
            return {}
        overridden = set(arguments)
        for node, section in sections(load(self.params_file)):
            if node.endswith((name, "*")):
                overridden.update(section)
        if overridden & SIZE_PARAMETERS:  # either replaces both
            overridden |= SIZE_PARAMETERS
        for key, text in self.nav2.placeholders(name).items():
            if key not in overridden:
                get_logger(name).warning(placeholder_advice(key, text))
        values = self.nav2.parameters(name)
        return {key: value for key, value in values.items() if key not in overridden}

    def our_node(
        self, name: str, values: dict[str, Any], remappings: Iterable[Any] = (), camera: str = ""
    ) -> Node:
        values = self.from_nav2(name, values) | values | self.clock
        return Node(
            package="lqdm_ros",
            executable=name,
            name=name,
            namespace=f"{self.namespace}/{camera}".rstrip("/") or "/",
            parameters=[str(self.params_file), values] if values else [str(self.params_file)],
            remappings=list(remappings),
            # Or several cameras would starve the hazard node, and their masks would queue.
            prefix="nice -n 5" if camera else None,
            output="screen",
            respawn=True,
            respawn_delay=2.0,
        )

    def perception(self) -> Iterator[Node]:
        images = self.by_camera("image") or {"": f"{self.namespace}/image"}
        infos = self.by_camera("camera_info")
        depths = self.by_camera("depth")
        has_unknown_camera = any(camera not in images for camera in [*infos, *depths])
        has_unnamed_camera = "" in images and len(images) > 1
        if has_unknown_camera or has_unnamed_camera:
            raise RuntimeError("with several cameras, give each topic as NAME=/topic, as in image")
        models = self.arguments(*MODELS, "device")
        topics: dict[str, str] = {}
        for camera, image in images.items():
            info = infos.get(camera, camera_info_topic(image))
            own = {"image": image, "camera_info": info}
            yield self.our_node("segmentation_node", models, own.items(), camera)
            prefix = f"{camera}/" if camera else ""
            topics |= {prefix + name: topic for name, topic in own.items()}
            if camera in depths:
                topics[f"{prefix}depth"] = depths[camera]
        cameras = {} if "" in images else {"cameras": list(images)}
        guarded = {"guarded": True} if self.guard_topics() else {}
        yield self.our_node("hazard_node", cameras | guarded, topics.items())
        yield self.our_node(
            "report_node", cameras | self.arguments("robot", "notify"), topics.items()
        )

    def guard_topics(self) -> dict[str, str]:
        topics = dict(self.nav2.guard_topics) if self.nav2 else {}
        for name in filter(self.given.get, ("cmd_vel_in", "cmd_vel_out")):
            topics[name] = self.topic(self.given[name])
        for name, topic in topics.items():
            if PLACEHOLDER.search(topic):
                raise RuntimeError(placeholder_advice(name, topic))
        if len(topics) == 1:
            raise RuntimeError("the guard needs both cmd_vel_in and cmd_vel_out")
        return topics

    def guard(self) -> Iterator[Node]:
        if topics := self.guard_topics():
            yield self.our_node("guard_node", self.size(), topics.items())

    def size(self) -> dict[str, Any]:
        """Returns the guard's size from the arguments. A radius blanks the file's footprint."""
        radius = self.given["robot_radius"]
        if not radius:
            return self.arguments("footprint")
        try:
            return {"footprint": "[]", "robot_radius": float(radius)} | self.arguments("footprint")
        except ValueError:
            raise RuntimeError(f"robot_radius is '{radius}', and must be metres, as 0.3") from None

    def graded_cost(self) -> Iterator[Node]:
        """Yields the server that tells the KeepoutFilters the mask's topic, and its manager."""
        if not (self.nav2 and self.nav2.is_graded):
            return
        server = "lqdm_filter_info_server"
        manager = {"autostart": True, "node_names": [server], "bond_timeout": 0.0}
        for package, executable, name, values in (
            ("nav2_map_server", "costmap_filter_info_server", server, self.nav2.parameters(server)),
            ("nav2_lifecycle_manager", "lifecycle_manager", "lifecycle_manager", manager),
        ):
            yield Node(
                package=package,
                executable=executable,
                name=name,
                namespace=self.namespace,
                parameters=[values | self.clock],
            )

    def rviz(self) -> Iterator[Node]:
        if self.is_on("rviz"):
            yield Node(
                package="rviz2",
                executable="rviz2",
                namespace=self.namespace,
                arguments=["-d", str(share("lqdm_ros", "config", "perception.rviz"))],
                remappings=[
                    (f"/{name}", f"{self.robot_namespace}/{name}") for name in ("tf", "tf_static")
                ],
                parameters=[self.clock] if self.clock else None,
            )


def start(context: LaunchContext) -> list[Node]:
    nodes = Nodes(context)
    return [*nodes.perception(), *nodes.guard(), *nodes.graded_cost(), *nodes.rviz()]


def generate_launch_description() -> LaunchDescription:
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=start)])
