"""Opaque walls, doors, and the rooms that they make."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.sim.materials import (
    Assets,
    Texture,
    cloud,
    coloured,
    log_uniform,
    pick,
    random_colour,
)
from lqdm_core.sim.scene import Beyond, Solid
from lqdm_core.sim.scenery import floorings, props
from lqdm_core.sim.scenery.props import Site, Span, around, faced, joinery, plain, steel

THICKNESS = 0.16


@dataclass
class Decor:
    """What the walls of one room share."""

    surface: Solid
    trim: Solid
    skirting: float
    height: float
    dado: Solid | None  # the finish of the lower part

    @classmethod
    def random(cls, rng: Generator, assets: Assets) -> "Decor":
        kind = pick(rng, {"paint": 7, "clad": 1.5, "brick": 1})
        colour = random_colour(rng, 0.45, 0.7) if rng.random() < 0.6 else floorings.STONES[0]
        shade = log_uniform(rng, 0.008, 0.08) * cloud(rng, 4, 7)[::2, ::2]
        if kind == "brick":
            row = np.arange(256)[:, None] // 8
            column = (np.arange(256) + row % 2 * 16) % 256
            shade = shade + rng.normal(0, 0.18, (32, 8))[row, column // 32]
            shade[(column % 32 == 0) | (np.arange(256)[:, None] % 8 == 0)] = rng.choice([-0.8, 0.5])
            colour = floorings.stone_colour(rng)
        surface = faced(coloured(np.exp(shade), colour), repeat=rng.uniform(2, 3))
        dado = plain(random_colour(rng)) if rng.random() < 0.12 else None
        if kind == "clad":
            cladding = faced(floorings.flooring(rng, assets), 0.5, rng.uniform(0.8, 2))
            if rng.random() < 0.5:
                surface = cladding
                dado = None
            else:
                dado = cladding
        skirting = rng.uniform(0.05, 0.16) if rng.random() < 0.8 else 0.0
        return cls(surface, joinery(rng), skirting, rng.uniform(2.7, 4), dado)

    def add_wall(self, site: Site, along: Span, bottom: float = 0.0) -> None:
        """Adds a wall whose face is at depth 0."""
        site.box(self.surface, along, (bottom, self.height), (0, THICKNESS))
        if not bottom:
            site.box(self.trim, along, (0, self.skirting), (-0.015, 0))
        if self.dado and not bottom:
            site.box(self.dado, along, (0, 1.0), (-0.008, 0))


def add_room(
    site: Site, rng: Generator, assets: Assets, along: Span, length: float, pieces: int
) -> Decor:
    """Adds an end wall at the site, and side walls that come `length` toward the viewer.

    It dresses them with so many `pieces`, and returns their decor.
    """
    decor = Decor.random(rng, assets)
    decor.add_wall(site, along)
    middle = sum(along) / 2
    half = (along[1] - along[0]) / 2
    walls = [(site.moved(middle), half)] * 2
    for edge, turn in ((along[0], -math.pi / 2), (along[1], math.pi / 2)):
        side = site.moved(edge, -length / 2, turn)
        decor.add_wall(side, around(0, length))
        walls.append((side, length / 2))
    for _ in range(pieces):
        wall, half = walls[rng.integers(len(walls))]
        dress(wall.moved(rng.uniform(-0.8, 0.8) * min(half, 3)), rng, assets, decor)
    return decor


def dress(site: Site, rng: Generator, assets: Assets, decor: Decor) -> None:
    """Puts furniture, a shut door or a poster against the wall at the site."""
    kind = pick(rng, {"furniture": 5, "door": 1.5, "poster": 1.5})
    if kind == "furniture":
        props.add_furniture(site, rng)
    elif kind == "door":
        site.box(decor.trim, around(0, 1.02), (0, 2.1), (-0.02, 0))
        add_leaf(site.moved(-0.42, -0.02), rng, 0.84, 2.02)
    else:
        width = rng.uniform(0.3, 1.0)
        low = rng.uniform(1.0, 1.4)
        blots = np.exp(rng.normal(-1.5, 0.8, (6, 6, 1)) + rng.normal(0, 0.3, (6, 6, 3)))
        picture = cv2.resize(np.minimum(blots, 0.9).astype(np.float32), (64, 64))
        cv2.rectangle(picture, (0, 0), (63, 63), random_colour(rng, 0.3).tolist(), 6)
        site.box(faced(picture, side=64), around(0, width), (low, low + width), (-0.03, 0))


def add_leaf(site: Site, rng: Generator, width: float, height: float) -> None:
    """Adds an opaque door, hinged at the site."""
    columns, rows = [(1, 1), (1, 2), (2, 2), (2, 3)][rng.integers(4)]
    finish = props.panelled(rng, columns, rows)
    site.box(finish, (0, width), (0.01, height), around(0, 0.04))
    site.box(steel(rng), (width - 0.17, width - 0.05), (1.0, 1.025), around(0, 0.14))


def add_beyond(
    site: Site, rng: Generator, assets: Assets, along: Span, light: float, photo: float
) -> None:
    """Adds what lies behind a wall: a built room or, by the chance `photo`, a real one."""
    scene = site.scene
    length = rng.uniform(1.5, 6)
    floor = Texture(floorings.flooring(rng, assets)) if rng.random() < 0.4 else None
    tint = light * np.exp(rng.normal(0, 0.13) * np.array([1, 0, -1.5]))
    scene.beyond = Beyond(site.point(0, THICKNESS), site.yaw, tint, floor)
    picture = assets.photo(rng) if rng.random() < photo else None
    if picture is not None:
        length = rng.uniform(0.6, 2.5)
        width = along[1] - along[0] + 2 * length + 1.5
        backdrop = replace(faced(picture, side=512), glow=1.3, unlabelled=True)
        height = max(width * 0.6, 3.2)
        site.box(backdrop, around(sum(along) / 2, width), (0, height), (length, length + 0.01))
        return
    wide = (along[0] - log_uniform(rng, 0.1, 2), along[1] + log_uniform(rng, 0.1, 2))
    end = site.moved(0, length + THICKNESS)
    decor = add_room(end, rng, assets, wide, length, int(rng.integers(1, 5)))
    site.box(plain(np.full(3, 1.6)), wide, (2.7, 2.75), (THICKNESS, length + THICKNESS))
    if rng.random() < 0.5:
        lamp = replace(decor.trim, colour=(1.0, 0.95, 0.85), texture=None, glow=6 / light)
        site.box(lamp, around(sum(along) / 2, 0.8), (2.66, 2.7), around(length * 0.7, 0.3))
