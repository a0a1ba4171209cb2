"""From light to the 8-bit images of many different cameras, good and useless."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array
from lqdm_core.sim.materials import GAMMA, cloud, log_uniform, pick, shaded


@dataclass
class Film:
    """One camera's exposure, colours and tone curve."""

    mixer: Array  # 3 x 3
    curve: Array  # 256 values

    @classmethod
    def random(cls, rng: Generator, radiance: Array) -> "Film":
        sample = radiance[::6, ::6].reshape(-1, 3) + 1e-3
        grey = sample.mean(axis=1)
        typical = np.sqrt(np.exp(np.log(grey).mean()) * np.minimum(grey, 2).mean())
        level = 0.25 * np.exp(rng.normal(0, 0.4)) * (0.3 if rng.random() < 0.06 else 1)
        cast = np.median(sample / grey[:, None], axis=0) ** rng.uniform(0, 0.3)
        balance = np.exp(rng.normal(0, 0.07) * np.array([1, 0, -1]) + rng.normal(0, 0.025, 3))
        saturation = rng.uniform(0.75, 1.2)
        mixer = (saturation * np.eye(3) + (1 - saturation) / 3) * balance / cast * level / typical
        x = np.linspace(0, 1, 256)
        curve = x + rng.uniform(-0.1, 0.7) * (x * x * (3 - 2 * x) - x)
        return cls(mixer.astype(np.float32), (curve * 255).round().astype(np.uint8))

    def expose(self, radiance: Array) -> Array:
        """Returns the 8-bit RGB image of H x W x 3 linear light."""
        light = np.maximum(cv2.transform(radiance, self.mixer), 1e-6)
        tone = (light / (1 + 0.35 * light)) ** (1 / GAMMA)
        return cv2.LUT(cv2.convertScaleAbs(tone, alpha=255), self.curve)


def worn(rng: Generator, picture: Array) -> Array:
    """Returns the image with faults of lens and sensor that leave the scene plain to see."""
    height, width = picture.shape[:2]
    image = cv2.GaussianBlur(picture.astype(np.float32), (0, 0), 0.5 + rng.exponential(0.08))
    fault = pick(rng, {"none": 4, "sharpened": 4, "shaken": 0.7, "soft": 0.4})
    if fault == "sharpened":
        image += rng.uniform(0.3, 1.2) * (image - cv2.GaussianBlur(image, (0, 0), 1.5))
    elif fault == "shaken":
        image = _smeared(rng, image, max(round(width * rng.uniform(0.008, 0.02)), 1))
    elif fault == "soft":
        image = cv2.GaussianBlur(image, (0, 0), width * rng.uniform(0.002, 0.004))
    radius = np.linspace(-1, 1, height)[:, None] ** 2 + np.linspace(-1, 1, width) ** 2
    image = shaded(image, 1 - rng.uniform(0, 0.13) * radius)
    return _noisy(rng, image, log_uniform(rng, 0.4, 5))


def blinded(rng: Generator, picture: Array) -> Array:
    """Returns the image spoilt so far that nothing can be told about the floor."""
    image: Array = picture.astype(np.float32)
    height, width = picture.shape[:2]
    kind = pick(rng, {"dark": 3, "blown": 2, "fogged": 2, "smeared": 2, "noise": 1.5})
    haze = cv2.GaussianBlur(cv2.resize(image, (32, 24), interpolation=cv2.INTER_AREA), (0, 0), 2.5)
    haze = cv2.resize(haze, (width, height), interpolation=cv2.INTER_CUBIC)
    if kind == "dark":
        image = image * rng.uniform(0, 0.02) + haze * rng.uniform(0, 0.04) + rng.uniform(0, 8)
    elif kind == "blown":
        image = image * 0.02 + haze * rng.uniform(0.1, 0.6) + rng.uniform(230, 255)
    elif kind == "fogged":
        veil = rng.uniform(90, 230) * (1 + 0.04 * cv2.resize(cloud(rng, 3), (width, height)))
        image = 0.02 * image + 0.2 * haze + 0.78 * veil[..., None]
    elif kind == "smeared":
        image = _smeared(rng, cv2.GaussianBlur(image, (0, 0), width / 40), width // 4)
        image = (image + haze) / 2
    else:
        static = rng.normal(0, rng.uniform(15, 80), (height, width, rng.choice([1, 3])))
        image = 0 * image + rng.uniform(30, 200) + static
    return _noisy(rng, image, rng.choice([0, log_uniform(rng, 0.5, 8)]))


def _smeared(rng: Generator, image: Array, length: int) -> Array:
    side = length | 1  # odd, so that the kernel has a centre
    kernel = np.zeros((side, side), np.float32)
    slant = int(rng.integers(side))
    cv2.line(kernel, (0, slant), (side - 1, side - 1 - slant), (1,))
    return cv2.filter2D(image, -1, (kernel.T if rng.random() < 0.5 else kernel) / kernel.sum())


def _noisy(rng: Generator, image: Array, amount: float) -> Array:
    grain = rng.standard_normal(image.shape[:2], np.float32) * float(amount)
    return np.clip(image + cv2.merge([grain] * 3), 0, 255).astype(np.uint8)
