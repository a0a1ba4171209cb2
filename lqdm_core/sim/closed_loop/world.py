"""A flat world of walls, spills and glass. Its frame is the map frame."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.geometry.grid import Grid
from lqdm_core.sim import glazing, materials
from lqdm_core.sim import scene as tracing
from lqdm_core.sim.drive import aisle
from lqdm_core.sim.materials import Assets
from lqdm_core.sim.scene import Point, Scene, Solid, Spill
from lqdm_core.sim.scenery.props import Site
from lqdm_core.sim.scenery.walls import Decor

Box = tuple[float, float, float, float]  # least x and y, then greatest
Line = tuple[Point, Point]
WALL_M = 0.1
WALL_HEIGHT_M = 2.0
CELL_M = 0.05
EDGE_M = 0.02
LIDAR_HEIGHT_M = 0.2
LIDAR_RANGE_M = 12.0
LIDAR_BEARINGS = np.linspace(-np.pi, np.pi, 360, endpoint=False)
TEA = (0.6, 0.32, 0.1)


def pool(centre: Point, length: float, width: float, yaw: float = 0.0) -> Spill:
    """Returns an oval of tea, `length` along its own x."""
    size = 1.1 * max(length, width)
    x, y = np.meshgrid(*[np.linspace(-size, size, materials.OUTLINE_SIDE)] * 2)
    wobble = 0.04 * materials.noise(np.random.default_rng(0), materials.OUTLINE_SIDE, 5, 2)
    return Spill(np.hypot(x / length, y / width) + wobble < 1, centre, size, yaw, tint=TEA)


@dataclass
class World:
    room: Box  # the inside of its four walls
    blocks: list[Box] = field(default_factory=list)  # shelves, and more walls
    spills: list[Spill] = field(default_factory=list)
    glass: list[Line] = field(default_factory=list)  # in neither the static map nor a scan
    door: Line | None = None  # more glass, which may open
    seed: int = 0  # of its looks
    floor: Scene | None = None  # its floor and lighting, in place of the tiled aisle's
    decorated: bool = False  # its walls have a random finish and skirting, and render more slowly

    @cached_property
    def boxes(self) -> Array:
        x0, y0, x1, y1 = self.room
        a = x0 - WALL_M
        b = y0 - WALL_M
        c = x1 + WALL_M
        d = y1 + WALL_M
        return np.array([(a, b, x0, d), (x1, b, c, d), (a, b, c, y0), (a, y1, c, d), *self.blocks])

    @property
    def _panes(self) -> list[Line]:
        return self.glass + ([self.door] if self.door else [])

    @cached_property
    def edges(self) -> dict[str, Array]:
        """Points along all that is solid, by kind."""
        rings = [
            [(a, b), (c, b), (c, d), (a, d), (a, b)] for a, b, c, d in (self.room, *self.blocks)
        ]
        lines = {"wall": [side for ring in rings for side in pairwise(ring)], "glass": self._panes}
        return {
            kind: np.vstack([np.linspace(a, b, int(math.dist(a, b) / EDGE_M) + 2) for a, b in some])
            for kind, some in lines.items()
            if some
        }

    @cached_property
    def _opaque(self) -> Scene:
        rng = np.random.default_rng([self.seed, 3])
        x0, y0, x1, y1 = self.room
        solids = []
        for index, (a, b, c, d) in enumerate(self.boxes.tolist()):
            is_wall = index < 4
            height = WALL_HEIGHT_M if is_wall else 1.2
            shade = 1 + 0.12 * materials.noise(rng, 128, 8, 3)
            shade[:2] = shade[:, :2] = 0.5
            paint = np.array((0.62, 0.6, 0.55) if is_wall else (0.4, 0.27, 0.13), np.float32)
            middle = ((a + c) / 2, (b + d) / 2, height / 2)
            size = (c - a, d - b, height)
            solids.append(Solid(middle, size, texture=materials.Texture(shade[..., None] * paint)))
        centre = ((x0 + x1) / 2, (y0 + y1) / 2)
        radius = math.hypot(x1 - x0, y1 - y0) / 2 + 4
        floor = self.floor or aisle(self.seed)
        return replace(floor, centre=centre, radius=radius, solids=solids, decals=[], spills=[])

    @cached_property
    def dry_scene(self) -> Scene:
        scene = replace(self._opaque, solids=list(self._opaque.solids), panes=[], decals=[])
        if self.decorated:
            del scene.solids[:4]
            decor = Decor.random(np.random.default_rng([self.seed, 4]), Assets())
            x0, y0, x1, y1 = self.room
            for start, end in pairwise([(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)]):
                decor.add_wall(Site.between(scene, start, end), (0, math.dist(start, end)))
        for index, line in enumerate(self._panes):
            rng = np.random.default_rng(3 + self.seed + index)
            bare = scene
            while scene is bare:  # a higher sill would be a wall to the lidar, and no test
                glazed = replace(
                    bare, solids=[*bare.solids], panes=[*bare.panes], decals=[*bare.decals]
                )
                if glazing.add_glass_wall(glazed, rng, *line)[0].bottom < LIDAR_HEIGHT_M:
                    scene = glazed
        return scene

    @cached_property
    def static_map(self) -> Grid:
        """0 is free and 100 is a wall."""
        low, high = self.boxes[:, :2].min(axis=0), self.boxes[:, 2:].max(axis=0)
        costs = np.zeros(np.round((high - low) / CELL_M).astype(int)[::-1], np.int8)
        for a, b, c, d in np.round((self.boxes - np.tile(low, 2)) / CELL_M).astype(int):
            costs[b:d, a:c] = 100
        return Grid(costs, (float(low[0]), float(low[1])), CELL_M)

    def scan(self, x: float, y: float, yaw: float) -> Array:
        """Returns the range along each of LIDAR_BEARINGS."""
        angles = LIDAR_BEARINGS + yaw
        rays = np.column_stack((np.cos(angles), np.sin(angles), 0 * angles)).astype(np.float32)
        eye = np.broadcast_to(np.array([x, y, LIDAR_HEIGHT_M], np.float32), rays.shape)
        ranges = tracing.trace(self._opaque, eye, rays).distance
        return np.where(ranges < LIDAR_RANGE_M, ranges, np.inf)
