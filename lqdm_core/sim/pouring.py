"""Rendered spills on the floor of a real photo, with reflections taken from the photo."""

import math
from collections.abc import Callable
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array, sample_bilinear
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount
from lqdm_core.sim.materials import GAMMA, Panorama, Texture, log_uniform, noise
from lqdm_core.sim.render import View
from lqdm_core.sim.scene import Scene, Spill
from lqdm_core.sim.scenery.patches import oil_pool, random_spill, wide_film
from lqdm_core.sim.synth import joined, unless_faint

Kind = Literal["any", "clear", "oil", "film"]
MAX_ATTEMPTS = 8
MIN_SHARE = 0.005  # of the photo
MIN_FLOOR_MARGIN = 0.04  # of the photo's height, from a spill's centre to the floor's edge
MIN_ON_FLOOR = 0.93  # of a pool, which ends at its own shore and not at that of the floor's mask
NO_TEXTURE = Texture(np.zeros((1, 1, 3), np.float32))


def pour(
    rng: Generator,
    rgb: Array,
    floor: Array,
    room: Panorama,
    kind: Kind = "any",
    refill: Callable[[Spill], Spill] = lambda spill: spill,
) -> tuple[Array, Array]:
    """Returns the photo with spills on its boolean `floor`, and their mask.

    What a spill mirrors from outside the photo comes from `room`. With too little floor to pour
    on, the photo comes back as it was, with an empty mask. "clear" is water that shows by
    little more than the glints along its shore, "oil" is a dark, round pool, and "film" is
    what a mop or a leak leaves over much of the floor. `refill` may put another in a spill's place.
    """
    clearance = cv2.distanceTransform(np.pad(floor, 1).astype(np.uint8), cv2.DIST_L2, 3)
    inner = clearance[1:-1, 1:-1] > MIN_FLOOR_MARGIN * len(floor)
    nothing = np.zeros(floor.shape, np.uint8)
    if not inner.any():
        return rgb, nothing
    for _ in range(MAX_ATTEMPTS):
        view = _PhotoView(rng, floor, room)
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            view.spill_at(rng, int(rng.choice(np.flatnonzero(inner))), kind)
        view.scene.spills = list(map(refill, view.scene.spills))
        liquid = view.liquid * floor
        is_cut = kind != "film" and liquid.sum() < MIN_ON_FLOOR * view.liquid.sum()
        if liquid.mean() < MIN_SHARE or is_cut:
            continue
        wet = view.wet_photo(rng, rgb)
        if kind == "clear":
            return _glinting(rng, wet, liquid), joined(liquid)
        liquid = unless_faint(liquid, wet, rgb)
        if (liquid == 1).mean() >= MIN_SHARE:
            return wet, joined(liquid)
    return rgb, nothing


def _glinting(rng: Generator, rgb: Array, liquid: Array) -> Array:
    """Returns the photo with a lamp's specks and dashes, where the shore happens to face it."""
    soft = cv2.GaussianBlur(liquid.astype(np.float32), (0, 0), 1.2)
    down, across = np.gradient(soft)
    facing = rng.choice([-1, 1]) * down + rng.normal(0, 0.4) * across
    chance = cv2.resize(noise(rng, 256, int(rng.integers(30, 90))), liquid.shape[::-1])
    glints = np.clip(12 * facing - 2.6, 0, 1) * np.clip(3 * (chance - rng.uniform(0, 1.2)), 0, 1)
    glints = cv2.GaussianBlur(glints, (0, 0), 0.6) * rng.uniform(0.6, 2)
    return (rgb + (255 - rgb) * np.minimum(glints, 1)[..., None]).astype(np.uint8)


