"""Training views of a photo, and their boundary targets."""

from typing import Any, Literal

import cv2
import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field, PositiveFloat
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from lqdm_core.common.arrays import Array
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.common.validation import Strict
from lqdm_core.learning.data.dataset import Sample

# Training views of a photo.


class Augmentation(Strict):
    """`geometry` says how a photo becomes the network's input.

    scale_jitter: LQDM's. `scale` multiplies the size at which it fits; then pad and crop.
    crop: a random part, `scale` of the area, resized. It never pads.
    squeeze: TransLab's. The whole photo, resized.
    """

    geometry: Literal["scale_jitter", "crop", "squeeze"] = "crop"
    scale: tuple[PositiveFloat, PositiveFloat] = (0.4, 1.0)
    flip: bool = True
    brightness: float = Field(0.125, ge=0, le=1)
    contrast: float = Field(0.5, ge=0, le=1)
    saturation: float = Field(0.5, ge=0, le=1)
    hue: float = Field(0.05, ge=0, le=0.5)
    mosaic: float = Field(0, ge=0, le=1)  # the share of samples that are four photos at half size
    degrade: float = Field(0, ge=0, le=1)  # the chance of each of blur, dim light, noise and JPEG


class Augmenter:
    def __init__(self, settings: Augmentation, size: tuple[int, int]) -> None:
        aspect = size[1] / size[0]
        steps: list[v2.Transform] = []
        if settings.geometry == "scale_jitter":
            fill = {tv_tensors.Image: 0, tv_tensors.Mask: UNLABELLED}
            steps.append(v2.ScaleJitter(size[::-1], settings.scale))
            steps.append(v2.RandomCrop(size, pad_if_needed=True, fill=fill))
        elif settings.geometry == "crop":
            steps.append(v2.RandomResizedCrop(size, settings.scale, (aspect * 0.7, aspect * 1.2)))
        else:
            steps.append(v2.Resize(size))
        if settings.flip:
            steps.append(v2.RandomHorizontalFlip())
        jitters = [
            v2.RandomApply([v2.ColorJitter(**{name: getattr(settings, name)})])
            for name in ("brightness", "contrast", "saturation", "hue")
        ]
        # Padding must stay black, so colour comes first where there is any. Last is cheaper.
        is_padded = settings.geometry == "scale_jitter"
        self._transform = v2.Compose(jitters + steps if is_padded else steps + jitters)
        self._geometry = None if is_padded else v2.Compose(steps)

    def __call__(self, sample: Sample, seed: int) -> tuple[Tensor, Tensor]:
        """Returns a 3 x H x W uint8 image, and its labels. One seed always gives one view."""
        image = tv_tensors.Image(torch.from_numpy(sample.rgb).permute(2, 0, 1))
        image, labels = _seeded(self._transform, seed, image, tv_tensors.Mask(sample.labels))
        return image.as_subclass(Tensor).contiguous(), labels.as_subclass(Tensor).contiguous()

    def labels(self, sample: Sample, seed: int) -> Tensor:
        """Returns the labels of the same view, for less work."""
        if self._geometry is None:
            return self(sample, seed)[1]
        labels = _seeded(self._geometry, seed, tv_tensors.Mask(sample.labels))
        return labels.as_subclass(Tensor).contiguous()


def degrade(rng: Generator, rgb: Array, chance: float) -> Array:
    """Returns the photo as a cheap camera on a moving robot might give it."""
    is_blurred, is_dim, is_noisy, is_compressed = rng.random(4) < chance
    image: Array = rgb.astype(np.float32)
    if is_blurred:
        across, down = rng.uniform(0.3, 1.3) * np.exp(rng.normal(0, 0.35, 2))
        image = cv2.GaussianBlur(image, (0, 0), across, sigmaY=down)
    if is_dim:
        image = (image / 255) ** rng.uniform(0.9, 1.4) * 255 * rng.uniform(0.35, 0.9)
        image *= np.exp(rng.normal(0, 0.08, 3))
    if is_noisy:
        image += rng.uniform(1, 7) * rng.standard_normal(image.shape, np.float32)
    rgb = image.clip(0, 255).astype(np.uint8)
    if is_compressed:
        data = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 85))])[1]
        return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))
    return rgb


def _seeded(transform: v2.Compose, seed: int, *inputs: Tensor) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return transform(*inputs)


# Boundary targets.


def segment_boundary(labels: Array, class_id: int, thickness: float) -> Array:
    """Returns H x W bool: a band `thickness` pixels wide, along where the class meets another.

    The image's frame and unlabelled areas make no boundary: the segment may go on past them.
    """
    side = 2 * max(round(thickness / 2), 1) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    inside = labels == class_id
    outside = ~inside & (labels != UNLABELLED)
    near_inside = cv2.dilate(inside.view(np.uint8), disc)
    near_outside = cv2.dilate(outside.view(np.uint8), disc)
    return np.logical_and(near_inside, near_outside)
