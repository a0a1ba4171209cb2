"""The hazard map's settings, and how a ROS parameter file gives them without ROS.

The node declares its parameters from these.
"""

import re
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, ValidationError, field_validator, model_validator

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import MAX_GRID_SIDE
from lqdm_core.common.ros_parameters import LAYOUT, flat, load, sections
from lqdm_core.common.validation import Strict, explain
from lqdm_core.geometry.grid import LETHAL

HAZARD_LAYERS = ("liquid", "glass")
LAYERS = (*HAZARD_LAYERS, "floor")

# The hazard node's parameters that are no settings of the map.
NODE_ONLY = ("use_sim_time", "autostart", "map_topic", "save_map", "qos_overrides")
NamespaceParts = tuple[str, ...]


class CameraSettings(Strict):
    camera_frame: str = Field("", description="Use this frame instead of the images' own")
    frame_is_optical: bool = Field(True, description="False for a body frame: x forward, z up")
    rectified: bool | Literal["auto"] = Field(
        "auto", description="The images are rectified: use P, not K and D. auto finds out"
    )
    trust_calibration: bool = Field(
        False, description="Use a calibration that is off centre, or unlike the images in shape"
    )
    self_calibrate: bool = Field(True, description="Correct the mounting and stamps while driving")
    optional: bool = Field(False, description="The cloud goes on while this camera is down")


