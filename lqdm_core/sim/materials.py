"""Textures, panoramas and outlines: read from files, or made up. Colours are linear RGB."""

import colorsys
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.arrays import Array, sample_bilinear
from lqdm_core.errors import LqdmError
from lqdm_core.media.photos import read_photo

TEXTURE_SIDE = 512
PANORAMA_SIZE = (1024, 512)
OUTLINE_SIDE = 256


def noise(rng: Generator, side: int, cells: int, octaves: int = 1) -> Array:
    """Smooth, tileable noise with a standard deviation of 1."""
    total = np.zeros((side, side), np.float32)
    for octave in range(octaves):
        count = min(cells << octave, side)
        coarse = np.pad(rng.standard_normal((count, count), np.float32), 2, mode="wrap")
        margin = round(2 * side / count)
        fine = cv2.resize(coarse, (side + 2 * margin,) * 2, interpolation=cv2.INTER_CUBIC)
        total += fine[margin:-margin, margin:-margin] * 0.55**octave
    return (total - total.mean()) / total.std()


def random_colour(rng: Generator, saturation: float = 0.8, darkest: float = 0.1) -> Array:
    hsv = rng.random(), saturation * rng.random() ** 2, rng.uniform(darkest, 0.95)
    return np.array(colorsys.hsv_to_rgb(*hsv), np.float32) ** 2.2


