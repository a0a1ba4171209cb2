"""Puts boxes into a scene in the axes of a wall or of a piece of furniture."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from lqdm_core.arrays import Array
from lqdm_core.sim import floorings
from lqdm_core.sim.materials import Texture, pick, random_colour
from lqdm_core.sim.scene import Colour, Point, Scene, Solid

Span = tuple[float, float]


@dataclass
class Site:
    """`depth` runs from `origin` in the direction `yaw`, and `along` to the left of that."""

    scene: Scene
    origin: Point
    yaw: float = 0.0

    @classmethod
    def between(cls, scene: Scene, start: Point, end: Point) -> "Site":
        """`along` runs from `start` to `end`."""
        return cls(scene, start, math.atan2(end[1] - start[1], end[0] - start[0]) - math.pi / 2)

    def point(self, along: float, depth: float = 0.0) -> Point:
        cos, sin, (x, y) = math.cos(self.yaw), math.sin(self.yaw), self.origin
        return x + depth * cos - along * sin, y + depth * sin + along * cos

    def moved(self, along: float, depth: float = 0.0, turn: float = 0.0) -> "Site":
        return Site(self.scene, self.point(along, depth), self.yaw + turn)

    def box(self, finish: Solid, along: Span, up: Span, depth: Span) -> Solid:
        """Adds a solid that looks like `finish`, unless it would have no volume."""
        centre = (*self.point(sum(along) / 2, sum(depth) / 2), sum(up) / 2)
        size = (depth[1] - depth[0], along[1] - along[0], up[1] - up[0])
        solid = replace(finish, centre=centre, size=size, yaw=self.yaw)
        if min(size) > 1e-4:
            self.scene.solids.append(solid)
        return solid


def around(middle: float, width: float) -> Span:
    return middle - width / 2, middle + width / 2


def plain(colour: Colour, gloss: float = 0.0) -> Solid:
    return Solid((0, 0, 0), (1, 1, 1), colour=colour, gloss=gloss)


def faced(
    picture: Array, gloss: float = 0.0, repeat: float | None = None, side: int = 256
) -> Solid:
    texture = Texture(picture, side)
    return Solid((0, 0, 0), (1, 1, 1), texture=texture, gloss=gloss, repeat=repeat)


def steel(rng: Generator) -> Solid:
    return plain(np.full(3, rng.uniform(0.15, 0.5)), rng.uniform(4, 12))


def joinery(rng: Generator) -> Solid:
    """For frames and skirting."""
    kind = pick(rng, {"white": 2.5, "black": 2, "steel": 2, "wood": 2.5, "paint": 1})
    if kind == "steel":
        return steel(rng)
    if kind == "wood":
        return faced(floorings.wood(rng).swapaxes(0, 1), rng.uniform(0, 1), 1.0)
    colour = {"white": np.full(3, 0.85), "black": np.full(3, 0.03)}.get(kind, random_colour(rng, 1))
    return plain(colour * rng.uniform(0.6, 1.1), rng.uniform(0, 1.5))
