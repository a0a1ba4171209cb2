"""The hazards as a mask for Nav2's KeepoutFilter, which needs one of the static map's own size."""

from array import array
from typing import Any

import numpy as np
from nav_msgs.msg import OccupancyGrid

from lqdm_core.costmap import grids
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.limits import MAX_MAP_CELLS
from lqdm_core.mapping.mapper import Mapper
from lqdm_core.settings import HAZARD_LAYERS
from lqdm_ros.support import messages


class KeepoutMask:
    def __init__(self, mapper: Mapper, publisher: Any) -> None:
        self._mapper, self._publisher = mapper, publisher
        self._geometry: tuple[str, Any] | None = None
        self._sent: dict[int, int] | None = None
        self.problem: str | None = None

    def on_map(self, message: OccupancyGrid) -> None:
        info = message.info
        self.problem = None
        if not (0 < info.width * info.height <= MAX_MAP_CELLS and info.resolution > 0):
            self.problem = (
                f"no keepout mask: the map is {info.width} x {info.height} cells of "
                f"{info.resolution:g} m, and the limit is {MAX_MAP_CELLS:,} cells"
            )
        self._geometry, self._sent = None if self.problem else (message.header.frame_id, info), None

    def publish(self, now: int) -> None:
        """Only on a change: Nav2 logs a warning and redraws its whole costmap for each."""
        if self._geometry is None:
            return
        frame, info = self._geometry
        static_from_map = self._mapper.locator.from_map(frame, self._mapper.map.anchor.stamp or now)
        costs = {}
        if static_from_map is not None:
            # Like Nav2, this ignores any rotation of the map's origin.
            shift = planar_pose(-info.origin.position.x, -info.origin.position.y)
            layers = [self._mapper.map.costs_for_planning(layer) for layer in HAZARD_LAYERS]
            resolution, shape = self._mapper.settings.resolution, (info.height, info.width)
            grid_from_memory = shift @ static_from_map @ self._mapper.map.map_from_memory
            costs = grids.on_other_grid(
                layers, resolution, grid_from_memory, shape, info.resolution
            )
        elif self._sent is not None:
            return
        if costs != self._sent:
            self._sent = costs
            data = np.full(info.width * info.height, grids.NO_HAZARD, np.int8)
            data[list(costs)] = list(costs.values())
            head = messages.header(now, frame)
            self._publisher.publish(
                OccupancyGrid(header=head, info=info, data=array("b", data.tobytes()))
            )