class Texture:
    """A repeating colour map, with smaller copies so that a far floor does not shimmer."""

    def __init__(self, linear_rgb: Array) -> None:
        top = cv2.resize(linear_rgb, (TEXTURE_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        self.levels: list[Array] = [top.astype(np.float32)]
        while len(self.levels[-1]) > 4:
            half = (len(self.levels[-1]) // 2,) * 2
            self.levels.append(cv2.resize(self.levels[-1], half, interpolation=cv2.INTER_AREA))

    def sample(self, uv: Array, footprint: Array) -> Array:
        """`uv` (N x 2) and each pixel's `footprint` (N) are in repeats of the map."""
        level = np.log2(np.maximum(footprint * TEXTURE_SIDE, 1)).round()
        level = np.minimum(level, len(self.levels) - 1)
        colours = np.empty((len(uv), 3), np.float32)
        for index, image in enumerate(self.levels):
            chosen = np.flatnonzero(level == index)
            part = uv[chosen]
            x, y = (part - np.floor(part)).T * len(image) - 0.5
            colours[chosen] = sample_bilinear(image, x, y, cv2.BORDER_WRAP)
        return colours


class Panorama:
    """An equirectangular room, scaled so that it lights a white floor to 1."""

    def __init__(self, linear_rgb: Array) -> None:
        image = cv2.resize(linear_rgb, PANORAMA_SIZE, interpolation=cv2.INTER_AREA)
        image = np.clip(image, 0, 300 * max(float(np.median(image)), 1e-4))
        zenith = (np.arange(len(image) // 2) + 0.5) / len(image) * np.pi
        rows = image[: len(zenith)].mean(axis=1)
        light = np.average(rows, axis=0, weights=np.sin(2 * zenith)) + 1e-6
        self.image = (image / np.sqrt(light * light.mean())).astype(np.float32)

    def sample(self, directions: Array, yaw: float) -> Array:
        x, y, z = directions.T
        height, width = self.image.shape[:2]
        turns = (yaw - np.arctan2(y, x)) / (2 * np.pi)
        row = np.clip(np.arctan2(np.hypot(x, y), z) / np.pi * height - 0.5, 0, height - 1)
        return sample_bilinear(self.image, (turns - np.floor(turns)) * width, row, cv2.BORDER_WRAP)


def read_linear(path: Path) -> Array:
    if path.suffix.lower() != ".hdr":
        return (read_photo(path).astype(np.float32) / 255) ** 2.2
    image = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise LqdmError(f"{path} is not a readable Radiance HDR file")
    return np.ascontiguousarray(image[..., ::-1])


def made_up_texture(rng: Generator) -> Texture:
    """Concrete, resin, tiles or planks."""
    side = TEXTURE_SIDE
    shade = 1 + rng.uniform(0.01, 0.1) * noise(rng, side, 4, 5)
    shade += rng.uniform(0, 0.15) * noise(rng, side, int(rng.choice([128, 256])))
    colour = random_colour(rng, rng.choice([0.15, 0.5], p=[0.7, 0.3]), 0.4)
    kind = rng.choice(["plain", "tiles", "planks"], p=[0.4, 0.4, 0.2])
    if kind != "plain":
        rows, columns = (int(rng.choice([1, 2, 4])),) * 2 if kind == "tiles" else (8, 1)
        pieces = 1 + rng.uniform(0, 0.12) * rng.standard_normal((rows, columns), np.float32)
        shade *= cv2.resize(pieces, (side, side), interpolation=cv2.INTER_NEAREST)
        joint, at = rng.integers(1, 5), np.arange(side)
        grout = (at % (side // rows) < joint)[:, None] | (at % (side // columns) < joint)
        shade[grout] *= rng.choice([0.3, 0.6, 1.4])
    if kind == "planks":
        shade *= 1 + 0.12 * cv2.resize(noise(rng, side, 128)[:, :24], (side, side))
        colour = np.array([0.45, 0.25, 0.11], np.float32) * rng.uniform(0.25, 1.3)
    return Texture(np.clip(shade[..., None] * colour, 0.005, 0.95))


def made_up_panorama(rng: Generator) -> Panorama:
    """Walls with doors, shelves and windows, under a ceiling with lamps."""
    width, height = PANORAMA_SIZE
    image = np.empty((height, width, 3), np.float32)
    image[:] = random_colour(rng, 0.3, 0.6) * 0.7
    image[: height // 3] = random_colour(rng, 0.1, 0.6) * 0.5

    def patches(count: int, rows: tuple[int, int], size: tuple[int, int], glow: float) -> None:
        for _ in range(count):
            x, y, w, h = rng.integers((0, rows[0], 4, 3), (width, rows[1], *size))
            image[y : y + h, x : x + w] = glow * rng.uniform(0.5, 1) if glow else random_colour(rng)

    patches(int(rng.integers(20, 160)), (190, 320), (70, 80), 0)
    patches(int(rng.integers(0, 6)), (170, 230), (60, 60), 6)
    patches(int(rng.integers(6, 30)), (30, 190), (50, 9), 25)
    return Panorama(cv2.GaussianBlur(image, (0, 0), 0.7))


def spill_outline(rng: Generator, splashy: bool = True) -> Array:
    """A square boolean picture of a pool from above, with lobes, a trail and drops."""
    side = OUTLINE_SIDE
    x, y = np.meshgrid(*[np.linspace(-1, 1, side, dtype=np.float32)] * 2)
    if not splashy:
        return np.hypot(x, y) + 0.06 * noise(rng, side, 5, 2) < 0.8
    field = np.full((side, side), -1.0, np.float32)
    for _ in range(rng.integers(1, 5)):
        cx, cy = rng.uniform(-0.4, 0.4, 2)
        stretched = np.hypot(x - cx, (y - cy) * rng.uniform(1, 2))
        field = np.maximum(field, rng.uniform(0.25, 0.55) - stretched)
    field += rng.uniform(0.03, 0.13) * noise(
        rng, side, int(rng.integers(4, 12)), int(rng.integers(1, 4))
    )
    wet = ((field > 0) & (np.hypot(x, y) < 0.97)).astype(np.uint8)
    if rng.random() < 0.3:
        trail = side / 2 + np.cumsum(rng.normal(rng.normal(0, 3, 2), 4, (18, 2)), axis=0)
        points = np.clip(trail, 12, side - 12).astype(np.int32)
        cv2.polylines(wet, [points], False, (1,), int(rng.integers(5, 16)))
    for _ in range(rng.integers(0, 25) if rng.random() < 0.5 else 0):
        cx, cy = np.clip(rng.normal(side / 2, side / 4, 2), 12, side - 12)
        cv2.circle(wet, (int(cx), int(cy)), int(rng.integers(2, 9)), (1,), -1)
    return cv2.GaussianBlur(wet.astype(np.float32), (0, 0), 1.5) > 0.5
