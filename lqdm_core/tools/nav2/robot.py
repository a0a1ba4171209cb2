"""What the launch files take from a Nav2 parameter file, so that nothing is stated twice."""

import posixpath
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.ros_parameters import flat, load, sections

CONFIG = Path(__file__).with_name("config")
LOCAL = "local_costmap/local_costmap"
GLOBAL = "global_costmap/global_costmap"
COSTMAPS = (LOCAL, GLOBAL)
MONITOR = "collision_monitor"

# By distribution: the nodes of Nav2's bringup that publish past the monitor, and their topics.
DIRECT_PUBLISHERS = {
    "humble": ("velocity_smoother:cmd_vel_smoothed", "behavior_server:cmd_vel"),
    "jazzy": ("docking_server:cmd_vel",),
    "kilted": ("docking_server:cmd_vel",),
    "lyrical": ("docking_server:cmd_vel", "following_server:cmd_vel"),
}
DISTROS = tuple(DIRECT_PUBLISHERS)
# Before Kilted, a layer's relative topic resolves under the costmap's own namespace.
BEFORE_KILTED = ("humble", "jazzy")
UNGUARDED = "_unguarded"  # the guard's input is named as its output, with this ending
CLOUD = "lqdm/hazard_cloud"
GRADED = "nav2_graded.yaml"
NAMESPACE_KEYWORD = "<robot_namespace>"  # Humble's and Jazzy's bringup fill it in
# What a vendor's own launch file or script fills in: <name>, ${name} or {{name}}.
PLACEHOLDER = re.compile(r"<[\w.-]+>|\$\{.*\}|\{\{.*\}\}")


class NodeParameters:
    """A node's own section of a file, on top of what the file gives to every node.

    It finds a parameter however the file nests or dots the name.
    """

    def __init__(self, content: Any, node: str) -> None:
        self.node = node
        found = list(sections(content))
        places = dict.fromkeys(name for name, _ in found if name.endswith(f"/{node}"))
        if len(places) > 1:
            listed = " and ".join(places)
            raise LqdmError(f"{node} is set in several places ({listed}): keep one to a file")
        own = [section for name, section in found if name in places]
        common = [section for name, section in found if name.endswith("*")]
        self.section = own[-1] if own else None
        self._sections = common + own

    def values(self, prefix: str = "") -> dict[str, Any]:
        """Returns the values by dotted name. With a prefix, only the names under it."""
        found = (item for section in self._sections for item in flat(section).items())
        return {name: value for name, value in found if name.startswith(prefix)}

    def get(self, name: str, default: Any = None) -> Any:
        return self.values(name).get(name, default)

    def names(self, name: str, default: tuple[str, ...] = ()) -> list[str]:
        """Returns a parameter that lists plugins, polygons or sources."""
        value = self.get(name, list(default))
        if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
            raise LqdmError(f"{self.node}: {name} is {value!r}, and must be a list of names")
        return list(value)


def known_distro(name: str | None) -> str:
    """Returns the name, if it is a supported one. Rolling is taken for the newest release."""
    if name == "rolling":
        return DISTROS[-1]
    if name not in DISTROS:
        raise LqdmError(f"the ROS distribution is {name or 'not set'}: use {', '.join(DISTROS)}")
    return name


def placeholder_advice(name: str, text: str) -> str:
    """Returns what to tell the user about one of `Nav2Robot.placeholders`."""
    where = "as a launch argument" if name.startswith("cmd_vel") else "in our nodes' params_file"
    return f"Our nodes cannot fill in the placeholder in '{text}': set {name} {where}"


