"""Finds a node's parameters in a ROS parameter file, however the file nests or dots their names."""

from pathlib import Path
from typing import Any

from lqdm_core.errors import LqdmError
from lqdm_core.ros_parameters import flat, sections

CONFIG = Path(__file__).with_name("config")
COSTMAPS = LOCAL, GLOBAL = "local_costmap/local_costmap", "global_costmap/global_costmap"
MONITOR = "collision_monitor"


class NodeParameters:
    """A node's own section of a file, on top of what the file gives to every node."""

    def __init__(self, content: Any, node: str) -> None:
        self.node = node
        found = list(sections(content))
        own = [(name, section) for name, section in found if name.endswith(f"/{node}")]
        if len(names := dict(own)) > 1:
            places = " and ".join(names)
            raise LqdmError(f"{node} is set in several places ({places}): keep one to a file")
        self.section = own[-1][1] if own else None
        common = [(name, section) for name, section in found if name.endswith("*")]
        self._sections = [section for _, section in common + own]

    def values(self, prefix: str = "") -> dict[str, Any]:
        """Returns the values by dotted name. With a prefix, only the names under it."""
        found = (item for section in self._sections for item in flat(section).items())
        return {name: value for name, value in found if name.startswith(prefix)}

    def get(self, name: str, default: Any = None) -> Any:
        return self.values(name).get(name, default)

    def names(self, name: str, default: tuple[str, ...] = ()) -> list[str]:
        """A parameter that lists plugins, polygons or sources."""
        value = self.get(name, list(default))
        if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
            raise LqdmError(f"{self.node}: {name} is {value!r}, and must be a list of names")
        return list(value)
