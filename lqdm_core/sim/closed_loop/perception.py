"""What stands between a rendered view and the map: its exact masks, spoilt ones, or a model's."""

from collections.abc import Callable, Mapping

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.media.camera_decoder import CameraFrame
from lqdm_core.common.media.frames import Decoded
from lqdm_core.geometry.poses import invert
from lqdm_core.segmentation.camera_segmenter import CameraSegmenter
from lqdm_core.segmentation.image_check import ImageCheck, PictureInfo
from lqdm_core.sim.closed_loop.robots import Flaws
from lqdm_core.sim.render import CLASSES, STUFF, View

Segmented = tuple[dict[str, Array], PictureInfo | None]  # masks by layer
Segment = Callable[[View, int], Segmented]  # of a view and its stamp
DROP_RADIUS = 0.045  # of the image's width
GLARE_RADIUS = 0.025


def exact_masks(view: View) -> dict[str, Array]:
    return {layer: getattr(view, layer) for layer in CLASSES}


def spoilt_masks(view: View, rng: Generator) -> dict[str, Array]:
    """Returns the masks with specks, holes in glass, and edges that stray by 10 px in 640."""
    masks = {}
    for layer, speck in (("floor", 0), ("glass", STUFF), ("liquid", 1)):
        mask = getattr(view, layer)
        reach = mask.shape[1] / 64 * (0.5 if layer == "liquid" else 1)
        y, x = np.indices(mask.shape, np.float32)
        x, y = (along + reach * _smooth_noise(rng, mask.shape, 4) for along in (x, y))
        mask = cv2.remap(mask, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        if layer == "glass":
            mask[_smooth_noise(rng, mask.shape, 9) > 0.55] = 0
        for _ in range(3):
            centre = rng.integers(mask.shape[::-1]).tolist()
            cv2.circle(mask, centre, mask.shape[1] // 150, (speck,), -1)
        masks[layer] = mask
    return masks


def _smooth_noise(rng: Generator, shape: tuple[int, ...], cells: int) -> Array:
    coarse = rng.uniform(-1, 1, (cells, cells)).astype(np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_LINEAR)


class Perception:
    """Exact masks."""

    classes: Mapping[str, list[str]] = CLASSES

    def for_camera(self, seed: int) -> Segment:
        """Returns what segments one camera's views on one drive."""
        return lambda view, stamp: (exact_masks(view), None)


class SpoiltPerception(Perception):
    """Exact masks, spoilt the way a small model spoils them."""

    def for_camera(self, seed: int) -> Segment:
        rng = np.random.default_rng(seed)
        return lambda view, stamp: (spoilt_masks(view, rng), None)


class ModelPerception(Perception):
    """What the segmentation node would make of a cheap camera's images."""

    def __init__(self, model: str, device: str) -> None:
        from lqdm_core.segmentation.segmenter import LayerModels, Segmenter

        segmenter = Segmenter.load(model, device)
        heads = segmenter.spec.heads
        if "glass" not in heads:
            raise LqdmError(
                f"{model} has no glass head: give a model of three masks, or --exact-masks"
            )
        layers = [layer for layer in CLASSES if layer == "liquid" or layer in heads]
        self._models = LayerModels(dict.fromkeys(layers, segmenter))
        self.classes = self._models.class_names

    def for_camera(self, seed: int) -> Segment:
        """Returns it for one camera. `seed` sets the exposure and sharpness of the whole drive."""
        segmenter = CameraSegmenter(self._models)

        def segment(view: View, stamp: int) -> Segmented:
            rgb = view.photo(np.random.default_rng(seed), wear=0.5)
            height, width = rgb.shape[:2]
            frame = CameraFrame(stamp, "", lambda _: Decoded(rgb, (width, height)))
            found = segmenter(frame, "", full_size=True)
            return {layer: result.labels for layer, result in found.results.items()}, found.info

        return segment


class ImageFaults:
    """Puts a drop on the lens, a lamp's reflection and mist into the masks of any perception."""

    def __init__(self, flaws: Flaws) -> None:
        self._flaws = flaws
        self._check = ImageCheck()

    def __call__(self, seen: Segmented, view: View, pose: Array, is_misty: bool) -> Segmented:
        """Returns the masks with their faults. `pose` is world_from_camera."""
        masks, picture = seen
        flaws = self._flaws
        liquid = masks["liquid"].copy()
        if flaws.lamp:
            mirrored = invert(pose) @ (*flaws.lamp[:2], -flaws.lamp[2], 1)
            (place,), (is_in_view,) = view.camera.project(mirrored[None, :3].astype(np.float32))
            if is_in_view:
                liquid[_disc(liquid.shape, place, GLARE_RADIUS) & (view.floor > 0)] = 1
        if flaws.lens_drop:
            liquid[_disc(liquid.shape, flaws.lens_drop, DROP_RADIUS)] = 1
        masks = masks | {"liquid": liquid}
        if flaws.mist:
            info = self._check(_plain_image(view, pose, is_misty))
            picture = info._replace(tracks=picture.tracks if picture and not is_misty else None)
        if is_misty:
            masks = {layer: np.full_like(mask, layer == "floor") for layer, mask in masks.items()}
        return masks, picture


def _disc(shape: tuple[int, ...], centre: Array | tuple[float, float], radius: float) -> Array:
    y, x = np.indices(shape)
    return np.hypot(x - centre[0] * shape[1], y - centre[1] * shape[0]) < radius * shape[1]


def _plain_image(view: View, pose: Array, is_misty: bool) -> Array:
    """Returns a pattern that is fixed to the world. It costs a tenth of a shaded image."""
    rays = view.camera.pixel_rays
    points = (rays * (view.depth.ravel() / rays[:, 2])[:, None]) @ pose[:3, :3].T + pose[:3, 3]
    waves = np.sin((points @ [(31, 13), (17, -37), (23, 29)]).astype(np.float32))
    grey = 120 + 30 * np.sign(waves).sum(axis=1).reshape(view.depth.shape)
    if is_misty:
        grey = 0.05 * grey + 160 + 35 * _smooth_noise(np.random.default_rng(0), grey.shape, 8)
    return cv2.merge([cv2.GaussianBlur(grey.astype(np.uint8), (0, 0), 0.7)] * 3)
