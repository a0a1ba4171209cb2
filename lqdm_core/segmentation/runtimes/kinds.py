"""Names each spill by its look: from its colours, the floor's round it, and the ViT's features."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.segmentation.models.spec import Kinds
from lqdm_core.segmentation.runtimes.marking import CloseUp

UNSURE = 1  # the class id of `liquid`. The kinds follow it
# In logarithms, a liquid shifts the floor's colour by the same amount in any light. The offset
# keeps the noise of the darkest pixels small.
LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) / 255 + 0.06)
BRIGHTNESS_AND_HUES = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]], np.float32)
QUANTILES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
SHORE = 2  # pixels of the close-up: the mask's own error
SURROUND = 12  # pixels of floor that a spill is compared with
MAX_SAMPLES = 1500  # pixels, of a spill or of its surround
MIN_SAMPLES = 10  # with fewer inside its shore, a spill is sampled whole
# A pool within a clear spill is this much darker than the rest, in LOG_LEVELS, and this many pixels
# large. Of rendered spills that are all water, 3% hold a reflection that the head is this sure of.
MIN_POOL_DARKNESS = 0.35
MIN_POOL_AREA = 80
MIN_POOL_PROBABILITY = 0.9
MAX_POOLS = 3  # the largest are judged


class SpillLook(NamedTuple):
    """What the head reads of one spill."""

    colours: Array
    features: Array


class SpillReader:
    """Takes the looks of spills from a close-up. Masks are boolean, and of its size."""

    def __init__(self, close_up: CloseUp) -> None:
        assert close_up.features is not None
        self._features = close_up.features
        self._pixels = _colours_and_texture(close_up.rgb)

    def look(self, spill: Array, all_spills: Array) -> SpillLook:
        middle = ~_grown(~spill, SHORE)
        inside = _sample(self._pixels, middle if middle.sum() >= MIN_SAMPLES else spill)
        surround = _grown(spill, SURROUND) & ~_grown(all_spills, SHORE)
        around = _sample(self._pixels, surround) if surround.any() else inside
        colours = np.append(_compare(inside, around), np.log(spill.mean()) / 4).astype(np.float32)
        grid = self._features.shape[1::-1]
        cover = cv2.resize(spill.astype(np.float32), grid, interpolation=cv2.INTER_AREA)
        weights = cover**2  # a patch that is half floor says little
        return SpillLook(colours, np.tensordot(weights / weights.sum(), self._features, 2))

    def darker_pools(self, spill: Array) -> Iterator[SpillLook]:
        """Yields the looks of the largest parts of a spill that are much darker than the rest."""
        usual = np.median(_sample(self._pixels, spill)[:, 0])
        darker = spill & (self._pixels[..., 0] < usual - MIN_POOL_DARKNESS)
        darker = _grown(~_grown(~darker, SHORE), SHORE)  # without joints and thin shadows
        _, pools, stats, _ = cv2.connectedComponentsWithStats(darker.view(np.uint8))
        areas = stats[1:, cv2.CC_STAT_AREA]
        for index in np.argsort(-areas)[:MAX_POOLS]:
            if areas[index] >= MIN_POOL_AREA:
                yield self.look(pools == index + 1, darker)


class KindsHead:
    def __init__(self, kinds: Kinds) -> None:
        self._min_probability = kinds.min_probability
        self._projection = np.array(kinds.projection, np.float32)
        self._layers = [(np.array(layer.weight), np.array(layer.bias)) for layer in kinds.layers]

    def __call__(self, labels: Array, close_up: CloseUp) -> Array:
        """Returns the H x W liquid mask with each region's kind, or UNSURE, as its class id."""
        regions: Array = cv2.connectedComponents(labels)[1]
        class_ids = np.full(regions.max() + 1, UNSURE, np.uint8)
        class_ids[0] = 0
        reader = SpillReader(close_up)
        seen = close_up.crop(regions)
        for region in np.flatnonzero(np.bincount(seen.ravel())[1:]) + 1:
            spill = seen == region
            kind, probability = self.likeliest(reader.look(spill, seen > 0))
            is_sure = probability >= self._min_probability[kind]
            if is_sure and kind == "clear":  # which a robot may drive through
                is_sure = _has_colour(close_up.rgb) and not self._holds_a_dark_pool(reader, spill)
            if is_sure:
                class_ids[region] = UNSURE + 1 + list(self._min_probability).index(kind)
        return class_ids.take(regions)

    def _holds_a_dark_pool(self, reader: SpillReader, spill: Array) -> bool:
        calls = map(self.likeliest, reader.darker_pools(spill))
        return any(kind == "dark" and sure >= MIN_POOL_PROBABILITY for kind, sure in calls)

    def likeliest(self, look: SpillLook) -> tuple[str, float]:
        """Returns a kind, and its probability."""
        values = np.concatenate((look.colours, self._projection @ look.features))
        for weight, bias in self._layers[:-1]:
            values = np.maximum(weight @ values + bias, 0)
        weight, bias = self._layers[-1]
        logits = weight @ values + bias
        probability = 1 / np.exp(logits - logits.max()).sum()
        return list(self._min_probability)[logits.argmax()], probability


def _has_colour(rgb: Array) -> bool:
    """Tells a colour camera from a monochrome one, to which yellow oil looks just like water."""
    red, green, blue = cv2.split(rgb)
    return bool((red != green).any() or (green != blue).any())


def _colours_and_texture(rgb: Array) -> Array:
    """Returns H x W x 4: log brightness, red against green, yellow against blue, and contrast."""
    colours = cv2.transform(cv2.LUT(rgb, LOG_LEVELS), BRIGHTNESS_AND_HUES)
    brightness = cv2.extractChannel(colours, 0)
    detail = cv2.blur(cv2.absdiff(brightness, cv2.blur(brightness, (5, 5))), (3, 3))
    return cv2.merge([colours, 2 * np.sqrt(np.maximum(detail, 0))])


def _compare(inside: Array, around: Array) -> Array:
    """Returns figures of a spill's N x 4 pixels, of the floor's, and of how they differ."""
    spill = _quantiles(inside)
    floor = _quantiles(around)
    shifts = inside - floor[len(floor) // 2]
    # A reflection only adds light, so the darkest fifth shows most of the liquid itself.
    by_brightness = shifts[np.argsort(inside[:, 0])]
    starts = np.array([0, 0.4, 0.8]) * len(inside)
    fifths = [by_brightness[int(s) : int(s + len(inside) / 5) + 1].mean(axis=0) for s in starts]
    tint = _quantiles(np.hypot(shifts[:, 1], shifts[:, 2]))
    return np.concatenate([spill, floor, spill - floor, *fifths, tint], axis=None)


def _quantiles(values: Array) -> Array:
    return np.sort(values, axis=0)[(QUANTILES * len(values)).astype(int)]


def _sample(pixels: Array, mask: Array) -> Array:
    places = np.flatnonzero(mask)
    return pixels.reshape(-1, pixels.shape[2])[places[:: 1 + len(places) // MAX_SAMPLES]]


def _grown(mask: Array, by: int) -> Array:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * by + 1, 2 * by + 1), np.uint8)).view(bool)
