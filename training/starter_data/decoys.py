"""Dry marks on real floors, so that a patch that differs from its floor is not taken for liquid."""

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array
from lqdm_core.sim.materials import log_uniform, noise, pick
from lqdm_core.sim.scenery.patches import random_fixture_image


def mark_floor(rng: Generator, rgb: Array, floor: Array, other: Array) -> Array:
    """Returns the photo with dyed or inlaid shapes, mottling or soft shadows on its floor.

    `other` is a texture to inlay, in linear light.
    """
    light = (rgb / np.float32(255)) ** 2.2
    typical = light[floor].mean()
    for _ in range(rng.integers(1, 4)):
        kind = pick(rng, {"dyed": 3, "inlaid": 2, "mottled": 4, "shadow": 1.5})
        cover = _cover(rng, kind, light.mean(axis=2)) * floor
        if kind == "inlaid":
            tiles = np.tile(other, (2, 2, 1))
            texture = cv2.resize(tiles, floor.shape[::-1], interpolation=cv2.INTER_AREA)
            marked = texture * (typical / texture.mean()) ** 0.6 * log_uniform(rng, 0.3, 2)
        elif kind == "shadow":
            marked = light * rng.uniform(0.25, 0.7)
        else:
            hue = rng.normal(0.1, 0.3) * np.array([1, 0.2, -1.2]) + rng.normal(0, 0.12, 3)
            marked = light * np.exp(hue) * log_uniform(rng, 0.15, 2.5)
            if kind == "dyed":  # pile and paint have a grain of their own, which liquid lacks
                marked *= np.exp(rng.uniform(0.05, 0.3) * _field(rng, floor, 160, 1))[..., None]
        light = light + (marked - light) * cover[..., None]
    return (np.clip(light, 0, 1) ** (1 / 2.2) * 255 + 0.5).astype(np.uint8)


def lay_fixtures(rng: Generator, rgb: Array, floor: Array) -> Array:
    """Returns the photo with drains, stickers, tape, scuffs or repairs on its floor."""
    light = (rgb / np.float32(255)) ** 2.2
    size = floor.shape[::-1]
    lit = cv2.GaussianBlur(light.mean(axis=2), (0, 0), 12)[..., None] ** 0.6 * 1.6
    for row, column in rng.choice(np.argwhere(floor), rng.integers(1, 4)):
        cover, colours, metres = random_fixture_image(rng)
        scale = metres * log_uniform(rng, 0.15, 0.6) * size[0] / len(cover)
        lay: Array = cv2.getRotationMatrix2D((len(cover) / 2,) * 2, rng.uniform(0, 360), scale)
        lay[:, 2] -= len(cover) / 2
        lay[1] *= rng.uniform(0.25, 0.9)  # foreshortened
        lay[:, 2] += column, row
        layers = cv2.GaussianBlur(np.dstack((colours, cover)), (0, 0), 0.5 / scale)
        laid = cv2.warpAffine(layers, lay, size)
        light += (laid[..., :3] * lit - light) * laid[..., 3:] * floor[..., None]
    return (np.clip(light, 0, 1) ** (1 / 2.2) * 255 + 0.5).astype(np.uint8)


def _cover(rng: Generator, kind: str, grey: Array) -> Array:
    if kind == "mottled":
        field = _field(rng, grey, int(rng.integers(5, 22)), 4) - rng.uniform(0.2, 1.3)
        return np.clip(0.5 + field / log_uniform(rng, 0.8, 3), 0, 1)
    field = _field(rng, grey, int(rng.integers(2, 5)), 1) - rng.uniform(0.5, 1.4)
    if kind == "shadow":
        return np.clip(0.5 + field / rng.uniform(0.2, 0.8), 0, 1)
    if rng.random() < 0.4:
        shape = np.zeros(grey.shape, np.float32)
        corners = (rng.random(2) + rng.normal(0, 0.22, (4, 2))) * grey.shape[::-1]
        cv2.fillConvexPoly(shape, cv2.convexHull(corners.astype(np.int32)), (1,))
        field = 0.4 * cv2.GaussianBlur(shape, (0, 0), 3) - 0.2
    frayed = field + rng.uniform(0.01, 0.08) * _field(rng, grey, 100, 2)
    return np.clip(0.5 + frayed / 0.05, 0, 1)


def _field(rng: Generator, like: Array, cells: int, octaves: int) -> Array:
    """Returns noise at the image's size, drawn out sideways as on a floor."""
    square = noise(rng, 384, cells, octaves)[:, : int(rng.integers(160, 384))]
    return cv2.resize(square, like.shape[1::-1])
