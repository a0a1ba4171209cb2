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
