"""Glass walls and doors, and the same frames standing open."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array
from lqdm_core.sim.materials import Assets, Texture, cloud, log_uniform, pick, random_colour
from lqdm_core.sim.scene import Pane, Point, Scene, Solid
from lqdm_core.sim.scenery.props import Site, Span, around, joinery, plain, steel
from lqdm_core.sim.scenery.walls import THICKNESS, Decor, add_leaf

WORDS = ["OPEN", "PUSH", "PULL", "SALE", "Office", "Cafe", "24", "Welcome", "9 - 17", "Room 3"]


@dataclass
class Glazing:
    """What the bays of one wall share."""

    frame: Solid
    fittings: Solid
    bar: float  # width of the frame's members; 0 is frameless
    sill: float
    height: float
    rails: list[float]
    muntins: int  # upright bars in each bay
    glass: Pane
    band: Array | None  # frosting, as a film
    stickers: float  # the chance of some on each pane

    @classmethod
    def random(cls, rng: Generator, assets: Assets) -> "Glazing":
        bar = log_uniform(rng, 0.03, 0.13) if rng.random() < 0.72 else 0.0
        sill = rng.choice([0.04, 0.1, 0.22, rng.uniform(0.3, 0.8)], p=[0.35, 0.3, 0.2, 0.15])
        rails = [[], [], [], [0.95], [2.05], [0.95, 2.05], [0.6, 1.1, 1.6]][rng.integers(7)]
        hues = [(0.82, 0.93, 0.89), (0.82, 0.93, 0.89), (0.78, 0.87, 0.93), (0.85, 0.8, 0.72)]
        tint = np.array(hues[rng.integers(4)]) ** log_uniform(rng, 0.5, 3.5)
        glass = Pane((0, 0), (0, 1), tint=tint, reflectance=log_uniform(rng, 0.03, 0.25))
        glass.bow = log_uniform(rng, 0.001, 0.015)
        photo = assets.photo(rng) if rng.random() < 0.4 else None
        glass.mirrored = None if photo is None else Texture(photo)
        return cls(
            frame=joinery(rng),
            fittings=steel(rng),
            bar=bar,
            sill=float(sill) if bar else 0.01,
            height=rng.uniform(2.1, 2.7),
            rails=rails if bar else [],
            muntins=int(rng.integers(1, 3)) if len(rails) == 3 and bar else 0,
            glass=glass,
            band=_band(rng) if rng.random() < 0.3 else None,
            stickers=rng.choice([0, 0.3, 0.8]),
        )

    def add_frame(self, site: Site, edges: list[float]) -> None:
        """Adds a post at each edge of a bay, unless it is frameless, and the head above them."""
        depth = (-0.03, 0.07)
        if self.bar:
            for edge in edges:
                site.box(self.frame, around(edge, self.bar), (0, self.height), depth)
        along = around((edges[0] + edges[-1]) / 2, edges[-1] - edges[0] + self.bar)
        head = (self.height, self.height + max(self.bar, 0.04))
        site.box(self.frame, along, head, depth)

    def add_bay(self, site: Site, rng: Generator, along: Span, is_door: bool = False) -> None:
        """Adds the glass between two posts, and what is fixed to it."""
        left, right = along
        pane = replace(self.glass, start=site.point(left), end=site.point(right))
        pane.bottom = self.sill
        pane.height = self.height
        pane.film = self._film(rng)
        site.scene.panes.append(pane)
        whole = (0.0, self.height)
        thin = around(0, 0.045)
        if self.bar:
            site.box(self.frame, along, (0, self.sill), thin)
            for rail in self.rails:
                site.box(self.frame, along, around(rail, self.bar * 0.6), thin)
            for share in np.linspace(0, 1, self.muntins + 2)[1:-1]:
                site.box(self.frame, around(left + share * (right - left), 0.025), whole, thin)
        elif not is_door:
            site.box(self.fittings, along, (0, 0.03), around(0, 0.03))
        for edge, inward in ((left, 1), (right, -1)):
            if not self.bar:  # the cut edge of float glass is green
                green = plain(np.array([0.1, 0.24, 0.2]) * log_uniform(rng, 0.4, 2.5), 2.0)
                site.box(green, around(edge + inward * 0.005, 0.007), whole, around(0, 0.012))
            elif is_door:
                stile = around(edge + inward * (self.bar / 2 + 0.035), 0.06)
                site.box(self.frame, stile, whole, thin)
        if is_door:
            self._add_door_fittings(site, rng, along)

    def _add_door_fittings(self, site: Site, rng: Generator, along: Span) -> None:
        """Adds a push bar or pull handles, and a frameless door's hinges."""
        left, right = along
        if not self.bar:
            for up in ((0.01, 0.07), (self.height - 0.06, self.height)):
                site.box(self.fittings, (left, left + 0.17), up, around(0, 0.035))
        grip = right - self.bar / 2 - 0.08
        length = log_uniform(rng, 0.25, 1.3)
        if rng.random() < 0.25:
            site.box(self.fittings, (left + 0.06, grip), around(1.0, 0.04), around(0, 0.14))
        else:
            pull = replace(self.fittings, barrel=True)
            for depth in (-0.07, 0.07):
                site.box(pull, around(grip, 0.03), around(1.1, length), around(depth, 0.03))

    def _film(self, rng: Generator) -> Array:
        """Returns a pane's RGBA film: dust and smears, the wall's band, and notices."""
        film = np.full((256, 128, 4), 0.5, np.float32)
        film[..., 3] = np.clip(1 + 0.6 * cloud(rng, 6, 7)[:256, :128], 0, 3) * rng.uniform(0, 0.025)
        if self.band is not None:
            film[..., 3] = np.maximum(film[..., 3], self.band)
        if rng.random() >= self.stickers:
            return film
        for _ in range(rng.integers(1, 4)):
            x, y, w, h = rng.integers((10, 50, 16, 14), (70, 150, 50, 50)).tolist()
            ink = (*(random_colour(rng, 1) * 0.7).tolist(), 1.0)
            kind = pick(rng, {"word": 3, "notice": 3, "disc": 1})
            if kind == "word":
                word = WORDS[rng.integers(len(WORDS))]
                mask = np.zeros((256, 128), np.uint8)
                font = int(rng.integers(5))
                scale = rng.uniform(0.35, 0.8)
                cv2.putText(mask, word, (x // 2, y), font, scale, (255,), 1)
                film[mask[:, ::-1] > 100] = ink if rng.random() < 0.4 else (0.8, 0.8, 0.8, 1)
            elif kind == "disc":
                cv2.circle(film, (x + 20, y), w // 4, ink, -1)
            else:
                film[y : y + h, x : x + w] = (0.6, 0.6, 0.58, 1)
                text = film[y + 3 : y + h - 3 : 3, x + 3 : x + w - 3]
                text[rng.random(text.shape[:2]) < 0.7] = ink
        return film


def _band(rng: Generator) -> Array:
    band = np.zeros((256, 128), np.float32)
    top = int(rng.integers(80, 150))
    height = int(rng.integers(8, 80))
    kind = ("dots", "stripes", "solid")[rng.integers(3)]
    if kind == "dots":
        for x in range(4, 128, 12):
            band[top : top + 5, x : x + 6] = band[top + 50 : top + 55, x : x + 6] = 1
    else:
        band[top : top + height] = 1
    if kind == "stripes":
        band[top : top + height : 5] = 0
    return band * rng.uniform(0.55, 0.95)


def add_bays(
    site: Site, rng: Generator, glazing: Glazing, edges: list[float], open_bays: list[bool]
) -> None:
    """Adds a row of bays. Nothing crosses an open one below its head."""
    glazing.add_frame(site, edges)
    for left, right, is_open in zip(edges, edges[1:], open_bays, strict=False):
        if not is_open:
            is_door = right - left < 1.2 and glazing.sill < 0.3 and rng.random() < 0.5
            glazing.add_bay(site, rng, (left, right), is_door)


def add_opening(site: Site, decor: Decor, along: Span, height: float, wings: float) -> None:
    """Adds opaque wall above the opening, and `wings` long to each side of it."""
    decor.add_wall(site, (along[0] - wings, along[0]))
    decor.add_wall(site, (along[1], along[1] + wings))
    decor.add_wall(site, along, height)


def add_door_frame(site: Site, rng: Generator, decor: Decor, along: Span, height: float) -> None:
    """Adds a casing round an opening in an opaque wall, and most often a door that stands open."""
    width = rng.uniform(0.05, 0.12)
    depth = (-0.025, THICKNESS + 0.02)
    if rng.random() < 0.85:
        for jamb in ((along[0] - width, along[0] + 0.002), (along[1] - 0.002, along[1] + width)):
            site.box(decor.trim, jamb, (0, height), depth)
        head = (height - 0.002, height + width)
        site.box(decor.trim, (along[0] - width, along[1] + width), head, depth)
    if rng.random() < 0.7:
        add_leaf(swung(site, rng, along), rng, min(along[1] - along[0], 0.9), height - 0.02)


def swung(site: Site, rng: Generator, along: Span) -> Site:
    """Returns the hinge of a door that stands clear of the opening, on either side, either way."""
    angle = rng.uniform(1.6, 2.3)
    away = rng.choice([-1, 1], p=[0.3, 0.7])
    depth = THICKNESS + 0.04 if away > 0 else -0.05
    if rng.random() < 0.5:
        return site.moved(along[0] - 0.02, depth, -away * angle)
    return site.moved(along[1] + 0.02, depth, math.pi + away * angle)


def add_glass_wall(
    scene: Scene, rng: Generator, start: Point, end: Point, wings: float = 0.0
) -> list[Pane]:
    """Adds glazing of a random style from `start` to `end`, and returns its panes.

    It has `wings` metres of opaque wall to each side.
    """
    site = Site.between(scene, start, end)
    length = math.dist(start, end)
    before = len(scene.panes)
    glazing = Glazing.random(rng, Assets())
    count = max(round(length / rng.uniform(0.8, 1.5)), 1)
    add_bays(site, rng, glazing, np.linspace(0, length, count + 1).tolist(), [False] * count)
    if wings:
        add_opening(site, Decor.random(rng, Assets()), (0, length), glazing.height, wings)
    return scene.panes[before:]


def add_doorway(
    scene: Scene, rng: Generator, start: Point, end: Point, wings: float = 3.0, glazed: bool = False
) -> None:
    """Adds a wall that is clear from `start` to `end`. Its `wings` are opaque, or `glazed`."""
    site = Site.between(scene, start, end)
    length = math.dist(start, end)
    if glazed:
        glazing = Glazing.random(rng, Assets())
        outward = np.linspace(glazing.bar / 2, wings, max(round(wings / 1.1), 1) + 1)
        edges = [*(-outward[::-1]).tolist(), *(length + outward).tolist()]
        shut_wing = [False] * (len(outward) - 1)
        add_bays(site, rng, glazing, edges, [*shut_wing, True, *shut_wing])
    else:
        decor = Decor.random(rng, Assets())
        add_opening(site, decor, (0, length), 2.05, wings)
        add_door_frame(site, rng, decor, (0, length), 2.05)
