"""The hazards as a mask for Nav2's KeepoutFilter, which needs one of the static map's own size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.costmap.grids import Costs, merged, on_other_grid
from lqdm_core.geometry.grid import UNKNOWN, Grid
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.limits import MAX_MAP_CELLS
from lqdm_core.mapping.hazard import Hazard, Shape


class _Drawn(NamedTuple):
    shape: Shape
    class_name: str
    costs: Costs  # by flat index into the mask


class KeepoutMask:
    """A hazard is drawn again only when it has changed.

    The site's version cannot say when: it rises with each look at any hazard.
    """

    def __init__(self, static_map: Any) -> None:
        """Takes its frame and geometry from a `nav_msgs/OccupancyGrid`."""
        info = static_map.info
        self.frame = static_map.header.frame_id
        self._shape = info.height, info.width
        self._origin = info.origin.position.x, info.origin.position.y
        self._resolution = info.resolution
        self._sent: list[bytes] | None = None
        self._drawn: dict[int, _Drawn] = {}  # by hazard
        self._drawn_for: Any = None
        self.problem: str | None = None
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
        cost_settings: Any,
    ) -> Grid | None:
        """Returns the mask only if it has changed: for each, Nav2 warns and redraws its costmap.

        `cost_settings` is all that `costs_of` goes by, besides the hazard.
        """
        if self.problem:
            return None
        if map_from_anchor is not None:
            drawn_for = cost_settings, map_from_anchor.round(4).tolist()
            if drawn_for != self._drawn_for:
                self._drawn_for = drawn_for
                self._drawn = {}
            self._draw(hazards, costs_of, map_from_anchor)
        marks = merged(*(drawn.costs for drawn in self._drawn.values()))
        content = [column.tobytes() for column in marks]
        if content == self._sent:
            return None
        self._sent = content
        data = np.full(self._shape, UNKNOWN, np.int8)
        data.flat[marks.keys] = marks.values
        return Grid(data, self._origin, self._resolution)

    def _draw(
        self, hazards: list[Hazard], costs_of: Callable[[Hazard], Costs], map_from_anchor: Array
    ) -> None:
        # Like Nav2, this ignores any rotation of the map's origin.
        x, y = self._origin
        grid_from_anchor = planar_pose(-x, -y) @ map_from_anchor
        old = self._drawn
        self._drawn = {}
        for hazard in hazards:
            shape = hazard.shape
            drawn = old.get(hazard.id)
            if not drawn or drawn.shape is not shape or drawn.class_name != hazard.class_name:
                costs = costs_of(hazard)
                costs = on_other_grid(
                    costs, hazard.resolution, grid_from_anchor, self._shape, self._resolution
                )
                drawn = _Drawn(shape, hazard.class_name, costs)
            self._drawn[hazard.id] = drawn
