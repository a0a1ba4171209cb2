"""Adds this package to a user's Nav2 parameters. The values come from config/nav2*.yaml."""

from pathlib import Path
from typing import Any

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.ros_parameters import load
from lqdm_core.tools.nav2.document import Document
from lqdm_core.tools.nav2.robot import (
    BEFORE_KILTED,
    CLOUD,
    CONFIG,
    COSTMAPS,
    GLOBAL,
    GRADED,
    LOCAL,
    MONITOR,
    NAMESPACE_KEYWORD,
    PLACEHOLDER,
    UNGUARDED,
    Nav2Robot,
    NodeParameters,
    placeholder_advice,
)

NAVIGATOR = "bt_navigator"
CONTROLLER = "controller_server"
OVERLAYS = {
    "humble": "nav2_humble.yaml",
    "kilted": "nav2_kilted.yaml",
    "lyrical": "nav2_kilted.yaml",
}
DEFAULT_LAYERS = {
    "static_layer": "nav2_costmap_2d::StaticLayer",
    "obstacle_layer": "nav2_costmap_2d::ObstacleLayer",
    "inflation_layer": "nav2_costmap_2d::InflationLayer",
}
# By node and parameter: what our trees call for. Nav2's defaults have them all.
TREE_NEEDS = {
    (CONTROLLER, "controller_plugins"): ("FollowPath",),
    ("planner_server", "planner_plugins"): ("GridBased",),
    ("behavior_server", "behavior_plugins"): ("backup", "drive_on_heading", "wait"),
}
OUR_TREES_ADD = (
    "Ours backs away and looks again instead of spinning, so that a mopped spill clears, and it "
    "waits out a dead camera. See docs/nav2.md"
)


