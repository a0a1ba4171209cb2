"""Real images with the kind of each pixel: whole photos, views of panoramas, and close crops."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from scipy.ndimage import median_filter

from lqdm_core.common.arrays import Array
from lqdm_core.common.media.photos import find_files, read_photo
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount
from lqdm_core.sim.film import Film
from lqdm_core.sim.materials import Assets, Panorama, locate, noise, read_linear
from lqdm_core.sim.scene import PANORAMA_HEIGHT
from starter_data.outlines import FLOOR, GLASS, Shapes, paint, read_outlines

SIZE = 392, 294


class LabelledPhoto(NamedTuple):
    name: str
    rgb: Array
    kinds: Array


def labelled(root: Path, source: str, suffix: str = ".jpg") -> Iterator[tuple[Path, Shapes]]:
    outlines = read_outlines(source)
    for path in find_files(root / source, {suffix}):
        if path.stem in outlines:
            yield path, outlines[path.stem]


def photos(root: Path, *sources: str) -> Iterator[LabelledPhoto]:
    for source in sources:
        for path, shapes in labelled(root, source):
            rgb = read_photo(path)
            yield LabelledPhoto(path.stem, rgb, paint(shapes, *rgb.shape[:2]))


def panorama_views(root: Path, rng: Generator, tilts: list[float]) -> Iterator[LabelledPhoto]:
    """Yields a view at each tilt of each panorama, which is a real photo of a real room."""
    for path, shapes in labelled(root, "panoramas", ".hdr"):
        panorama = Panorama(read_linear(path))
        kinds = paint(shapes, *panorama.image.shape[:2])
        glazed = np.nonzero(kinds[len(kinds) // 3 :] == GLASS)[1] / kinds.shape[1]
        for index, tilt in enumerate(tilts):
            camera = Camera.from_field_of_view(*SIZE, rng.uniform(62, 95))
            mount = camera_mount(1, tilt + rng.normal(0, 4), rng.normal(0, 3))
            rays = camera.pixel_rays @ mount[:3, :3].T.astype(np.float32)
            faces_glass = tilt < 20 and len(glazed) and index % 2
            turn = rng.choice(glazed) + rng.normal(0, 0.04) if faces_glass else rng.random()
            light = panorama.sample(rays, 2 * np.pi * turn).reshape(*SIZE[::-1], 3)
            columns, rows = locate(rays, 2 * np.pi * turn, *kinds.shape)
            seen = kinds[rows.round().astype(int), columns.round().astype(int) % kinds.shape[1]]
            rgb = Film.random(rng, light).expose(light)
            yield LabelledPhoto(f"{path.stem}_{index}", rgb, seen.reshape(SIZE[::-1]))


def walled_panoramas(root: Path) -> Iterator[Panorama]:
    """Yields the panoramas that show a floor all round, each with walls where that floor ends."""
    for path, shapes in labelled(root, "panoramas", ".hdr"):
        panorama = Panorama(read_linear(path), unlabelled=True)
        height, width = panorama.image.shape[:2]
        floor = paint(shapes, height, width)[height // 2 : height * 3 // 4] == FLOOR
        if floor.any(axis=0).mean() > 0.7:
            foot = np.where(floor.any(axis=0), floor.argmax(axis=0), len(floor))
            below_horizon = (median_filter(foot, 9, mode="wrap") + 1) * np.pi / height
            panorama.walls = np.minimum(PANORAMA_HEIGHT / np.tan(below_horizon), 25).astype("f")
            yield panorama


def any_texture(rng: Generator, assets: Assets) -> Array:
    texture = assets.rug(rng) if rng.random() < 0.12 else assets.texture(rng)
    assert texture is not None
    return texture


def texture_view(rng: Generator, name: str, assets: Assets) -> LabelledPhoto:
    """Returns a view of nothing but floor, seen steeply."""
    texture = any_texture(rng, assets)
    width, height = SIZE
    turn = rng.uniform(0, np.pi)
    slant = rng.uniform(0, 0.9) / height
    cos, sin = np.array([np.cos(turn), np.sin(turn)]) * rng.uniform(0.4, 1.1)
    lay = np.array([[cos, -sin, 0], [sin, cos, 0], [0, slant, 1]]) * [[1], [1], [0.7]]
    lay = lay @ [[1, 0, -width / 2], [0, 1, 0], [0, 0, 1]]
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    light = cv2.warpPerspective(texture, lay, SIZE, flags=flags, borderMode=cv2.BORDER_WRAP)
    lamp, grain = (cv2.resize(noise(rng, 256, cells), SIZE) for cells in (2, 200))
    light = light.clip(0) * np.exp(0.25 * lamp + rng.uniform(0, 0.2) * grain)[..., None]
    rgb = Film.random(rng, light).expose(light)
    return LabelledPhoto(name, rgb, np.full((height, width), FLOOR, np.uint8))


def crop_towards(rng: Generator, photo: LabelledPhoto, surface: Array) -> LabelledPhoto:
    """Returns a 4:3 part of the photo, of which `surface` fills a fair share."""
    height, width = surface.shape
    widest = min(width, height * 4 / 3)
    best_share = -1.0
    goal = rng.uniform(0.2, 0.9)
    for _ in range(12):
        w = round(widest * rng.uniform(0.5, 1))
        h = w * 3 // 4
        x, y = rng.integers((width - w + 1, height - h + 1)).tolist()
        crop = np.s_[y : y + h, x : x + w]
        share = surface[crop].mean()
        if share > best_share:
            best_share = share
            best = crop
        if best_share >= goal:
            break
    rgb = cv2.resize(photo.rgb[best], SIZE, interpolation=cv2.INTER_CUBIC)
    kinds = cv2.resize(photo.kinds[best], SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
    return LabelledPhoto(photo.name, rgb, kinds)
