"""Furniture, doors, clutter and people, built of boxes."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array
from lqdm_core.sim.materials import Texture, cloud, coloured, log_uniform, pick, random_colour
from lqdm_core.sim.scene import Colour, Point, Scene, Solid
from lqdm_core.sim.scenery import floorings

Span = tuple[float, float]

CARDBOARD = np.array([0.42, 0.27, 0.13], np.float32)


@dataclass
class Site:
    """The axes of a wall or a piece of furniture, in which boxes are put into a scene.

    `depth` runs from `origin` in the direction `yaw`, and `along` to the left of that.
    """

    scene: Scene
    origin: Point
    yaw: float = 0.0

    @classmethod
    def between(cls, scene: Scene, start: Point, end: Point) -> "Site":
        """Returns the axes whose `along` runs from `start` to `end`."""
        return cls(scene, start, math.atan2(end[1] - start[1], end[0] - start[0]) - math.pi / 2)

    def point(self, along: float, depth: float = 0.0) -> Point:
        cos = math.cos(self.yaw)
        sin = math.sin(self.yaw)
        x, y = self.origin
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
    """Returns a finish for frames and skirting."""
    kind = pick(rng, {"white": 2.5, "black": 2, "steel": 2, "wood": 2.5, "paint": 1})
    if kind == "steel":
        return steel(rng)
    if kind == "wood":
        return faced(floorings.wood(rng).swapaxes(0, 1), rng.uniform(0, 1), 1.0)
    colour = {"white": np.full(3, 0.85), "black": np.full(3, 0.03)}.get(kind, random_colour(rng, 1))
    return plain(colour * rng.uniform(0.6, 1.1), rng.uniform(0, 1.5))


def window(rng: Generator, bar_shade: float, max_glow: float) -> Solid:
    """Returns the finish of a window: bright sky behind bars or blinds."""
    sky = np.tile(np.array([rng.uniform(0.7, 1), 0.95, 1], np.float32), (64, 64, 1))
    sky[:: rng.choice([4, 21, 32])] = bar_shade
    sky[:, :: rng.choice([16, 21, 32])] = bar_shade
    return replace(faced(sky, side=64), glow=log_uniform(rng, 3, max_glow), unlabelled=True)


def panelled(rng: Generator, columns: int, rows: int) -> Solid:
    """Returns the finish of a door or of a cabinet's front."""
    if rng.random() < 0.45:
        picture: Array = cv2.resize(floorings.wood(rng), (256, 256)).swapaxes(0, 1).copy()
    else:
        colour = np.full(3, 0.8) if rng.random() < 0.5 else random_colour(rng)
        picture = coloured(1 + 0.02 * cloud(rng, 4, 7)[:256, :256], colour)
    width, height = 256 // columns, 256 // rows
    inset = int(min(width, height) * rng.choice([0, 0.15, 0.22]))
    for x in range(0, width * columns, width):
        for y in range(0, height * rows, height):
            panel = picture[y + inset : y + height - inset, x + inset : x + width - inset]
            panel[:2] *= 0.35
            panel[:, :2] *= 0.5
            panel[-2:] *= 1.25 if inset else 1
            panel[:, -2:] *= 0.8
            if columns * rows > 1 and not inset:
                panel[height // 5 : height // 5 + 3, width // 3 : -width // 3] = 0.08
    return faced(picture, rng.choice([0, rng.uniform(0, 2)]))


def add_shelves(site: Site, rng: Generator, width: float, height: float) -> None:
    """Adds open shelves or racking, with goods."""
    picture = np.full((256, 256, 3), rng.uniform(0.01, 0.1), np.float32)
    frame = random_colour(rng, 1, 0.4)
    rows = max(round(height / rng.uniform(0.35, 0.8)), 1)
    widest = rng.integers(10, 70)
    is_boxed = rng.random() < 0.4
    for top in range(0, 256, 256 // rows + 1):
        shelf = picture[top : top + 256 // rows + 1]
        x = 0
        while x < 256:
            w = rng.integers(4, widest)
            y = int(len(shelf) * rng.uniform(0.1, 0.7))
            colour = CARDBOARD * rng.uniform(0.5, 1.4) if is_boxed else random_colour(rng, 1)
            shelf[y:, x : x + w] = colour * np.linspace(1.1, 0.7, w)[: 256 - x, None]
            shelf[y + 5 : y + 10, x + w // 3 : x + w // 2] = 0.7
            x += w + rng.choice([1, 1, 2, 20])
        shelf *= np.linspace(0.3, 1.1, len(shelf), dtype=np.float32)[:, None, None]
        shelf[-4:] = frame
    picture[:, :5] = picture[:, -5:] = frame
    site.box(faced(picture), around(0, width), (0, height), (-0.4, 0))
    for edge in around(0, width):
        site.box(plain(frame), around(edge, 0.03), (0, height), (-0.41, 0))


def add_furniture(site: Site, rng: Generator) -> None:
    """Adds one piece, with its back to a wall at depth 0."""
    kind = pick(rng, {"cabinet": 3, "shelves": 3, "sofa": 1.5, "loose": 2})
    width = rng.uniform(0.7, 2)
    if kind == "shelves":
        add_shelves(site, rng, width, rng.uniform(0.9, 2.4))
    elif kind == "cabinet":
        height = rng.choice([0.55, 0.85, 0.9, 2.0])
        along = around(0, width)
        front = panelled(rng, max(round(width / 0.5), 1), int(rng.integers(1, 4)))
        site.box(front, along, (0.08, height), (-0.5, 0))
        site.box(plain(random_colour(rng, 0.2) * 0.4), along, (0, 0.08), (-0.45, 0))
        top = plain(floorings.stone_colour(rng), 0.7)
        site.box(top, around(0, width + 0.04), (height, height + 0.03), (-0.53, 0))
    elif kind == "sofa":
        fabric = _cloth(rng)
        site.box(fabric, around(0, width), (0.06, 0.36), (-0.8, 0))
        for middle in (-width / 4, width / 4):
            cushion = replace(fabric, round=True)
            site.box(cushion, around(middle, width * 0.6), (0.25, 0.5), (-0.88, 0))
            site.box(cushion, around(middle, width * 0.6), (0.25, 0.9), (-0.3, 0))
        for middle in (-width / 2, width / 2):
            site.box(fabric, around(middle, 0.18), (0.06, 0.6), (-0.82, 0))
    else:
        add_obstacle(site.moved(0, -0.6), rng)


def add_obstacle(site: Site, rng: Generator) -> None:
    """Adds something that stands free on the floor, within 0.7 m of the site."""
    kind = pick(rng, {"person": 3, "crate": 2, "table": 1, "chair": 1.5, "bin": 1.5, "small": 2})
    finish = plain(random_colour(rng, 1), rng.choice([0, rng.uniform(0, 2)]))
    if kind == "person":
        add_person(site, rng)
    elif kind == "small":
        add_trinket(site, rng, 0.0)
    elif kind == "bin":
        girth = rng.uniform(0.2, 0.5)
        height = rng.uniform(0.25, 0.9)
        finish = replace(finish, barrel=True)
        site.box(finish, around(0, girth), (0, height), around(0, girth))
        site.box(finish, around(0, girth * 1.08), (height - 0.03, height), around(0, girth * 1.08))
    elif kind == "crate":
        colour = CARDBOARD if rng.random() < 0.6 else random_colour(rng, 1)
        picture = coloured(1 + 0.05 * cloud(rng, 6, 7)[::8, ::8], colour)
        picture[:20, 29:35] *= 1.4
        picture[36:48, 8:24] = 0.7
        depth, width, height = rng.uniform(0.2, 0.7, 3)
        site.box(faced(picture, side=64), around(0, width), (0, height), around(0, depth))
    else:
        size = (0.45, 0.45, 0.45) if kind == "chair" else (0.7, rng.uniform(0.6, 1.2), 0.72)
        add_table(site, rng, finish, size)
        if kind == "chair":
            site.box(finish, around(0, 0.45), (0.48, 0.9), (0.19, 0.22))


def add_table(site: Site, rng: Generator, top: Solid, size: tuple[float, float, float]) -> None:
    depth, width, height = size
    site.box(top, around(0, width), (height - 0.04, height), around(0, depth))
    legs = steel(rng) if rng.random() < 0.4 else plain(floorings.wood_colour(rng))
    for along, back in 0.44 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) * (width, depth):
        site.box(legs, around(along, 0.035), (0, height - 0.04), around(back, 0.035))


def add_trinket(site: Site, rng: Generator, z: float) -> None:
    """Adds a cup, a bottle, a book or a dark glossy lump, standing at the height `z`."""
    kind = pick(rng, {"cup": 3, "bottle": 1.5, "book": 2, "lump": 2})
    colours = [np.full(3, 0.8), np.full(3, 0.015), random_colour(rng, 1)]
    finish = plain(colours[rng.integers(3)], rng.uniform(0, 2))
    width = rng.uniform(0.06, 0.09)
    height = rng.uniform(0.08, 0.16)
    if kind in ("book", "lump"):
        width = rng.uniform(0.08, 0.28)
        height = log_uniform(rng, 0.02, 0.12)
    finish.round = kind == "lump"
    finish.barrel = kind in ("cup", "bottle")
    depth = width if finish.barrel else width * 0.6
    site.box(finish, around(0, width), (z, z + height), around(0, depth))
    if kind == "bottle":
        site.box(finish, around(0, 0.028), (z + height, z + height + 0.07), around(0, 0.028))


def add_person(site: Site, rng: Generator) -> None:
    trousers = replace(_cloth(rng, 0.35), barrel=True)
    shirt = replace(_cloth(rng), round=True)
    skin = replace(plain(np.array([0.6, 0.36, 0.25]) * rng.uniform(0.15, 1.1)), round=True)
    shoe = replace(plain(random_colour(rng) * rng.choice([0.05, 0.1, 1]), 1.0), round=True)
    stride = rng.uniform(0, 0.14)
    for side in (-1, 1):
        along = side * 0.1
        step = side * stride
        site.box(shoe, around(along, 0.11), (-0.03, 0.1), around(step - 0.06, 0.3))
        site.box(trousers, around(along, 0.125), (0.06, 0.55), around(step, 0.135))
        thigh = replace(trousers, round=True)
        site.box(thigh, around(along * 0.9, 0.2), (0.25, 1.15), around(step * 0.7, 0.22))
        site.box(shirt, around(side * 0.23, 0.11), (0.8, 1.48), around(-step / 2, 0.13))
    site.box(shirt, around(0, 0.44), (0.75, 1.55), around(0, 0.28))
    site.box(skin, around(0, 0.16), (1.52, 1.76), around(0, 0.19))


def _cloth(rng: Generator, lightness: float = 1.0) -> Solid:
    folds: Array = cv2.resize(cloud(rng, 32, 4)[:64], (256, 256))
    colour = random_colour(rng, 1) * lightness
    return faced(coloured(np.exp(0.25 * folds), colour), repeat=1.2)
