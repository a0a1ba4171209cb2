"""Dry things on a floor that could be taken for a spill."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array
from lqdm_core.sim.materials import (
    Assets,
    Texture,
    cloud,
    coloured,
    log_uniform,
    pick,
    random_colour,
)
from lqdm_core.sim.scene import Decal, Point
from lqdm_core.sim.scenery import floorings
from lqdm_core.sim.scenery.floorings import stone_colour

# What is set into a floor, stuck on it or rubbed onto it. Each is a square image from above.

SIDE = 256
X, Y = np.meshgrid(*[np.linspace(-1, 1, SIDE, dtype=np.float32)] * 2)
RADIUS = np.hypot(X, Y)
SQUARE = np.maximum(np.abs(X), np.abs(Y))
SAFETY_YELLOW = np.array([0.8, 0.55, 0.02], np.float32)


class Fixture(NamedTuple):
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
    """A round or square grate, a solid cover, or a long channel."""
    shapes = [RADIUS, RADIUS, SQUARE, np.maximum(np.abs(X), 6 * np.abs(Y))]
    shape = int(rng.integers(4))
    pitch = rng.uniform(12, 30)
    edge = shapes[shape]
    slots = [
        np.sin(X * pitch * (3 if shape == 3 else 1)) > 0,
        (np.sin(X * pitch) > 0) & (np.sin(Y * pitch) > 0),
        (np.sin(RADIUS * pitch) > 0) & (np.sin(6 * np.arctan2(Y, X)) > -0.7),
        X > 1,
    ][rng.integers(4)]
    metal = np.array([1, 0.8, 0.5]) ** rng.uniform(0, 1) * log_uniform(rng, 0.02, 0.6)
    picture = _grimy(rng, metal)
    picture[(slots & (edge < 0.62)) | (np.abs(edge - 0.72) < 0.02)] *= 0.08
    dirt = np.clip(1 - (edge - 0.8) / 0.2, 0, 1) * rng.uniform(0, 0.6)
    picture[edge > 0.8] *= 0.3
    size = rng.uniform(0.8, 2) if shape == 3 else log_uniform(rng, 0.15, 0.7)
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
    """Arcs of rubber from tyres and soles, or pale scratches."""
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
    """A trowelled patch, a filled crack or a replaced tile."""
    ragged = cloud(rng, 6, 7)[:SIDE, :SIDE]
    corners = rng.integers(10, SIDE - 10, (rng.integers(4, 8), 2), dtype=np.int32)
    patch = cv2.fillConvexPoly(np.zeros((SIDE, SIDE), np.uint8), cv2.convexHull(corners), (1,))
    crack = (np.abs(Y + 0.2 * ragged) < rng.uniform(0.02, 0.07)) & (np.abs(X) < 0.95)
    cover = [patch, patch, crack, SQUARE + 0.015 * ragged < 0.7][rng.integers(4)]
    colour = np.full(3, stone_colour(rng).mean()) * np.exp(rng.normal(0, 0.08, 3))
    return Fixture(cover, _grimy(rng, colour, rng.uniform(0.05, 0.3)), log_uniform(rng, 0.3, 1.6))


# Dry things on a floor that could be taken for a spill.

KINDS = {"line": 1, "litter": 1, "shadow": 1, "person": 1.5, "sun": 0.7, "flecks": 0.6, "dirt": 1}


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
    """`reach` is the camera's distance from `centre`."""
    picture = np.zeros((256, 256), np.float32)
    size = min(reach * rng.uniform(0.5, 1.5), 3)
    yaw = rng.uniform(0, 2 * np.pi)
    decal = Decal(picture, centre, size, yaw, random_colour(rng))
    kind = pick(rng, KINDS)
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
