"""A real photo's floor, made to mirror its room as polish or wax does."""

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array, sample_bilinear
from lqdm_core.sim.materials import Panorama, log_uniform, noise
from lqdm_core.sim.scenery import floorings


def polish_floor(rng: Generator, rgb: Array, floor: Array, room: Panorama) -> Array:
    """Returns the photo with a polished floor. What that mirrors from above it is from `room`."""
    height, width = floor.shape
    light = (rgb / np.float32(255)) ** 2.2
    rows, columns = np.indices(floor.shape, np.float32)
    top = float(floor.any(axis=1).argmax())
    horizon = top - height * (rng.uniform(0.05, 0.25) if top else log_uniform(rng, 0.1, 1))
    slope = (rows - horizon) / (0.75 * width)  # of each ray, downward
    away = 1 / np.maximum(slope, 0.05)  # in camera heights

    def lying(sheet: Array, repeat: float) -> Array:
        x, y = (columns / width - 0.5) * away, away
        x, y = (part.ravel() / repeat % 1 * len(sheet) for part in (x, y))
        return sample_bilinear(sheet, x, y, cv2.BORDER_WRAP).reshape(height, width, -1)

    noises = cv2.merge([noise(rng, 128, 16, 2) for _ in range(3)])
    waves, ripple, wear = np.moveaxis(lying(noises, 2), 2, 0)
    rows_seen = rows + waves * height * log_uniform(rng, 0.001, 0.02)
    columns_seen = columns + ripple * rng.uniform(0, 1.5)
    mirrored = _mirrored(rng, light, floor, columns_seen, rows_seen, room, away)
    blur = log_uniform(rng, 0.4, 5)
    mirrored = cv2.GaussianBlur(mirrored, (0, 0), blur, sigmaY=blur * rng.uniform(1, 3))

    base = light * log_uniform(rng, 0.35, 1)
    if rng.random() < 0.5:  # another flooring, in the photo's own light
        sheet = lying(floorings.stained(rng), rng.uniform(2, 6))
        lit = cv2.GaussianBlur(base.mean(axis=2), (0, 0), 5)[..., None]
        base = sheet / sheet.mean() * lit
    fresnel = 0.04 + 0.96 * (1 - slope / np.hypot(slope, 1)).clip(0, 1) ** 5
    share = fresnel * log_uniform(rng, 0.8, 3.5) * np.exp(rng.uniform(0, 0.3) * wear)
    polished = base + (mirrored - base) * np.minimum(share, 0.85)[..., None]
    cover = cv2.GaussianBlur(floor.astype(np.float32), (0, 0), 1.2)[..., None]
    light += (polished - light) * cover
    return (np.clip(light, 0, 1) ** (1 / 2.2) * 255 + 0.5).astype(np.uint8)


def _mirrored(
    rng: Generator, light: Array, floor: Array, x: Array, y: Array, room: Panorama, away: Array
) -> Array:
    """Returns each thing upside down about its own foot. Beyond a low one, the far wall shows."""
    height, width = floor.shape
    rows = np.arange(height, dtype=np.float32)[:, None]
    nearest = np.maximum.accumulate(np.where(floor, 0, rows), axis=0)
    farthest = floor.argmax(axis=0).astype(np.float32)
    feet = cv2.blur(nearest, (5, 1))
    is_past = floor[np.clip(2 * feet - y, 0, height - 1).astype(int), np.arange(width)]
    source = 2 * np.where(is_past, farthest, feet) - y
    glowing = light * (1 + rng.uniform(2, 12) * light.max(axis=2, keepdims=True) ** 5)
    photo = cv2.remap(glowing, x, source, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    upward = np.dstack((away, (0.5 - x / width) * away * 1.3, np.ones_like(away))).reshape(-1, 3)
    above = room.sample(upward, rng.uniform(0, 7)).reshape(light.shape) * light.mean() * 3
    shown = np.clip(source / (0.15 * height) + 1, 0, 1)[..., None]
    return (above + (photo - above) * shown).astype(np.float32)
