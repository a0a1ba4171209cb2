"""Finds a node's parameters in a ROS parameter file, however the file nests or dots their names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from lqdm_core.errors import LqdmError

CONFIG = Path(__file__).with_name("config")
COSTMAPS = LOCAL, GLOBAL = "local_costmap/local_costmap", "global_costmap/global_costmap"
MONITOR = "collision_monitor"


def load(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise LqdmError(f"cannot read {path}: {error}") from error


def sections(content: Any, node: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each node's name, as in /robot1/amcl or /**, and its ros__parameters."""
    for key, child in content.items() if isinstance(content, dict) else ():
        if key != "ros__parameters":
            yield from sections(child, f"{node}/{str(key).strip('/')}")
        elif isinstance(child, dict):
            yield node, child


def leaves(mapping: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Each parameter's dotted name, the mapping that holds it, and its key there."""
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", mapping, key


class NodeParameters:
    """A node's own section of a file, on top of what the file gives to every node."""

    def __init__(self, content: Any, node: str) -> None:
        self.node, found = node, list(sections(content))
        own = [(name, section) for name, section in found if name.endswith(f"/{node}")]
        if len(own) > 1:
            names = " and ".join(name for name, _ in own)
            raise LqdmError(f"{node} is set in several places ({names}): keep one to a file")
        self.section = own[0][1] if own else None
        self._common = [section for name, section in found if name.endswith("*")]

    def values(self, prefix: str = "") -> dict[str, Any]:
        """By dotted name. With a prefix, only the names under it."""
        found = (
            leaf for section in (*self._common, self.section or {}) for leaf in leaves(section)
        )
        return {name: holder[key] for name, holder, key in found if name.startswith(prefix)}

    def get(self, name: str, default: Any = None) -> Any:
        return self.values(name).get(name, default)

    def names(self, name: str, default: tuple[str, ...] = ()) -> list[str]:
        """A parameter that lists plugins, polygons or sources."""
        value = self.get(name, list(default))
        if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
            raise LqdmError(f"{self.node}: {name} is {value!r}, and must be a list of names")
        return list(value)