class MapSettings(Strict):
    map_frame: str = Field("odom", min_length=1, description="The odometry frame, and the grids'")
    floor_frame: str = Field("base_footprint", min_length=1, description="The floor is its z = 0")
    floor_frame_height: float = Field(
        0.0, ge=-2, le=2, description="Of floor_frame above the floor, m"
    )
    global_frame: str = Field("map", description="Hazards stay put in it, once TF has it")
    site: str = Field("", description="Names the current site; '' goes by the static map")
    guarded: bool = Field(False, description="A guard keeps the robot off a dead camera's floor")
    cameras: list[str] = Field([], description="Camera names; each is a prefix to its topics")
    resolution: float = Field(0.05, ge=0.01, le=0.5, description="Side of a cell, m")
    max_range: float = Field(4.0, ge=0.3, le=20, description="Farthest floor that is used, m")
    window_size: float = Field(12.0, ge=1, le=200, description="Side of the published grids, m")
    stale_after: float = Field(3.0, ge=0.1, le=60, description="Older input stops the cloud, s")
    pose_wait: float = Field(1.0, ge=0, le=10, description="How long a mask waits for its TF, s")
    clear_after: float = Field(3.0, ge=0.1, le=600, description="Clean floor clears a hazard, s")
    expire_after: float = Field(600.0, ge=1, le=1e7, description="A far, unseen spill expires, s")
    max_cells: int = Field(2_000_000, ge=100, le=20_000_000, description="Kept per layer and site")
    wet_trail_for: float = Field(
        0.0, ge=0, le=3600, description="Floor that the robot drove over is expected to be wet, s"
    )
    min_area: float = Field(0.0075, ge=0, le=1, description="A smaller spill is a speck, m2")
    clean_for: float = Field(30.0, ge=1, le=100, description="Floor stays in clean_floor, s")
    margin: float = Field(0.0, ge=0, le=1, description="Hazards are grown by this, m")
    spill_margin: float = Field(
        0.08, ge=0, le=1, description="Spills are grown by at least this, to cover their drops, m"
    )
    default_cost: int = Field(LETHAL, ge=1, le=LETHAL, description="Cost of a class not listed")
    class_costs: list[str] = Field([], description="'name:cost', from 0 (ignored) to 100 (lethal)")
    container_classes: list[str] = Field(
        ["things"], description="Glass classes that hold liquid instead of standing on the floor"
    )
    floor_classes: list[str] = Field(
        ["floor"], description="Of the floor mask. If it has none of these, all but 0 are floor"
    )

    @field_validator("cameras")
    @classmethod
    def _are_topic_names(cls, names: list[str]) -> list[str]:
        if len(set(names)) < len(names) or not all(
            re.fullmatch(r"[A-Za-z]\w*", n, re.A) for n in names
        ):
            raise ValueError("names must differ, and be letters, digits and underscores")
        return names

    @field_validator("class_costs")
    @classmethod
    def _are_costs(cls, entries: list[str]) -> list[str]:
        for entry in entries:
            if not re.fullmatch(r".+: *(100|[0-9]{1,2})", entry):
                raise ValueError(f"'{entry}' is not 'name:cost' with a cost from 0 to 100")
        return entries

    @model_validator(mode="after")
    def _grids_are_bounded(self) -> "MapSettings":
        for name, cells in (("window_size", MAX_GRID_SIDE), ("max_range", MAX_GRID_SIDE // 4)):
            if getattr(self, name) / self.resolution > cells:
                raise ValueError(f"{name} / resolution is over the limit of {cells} cells")
        return self

    @property
    def min_cells(self) -> int:
        """The fewest cells of a spill."""
        return int(self.min_area / self.resolution**2 + 1e-6)

    def margin_of(self, layer: str) -> float:
        return max(self.margin, self.spill_margin) if layer == "liquid" else self.margin

    def unknown_classes(self, models: list[dict[int, str]]) -> list[str]:
        """Returns a warning for each setting that names a class which no model has."""
        known = sorted({name.lower() for names in models for i, name in names.items() if i})
        usual = MapSettings.model_fields["container_classes"].default
        given = {
            "class_costs": [entry.rpartition(":")[0].strip() for entry in self.class_costs],
            "container_classes": [name for name in self.container_classes if name not in usual],
        }
        return [
            f"{setting}: no model has the class '{name}', only {', '.join(known)}"
            for setting, names in given.items()
            for name in names
            if known and name.lower() not in known
        ]

    def cheap_doubt(self, liquid_classes: dict[int, str]) -> str | None:
        """Returns a warning if a spill of unsure kind costs less than one of the model's kinds."""
        names = [name for class_id, name in liquid_classes.items() if class_id]
        costliest = max(names, key=self.cost_of, default="liquid")
        if "liquid" not in names or self.cost_of(costliest) <= self.cost_of("liquid"):
            return None
        return (
            f"class_costs: 'liquid' is of unsure kind, so it should cost as much as '{costliest}'"
        )

    def cost_of(self, class_name: str) -> int:
        entries = (entry.rpartition(":") for entry in self.class_costs)
        costs = {name.strip().lower(): int(cost) for name, _, cost in entries}
        return costs.get(class_name.lower(), self.default_cost)


def without_blanks(value: Any) -> Any:
    """Returns a parameter's value, with [""] as the empty list that ROS cannot express."""
    return [item for item in value if item != ""] if isinstance(value, list) else value


def read_settings(
    path: Path | None, overrides: list[str], camera: str | None = None, namespace: str = ""
) -> tuple[MapSettings, CameraSettings]:
    """Returns the map's settings and one camera's. An override is `name=value`, in YAML.
    `camera` chooses among several, whose parameters have their names as a prefix.
    `namespace` chooses among several robots. A topic of the robot's will do.
    """
    try:
        values = _read_file(path, namespace) if path else {}
        for override in overrides:
            name, equals, text = override.partition("=")
            if not equals:
                raise LqdmError(f"'{override}' is not NAME=VALUE")
            values[name.rstrip(":")] = yaml.safe_load(text)
        values = {
            key: without_blanks(value)
            for key, value in values.items()
            if not key.startswith(NODE_ONLY)
        }
        cameras = _take_cameras(values)
        return MapSettings.model_validate(values), _choose_camera(cameras, camera)
    except yaml.YAMLError as error:
        raise LqdmError(f"cannot read the parameters: {error}") from error
    except ValidationError as error:
        raise LqdmError(f"bad parameters: {explain(error)}") from error


def _take_cameras(values: dict[str, Any]) -> dict[str, CameraSettings]:
    """Returns the settings by camera, and by '' for any other. It takes them out of `values`."""
    given: dict[str, dict[str, Any]] = {}
    if isinstance(values.get("cameras"), list):
        given = {str(name): {} for name in values["cameras"]}
    for key in list(values):
        # The launch file sets `cameras`, so any prefix may be a camera's name.
        prefix, _, name = key.rpartition(".")
        if name in CameraSettings.model_fields:
            given.setdefault(prefix, {})[name] = values.pop(key)
    common = given.get("", {})
    given[""] = {}
    return {name: CameraSettings.model_validate(own | common) for name, own in given.items()}


def _choose_camera(cameras: dict[str, CameraSettings], name: str | None) -> CameraSettings:
    if name is not None:
        return cameras.get(name, cameras[""])
    # Whether a camera is optional makes no difference where it is the only one.
    alike = [camera.model_copy(update={"optional": False}) for camera in cameras.values()]
    if any(camera != alike[0] for camera in alike):
        names = ", ".join(filter(None, cameras))
        raise LqdmError(f"the parameters differ by camera ({names}): choose one with --camera")
    return cameras[""]


def _read_file(path: Path, namespace: str) -> dict[str, Any]:
    """Returns the values that one robot's hazard node would get, by dotted name."""
    ours = {*MapSettings.model_fields, *CameraSettings.model_fields}
    found = []  # each section's namespace and parameters
    for node, section in sections(load(path)):
        parameters = flat(section)
        if node.endswith("*"):  # for every node, so some belong to others
            parameters = {k: v for k, v in parameters.items() if k.rpartition(".")[2] in ours}
        if node.endswith(("*", "hazard_node")):
            found.append((_namespace_parts(node), parameters))
    if not found:
        raise LqdmError(f"{path} has nothing for the hazard node: {LAYOUT}")
    namespaces = {parts for parts, parameters in found if parameters}
    robot = _choose_robot(path, namespaces, _namespace_parts(namespace))
    values: dict[str, Any] = {}
    for parts, parameters in found:
        if _is_within(robot, parts):
            values |= parameters
    return values


def _namespace_parts(path: str) -> NamespaceParts:
    return tuple(name for name in path.split("/") if name not in ("", "*", "**", "hazard_node"))


def _is_within(inner: NamespaceParts, outer: NamespaceParts) -> bool:
    return inner[: len(outer)] == outer


def _shared_depth(one: NamespaceParts, other: NamespaceParts) -> int:
    return max(depth for depth in range(len(one) + 1) if _is_within(other, one[:depth]))


def _choose_robot(path: Path, given: set[NamespaceParts], wanted: NamespaceParts) -> NamespaceParts:
    """Returns the innermost of the `given` namespaces that begins most like `wanted`."""
    robots = [
        parts
        for parts in sorted(given)
        if not any(_is_within(other, parts) for other in given - {parts})
    ]
    shared = {robot: _shared_depth(robot, wanted) for robot in robots}
    best = [robot for robot in robots if shared[robot] == max(shared.values())]
    if len(best) > 1:
        listed = ", ".join("/" + "/".join(robot) for robot in best)
        raise LqdmError(
            f"{path} is for several hazard nodes ({listed}): choose one with --namespace"
        )
    return best[0] if best else ()
