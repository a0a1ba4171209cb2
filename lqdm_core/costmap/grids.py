"""Costs, as the OccupancyGrids that Nav2 reads."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.poses import invert, is_identity, move_xy
from lqdm_core.settings import LETHAL

NO_HAZARD = -1
CLEARANCE_M = 0.2  # a controller cuts the corners of its path


class Costs(NamedTuple):
    """Cells by rising cost. A cell may come again, and then its last cost holds."""

    keys: Array
    values: Array


class Grid(NamedTuple):
    costs: Array  # int8, indexed [y, x]
    origin: tuple[float, float]  # of the corner of cell [0, 0]
    resolution: float

    def put(self, keys: Array, values: Array | float) -> None:
        """Cells outside the grid are left out."""
        corner = np.round(np.divide(self.origin, self.resolution)).astype(np.int64)
        x, y = (cells.unpack(keys) - corner).T
        inside = (x >= 0) & (x < self.costs.shape[1]) & (y >= 0) & (y < self.costs.shape[0])
        self.costs[y[inside], x[inside]] = np.broadcast_to(values, keys.shape)[inside]

    def marked(self) -> Array:
        """N x 2: the centres of the cells that have a cost."""
        return (np.argwhere(self.costs > 0)[:, ::-1] + 0.5) * self.resolution + self.origin


def with_margin(keys: Array, values: Array, margin_cells: float) -> Costs:
    levels = np.flatnonzero(np.bincount(values, minlength=1)[1:]) + 1
    grown = [cells.grow(keys[values == level], margin_cells + 1e-6) for level in levels]
    repeats = np.array([len(part) for part in grown], int)
    return Costs(np.concatenate([cells.NONE, *grown]), np.repeat(levels, repeats).astype(np.int8))


def with_room(costs: Costs, radius: float, resolution: float) -> Costs:
    """Nav2 inflates only lethal cells, and plans for the robot's centre. So a lower cost is spread
    to wherever a robot of this radius would touch it, and half of it a little farther."""
    graded = costs.values < LETHAL
    if not radius or not graded.any():
        return costs
    keys, values = costs.keys[graded], costs.values[graded]
    touching = with_margin(keys, values, radius / resolution + 0.5)
    close = with_margin(keys, (values + 1) // 2, (radius + CLEARANCE_M) / resolution)
    keys, values = (np.concatenate(parts) for parts in zip(close, touching, costs, strict=True))
    order = np.argsort(values, kind="stable")
    return Costs(keys[order], values[order])


def window(costs: Costs, centre: Array, size: float, resolution: float) -> Grid:
    """A square round `centre`. It moves by whole cells, so hazards do not shimmer."""
    side = round(size / resolution)
    x, y = ((np.floor(centre / resolution) - side // 2) * resolution).tolist()
    grid = Grid(np.full((side, side), NO_HAZARD, np.int8), (x, y), resolution)
    grid.put(*costs)
    return grid


def turned_window(
    costs: Costs, map_from_memory: Array, centre: Array, size: float, resolution: float
) -> Grid:
    """The same, where `centre` and the result are in the map frame and the costs are not."""
    if is_identity(map_from_memory):
        return window(costs, centre, size, resolution)
    middle = move_xy(invert(map_from_memory), centre)
    low, high = cells.containing(np.array([middle - size, middle + size]), resolution)
    near = (costs.keys >= low) & (costs.keys <= high)  # along x, which is quick to tell
    costs = Costs(costs.keys[near], costs.values[near])
    around = window(costs, middle, 1.5 * size, resolution)
    # Resampling fills areas, and may miss the cells of a thin line. So each also goes by itself.
    keys = cells.containing(
        move_xy(map_from_memory, cells.centres(costs.keys, resolution)), resolution
    )
    grid = window(Costs(keys, costs.values), centre, size, resolution)
    return grid._replace(costs=np.maximum(grid.costs, resampled(around, map_from_memory, grid)))


def resampled(source: Grid, target_from_source: Array, target: Grid) -> Array:
    """The source's values in the target's cells, which are as large: -1 where it has none."""
    back = invert(target_from_source)
    first = move_xy(back, np.add(target.origin, target.resolution / 2))
    matrix = np.column_stack((back[:2, :2], (first - source.origin) / source.resolution - 0.5))
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    values = source.costs.astype(np.float32, copy=False)
    result = cv2.warpAffine(values, matrix, target.costs.shape[::-1], flags=flags, borderValue=-1)
    return result.astype(source.costs.dtype, copy=False)


def on_other_grid(
    layers: list[Costs],
    resolution: float,
    grid_from_memory: Array,
    shape: tuple[int, int],
    cell: float,
) -> dict[int, int]:
    """Flat index to cost, on a grid of `shape` (rows, columns) whose cells are `cell` wide."""
    keys, values = (np.concatenate(parts) for parts in zip(*layers, strict=True))
    order = np.argsort(values, kind="stable")
    count = min(math.ceil(1.5 * resolution / cell), 16)  # enough to leave no hole at any angle
    steps = ((np.arange(count) + 0.5) / count - 0.5) * resolution
    spread = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    points = (cells.centres(keys[order], resolution)[:, None] + spread).reshape(-1, 2)
    x, y = np.floor(move_xy(grid_from_memory, points) / cell).astype(np.int64).T
    inside = (x >= 0) & (x < shape[1]) & (y >= 0) & (y < shape[0])
    flat, costs = (y * shape[1] + x)[inside], np.repeat(values[order], len(spread))[inside]
    return dict(zip(flat.tolist(), costs.tolist(), strict=True))


NO_COSTS = Costs(cells.NONE, np.empty(0, np.int8))