class Nav2Edit:
    """After `apply`, `document` has the result and the changes, and `notes` what was left alone."""

    def __init__(self, paths: list[Path], distro: str, namespace: str | None, graded: bool) -> None:
        self.document = Document(paths)
        self.notes: list[str] = []
        self._distro = distro
        self._graded = graded
        files = ("nav2.yaml", OVERLAYS.get(distro), GRADED)
        self._shipped_files = [load(CONFIG / name) for name in files if name]
        self._prefix = self._topic_prefix(namespace)

    def apply(self) -> None:
        for costmap in COSTMAPS:
            self._add_layer(costmap, "hazard_layer", "so that Nav2 plans round spills and glass")
            if self._graded:
                self._add_layer(
                    costmap, "graded_layer", "so that a spill may be crossed, at a cost"
                )
        self._edit_monitor()
        self._forbid_blind_reversing()
        self._set_trees()
        self._note_assumptions()

    def _note_assumptions(self) -> None:
        if repeated := self.document.repeated_keys:
            self.notes.append(
                f"These keys were repeated: {', '.join(repeated)}. As in ROS, their blocks were "
                "joined, and the last value counts"
            )
        robot = Nav2Robot(self.document.content, self._distro)
        placeholders = robot.placeholders("hazard_node") | robot.placeholders("guard_node")
        for name, topic in robot.guard_topics.items():
            if PLACEHOLDER.search(topic):
                placeholders[name] = topic
        self.notes += [placeholder_advice(name, text) for name, text in placeholders.items()]
        braking = self.document.node("velocity_smoother").get("max_decel")
        if braking and "deceleration" not in placeholders:
            self.notes.append(
                f"The guard takes the base to brake as max_decel says: {braking}. "
                "If it cannot, lower that"
            )
        floor = robot.frames["floor_frame"]
        if "footprint" not in floor:
            self.notes.append(
                f"{floor} is taken to be at floor level. If it is not, set floor_frame"
            )

    def _shipped(self, node: str, prefix: str) -> dict[str, Any]:
        """Returns the node's values under `prefix` in our own config files, by dotted name."""
        found = (NodeParameters(file, node).values(prefix) for file in self._shipped_files)
        return {name: value for values in found for name, value in values.items()}

    def _topic_prefix(self, namespace: str | None) -> str:
        """Returns what goes before lqdm/ in a costmap's topics."""
        if namespace is not None:
            return f"/{namespace.strip('/')}".rstrip("/") + "/"
        present = str(self.document.node(LOCAL).get("hazard_layer.lqdm.topic"))
        if present.endswith(f"/{CLOUD}"):
            return present.removesuffix(CLOUD)
        if self._distro not in BEFORE_KILTED:
            return ""  # resolves in whichever namespace the robot is launched
        return f"{NAMESPACE_KEYWORD}/" if NAMESPACE_KEYWORD in str(self.document.content) else "/"

    def _add_block(self, node: str, block: str, why: str) -> None:
        """Adds a shipped block. The user's tuning stays, but for its topics and its method."""
        values = self._shipped(node, f"{block}.")
        present = self.document.node(node).values()
        for name, value in values.items():
            if name.endswith((".plugin", ".type", ".observation_sources")):
                if present.get(name, value) != value:
                    raise LqdmError(f"{node} has a {block} of its own: give it another name")
            elif str(value).startswith("/lqdm/"):
                values[name] = self._prefix + value.removeprefix("/")
        self.document.add_block(node, block, values, why)
        for name, value in values.items():
            if name.endswith(("topic", ".combination_method")):
                self.document.set(node, name, value, why)

    def _add_layer(self, node: str, layer: str, why: str) -> None:
        costmap = self.document.node(node)
        if costmap.section is None:
            raise LqdmError(
                f"there are no ros__parameters for {node}. If they are in another file, give all "
                "of Nav2's files together: lqdm nav2 controller.yaml planner.yaml --out all.yaml"
            )
        layers = costmap.names("plugins", tuple(DEFAULT_LAYERS))
        if layers == list(DEFAULT_LAYERS):  # Nav2 knows their types only while the list is this one
            for name, plugin in DEFAULT_LAYERS.items():
                self.document.add_block(node, name, {f"{name}.plugin": plugin}, why)
        place = _before_inflation(costmap, layers)
        if layer not in layers:
            layers.insert(place, layer)
        self._add_block(node, layer, why)
        self.document.set(node, "plugins", layers, why)
        self._order_layers(node, layer)

    def _order_layers(self, node: str, ours: str) -> None:
        """Puts ours before inflation, and after any layer that overwrites the costs before it."""
        costmap = self.document.node(node)
        layers = costmap.names("plugins")
        place = _before_inflation(costmap, layers)
        if place < layers.index(ours):
            layers.remove(ours)
            layers.insert(place, ours)
            self.document.set(node, "plugins", layers, f"so that {ours} is inflated")
        for later in layers[layers.index(ours) + 1 :]:
            if _overwrites(costmap, later):
                layers.remove(later)
                layers.insert(layers.index(ours), later)
                why = f"since {later} would erase the hazards where it stood"
                self.document.set(node, "plugins", layers, why)

    def _edit_monitor(self) -> None:
        monitor = self.document.node(MONITOR)
        if monitor.section is None:
            if self._distro == "humble":
                self.notes.append(
                    "Humble's bringup has no collision monitor, so navigation.launch.py sends "
                    "Nav2's commands straight to the guard"
                )
                return
            frames = Nav2Robot(self.document.content, self._distro).frames
            why = "since Nav2's bringup starts one"
            self.document.set(MONITOR, "base_frame_id", frames["floor_frame"], why)
            self.document.set(MONITOR, "odom_frame_id", frames["map_frame"], why)
        self._send_monitor_to_guard()
        self._give_monitor_hazards(monitor)

    def _send_monitor_to_guard(self) -> None:
        topic = str(self.document.node(MONITOR).get("cmd_vel_out_topic", "cmd_vel"))
        # On Humble the guard publishes cmd_vel, and a monitor with another output comes after it.
        comes_after_guard = self._distro == "humble" and topic.strip("/") != "cmd_vel"
        if not (comes_after_guard or topic.endswith(UNGUARDED)):
            why = f"so that commands pass the guard, which publishes {topic}"
            self.document.set(MONITOR, "cmd_vel_out_topic", topic + UNGUARDED, why)

    def _give_monitor_hazards(self, monitor: NodeParameters) -> None:
        """Adds our source and polygon, if the hazards can be kept out of every stop polygon."""
        polygons = monitor.names("polygons")
        sources = monitor.names("observation_sources")
        their_sources = [source for source in sources if source != "lqdm"]
        can_leave_out_hazards = self._distro != "humble" and bool(their_sources)
        for polygon in polygons:
            if monitor.get(f"{polygon}.action_type") != "stop":
                continue
            why = f"since hazards in {polygon} would forbid backing away too"
            if not can_leave_out_hazards:
                self.notes.append(f"{MONITOR} does not get the hazards, {why}. The guard has them")
                return
            if monitor.get(f"{polygon}.sources_names") is None:
                self.document.set(MONITOR, f"{polygon}.sources_names", their_sources, why)
        why = "so that it slows before a hazard"
        self._add_block(MONITOR, "lqdm", why)
        self.document.set(MONITOR, "observation_sources", _joined(sources, ["lqdm"]), why)
        self._add_block(MONITOR, "HazardApproach", why)
        self.document.set(MONITOR, "polygons", _joined(polygons, ["HazardApproach"]), why)

    def _forbid_blind_reversing(self) -> None:
        """Stops MPPI from reversing, alone or in a rotation shim, unless paths lead backwards."""
        server = self.document.node(CONTROLLER)
        (slowest,) = self._shipped(CONTROLLER, "FollowPath.vx_min").values()
        for name, plugin in server.values().items():
            if not str(plugin).endswith("MPPIController"):
                continue
            owner = name.rpartition(".")[0]
            if owner.partition(".")[0] not in server.names("controller_plugins", ("FollowPath",)):
                continue
            if need := self._need_to_reverse(str(server.get(f"{owner}.motion_model"))):
                self.notes.append(
                    f"{owner}.vx_min stays, and must be negative, since {need}. Over floor that no "
                    "camera has seen, the guard holds the robot to its creep_speed"
                )
            else:
                why = "so that MPPI does not reverse over floor that no camera has seen"
                self.document.set(CONTROLLER, f"{owner}.vx_min", slowest, why)

    def _need_to_reverse(self, motion_model: str) -> str | None:
        """Returns the reason why the controller must be able to drive backwards, if it must."""
        if "ackermann" in motion_model.lower():
            return "a car-like robot reverses to turn"
        server = self.document.node("planner_server")
        for planner in server.names("planner_plugins", ("GridBased",)):
            plugin = str(server.get(f"{planner}.plugin"))
            search = server.get(f"{planner}.motion_model_for_search")
            hybrid_reverses = plugin.endswith("Hybrid") and search == "REEDS_SHEPP"
            expands_backwards = server.get(f"{planner}.allow_reverse_expansion")
            lattice_reverses = plugin.endswith("Lattice") and expands_backwards
            if hybrid_reverses or lattice_reverses:
                return f"the planner {planner} plans stretches in reverse"
        return None

    def _set_trees(self) -> None:
        navigator = self.document.node(NAVIGATOR)
        if obstacle := self._why_our_trees_cannot_run():
            self.notes.append(f"The behaviour trees stay, since {obstacle}. {OUR_TREES_ADD}")
            return
        why = "so that it looks again when blocked, and waits out a dead camera"
        for name, tree in self._shipped(NAVIGATOR, "default_nav").items():
            present = str(navigator.get(name, ""))
            is_stock = "nav2_bt_navigator" in present and present.endswith(
                ("pose_w_replanning_and_recovery.xml", "poses_w_replanning_and_recovery.xml")
            )
            is_ours = present.startswith(tree.rpartition("/")[0])
            if not present or is_stock or is_ours:
                self.document.set(NAVIGATOR, name, tree, why)
            else:
                self.notes.append(f"Your own {name} stays. {OUR_TREES_ADD}")
        # On Humble this list replaces the built-in one, and older files lack some of its nodes.
        listed = navigator.names("plugin_lib_names") if self._distro == "humble" else []
        if listed:
            needed = self._shipped(NAVIGATOR, "plugin_lib_names")["plugin_lib_names"]
            self.document.set(NAVIGATOR, "plugin_lib_names", _joined(listed, needed), why)

    def _why_our_trees_cannot_run(self) -> str | None:
        for (node, key), needed in TREE_NEEDS.items():
            listed = self.document.node(node).names(key, needed)
            if missing := [name for name in needed if name not in listed]:
                return f"{key} lacks {' and '.join(missing)}"
        for key in ("goal_checker_plugins", "progress_checker_plugins", "path_handler_plugins"):
            if len(self.document.node(CONTROLLER).names(key)) > 1:
                return f"ours do not choose among several {key}"
        return None


def _joined(names: list[str], more: list[str]) -> list[str]:
    """Returns both lists in order, with no name twice."""
    return list(dict.fromkeys(names + more))


def _before_inflation(costmap: NodeParameters, layers: list[str]) -> int:
    """Returns the last inflation layer's place in the list. Its type tells, and not its name."""
    types = [str(costmap.get(f"{layer}.plugin")).lower() for layer in layers]
    if places := [index for index, plugin in enumerate(types) if "inflation" in plugin]:
        return places[-1]
    if costmap.node == GLOBAL or any("container" in plugin for plugin in types):
        raise LqdmError(
            f"{costmap.node} lists no inflation layer among its plugins, so paths would graze "
            "hazards. Add one"
        )
    return len(layers)


def _overwrites(costmap: NodeParameters, layer: str) -> bool:
    """Returns whether the layer replaces the costs of those before it."""
    if str(costmap.get(f"{layer}.plugin")).endswith("StaticLayer"):
        return not costmap.get("use_maximum")  # Nav2 ignores one inside the layer's own block
    return bool(costmap.get(f"{layer}.combination_method") == 0)
