"""The hazard node's settings from a ROS parameter file, read without ROS."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from lqdm_core.errors import LqdmError
from lqdm_core.mapping.settings import CameraSettings, MapSettings
from lqdm_core.validation import explain

NODE_ONLY = ("use_sim_time", "autostart", "map_topic", "qos_overrides")


def plain(value: Any) -> Any:
    """ROS has no empty list, so [""] stands for it."""
    return [item for item in value if item != ""] if isinstance(value, list) else value


def read_settings(path: Path | None, overrides: list[str]) -> tuple[MapSettings, CameraSettings]:
    """Each override is `name=value`, with the value in YAML."""
    values: dict[str, Any] = {}
    try:
        if path:
            values = _hazard_parameters(yaml.safe_load(path.read_bytes()), "")
        for name, _, text in (override.partition("=") for override in overrides):
            values[name.rstrip(":")] = yaml.safe_load(text)
        values = {
            name: plain(value) for name, value in values.items() if not name.startswith(NODE_ONLY)
        }
        camera = {name: values.pop(name) for name in CameraSettings.model_fields if name in values}
        return MapSettings.model_validate(values), CameraSettings.model_validate(camera)
    except yaml.YAMLError as error:
        raise LqdmError(f"cannot read the parameters: {error}") from error
    except ValidationError as error:
        raise LqdmError(f"bad parameters: {explain(error)}") from error


def _hazard_parameters(node: Any, name: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, child in node.items() if isinstance(node, dict) else ():
        if key != "ros__parameters":
            found |= _hazard_parameters(child, str(key))
        elif name.endswith("hazard_node"):
            found |= child or {}
        elif name.endswith("*"):  # for every node, so some belong to others
            ours = {*MapSettings.model_fields, *CameraSettings.model_fields}
            found |= {key: value for key, value in (child or {}).items() if key in ours}
    return found
