"""A rectangle of cells, laid out as a `nav_msgs/OccupancyGrid`."""

from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.poses import invert, move_xy

UNKNOWN = -1
EXPIRED = -2  # in a costmap: free to a planner, and barred by the guard
LETHAL = 100
BLIND = -2  # in clean_floor: covered by a camera that is down


class Grid(NamedTuple):
    costs: Array  # int8, indexed [y, x]
    origin: tuple[float, float]  # of the corner of cell [0, 0]
    resolution: float

    @classmethod
    def around(cls, centre: Array, size: float, resolution: float) -> "Grid":
        """Returns an unknown square. It moves by whole cells, so hazards do not shimmer."""
        side = round(size / resolution)
        x, y = ((np.floor(centre / resolution) - side // 2) * resolution).tolist()
        return cls(np.full((side, side), UNKNOWN, np.int8), (x, y), resolution)

    def put(self, keys: Array, values: Array | float) -> "Grid":
        """Sets these cells in place, if they are inside it, and returns the grid."""
        corner = np.round(np.divide(self.origin, self.resolution)).astype(np.int64)
        x, y = (cells.unpack(keys) - corner).T
        inside = self._holds(x, y)
        self.costs[y[inside], x[inside]] = np.broadcast_to(values, keys.shape)[inside]
        return self

    def values_at(self, points: Array) -> Array:
        """Returns the value under each of ... x 2 points, and UNKNOWN outside the grid."""
        x = (points[..., 0] - self.origin[0]) / self.resolution
        y = (points[..., 1] - self.origin[1]) / self.resolution
        is_inside = self._holds(x, y)
        values = np.full(x.shape, UNKNOWN, self.costs.dtype)
        values[is_inside] = self.costs[y[is_inside].astype(int), x[is_inside].astype(int)]
        return values

    def marked(self) -> Array:
        """Returns N x 2: the centres of the cells that have a cost."""
        return (np.argwhere(self.costs > 0)[:, ::-1] + 0.5) * self.resolution + self.origin

    def _holds(self, x: Array, y: Array) -> Array:
        rows, columns = self.costs.shape
        return (x >= 0) & (x < columns) & (y >= 0) & (y < rows)


def resampled(source: Grid, target_from_source: Array, target: Grid) -> Array:
    """Returns the source's values in the target's cells, of the same size, or else -1."""
    source_from_target = invert(target_from_source)
    first_centre = move_xy(source_from_target, np.add(target.origin, target.resolution / 2))
    first_index = (first_centre - source.origin) / source.resolution - 0.5
    matrix = np.column_stack((source_from_target[:2, :2], first_index))
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    values = source.costs.astype(np.float32, copy=False)
    result = cv2.warpAffine(values, matrix, target.costs.shape[::-1], flags=flags, borderValue=-1)
    return result.astype(source.costs.dtype, copy=False)
