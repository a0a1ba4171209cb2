"""Finds a node's parameters in a ROS parameter file, however the file nests or dots their names."""

from pathlib import Path
from typing import Any

from lqdm_core.errors import LqdmError
from lqdm_core.ros_parameters import flat, sections

CONFIG = Path(__file__).with_name("config")
LOCAL = "local_costmap/local_costmap"
GLOBAL = "global_costmap/global_costmap"
COSTMAPS = (LOCAL, GLOBAL)
MONITOR = "collision_monitor"


class NodeParameters:
    """A node's own section of a file, on top of what the file gives to every node."""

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