class Nav2Robot:
    """`namespace` is the robot's. `substitute` fills in a value's $(var ...) and the like."""

    def __init__(
        self, content: Any, distro: str, namespace: str = "", substitute: Callable[[str], str] = str
    ) -> None:
        self._content = content
        self._distro = distro
        self._substitute = substitute
        self._root = f"/{namespace.strip('/')}".rstrip("/")

    def _get(self, node: str, name: str, default: Any = None) -> Any:
        value = NodeParameters(self._content, node).get(name, default)
        if not isinstance(value, str):
            return value
        text = value.replace(NAMESPACE_KEYWORD, self._root)
        filled = self._substitute(text)  # launch does this to the file's text, before it is parsed
        return text if filled == text else yaml.safe_load(filled)

    def check(self) -> None:
        """Refuses a file under which Nav2 would drive on without the hazards or the guard."""
        cure = f"run lqdm nav2 on the Nav2 parameter file, with --distro {self._distro}"
        if self._root:
            cure += f" --namespace {self._root}"
        for costmap in COSTMAPS:
            if "hazard_layer" not in self._get(costmap, "plugins", []):
                raise LqdmError(f"{costmap} has no hazard_layer: {cure}")
            below = costmap.partition("/")[0] if self._distro in BEFORE_KILTED else ""
            topic = self._get(costmap, "hazard_layer.lqdm.topic", "")
            topic = posixpath.join(f"{self._root}/", below, topic)
            if topic != f"{self._root}/{CLOUD}":
                raise LqdmError(f"{costmap} reads {topic}, not {self._root}/{CLOUD}: {cure}")
            method = self._get(costmap, "hazard_layer.combination_method", 1)
            is_layer_disabled = self._distro == "humble" and method != 1
            if is_layer_disabled:
                raise LqdmError(f"{costmap}'s combination_method disables hazard_layer: {cure}")
        if not self.guard_topics["cmd_vel_in"].endswith(UNGUARDED):
            raise LqdmError(f"{MONITOR} publishes past the guard: {cure}")

    @property
    def guard_topics(self) -> dict[str, str]:
        """The guard's input and output. Humble has no monitor, so there it takes Nav2's output."""
        topic = self._get(MONITOR, "cmd_vel_out_topic", "cmd_vel")
        if self._distro == "humble":
            topic = f"cmd_vel{UNGUARDED}"
        topic = posixpath.join(f"{self._root}/", topic)
        return {"cmd_vel_in": topic, "cmd_vel_out": topic.removesuffix(UNGUARDED)}

    @property
    def remappings(self) -> list[tuple[str, str]]:
        """The rules that put all commands behind the guard."""
        # Each names its node: a bare rule would cut the controller off from the smoother.
        topic = self.guard_topics["cmd_vel_in"]
        return [(publisher, topic) for publisher in DIRECT_PUBLISHERS[self._distro]]

    def parameters(self, node: str) -> dict[str, Any]:
        """Returns what the file gives one of the nodes that perception.launch.py starts."""
        found: dict[str, Any] = {}
        if self.is_graded:
            for name, value in NodeParameters(load(CONFIG / GRADED), node).values().items():
                found[name] = self._root + value if name.endswith("_topic") else value
        for name, value in self._stated(node).items():
            if name not in self.placeholders(node):
                is_number = name in ("robot_radius", "deceleration")
                found[name] = _magnitude(name, value) if is_number else value
        return found

    def placeholders(self, node: str) -> dict[str, str]:
        """Returns the values that the node would take from the file and cannot, by its names."""
        stated = {name: str(value) for name, value in self._stated(node).items()}
        return {name: text for name, text in stated.items() if PLACEHOLDER.search(text)}

    def _stated(self, node: str) -> dict[str, Any]:
        return {"hazard_node": self.frames, "guard_node": self._size_and_braking}.get(node, {})

    @property
    def is_graded(self) -> bool:
        return "graded_layer" in self._get(GLOBAL, "plugins", [])

    @property
    def frames(self) -> dict[str, str]:
        """The hazard node's frames."""
        bases = [self._get(node, "base_frame_id") for node in (MONITOR, "amcl")]
        costmap_base = self._get(LOCAL, "robot_base_frame", "base_link")
        # base_footprint is on the floor, and base_link may not be.
        on_floor = [frame for frame in bases if frame and "footprint" in frame]
        odometry = self._get(MONITOR, "odom_frame_id") or self._get("amcl", "odom_frame_id")
        return {
            "map_frame": odometry or self._get(LOCAL, "global_frame", "odom"),
            "floor_frame": on_floor[0] if on_floor else costmap_base,
            "global_frame": self._get(GLOBAL, "global_frame", "map"),
        }

    @property
    def _size_and_braking(self) -> dict[str, Any]:
        """The guard's parameters that the file states. Nav2's defaults describe no real robot."""
        found: dict[str, Any] = {}
        footprint = str(self._get(LOCAL, "footprint", ""))
        if footprint.strip("[] "):
            found["footprint"] = footprint
        elif radius := self._get(LOCAL, "robot_radius"):
            found["robot_radius"] = radius
        braking = self._get("velocity_smoother", "max_decel")
        if braking and isinstance(braking, list):
            braking = braking[0]  # of x, y and yaw
        if braking:
            found["deceleration"] = braking
        return found


def _magnitude(name: str, value: Any) -> float:
    try:
        return abs(float(value))
    except (TypeError, ValueError):
        raise LqdmError(
            f"Nav2's parameters give {name} as {value!r}, and it must be a number, such as 0.3"
        ) from None
