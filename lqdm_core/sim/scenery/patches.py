"""Random patches on a floor: spills, and the dry things that could be taken for them."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array
from lqdm_core.sim.materials import OUTLINE_SIDE as SIDE
from lqdm_core.sim.materials import (
    Assets,
    Texture,
    cloud,
    coloured,
    log_uniform,
    noise,
    pick,
    random_colour,
    spill_outline,
)
from lqdm_core.sim.scene import Decal, Point, Spill
from lqdm_core.sim.scenery import floorings
from lqdm_core.sim.scenery.floorings import stone_colour

# Each patch is a square image from above, which spans -1 to 1.
X, Y = np.meshgrid(*[np.linspace(-1, 1, SIDE, dtype=np.float32)] * 2)
RADIUS = np.hypot(X, Y)
SQUARE = np.maximum(np.abs(X), np.abs(Y))
SAFETY_YELLOW = np.array([0.8, 0.55, 0.02], np.float32)

# Share, tint, and the colour of a liquid that is not see-through.
LIQUIDS = {
    "water": (46, (0.8, 0.8, 0.8), None),
    "black oil": (15, (0.1, 0.08, 0.05), (0.006, 0.005, 0.004)),
    "tea": (10, (0.72, 0.42, 0.14), None),
    "oil": (9, (0.85, 0.70, 0.22), None),
    "coffee": (6, (0.20, 0.08, 0.03), None),
    "wine": (3, (0.45, 0.05, 0.08), None),
    "milk": (4, (0.8, 0.8, 0.8), (0.85, 0.83, 0.75)),
    "milky coffee": (4, (0.7, 0.5, 0.3), (0.42, 0.24, 0.10)),
    "detergent": (3, (0.25, 0.7, 0.8), None),
}

MARK_KINDS = {
    "line": 1,
    "litter": 1,
    "shadow": 1,
    "person": 1.5,
    "sun": 0.7,
    "flecks": 0.6,
    "dirt": 1,
}


def random_spill(
    rng: Generator, centre: Point, size: float, porous: bool = False, name: str | None = None
) -> Spill:
    """Returns a spill of the named one of LIQUIDS, or of any. Water soaks into a `porous` floor."""
    name = name or pick(rng, {name: liquid[0] for name, liquid in LIQUIDS.items()})
    _, tint, body = LIQUIDS[name]
    lie = pick(rng, {"pool": 6, "splash": 3, "drops": 0.6})
    if name == "water" and size > 0.3 and rng.random() < (0.65 if porous else 0.3):
        lie = pick(rng, {"film": 2, "mopped": 1, "soaked": 6 if porous else 0.5})
    spill = Spill(_outline(rng, lie), centre, size, rng.uniform(0, 2 * np.pi))
    colour = rng.permutation(tint) if name == "detergent" else np.array(tint)
    spill.tint = colour ** rng.uniform(0.3 if name == "water" else 0.5, 1.7)
    spill.rim = rng.uniform(0.002, 0.008)
    spill.ripple = rng.choice([0, rng.uniform(0, 0.015)])
    spill.caustic = rng.uniform(0.3, 2)
    spill.bulge = rng.uniform(0.7, 1.6)
    if body:
        spill.body = np.array(body) * rng.uniform(0.6, 1.1)
        spill.opacity = rng.uniform(0.9, 2.5)
    if lie in ("film", "mopped", "soaked"):
        spill.bulge = rng.uniform(0, 0.4)
        spill.grain = log_uniform(rng, 0.002, 0.035)
        spill.tint = np.array([0.7, 0.68, 0.65]) ** rng.uniform(0.4, 1.6)
    if lie == "soaked":
        spill.tint = np.array([0.45, 0.42, 0.37]) ** rng.uniform(0.7, 1.8)
        spill.shine = rng.uniform(0.15, 1)
        spill.feather = rng.uniform(0, 0.015) * size
    return spill


def oil_pool(rng: Generator, centre: Point, size: float) -> Spill:
    """Returns a thick liquid that was poured slowly, and has spread almost evenly."""
    spill = Spill(_outline(rng, "round"), centre, size, rng.uniform(0, 2 * np.pi))
    _, tint, body = LIQUIDS["black oil"]
    spill.tint = np.array(tint)
    spill.body = np.array(body) * log_uniform(rng, 0.6, 5)
    spill.opacity = rng.uniform(1.2, 2.5)
    spill.rim = rng.uniform(0.002, 0.006)
    spill.bulge = rng.uniform(0.5, 1.4)
    spill.shine = rng.uniform(0.3, 1)
    return spill


def soaked_patch(rng: Generator, centre: Point, size: float) -> Spill:
    """Returns a drink or a leak that a carpet has taken up: darker, with a wicked edge."""
    spill = Spill(_outline(rng, pick(rng, {"soaked": 2, "splash": 1})), centre, size, bulge=0)
    tint = LIQUIDS[pick(rng, {"water": 5, "tea": 2, "coffee": 2, "wine": 1.5})][1]
    spill.tint = np.array(tint) ** rng.uniform(0.5, 1) * rng.uniform(0.35, 0.6)
    spill.shine = rng.uniform(0, 0.4)
    spill.grain = 0.1
    spill.feather = rng.uniform(0.003, 0.02) * size
    return spill


def wide_film(rng: Generator, centre: Point, size: float) -> Spill:
    """Returns water too thin to be smooth, so that its reflections break into glitter."""
    lie = pick(rng, {"film": 3, "mopped": 1.5, "drops": 1})
    spill = Spill(_outline(rng, lie), centre, size, rng.uniform(0, 2 * np.pi))
    spill.tint = np.array([0.7, 0.68, 0.65]) ** rng.uniform(0.3, 1.4)
    spill.rim = rng.uniform(0.002, 0.006)
    spill.ripple = rng.uniform(0.005, 0.04)
    spill.bulge = rng.uniform(0.2, 1)
    spill.grain = log_uniform(rng, 0.02, 0.12)
    spill.shine = rng.uniform(1, 2.5)
    return spill


def _outline(rng: Generator, lie: str) -> Array:
    """Returns the boolean image of the area that a liquid wets, when it lies in that way."""
    if lie == "splash":
        return spill_outline(rng)
    field = rng.uniform(0.45, 0.7) - np.hypot(X, Y * rng.uniform(1, 1.7))
    if lie in ("film", "soaked"):
        field += rng.uniform(0.08, 0.22) * noise(rng, SIDE, int(rng.integers(4, 9)), 5)
    elif lie == "round":
        field += rng.uniform(0.005, 0.05) * noise(rng, SIDE, int(rng.integers(3, 8)), 2)
    else:  # surface tension rounds a pool's lobes
        field += rng.uniform(0.03, 0.17) * noise(rng, SIDE, int(rng.integers(4, 11)), 2)
    wet = (field > 0).astype(np.uint8)
    if lie == "mopped":
        wet[:] = 0
        sweep = np.linspace(-1, 1, 40)
        for offset in rng.uniform(-70, 70, rng.integers(8, 22)):
            part = sweep[rng.integers(12) : -rng.integers(1, 12)]
            path = 128 + np.column_stack((100 * part, offset + 40 * part**2 - 20))
            cv2.polylines(wet, [path.astype(np.int32)], False, (1,), int(log_uniform(rng, 2, 22)))
        wet[cloud(rng, 32, 4)[:SIDE, :SIDE] > 1.3] = 0
    elif lie == "drops":
        wet[:] = 0
    shore = np.argwhere(np.abs(field + (-0.2 if lie == "drops" else 0.08)) < 0.2)
    drops = [0, 0, 1, 3] if lie == "round" else [0, 3, 8, 25]
    count = rng.integers(25, 110) if lie == "drops" else rng.choice(drops)
    for row, column in shore[rng.integers(len(shore), size=count)].tolist():
        radius = log_uniform(rng, 2, 10)
        axes = (round(radius * rng.uniform(1, 1.5)), round(radius))
        cv2.ellipse(wet, (column, row), axes, rng.uniform(0, 180), 0, 360, (1,), -1)
    wet[RADIUS > 0.97] = 0
    return cv2.GaussianBlur(wet.astype(np.float32), (0, 0), 0.8 if lie == "soaked" else 1.4) > 0.5


# Dry things


class Fixture(NamedTuple):
    """What is set into a floor, stuck on it or rubbed onto it."""

    cover: Array  # from 0 to 1
    picture: Array
    size: float


def random_fixture_image(rng: Generator) -> Fixture:
    kinds = {"drain": _drain, "sticker": _sticker, "tape": _tape, "scuffs": _scuffs, "fix": _repair}
    kind = pick(rng, {"drain": 3, "sticker": 1.5, "tape": 1.5, "scuffs": 2, "fix": 2})
    cover, picture, size = kinds[kind](rng)
    return Fixture(cv2.GaussianBlur(cover.astype(np.float32), (0, 0), 0.7), picture, size)


def _grimy(rng: Generator, colour: Array, amount: float = 0.15) -> Array:
    return coloured(np.exp(amount * cloud(rng, 32, 4)[:SIDE, :SIDE]), colour)


def _drain(rng: Generator) -> Fixture:
    """Returns a round or square grate, a solid cover, or a long channel."""
    shapes = [RADIUS, RADIUS, SQUARE, np.maximum(np.abs(X), 6 * np.abs(Y))]
    shape = int(rng.integers(4))
    is_channel = shape == 3
    pitch = rng.uniform(12, 30)
    edge = shapes[shape]
    slots = [
        np.sin(X * pitch * (3 if is_channel else 1)) > 0,
        (np.sin(X * pitch) > 0) & (np.sin(Y * pitch) > 0),
        (np.sin(RADIUS * pitch) > 0) & (np.sin(6 * np.arctan2(Y, X)) > -0.7),
        np.zeros((SIDE, SIDE), bool),
    ][rng.integers(4)]
    metal = np.array([1, 0.8, 0.5]) ** rng.uniform(0, 1) * log_uniform(rng, 0.02, 0.6)
    picture = _grimy(rng, metal)
    is_slot = slots & (edge < 0.62)
    is_seam = np.abs(edge - 0.72) < 0.02
    picture[is_slot | is_seam] *= 0.08
    dirt = np.clip(1 - (edge - 0.8) / 0.2, 0, 1) * rng.uniform(0, 0.6)
    picture[edge > 0.8] *= 0.3
    size = rng.uniform(0.8, 2) if is_channel else log_uniform(rng, 0.15, 0.7)
    return Fixture(np.where(edge < 0.8, 1, dirt), picture, size)


def _sticker(rng: Generator) -> Fixture:
    arrow = (np.abs(Y) < 0.8 - X) & ((X > 0.1) | (np.abs(Y) < 0.25)) & (X > -0.8)
    soles = np.hypot(X / 0.7, (np.abs(Y) - 0.35) / 0.25) < 1
    cover = [RADIUS < 0.95, SQUARE < 0.9, arrow, soles][rng.integers(4)]
    picture = _grimy(rng, random_colour(rng, 1), 0.04)
    ink = np.zeros((SIDE, SIDE), np.uint8)
    cv2.putText(ink, str(rng.integers(10, 999)), (45, 155), 0, 2.6, (1,), 12)
    picture[(ink > 0) | (np.abs(RADIUS - 0.82) < 0.04)] = rng.choice([0.02, 0.8])
    return Fixture(cover, picture, rng.uniform(0.2, 0.7))


def _tape(rng: Generator) -> Fixture:
    width = rng.uniform(0.025, 0.08)
    cross = np.minimum(np.abs(X), np.abs(Y)) < width
    box = np.abs(SQUARE - 0.85) < width
    cover = [np.abs(Y) < width, cross, box, box & (X + Y > 0)][rng.integers(4)]
    picture = _grimy(rng, SAFETY_YELLOW if rng.random() < 0.4 else random_colour(rng, 1))
    if rng.random() < 0.3:
        picture[np.sin(30 * (X + Y)) > 0] = 0.02
    is_left = cloud(rng, 32, 4)[:SIDE, :SIDE] < rng.uniform(0.5, 4)
    return Fixture(cover & is_left, picture, log_uniform(rng, 0.4, 2.5))


def _scuffs(rng: Generator) -> Fixture:
    """Returns arcs of rubber from tyres and soles, or pale scratches."""
    cover = np.zeros((SIDE, SIDE), np.float32)
    for _ in range(rng.integers(2, 14)):
        centre = rng.integers(SIDE, size=2).tolist()
        axes = rng.integers(20, 160, 2).tolist()
        turn = rng.uniform(0, 360)
        sweep = rng.uniform(20, 110)
        width = log_uniform(rng, 1, 14)
        cv2.ellipse(cover, centre, axes, turn, 0, sweep, (rng.uniform(0.2, 0.9),), int(width))
    cover *= np.clip(0.7 + 0.3 * cloud(rng, 32, 4)[:SIDE, :SIDE], 0, 1) * (1 - SQUARE**4)
    colour = np.full(3, 0.02 if rng.random() < 0.75 else 0.6)
    return Fixture(cover, _grimy(rng, colour), rng.uniform(0.5, 2.5))


def _repair(rng: Generator) -> Fixture:
    """Returns a trowelled patch, a filled crack or a replaced tile."""
    ragged = cloud(rng, 6, 7)[:SIDE, :SIDE]
    corners = rng.integers(10, SIDE - 10, (rng.integers(4, 8), 2), dtype=np.int32)
    patch = cv2.fillConvexPoly(np.zeros((SIDE, SIDE), np.uint8), cv2.convexHull(corners), (1,))
    crack = (np.abs(Y + 0.2 * ragged) < rng.uniform(0.02, 0.07)) & (np.abs(X) < 0.95)
    cover = [patch, patch, crack, SQUARE + 0.015 * ragged < 0.7][rng.integers(4)]
    colour = np.full(3, stone_colour(rng).mean()) * np.exp(rng.normal(0, 0.08, 3))
    return Fixture(cover, _grimy(rng, colour, rng.uniform(0.05, 0.3)), log_uniform(rng, 0.3, 1.6))


def random_rug(rng: Generator, assets: Assets, centre: Point, size: float) -> Decal:
    cover = np.zeros((256, 256), np.float32)
    if rng.random() < 0.15:
        cv2.circle(cover, (128, 128), 126, (1,), -1)
    else:
        cover[1:-1, 1:-1] = 1
        cover[1:7, ::2] = cover[-7:-1, ::2] = rng.integers(2)  # a fringe
    texture = Texture(floorings.rug(rng, assets))
    return Decal(cover, centre, size, rng.normal(0, 0.6), texture=texture, dulls=1.0)


def random_fixture(rng: Generator, centre: Point) -> Decal:
    cover, picture, size = random_fixture_image(rng)
    texture = Texture(picture, len(picture))
    return Decal(cover, centre, size, rng.uniform(0, 7), texture=texture, dulls=rng.uniform(0, 1))


def random_mark(rng: Generator, centre: Point, reach: float) -> Decal:
    """Returns a line, litter, shadow, sunlight or dirt, sized for a camera `reach` metres away."""
    picture = np.zeros((256, 256), np.float32)
    size = min(reach * rng.uniform(0.5, 1.5), 3)
    yaw = rng.uniform(0, 2 * np.pi)
    decal = Decal(picture, centre, size, yaw, random_colour(rng))
    kind = pick(rng, MARK_KINDS)
    blur = 0.6
    fade = np.outer(np.hanning(256), np.hanning(256))
    decal.is_light = kind not in ("line", "litter")
    if decal.is_light:
        decal.colour = np.full(3, rng.uniform(0.3, 0.75))
    if kind in ("sun", "flecks"):
        decal.colour = np.array([1.1, 1, 0.85]) * rng.uniform(1.6, 4)
        blur = 2.0
    if kind == "line":
        picture[127 : 127 + rng.integers(1, 4)] = 1
        decal.size = 8.0
        blur = 0.3
        decal.colour = [(0.8, 0.55, 0.02), (0.8, 0.8, 0.8), decal.colour][rng.integers(3)]
    elif kind == "litter":  # paper or a drain cover, and a cable
        x, y, w, h = rng.integers((60, 60, 10, 10), (160, 160, 50, 50))
        picture[y : y + h, x : x + w] = 1
        picture[y + 2 : y + h - 2, x + 2 : x + w - 2 : 3] = rng.choice([0.4, 1])
        cable = np.cumsum(np.cumsum(rng.normal(0, 1.5, (30, 2)), axis=0), axis=0) + 128
        cv2.polylines(picture, [cable.astype(np.int32)], False, (int(rng.integers(2)),), 1)
    elif kind == "shadow":
        for start, end in rng.integers(50, 206, (rng.integers(1, 6), 2, 2)).tolist():
            cv2.line(picture, start, end, (1,), int(rng.integers(4, 60)))
        blur = 7.0
    elif kind == "person":
        cv2.circle(picture, (128, 45), 16, (1,), -1)
        cv2.ellipse(picture, (128, 112), (32, 52), 0, 0, 360, (1,), -1)
        for side in (-1, 1):
            hand = (128 + side * int(rng.integers(20, 70)), int(rng.integers(40, 150)))
            cv2.line(picture, (128 + side * 28, 80), hand, (1,), 13)
            cv2.line(picture, (128 + side * 13, 145), (128 + side * 22, 225), (1,), 20)
        blur = log_uniform(rng, 2, 8)
    elif kind == "sun":
        picture[30:-30, 70:-70] = 1
        picture[:: rng.integers(30, 100)] = picture[:, 126:130] = 0
    elif kind == "flecks":
        picture[:] = cloud(rng, 32, 4)[:256, :256] + 3 * fade > 2.9
    else:
        picture[:] = np.clip(cloud(rng, 6, 7)[::2, ::2] * 0.5, 0, 1) * fade
    decal.picture = cv2.GaussianBlur(picture, (0, 0), blur * rng.uniform(0.5, 1.5))
    return decal
