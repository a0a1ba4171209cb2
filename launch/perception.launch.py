"""Starts segmentation, the hazard map, reports and the guard, and restarts a node that dies."""

import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from lqdm_core.camera_topics import camera_info_topic
from lqdm_core.nav2.parameters import load, sections
from lqdm_ros.support.launching import full_namespace, read_nav2_robot, share

MODELS = ("liquid_model", "glass_model", "floor_model")
ARGUMENTS = {
    "image": ("image", "The camera's colour topic. For several: front=/topic,rear=/topic"),
    "camera_info": ("", "Its calibration; by default, camera_info beside the image"),
    "depth": ("", "Optional depth, aligned to the image"),
    **dict.fromkeys(MODELS, ("", "'starter', a model file, or 'none'; or as in params_file")),
    "device": ("", "auto, cpu, cuda[:N] or tensorrt[:N]; or as in params_file"),
    "cmd_vel_in": ("", "Velocity commands for the guard. With cmd_vel_out, it starts the guard"),
    "cmd_vel_out": ("", "The topic that the base obeys"),
    "footprint": ("", "The guard's, as [[x, y], ...], where none is published"),
    "robot_radius": ("", "In m, for a round robot, in place of footprint"),
    "params_file": ("", "In place of config/perception.yaml"),
    "nav2_params_file": ("", "From lqdm nav2. It gives the frames, and starts and sets the guard"),
    "namespace": ("lqdm", "Of the nodes. For a robot in /NAME, give NAME/lqdm"),
    "use_sim_time": ("", "true for a simulator, or a bag played with --clock"),
    "rviz": ("false", "Open RViz"),
}


def by_camera(text: str) -> dict[str, str]:
    """'front=/a,rear=/b' by name. A lone topic is the camera named ''."""
    pairs = (item.strip().rpartition("=") for item in text.split(",") if item.strip())
    return {name: topic for name, _, topic in pairs}


class Nodes:
    """A parameter comes from a launch argument, or else params_file, or else Nav2's file."""

    def __init__(self, context: LaunchContext) -> None:
        given = {name: context.launch_configurations[name] for name in ARGUMENTS}
        self.given, self.namespace = given, full_namespace(context, given["namespace"])
        is_nested = self.namespace.endswith("/lqdm")
        self.robot = self.namespace[: -len("/lqdm")] if is_nested else full_namespace(context, "")
        default = share("lqdm_ros", "config", "perception.yaml")
        self.params_file = Path(given["params_file"] or default).expanduser()
        if not self.params_file.is_file():
            raise RuntimeError(f"no params_file at {self.params_file}")
        self.clock = {"use_sim_time": self.is_on("use_sim_time")} if given["use_sim_time"] else {}
        path = given["nav2_params_file"]
        self.nav2 = read_nav2_robot(context, path, self.robot) if path else None

    def is_on(self, name: str) -> bool:
        return self.given[name].lower() in ("true", "1")

    def arguments(self, *names: str, kind: type = str) -> dict[str, Any]:
        given = {name: self.given[name] for name in names if self.given[name]}
        return {name: ParameterValue(text, value_type=kind) for name, text in given.items()}

    def ours(
        self, name: str, values: dict[str, Any], remappings: Iterable[Any] = (), camera: str = ""
    ) -> Node:
        from_nav2 = self.nav2.parameters(name) if self.nav2 else {}
        for node, section in sections(load(self.params_file)):
            if node.endswith((name, "*")):
                from_nav2 = {key: value for key, value in from_nav2.items() if key not in section}
        values = from_nav2 | values | self.clock
        return Node(
            package="lqdm_ros",
            executable=name,
            name=name,
            namespace=f"{self.namespace}/{camera}".rstrip("/") or "/",
            parameters=[str(self.params_file), *[values] * bool(values)],
            remappings=list(remappings),
            # Or several cameras would starve the hazard node, and their masks would queue.
            prefix="nice -n 5" if camera else None,
            output="screen",
            respawn=True,
            respawn_delay=2.0,
        )

    def perception(self) -> Iterator[Node]:
        images, infos, depths = (
            by_camera(self.given[n]) for n in ("image", "camera_info", "depth")
        )
        if (infos.keys() | depths.keys()) - images.keys() or ("" in images and len(images) > 1):
            raise RuntimeError("with several cameras, give each topic as NAME=/topic, as in image")
        models, topics = self.arguments(*MODELS, "device"), dict[str, str]()
        for camera, image in images.items():
            info = infos.get(camera, camera_info_topic(image))
            own = {"image": image, "camera_info": info}
            yield self.ours("segmentation_node", models, own.items(), camera)
            prefix = f"{camera}/" if camera else ""
            topics |= {prefix + name: topic for name, topic in own.items()}
            if camera in depths:
                topics[f"{prefix}depth"] = depths[camera]
        cameras = {} if "" in images else {"cameras": list(images)}
        guarded = {"guarded": True} if self.guard_topics() else {}
        yield self.ours("hazard_node", cameras | guarded, topics.items())
        yield self.ours("report_node", cameras, topics.items())

    def guard_topics(self) -> dict[str, str]:
        topics = dict(self.nav2.guard_topics) if self.nav2 else {}
        for name in filter(self.given.get, ("cmd_vel_in", "cmd_vel_out")):
            # A relative name is the robot's own, as it is to Nav2 and to the base.
            topics[name] = posixpath.join(f"{self.robot}/", self.given[name])
        if len(topics) == 1:
            raise RuntimeError("the guard needs both cmd_vel_in and cmd_vel_out")
        return topics

    def guard(self) -> Iterator[Node]:
        if topics := self.guard_topics():
            size = self.arguments("footprint") | self.arguments("robot_radius", kind=float)
            yield self.ours("guard_node", size, topics.items())

    def graded_cost(self) -> Iterator[Node]:
        """The KeepoutFilters learn the mask's topic from this server."""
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
                remappings=[(f"/{name}", f"{self.robot}/{name}") for name in ("tf", "tf_static")],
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
