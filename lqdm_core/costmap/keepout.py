"""The hazards as a mask for Nav2's KeepoutFilter, which needs one of the static map's own size."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.costmap.grids import Costs, merged, on_other_grid
from lqdm_core.geometry.grid import UNKNOWN, Grid
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.limits import MAX_MAP_CELLS
from lqdm_core.mapping.hazard import Hazard


class KeepoutMask:
    def __init__(self, static_map: Any) -> None:
        """Of a `nav_msgs/OccupancyGrid`."""
        self.frame, self._info = static_map.header.frame_id, static_map.info
        self._sent: list[bytes] | None = None
        self._drawn: dict[int, tuple[tuple, Costs]] = {}  # by hazard: its looks, and its marks
        self._style: Any = None
        self.problem: str | None = None
        info = self._info
        if not (0 < info.width * info.height <= MAX_MAP_CELLS and info.resolution > 0):
            self.problem = (
                f"no keepout mask: the map is {info.width} x {info.height} cells of "
                f"{info.resolution:g} m, and the limit is {MAX_MAP_CELLS:,} cells"
            )

    def update(
        self,
        hazards: list[Hazard],
        costs_of: Callable[[Hazard], Costs],
        map_from_anchor: Array | None,
        style: Any,
    ) -> Grid | None:
        """Only on a change: Nav2 logs a warning and redraws its whole costmap for each.

        A hazard is drawn again only if it has changed, or `style` has: all that its costs go by.
        """
        if self.problem:
            return None
        info = self._info
        shape, origin = (info.height, info.width), (info.origin.position.x, info.origin.position.y)
        if map_from_anchor is not None:
            style = style, map_from_anchor.round(4).tolist()
            old, self._drawn, self._style = self._drawn if style == self._style else {}, {}, style
            # Like Nav2, this ignores any rotation of the map's origin.
            where = planar_pose(-origin[0], -origin[1]) @ map_from_anchor, shape, info.resolution
            for hazard in hazards:
                looks = hazard.shape, hazard.class_name
                entry = old.get(hazard.id)
                if not entry or entry[0] != looks:
                    entry = looks, on_other_grid(costs_of(hazard), hazard.resolution, *where)
                self._drawn[hazard.id] = entry
        marks = merged(*(marks for _, marks in self._drawn.values()))
        if (content := [column.tobytes() for column in marks]) == self._sent:
            return None
        self._sent, data = content, np.full(shape, UNKNOWN, np.int8)
        data.flat[marks.keys] = marks.values
        return Grid(data, origin, info.resolution)
