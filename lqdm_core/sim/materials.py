"""Textures, panoramas and outlines: read from real images, or made up. Colours are linear."""

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array, sample_bilinear
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import plainly_named
from lqdm_core.common.media.photos import PHOTO_SUFFIXES, find_files, read_photo

TEXTURE_SIDE = 512
PANORAMA_SIZE = (1024, 512)
OUTLINE_SIDE = 256
GAMMA = 2.2
LINEAR = (np.arange(256, dtype=np.float32) / 255) ** GAMMA  # by 8-bit level


def noise(rng: Generator, side: int, cells: int, octaves: int = 1) -> Array:
    """Returns side x side smooth, tileable noise with a standard deviation of 1."""
    total = np.zeros((side, side), np.float32)
    for octave in range(octaves):
        count = min(cells << octave, side)
        coarse = np.pad(rng.standard_normal((count, count), np.float32), 2, mode="wrap")
        margin = round(2 * side / count)
        fine = cv2.resize(coarse, (side + 2 * margin,) * 2, interpolation=cv2.INTER_CUBIC)
        total += fine[margin:-margin, margin:-margin] * 0.55**octave
    return (total - total.mean()) / total.std()


@cache
def _stock_noise(cells: int, octaves: int, variant: int) -> Array:
    return noise(np.random.default_rng([cells, octaves, variant]), TEXTURE_SIDE, cells, octaves)


def cloud(rng: Generator, cells: int, octaves: int = 1) -> Array:
    """Returns `noise` of a texture's size, quickly: it is a shifted copy of one that is kept."""
    stock = _stock_noise(cells, octaves, int(rng.integers(4)))[:: rng.choice([-1, 1])]
    return np.roll(stock, tuple(rng.integers(TEXTURE_SIDE, size=2)), (0, 1))


def pick(rng: Generator, weights: Mapping[str, float]) -> str:
    shares = np.array([*weights.values()], float)
    return [*weights][rng.choice(len(shares), p=shares / shares.sum())]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def coloured(shade: Array, colour: Array) -> Array:
    """Returns an H x W shade times one colour, H x W x 3."""
    return cv2.merge([shade.astype(np.float32, copy=False) * float(part) for part in colour])


def shaded(picture: Array, shade: Array) -> Array:
    """Returns an H x W x 3 image times an H x W shade."""
    return picture * cv2.merge([shade.astype(np.float32, copy=False)] * 3)


def painted(picture: Array, cover: Array, colour: Array) -> Array:
    """Returns the image with one colour laid over it, as thickly as the H x W `cover` says."""
    return shaded(picture, 1 - cover) + coloured(cover, colour)


def random_colour(rng: Generator, saturation: float = 0.8, darkest: float = 0.1) -> Array:
    hsv = rng.random(), saturation * rng.random() ** 2, rng.uniform(darkest, 0.95)
    return np.array(colorsys.hsv_to_rgb(*hsv), np.float32) ** GAMMA


class Texture:
    """A repeating colour map, with smaller copies so that a far floor does not shimmer."""

    def __init__(self, linear_rgb: Array, side: int = TEXTURE_SIDE) -> None:
        self._sides = side >> np.arange(side.bit_length() - 2)
        self._tops = np.cumsum(self._sides + 2) - self._sides - 2
        # The copies lie one below another, each in a border that wraps, for a single look-up.
        self._atlas = np.zeros((self._tops[-1] + self._sides[-1] + 2, side + 2, 3), np.float32)
        level: Array = linear_rgb.astype(np.float32, copy=False)
        for top, size in zip(self._tops, self._sides, strict=True):
            shrinks = len(level) > size
            method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
            level = cv2.resize(level, (size, size), interpolation=method)
            bordered = cv2.copyMakeBorder(level, 1, 1, 1, 1, cv2.BORDER_WRAP)
            self._atlas[top : top + size + 2, : size + 2] = bordered

    def sample(self, uv: Array, footprint: Array) -> Array:
        """Returns N x 3 colours. `uv` (N x 2) and the pixels' `footprint` (N) are in repeats."""
        level = (np.log2(np.maximum(footprint * int(self._sides[0]), 1)) + 0.5).astype(np.intp)
        side = self._sides.astype(np.float32).take(level, mode="clip")
        top = self._tops.astype(np.float32).take(level, mode="clip")
        u, v = (uv - np.floor(uv)).T
        return sample_bilinear(self._atlas, u * side + 0.5, v * side + 0.5 + top)


