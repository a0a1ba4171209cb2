"""The hazard node's settings from a ROS parameter file, read without ROS."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from lqdm_core.errors import LqdmError
from lqdm_core.ros_parameters import LAYOUT, flat, load, sections
from lqdm_core.settings import CameraSettings, MapSettings
from lqdm_core.validation import explain

NODE_ONLY = ("use_sim_time", "autostart", "map_topic", "save_map", "qos_overrides")
NamespaceParts = tuple[str, ...]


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
