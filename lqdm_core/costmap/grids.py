"""The hazard map's costs, as the OccupancyGrids that Nav2 and the guard read."""

import math
from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.grid import LETHAL, Grid, resampled
from lqdm_core.geometry.poses import invert, is_identity, move_xy
from lqdm_core.settings import MapSettings

CLEARANCE_M = 0.2  # a controller cuts the corners of its path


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
    """Nav2 inflates only lethal cells, and plans for the robot's centre. So a lower cost is spread
    to wherever a robot of this radius would touch it, and half of it a little farther."""
    levels = np.unique(costs.values[(costs.values > 0) & (costs.values < LETHAL)])
    parts = [costs]
    for cost in levels.tolist() if radius else []:
        keys = cells.union(costs.keys[costs.values == cost])
        parts.append(uniform(cells.grow(keys, radius / resolution + 0.5), cost))
        close = cells.grow(keys, (radius + CLEARANCE_M) / resolution + 1e-6)
        parts.append(uniform(close, (cost + 1) // 2))
    return merged(*parts) if len(parts) > 1 else costs


def rolling_window(
    costs: Costs, odom_from_anchor: Array, centre: Array, settings: MapSettings
) -> Grid:
    """`centre` and the result are in the odometry frame, and the costs in the anchor frame."""
    size, resolution = settings.window_size, settings.resolution
    grid = Grid.around(centre, size, resolution)
    if is_identity(odom_from_anchor):
        return grid.put(*costs)
    middle = move_xy(invert(odom_from_anchor), centre)
    # Resampling fills areas, and may miss the cells of a thin line. So each also goes by itself.
    points = move_xy(odom_from_anchor, cells.centres(costs.keys, resolution))
    grid.put(cells.containing(points, resolution), costs.values)
    areas = resampled(
        Grid.around(middle, 1.5 * size, resolution).put(*costs), odom_from_anchor, grid
    )
    return grid._replace(costs=np.maximum(grid.costs, areas))


def on_other_grid(
    costs: Costs, resolution: float, grid_from_anchor: Array, shape: tuple[int, int], cell: float
) -> Costs:
    """By flat index into a grid of `shape` (rows, columns) whose cells are `cell` wide."""
    count = min(math.ceil(1.5 * resolution / cell), 16)  # enough to leave no hole at any angle
    steps = ((np.arange(count) + 0.5) / count - 0.5) * resolution
    spread = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    points = (cells.centres(costs.keys, resolution)[:, None] + spread).reshape(-1, 2)
    x, y = np.floor(move_xy(grid_from_anchor, points) / cell).astype(np.int64).T
    inside = (x >= 0) & (x < shape[1]) & (y >= 0) & (y < shape[0])
    flat, values = (y * shape[1] + x)[inside], np.repeat(costs.values, len(spread))[inside]
    flat, last = np.unique(flat[::-1], return_index=True)
    return Costs(flat, values[::-1][last])
