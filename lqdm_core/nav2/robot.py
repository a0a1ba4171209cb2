"""What the launch files take from a Nav2 parameter file, so that nothing is stated twice."""

import posixpath
import re
from collections.abc import Callable
from typing import Any

import yaml

from lqdm_core.errors import LqdmError
from lqdm_core.nav2.parameters import CONFIG, COSTMAPS, GLOBAL, LOCAL, MONITOR, NodeParameters
from lqdm_core.ros_parameters import load

# By distribution: the nodes of Nav2's bringup that publish past the monitor, and their topics.
DIRECT_PUBLISHERS = {
    "humble": ("velocity_smoother:cmd_vel_smoothed", "behavior_server:cmd_vel"),
    "jazzy": ("docking_server:cmd_vel",),
    "kilted": ("docking_server:cmd_vel",),
    "lyrical": ("docking_server:cmd_vel", "following_server:cmd_vel"),
}
DISTROS = tuple(DIRECT_PUBLISHERS)
UNGUARDED = "_unguarded"  # the guard's input is named as its output, with this ending
CLOUD = "lqdm/hazard_cloud"
GRADED = "nav2_graded.yaml"
NAMESPACE_KEYWORD = "<robot_namespace>"  # Humble's and Jazzy's bringup fill it in
# What a vendor's own launch file or script fills in: <name>, ${name} or {{name}}.
PLACEHOLDER = re.compile(r"<[\w.-]+>|\$\{.*\}|\{\{.*\}\}")


def known_distro(name: str | None) -> str:
    """Rolling is taken for the newest release."""
    if name == "rolling":
        return DISTROS[-1]
    if name not in DISTROS:
        raise LqdmError(f"the ROS distribution is {name or 'not set'}: use {', '.join(DISTROS)}")
    return name


def unfilled(name: str, text: str) -> str:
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
        cure += f" --namespace {self._root}" * bool(self._root)
        for costmap in COSTMAPS:
            if "hazard_layer" not in self._get(costmap, "plugins", []):
                raise LqdmError(f"{costmap} has no hazard_layer: {cure}")
            # Before Kilted, a layer's relative topic resolves under the costmap's own namespace.
            below = costmap.partition("/")[0] if self._distro in ("humble", "jazzy") else ""
            topic = self._get(costmap, "hazard_layer.lqdm.topic", "")
            topic = posixpath.join(f"{self._root}/", below, topic)
            if topic != f"{self._root}/{CLOUD}":
                raise LqdmError(f"{costmap} reads {topic}, not {self._root}/{CLOUD}: {cure}")
            method = self._get(costmap, "hazard_layer.combination_method", 1)
            if self._distro == "humble" and method != 1:
                raise LqdmError(f"{costmap}'s combination_method disables hazard_layer: {cure}")
        if not self.guard_topics["cmd_vel_in"].endswith(UNGUARDED):
            raise LqdmError(f"{MONITOR} publishes past the guard: {cure}")

    @property
    def guard_topics(self) -> dict[str, str]:
        """Humble's bringup starts no monitor, so there the guard takes Nav2's own output."""
        topic = self._get(MONITOR, "cmd_vel_out_topic", "cmd_vel")
        if self._distro == "humble":
            topic = f"cmd_vel{UNGUARDED}"
        topic = posixpath.join(f"{self._root}/", topic)
        return {"cmd_vel_in": topic, "cmd_vel_out": topic.removesuffix(UNGUARDED)}

    @property
    def remappings(self) -> list[tuple[str, str]]:
        """Each names its node: a bare rule would cut the controller off from the smoother."""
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
                found[name] = abs(float(value)) if is_number else value
        return found

    def placeholders(self, node: str) -> dict[str, str]:
        """Returns the values that the node would take from the file and cannot, by its names."""
        stated = {name: str(value) for name, value in self._stated(node).items()}
        return {name: text for name, text in stated.items() if PLACEHOLDER.search(text)}

    def _stated(self, node: str) -> dict[str, Any]:
        return {"hazard_node": self.frames, "guard_node": self._guard}.get(node, {})

    @property
    def is_graded(self) -> bool:
        return "graded_layer" in self._get(GLOBAL, "plugins", [])

    @property
    def frames(self) -> dict[str, str]:
        """The hazard node's. base_footprint is on the floor, and base_link may not be."""
        bases = [self._get(node, "base_frame_id") for node in (MONITOR, "amcl")]
        bases = [*filter(None, bases), self._get(LOCAL, "robot_base_frame", "base_link")]
        odometry = self._get(MONITOR, "odom_frame_id") or self._get("amcl", "odom_frame_id")
        return {
            "map_frame": odometry or self._get(LOCAL, "global_frame", "odom"),
            "floor_frame": next((frame for frame in bases if "footprint" in frame), bases[-1]),
            "global_frame": self._get(GLOBAL, "global_frame", "map"),
        }

    @property
    def _guard(self) -> dict[str, Any]:
        """Only what the file states: Nav2's own defaults describe no real robot."""
        found: dict[str, Any] = {}
        if (footprint := str(self._get(LOCAL, "footprint", ""))).strip("[] "):
            found["footprint"] = footprint
        elif radius := self._get(LOCAL, "robot_radius"):
            found["robot_radius"] = radius
        limits = self._get("velocity_smoother", "max_decel")
        if braking := limits[0] if limits and isinstance(limits, list) else limits:
            found["deceleration"] = braking
        return found
