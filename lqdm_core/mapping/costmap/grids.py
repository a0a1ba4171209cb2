"""The hazard map's costs, as the OccupancyGrids that the guard, Nav2 and its KeepoutFilter read."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.limits import MAX_MAP_CELLS
from lqdm_core.geometry import cells
from lqdm_core.geometry.grid import LETHAL, UNKNOWN, Grid, resampled
from lqdm_core.geometry.poses import invert, is_identity, move_xy, planar_pose
from lqdm_core.mapping.hazards.hazard import Hazard, Shape
from lqdm_core.mapping.settings import MapSettings

CLEARANCE_M = 0.2  # a controller cuts the corners of its path
MAX_SAMPLES_PER_SIDE = 16  # of one cell, on a finer grid. It bounds the work


class Costs(NamedTuple):
    """Cells by rising cost. A cell may come again, and then its last cost holds."""

    keys: Array
    values: Array


NO_COSTS = Costs(cells.NONE, np.empty(0, np.int8))


def merged(*parts: Costs) -> Costs:
    keys, values = (np.concatenate(column) for column in zip(NO_COSTS, *parts, strict=True))
    order = np.argsort(values, kind="stable")
    return Costs(keys[order], values[order])


def uniform(keys: Array, cost: int) -> Costs:
    return Costs(keys, np.full(len(keys), cost, np.int8))


def inflate_graded(costs: Costs, radius: float, resolution: float) -> Costs:
    """Returns the costs with each that is not lethal spread to wherever the robot would touch it.

    Half of it goes a little farther. Nav2 inflates only lethal cells, and plans for the centre.
    """
    if not radius:
        return costs
    is_graded = (costs.values > 0) & (costs.values < LETHAL)
    spread = []
    for cost in np.unique(costs.values[is_graded]).tolist():
        keys = cells.union(costs.keys[costs.values == cost])
        touching = cells.grow(keys, radius / resolution + 0.5)
        close = cells.grow(keys, (radius + CLEARANCE_M) / resolution + 1e-6)
        spread += [uniform(touching, cost), uniform(close, (cost + 1) // 2)]
    return merged(costs, *spread) if spread else costs


def rolling_window(
    costs: Costs, odom_from_anchor: Array, centre: Array, settings: MapSettings
) -> Grid:
    """Returns the grid round `centre` in the odometry frame, from costs in the anchor frame."""
    resolution = settings.resolution
    grid = Grid.around(centre, settings.window_size, resolution)
    if is_identity(odom_from_anchor):
        return grid.put(*costs)
    centre_in_anchor = move_xy(invert(odom_from_anchor), centre)
    covering_size = 1.5 * settings.window_size  # over its diagonal, so enough at any angle
    in_anchor = Grid.around(centre_in_anchor, covering_size, resolution).put(*costs)
    # Resampling fills areas, and may miss the cells of a thin line. So each also goes by itself.
    points = move_xy(odom_from_anchor, cells.centres(costs.keys, resolution))
    grid.put(cells.containing(points, resolution), costs.values)
    areas = resampled(in_anchor, odom_from_anchor, grid)
    return grid._replace(costs=np.maximum(grid.costs, areas))


def on_other_grid(
    costs: Costs, resolution: float, grid_from_anchor: Array, shape: tuple[int, int], cell: float
) -> Costs:
    """Returns the costs by flat index into a grid of `shape` whose cells are `cell` wide."""
    height, width = shape
    # Each cell is sampled finely enough to leave no hole at any angle.
    per_side = min(math.ceil(1.5 * resolution / cell), MAX_SAMPLES_PER_SIDE)
    steps = ((np.arange(per_side) + 0.5) / per_side - 0.5) * resolution
    offsets = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    points = (cells.centres(costs.keys, resolution)[:, None] + offsets).reshape(-1, 2)
    x, y = np.floor(move_xy(grid_from_anchor, points) / cell).astype(np.int64).T
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    indices = (y * width + x)[inside]
    values = np.repeat(costs.values, len(offsets))[inside]
    indices, highest = np.unique(indices[::-1], return_index=True)
    return Costs(indices, values[::-1][highest])


class _Drawn(NamedTuple):
    shape: Shape
    class_name: str
    costs: Costs  # by flat index into the mask


class KeepoutMask:
    """The hazards for Nav2's KeepoutFilter, which needs a mask of the static map's own size.

    A hazard is drawn again only when it has changed. The site's version cannot say when: it rises
    with each look at any hazard.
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
