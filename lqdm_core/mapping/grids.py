"""Costs, as the OccupancyGrids that Nav2 reads."""

import math
from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.poses import move_xy
from lqdm_core.mapping import cells

NO_HAZARD = -1


class Costs(NamedTuple):
    """Cells by rising cost. A cell may come again, and then its last cost holds."""

    keys: Array
    values: Array


class Grid(NamedTuple):
    costs: Array  # int8, indexed [y, x]
    origin: tuple[float, float]  # of the corner of cell [0, 0]
    resolution: float

    def marked(self) -> Array:
        """N x 2: the centres of the cells that have a cost."""
        return (np.argwhere(self.costs > 0)[:, ::-1] + 0.5) * self.resolution + self.origin


def with_margin(keys: Array, values: Array, margin_cells: float) -> Costs:
    levels = np.flatnonzero(np.bincount(values, minlength=1)[1:]) + 1
    grown = [cells.grow(keys[values == level], margin_cells + 1e-6) for level in levels]
    repeats = np.array([len(part) for part in grown], int)
    return Costs(np.concatenate([cells.NONE, *grown]), np.repeat(levels, repeats).astype(np.int8))


def window(costs: Costs, centre: Array, size: float, resolution: float) -> Grid:
    """A square round `centre`. It moves by whole cells, so hazards do not shimmer."""
    side = round(size / resolution)
    corner = np.floor(centre / resolution).astype(np.int64) - side // 2
    grid = np.full((side, side), NO_HAZARD, np.int8)
    x, y = (cells.unpack(costs.keys) - corner).T
    inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
    grid[y[inside], x[inside]] = costs.values[inside]
    return Grid(grid, (float(corner[0] * resolution), float(corner[1] * resolution)), resolution)


def on_other_grid(
    layers: list[Costs],
    resolution: float,
    grid_from_map: Array,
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
    x, y = np.floor(move_xy(grid_from_map, points) / cell).astype(np.int64).T
    inside = (x >= 0) & (x < shape[1]) & (y >= 0) & (y < shape[0])
    flat, costs = (y * shape[1] + x)[inside], np.repeat(values[order], len(spread))[inside]
    return dict(zip(flat.tolist(), costs.tolist(), strict=True))
