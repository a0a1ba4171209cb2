"""A static map, made small: enough to know a site again, and to draw it in a report."""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array

# Shades, as map_server draws them.
WALL = 0
UNEXPLORED = 205
FREE = 254
MIN_WALL_COST = 65  # map_server's usual occupied_thresh
MAX_SIDE = 800  # pixels
MIN_WALL_M = 0.5  # anything shorter is a passer-by or a stray pixel


def static_map_checksum(message: Any) -> str:
    """Returns a text that changes whenever a `nav_msgs/OccupancyGrid` does."""
    info = message.info
    origin = info.origin.position
    geometry = f"{info.width}x{info.height} {info.resolution:.4f} {origin.x:.3f} {origin.y:.3f}"
    return f"{geometry} {zlib.crc32(message.data):08x}"


class Difference(NamedTuple):
    """How a later floor plan differs from an earlier one."""

    share: float  # of the earlier one's walls that have changed, or of its floor that is gone
    moved_walls_m: float  # the lesser of two lengths: walls that have gone, and new ones


@dataclass(frozen=True)
class FloorPlan:
    width: int  # these four are the static map's own
    height: int
    resolution: float
    origin: tuple[float, float]
    step: int  # of its cells to one pixel
    known_area: float
    png: bytes  # row 0 is at the origin

    @classmethod
    def of(cls, message: Any) -> "FloorPlan | None":
        """Returns the plan of a `nav_msgs/OccupancyGrid`, if it holds a map."""
        info = message.info
        origin = info.origin.position
        costs = np.frombuffer(message.data, np.int8)
        geometry = [info.resolution, origin.x, origin.y]
        is_whole = 0 < len(costs) == info.width * info.height
        if not (is_whole and info.resolution > 0 and np.isfinite(geometry).all()):
            return None
        step = math.ceil(max(info.width, info.height) / MAX_SIDE)
        full = costs.reshape(info.height, info.width)
        small = _max_of_rows(_max_of_rows(full, step).T, step).T  # so that no wall is lost
        shades = np.select([small < 0, small < MIN_WALL_COST], [UNEXPLORED, FREE], WALL)
        png = cv2.imencode(".png", shades.astype(np.uint8))[1].tobytes()
        area = np.count_nonzero(costs >= 0) * info.resolution**2
        return cls(info.width, info.height, info.resolution, (origin.x, origin.y), step, area, png)

    @property
    def pixel_size(self) -> float:
        return self.step * self.resolution

    @cached_property
    def shades(self) -> Array:
        return np.asarray(cv2.imdecode(np.frombuffer(self.png, np.uint8), cv2.IMREAD_GRAYSCALE))

    @property
    def is_open(self) -> bool:
        """Whether free space borders on the unexplored, so that SLAM could add to it."""
        unexplored = np.pad(self.shades == UNEXPLORED, 1, constant_values=True).astype(np.uint8)
        beside = cv2.dilate(unexplored, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
        return bool(beside[1:-1, 1:-1][self.shades == FREE].any())

    def compared_with(self, later: "FloorPlan", tolerance_m: float) -> Difference:
        """Returns what `later` contradicts. A wall may shift by the tolerance, and floor grow."""
        scale = self.pixel_size / later.pixel_size
        shift = np.subtract(self.origin, later.origin) / later.pixel_size + (scale - 1) / 2
        later_from_own = np.column_stack((scale * np.eye(2), shift))

        def on_own_grid(mask: Array) -> Array:
            flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
            size = self.shades.shape[::-1]
            return cv2.warpAffine(mask.astype(np.uint8), later_from_own, size, flags=flags) > 0

        walls = self.shades == WALL
        free = self.shades == FREE
        gone_walls = walls & ~on_own_grid(later._near(WALL, tolerance_m))
        new_walls = on_own_grid(later.shades == WALL) & free & ~self._near(WALL, tolerance_m)
        gone_m = self._wall_length(gone_walls)
        new_m = self._wall_length(new_walls)
        lost_floor = free & ~on_own_grid(later._near(FREE, tolerance_m))
        # A young map has few walls yet, so a change is weighed against its size too.
        length = max(walls.sum(), 2 * free.sum() ** 0.5, 1) * self.pixel_size
        share = max((gone_m + new_m) / length, lost_floor.sum() / max(free.sum(), 1))
        return Difference(float(share), min(gone_m, new_m))

    def _near(self, shade: int, distance_m: float) -> Array:
        """Returns a mask of the pixels that are within that distance of the shade."""
        others = (self.shades != shade).astype(np.uint8)
        return cv2.distanceTransform(others, cv2.DIST_C, 3) <= max(distance_m / self.pixel_size, 1)

    def _wall_length(self, walls: Array) -> float:
        _, _, stats, _ = cv2.connectedComponentsWithStats(walls.astype(np.uint8))
        lengths = stats[1:, cv2.CC_STAT_AREA] * self.pixel_size
        return float(lengths[lengths >= MIN_WALL_M].sum())


def _max_of_rows(costs: Array, step: int) -> Array:
    """Returns the highest costs in each run of `step` rows."""
    padded = np.pad(costs, ((0, -len(costs) % step), (0, 0)), constant_values=-1)
    return padded.reshape(-1, step, costs.shape[1]).max(axis=1)
