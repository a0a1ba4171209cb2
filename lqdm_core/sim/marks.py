"""Dry things on a floor that could be taken for a spill."""

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.sim import fixtures, rugs
from lqdm_core.sim.assets import Assets
from lqdm_core.sim.materials import Texture, cloud, log_uniform, pick, random_colour
from lqdm_core.sim.scene import Decal, Point

KINDS = {"line": 1, "litter": 1, "shadow": 1, "person": 1.5, "sun": 0.7, "flecks": 0.6, "dirt": 1}


def random_rug(rng: Generator, assets: Assets, centre: Point, size: float) -> Decal:
    cover = np.zeros((256, 256), np.float32)
    if rng.random() < 0.15:
        cv2.circle(cover, (128, 128), 126, (1,), -1)
    else:
        cover[1:-1, 1:-1] = 1
        cover[1:7, ::2] = cover[-7:-1, ::2] = rng.integers(2)  # a fringe
    texture = Texture(rugs.rug(rng, assets))
    return Decal(cover, centre, size, rng.normal(0, 0.6), texture=texture, dulls=1.0)


def random_fixture(rng: Generator, centre: Point) -> Decal:
    cover, picture, size = fixtures.random_fixture(rng)
    texture = Texture(picture, len(picture))
    return Decal(cover, centre, size, rng.uniform(0, 7), texture=texture, dulls=rng.uniform(0, 1))


def random_mark(rng: Generator, centre: Point, reach: float) -> Decal:
    """`reach` is the camera's distance from `centre`."""
    picture = np.zeros((256, 256), np.float32)
    size, yaw = min(reach * rng.uniform(0.5, 1.5), 3), rng.uniform(0, 2 * np.pi)
    decal = Decal(picture, centre, size, yaw, random_colour(rng))
    kind, blur = pick(rng, KINDS), 0.6
    fade = np.outer(np.hanning(256), np.hanning(256))
    decal.is_light = kind not in ("line", "litter")
    if decal.is_light:
        decal.colour = np.full(3, rng.uniform(0.3, 0.75))
    if kind in ("sun", "flecks"):
        decal.colour, blur = np.array([1.1, 1, 0.85]) * rng.uniform(1.6, 4), 2.0
    if kind == "line":
        picture[127 : 127 + rng.integers(1, 4)], decal.size, blur = 1, 8.0, 0.3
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
