"""A static map, made small: enough to know a site again, and to draw it in a report."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from lqdm_core.arrays import Array

WALL, UNEXPLORED, FREE = 0, 205, 254  # as map_server draws them
OCCUPIED_FROM = 65
LONGEST_SIDE = 800
WALL_SHIFT_M = 0.3  # how far SLAM's corrections move a wall


def static_map_checksum(message: Any) -> str:
    """Of a `nav_msgs/OccupancyGrid`."""
    info, origin = message.info, message.info.origin.position
    geometry = f"{info.width}x{info.height} {info.resolution:.4f} {origin.x:.3f} {origin.y:.3f}"
    return f"{geometry} {zlib.crc32(message.data):08x}"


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
        """Of a `nav_msgs/OccupancyGrid`, if it holds a map."""
        info, origin = message.info, message.info.origin.position
        costs = np.frombuffer(message.data, np.int8)
        geometry = [info.resolution, origin.x, origin.y]
        is_whole = 0 < len(costs) == info.width * info.height
        if not (is_whole and info.resolution > 0 and np.isfinite(geometry).all()):
            return None
        step = -(-max(info.width, info.height) // LONGEST_SIDE)
        small = costs.reshape(info.height, info.width)
        for _ in "yx":  # the highest cost in each block, so that no wall is lost
            small = np.pad(small, ((0, -len(small) % step), (0, 0)), constant_values=-1)
            small = small.reshape(-1, step, small.shape[1]).max(axis=1).T
        shades = np.where(small < 0, UNEXPLORED, np.where(small < OCCUPIED_FROM, FREE, WALL))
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

    def contradicted_by(self, later: "FloorPlan") -> float:
        """From 0 to 1: how much of its floor is gone, or how many of its walls have changed."""
        scale = self.pixel_size / later.pixel_size
        shift = np.subtract(self.origin, later.origin) / later.pixel_size + (scale - 1) / 2
        matrix = np.column_stack((scale * np.eye(2), shift))

        def here(mask: Array) -> Array:
            flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
            size = self.shades.shape[::-1]
            return cv2.warpAffine(mask.astype(np.uint8), matrix, size, flags=flags) > 0

        walls, free = self.shades == WALL, self.shades == FREE
        gone = walls & ~here(later._near(later.shades == WALL))
        new = here(later.shades == WALL) & free & ~self._near(walls)
        lost = free & ~here(later._near(later.shades == FREE))
        # A young map has few walls yet, so a passer-by is weighed against its size.
        changed = (gone.sum() + new.sum()) / max(walls.sum(), 2 * free.sum() ** 0.5, 1)
        return float(min(max(changed, lost.sum() / max(free.sum(), 1)), 1))

    def _near(self, mask: Array) -> Array:
        side = 2 * min(max(round(WALL_SHIFT_M / self.pixel_size), 1), 30) + 1
        return cv2.dilate(mask.astype(np.uint8), np.ones((side, side), np.uint8)) > 0