class _PhotoView(View):
    """An empty floor, seen by a camera that could have taken the photo."""

    def __init__(self, rng: Generator, floor: Array, room: Panorama) -> None:
        height, width = floor.shape
        camera = Camera.from_field_of_view(width, height, 68 * min(width / height / 1.2, 1))
        top = int(floor.any(axis=1).argmax())
        above = rng.uniform(0.04, 0.3) if top > 0.03 * height else log_uniform(rng, 0.15, 2)
        tilt = math.degrees(math.atan((camera.cy - top + above * height) / camera.fy))
        scene = Scene(room, NO_TEXTURE, radius=500, panorama_yaw=rng.uniform(0, 2 * np.pi))
        super().__init__(scene, camera, camera_mount(log_uniform(rng, 0.3, 1.3), tilt))
        self._real_floor = floor

    def spill_at(self, rng: Generator, pixel: int, kind: Kind) -> None:
        x, y = self._hits.points[pixel, :2].tolist()
        size = float(self._hits.distance[pixel]) * log_uniform(rng, 0.25, 1.5)
        spill = random_spill(rng, (x, y), size, porous=rng.random() < 0.25)
        if kind == "film":
            spill = wide_film(rng, (x, y), float(self._hits.distance[pixel]) * rng.uniform(1.3, 3))
        if kind == "oil":
            spill = oil_pool(rng, (x, y), size / 2)
        if kind == "clear":
            spill = Spill(spill.picture, spill.centre, size, spill.yaw, rim=spill.rim)
            spill.tint = np.full(3, rng.uniform(0.85, 1))
            spill.caustic = rng.uniform(0, 1)
            spill.bulge = rng.uniform(0.5, 1.3)
            spill.shine = rng.uniform(0.15, 1)
        self.scene.spills.append(spill)

    def wet_photo(self, rng: Generator, rgb: Array) -> Array:
        dry = ((rgb / np.float32(255)) ** GAMMA).reshape(-1, 3)
        on_floor = self._real_floor.ravel()
        light = float(np.median(dry[on_floor])) ** 0.7 * rng.uniform(0.8, 1.6)
        for spill in self.scene.spills:
            spill.body = np.asarray(spill.body) * min(light, 1)
        footprint = self._hits.distance / self.camera.fx / np.sqrt(np.abs(self._rays[:, 2]) + 0.02)
        slope = np.zeros((len(dry), 2), np.float32)
        colour, wet = self._pour(dry, slope, footprint)

        at = np.flatnonzero(wet > 0)
        bounce, fresnel = self._bounce_up(at, slope)
        around = self.scene.panorama.sample(bounce, self.scene.panorama_yaw) * light
        mirrored = self._mirrored(dry, at, bounce, around * log_uniform(rng, 0.7, 3))
        colour[at] += (mirrored - colour[at]) * (fresnel * wet[at])[:, None]

        change = np.clip(colour, 0, 1) ** (1 / GAMMA) - dry ** (1 / GAMMA)
        change = (change * on_floor[:, None]).reshape(rgb.shape).astype(np.float32)
        change = cv2.GaussianBlur(change, (0, 0), rng.uniform(0.5, 0.9))
        grain = rng.normal(0, 4, (*rgb.shape[:2], 1)) * np.abs(change).max(axis=2, keepdims=True)
        return np.clip(rgb + 255 * change + grain + 0.5, 0, 255).astype(np.uint8)

    def _mirrored(self, dry: Array, at: Array, bounce: Array, around: Array) -> Array:
        """Returns the N x 3 colours that the pixels `at` mirror.

        What stands where the floor ends shows upside down. Higher up, `around` takes over.
        """
        height, width = self._shape
        rows, columns = np.divmod(at, width)
        floor = self._real_floor
        feet = np.where(floor.any(axis=0), floor.argmax(axis=0), height).astype(np.float32)
        feet = cv2.blur(feet[None], (width // 8 + 1, 1))[0, columns]
        bent = (bounce - self._rays[at] * (1, 1, -1)) * self.camera.fx
        x = columns - bent[:, 1]
        y = 2 * feet - rows - bent[:, 2]
        photo = sample_bilinear(dry.reshape(height, width, 3), x, y, cv2.BORDER_REFLECT)
        photo *= 1 + 5 * photo.min(axis=1, keepdims=True) ** 6  # lamps were brighter than white
        floor_ends_in_view = feet > 0.03 * height
        shown = np.where(floor_ends_in_view, np.clip(y / (0.1 * height) + 1, 0, 1), 0)
        return around + (photo - around) * shown[:, None]