class Panorama:
    """An equirectangular room, scaled so that it lights a white floor to 1."""

    def __init__(self, linear_rgb: Array, unlabelled: bool = False) -> None:
        self.unlabelled = unlabelled  # a real room, which may hold glass and floor
        self.walls: Array | None = None  # by column, how far the floor goes; None is a sphere
        image = cv2.resize(linear_rgb, PANORAMA_SIZE, interpolation=cv2.INTER_AREA)
        image = np.clip(image, 0, 300 * max(float(np.median(image)), 1e-4))
        zenith = (np.arange(len(image) // 2) + 0.5) / len(image) * np.pi
        rows = image[: len(zenith)].mean(axis=1)
        light = np.average(rows, axis=0, weights=np.sin(2 * zenith)) + 1e-6
        self.image = (image / np.sqrt(light * light.mean())).astype(np.float32)
        small = cv2.resize(np.minimum(self.image, 8), (64, 32), interpolation=cv2.INTER_AREA)
        self._soft = cv2.GaussianBlur(small, (0, 0), 1.0)

    def sample(self, directions: Array, yaw: float, soft: bool = False) -> Array:
        """Returns N x 3 colours. `soft` blurs the room, as paint or brushed metal mirrors it."""
        image = self._soft if soft else self.image
        x, y = locate(directions, yaw, *image.shape[:2])
        return sample_bilinear(image, x, y, cv2.BORDER_WRAP)


def locate(directions: Array, yaw: float, height: int, width: int) -> tuple[Array, Array]:
    """Returns the column and row of each direction in an equirectangular image."""
    x, y, z = directions.T
    turns = (float(yaw) - np.arctan2(y, x)) / (2 * np.pi)
    row = np.clip(np.arctan2(np.hypot(x, y), z) / np.pi * height - 0.5, 0, height - 1)
    return (turns - np.floor(turns)) * width, row


def read_linear(path: Path) -> Array:
    if path.suffix.lower() != ".hdr":
        return cv2.LUT(read_photo(path), LINEAR)
    with plainly_named(path) as name:
        image = cv2.imread(name, cv2.IMREAD_UNCHANGED)
    if image is None:
        raise LqdmError(f"{path} is not a readable Radiance HDR file")
    return np.ascontiguousarray(image[..., ::-1])


def made_up_panorama(rng: Generator) -> Panorama:
    """Returns walls with doors, shelves and windows, under a ceiling with lamps."""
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
    """Returns a square boolean image of a pool from above, with lobes, a trail and drops."""
    side = OUTLINE_SIDE
    x, y = np.meshgrid(*[np.linspace(-1, 1, side, dtype=np.float32)] * 2)
    if not splashy:
        return np.hypot(x, y) + 0.06 * noise(rng, side, 5, 2) < 0.8
    field = np.full((side, side), -1.0, np.float32)
    for _ in range(rng.integers(1, 5)):
        cx, cy = rng.uniform(-0.4, 0.4, 2)
        stretched = np.hypot(x - cx, (y - cy) * rng.uniform(1, 2))
        field = np.maximum(field, rng.uniform(0.25, 0.55) - stretched)
    raggedness = rng.uniform(0.03, 0.13)
    field += raggedness * noise(rng, side, int(rng.integers(4, 12)), int(rng.integers(1, 4)))
    wet = ((field > 0) & (np.hypot(x, y) < 0.97)).astype(np.uint8)
    if rng.random() < 0.3:
        trail = side / 2 + np.cumsum(rng.normal(rng.normal(0, 3, 2), 4, (18, 2)), axis=0)
        points = np.clip(trail, 12, side - 12).astype(np.int32)
        cv2.polylines(wet, [points], False, (1,), int(rng.integers(5, 16)))
    drops = rng.integers(0, 25) if rng.random() < 0.5 else 0
    for _ in range(drops):
        cx, cy = np.clip(rng.normal(side / 2, side / 4, 2), 12, side - 12)
        cv2.circle(wet, (int(cx), int(cy)), int(rng.integers(2, 9)), (1,), -1)
    return cv2.GaussianBlur(wet.astype(np.float32), (0, 0), 1.5) > 0.5


@dataclass
class Assets:
    """The real images that random scenes are made from. What is missing is made up.

    Only the panoramas are kept in memory: the rest may be thousands of files.
    """

    panoramas: list[Panorama] = field(default_factory=list)
    textures: list[list[Path]] = field(default_factory=list)  # by folder
    rugs: list[Path] = field(default_factory=list)
    photos: list[Path] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        panoramas: Path | None = None,
        textures: Sequence[Path] = (),
        rugs: Path | None = None,
        photos: Path | None = None,
    ) -> "Assets":
        """Opens every file, so that a bad one stops a long job before it starts."""
        rooms = [Panorama(read_linear(path), unlabelled=True) for path in _files(panoramas)]
        assets = cls(rooms, [*map(_files, textures)], _files(rugs), _files(photos))
        for paths in (*assets.textures, assets.rugs, assets.photos):
            for path in paths:
                read_linear(path)
        return assets

    def panorama(self, rng: Generator) -> Panorama:
        if self.panoramas:
            return self.panoramas[rng.integers(len(self.panoramas))]
        return made_up_panorama(rng)

    def texture(self, rng: Generator) -> Array | None:
        """Returns a texture, or None if there are none. Each folder is drawn from equally often."""
        return _one(rng, self.textures[rng.integers(len(self.textures))] if self.textures else [])

    def rug(self, rng: Generator) -> Array | None:
        return _one(rng, self.rugs)

    def photo(self, rng: Generator) -> Array | None:
        return _one(rng, self.photos)


def _one(rng: Generator, paths: list[Path]) -> Array | None:
    return read_linear(paths[rng.integers(len(paths))]) if paths else None


def _files(folder: Path | None) -> list[Path]:
    files = find_files(folder, PHOTO_SUFFIXES | {".hdr"}) if folder else []
    if folder and not files:
        raise LqdmError(f"no images in {folder}")
    return files
