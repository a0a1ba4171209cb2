"""The hazard node's settings from a ROS parameter file, read without ROS."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from lqdm_core.errors import LqdmError
from lqdm_core.settings import CameraSettings, MapSettings
from lqdm_core.validation import explain

NODE_ONLY = ("use_sim_time", "autostart", "map_topic", "save_map", "qos_overrides")
LAYOUT = "parameters go under '/**/hazard_node:' and then 'ros__parameters:', with two underscores"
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
    common, given[""] = given.get("", {}), {}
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
    sections = []  # each as the names in its path, and its parameters
    for node, parameters in _sections(path, yaml.safe_load(path.read_bytes()), ""):
        if node.endswith("*"):  # for every node, so some belong to others
            parameters = {k: v for k, v in parameters.items() if k.rpartition(".")[2] in ours}
        if node.endswith(("*", "hazard_node")):
            sections.append((_names(node), parameters))
    if not sections:
        raise LqdmError(f"{path} has nothing for the hazard node: {LAYOUT}")
    robot = _choose_robot(path, {names for names, values in sections if values}, _names(namespace))
    return {k: v for names, own in sections if robot[: len(names)] == names for k, v in own.items()}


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


def _sections(path: Path, content: Any, node: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each node's name, and its parameters."""
    if not isinstance(content, dict):
        if content is not None:
            where = (
                f"'{node}' is outside any ros__parameters" if node else "it is no parameter file"
            )
            raise LqdmError(f"{path}: {where}: {LAYOUT}")
        return
    for key, child in content.items():
        if key != "ros__parameters":
            yield from _sections(path, child, f"{node}/{key}" if node else str(key))
        elif not node:
            raise LqdmError(f"{path}: ros__parameters has no node's name above it: {LAYOUT}")
        elif isinstance(child, dict | None):
            yield node, _flat(child or {})
        else:
            raise LqdmError(f"{path}: '{child}' is not 'name: value', with a space after the colon")


def _flat(parameters: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    """ROS reads nested keys as dotted names."""
    flat: dict[str, Any] = {}
    for key, value in parameters.items():
        flat |= (
            _flat(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {f"{prefix}{key}": value}
        )
    return flat
