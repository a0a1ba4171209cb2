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
Names = tuple[str, ...]


def plain(value: Any) -> Any:
    """ROS has no empty list, so [""] stands for it."""
    return [item for item in value if item != ""] if isinstance(value, list) else value


def read_settings(
    path: Path | None, overrides: list[str], camera: str | None = None, namespace: str = ""
) -> tuple[MapSettings, CameraSettings]:
    """Each override is `name=value`, with the value in YAML.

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
            key: plain(value) for key, value in values.items() if not key.startswith(NODE_ONLY)
        }
        cameras = _take_cameras(values)
        return MapSettings.model_validate(values), _choose(cameras, camera)
    except yaml.YAMLError as error:
        raise LqdmError(f"cannot read the parameters: {error}") from error
    except ValidationError as error:
        raise LqdmError(f"bad parameters: {explain(error)}") from error


def _take_cameras(values: dict[str, Any]) -> dict[str, CameraSettings]:
    """The launch file sets `cameras`, so any prefix may be a camera's name."""
    listed = values.get("cameras")
    given: dict[str, dict[str, Any]] = (
        {str(n): {} for n in listed} if isinstance(listed, list) else {}
    )
    for key in list(values):
        prefix, _, name = key.rpartition(".")
        if name in CameraSettings.model_fields:
            given.setdefault(prefix, {})[name] = values.pop(key)
    common = given.get("", {})
    given[""] = {}
    return {name: CameraSettings.model_validate(own | common) for name, own in given.items()}


def _choose(cameras: dict[str, CameraSettings], name: str | None) -> CameraSettings:
    if name is not None:
        return cameras.get(name, cameras[""])
    # Whether a camera is optional makes no difference where it is the only one.
    alike = [camera.model_copy(update={"optional": False}) for camera in cameras.values()]
    if any(camera != alike[0] for camera in alike):
        names = ", ".join(filter(None, cameras))
        raise LqdmError(f"the parameters differ by camera ({names}): choose one with --camera")
    return cameras[""]


def _read_file(path: Path, namespace: str) -> dict[str, Any]:
    ours = {*MapSettings.model_fields, *CameraSettings.model_fields}
    found = []  # each section as the names in its path, and its parameters
    for node, section in sections(load(path)):
        parameters = flat(section)
        if node.endswith("*"):  # for every node, so some belong to others
            parameters = {k: v for k, v in parameters.items() if k.rpartition(".")[2] in ours}
        if node.endswith(("*", "hazard_node")):
            found.append((_names(node), parameters))
    if not found:
        raise LqdmError(f"{path} has nothing for the hazard node: {LAYOUT}")
    robot = _choose_robot(path, {names for names, values in found if values}, _names(namespace))
    return {k: v for names, own in found if robot[: len(names)] == names for k, v in own.items()}


def _names(path: str) -> Names:
    return tuple(name for name in path.split("/") if name not in ("", "*", "**", "hazard_node"))


def _choose_robot(path: Path, given: set[Names], wanted: Names) -> Names:
    """The hazard node's namespace that begins most like `wanted`."""
    robots = [a for a in sorted(given) if not any(b[: len(a)] == a != b for b in given)]
    shared = {r: sum(r[: n + 1] == wanted[: n + 1] for n in range(len(r))) for r in robots}
    best = [robot for robot in robots if shared[robot] == max(shared.values())]
    if len(best) > 1:
        listed = ", ".join("/" + "/".join(robot) for robot in best)
        raise LqdmError(
            f"{path} is for several hazard nodes ({listed}): choose one with --namespace"
        )
    return best[0] if best else ()
