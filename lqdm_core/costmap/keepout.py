"""The hazards as a mask for Nav2's KeepoutFilter, which needs one of the static map's own size."""

from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.costmap.grids import Costs, on_other_grid
from lqdm_core.geometry.grid import UNKNOWN, Grid
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.limits import MAX_MAP_CELLS


class KeepoutMask:
    def __init__(self, static_map: Any) -> None:
        """Of a `nav_msgs/OccupancyGrid`."""
        self.frame, self._info = static_map.header.frame_id, static_map.info
        self._sent: dict[int, int] | None = None
        self.problem: str | None = None
        info = self._info
        if not (0 < info.width * info.height <= MAX_MAP_CELLS and info.resolution > 0):
            self.problem = (
                f"no keepout mask: the map is {info.width} x {info.height} cells of "
                f"{info.resolution:g} m, and the limit is {MAX_MAP_CELLS:,} cells"
            )

    def update(self, costs: Costs, resolution: float, map_from_memory: Array | None) -> Grid | None:
        """Only on a change: Nav2 logs a warning and redraws its whole costmap for each."""
        if self.problem:
            return None
        info, marks = self._info, self._sent or {}
        shape, origin = (info.height, info.width), (info.origin.position.x, info.origin.position.y)
        if map_from_memory is not None:
            # Like Nav2, this ignores any rotation of the map's origin.
            grid_from_memory = planar_pose(-origin[0], -origin[1]) @ map_from_memory
            marks = on_other_grid(costs, resolution, grid_from_memory, shape, info.resolution)
        if marks == self._sent:
            return None
        self._sent, data = marks, np.full(shape, UNKNOWN, np.int8)
        data.flat[list(marks)] = list(marks.values())
        return Grid(data, origin, info.resolution)
