"""Names each spill by its look: from its colours, the floor's round it, and the ViT's features."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.models.spec import Kinds
from lqdm_core.perception.second_look import CloseUp

UNSURE = 1  # the class id of `liquid`. The kinds follow it
# In logarithms, a liquid shifts the floor's colour by the same amount in any light. The offset
# keeps the noise of the darkest pixels small.
LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) / 255 + 0.06)
BRIGHTNESS_AND_HUES = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]], np.float32)
QUANTILES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
SHORE, SURROUND = 2, 12  # pixels of the close-up: the mask's own error, and the floor compared
MAX_SAMPLES = 1500  # pixels, of a spill or of its surround


class SpillLook(NamedTuple):
    """What the head reads of one spill."""

    region: int
    colours: Array
    features: Array


class KindsHead:
    def __init__(self, kinds: Kinds) -> None:
        self._min_probabilities = np.array(list(kinds.min_probability.values()))
        self._is_clear = np.array([name == "clear" for name in kinds.min_probability])
        self._projection = np.array(kinds.projection, np.float32)
        self._layers = [(np.array(layer.weight), np.array(layer.bias)) for layer in kinds.layers]

    def __call__(self, labels: Array, close_up: CloseUp) -> Array:
        """Returns the H x W liquid mask with each region's kind, or UNSURE, as its class id."""
        count, regions = cv2.connectedComponents(labels)
        class_ids = np.full(count, UNSURE, np.uint8)
        class_ids[0] = 0
        # Without colour, yellow oil looks just like water.
        is_monochrome = bool((close_up.rgb[..., :2] == close_up.rgb[..., 1:]).all())
        for look in spill_looks(regions, close_up):
            probabilities = self.probabilities(look)
            best = probabilities.argmax()
            is_sure = probabilities[best] >= self._min_probabilities[best]
            if is_sure and not (is_monochrome and self._is_clear[best]):
                class_ids[look.region] = UNSURE + 1 + best
        return class_ids.take(np.asarray(regions, np.int32))

    def probabilities(self, look: SpillLook) -> Array:
        """Returns the probability of each kind."""
        values = np.concatenate((look.colours, self._projection @ look.features))
        for weight, bias in self._layers[:-1]:
            values = np.maximum(weight @ values + bias, 0)
        weight, bias = self._layers[-1]
        logits = weight @ values + bias
        odds = np.exp(logits - logits.max())
        return odds / odds.sum()


def spill_looks(regions: Array, close_up: CloseUp) -> Iterator[SpillLook]:
    """Yields a look for each of a frame's H x W numbered regions that shows in the close-up."""
    assert close_up.features is not None
    regions = close_up.crop(regions)
    pixels = _colours_and_texture(close_up.rgb)
    is_dry = ~_grown(regions > 0, SHORE)
    features = close_up.features
    grid = features.shape[1::-1]
    for region in np.flatnonzero(np.bincount(regions.ravel())[1:]) + 1:
        spill = regions == region
        middle = ~_grown(~spill, SHORE)
        inside = _sample(pixels, middle if middle.sum() >= 10 else spill)
        surround = _grown(spill, SURROUND) & is_dry
        around = _sample(pixels, surround) if surround.any() else inside
        colours = np.append(_compare(inside, around), np.log(spill.mean()) / 4).astype(np.float32)
        cover = cv2.resize(spill.astype(np.float32), grid, interpolation=cv2.INTER_AREA)
        weights = cover[cover > 0] ** 2  # a patch that is half floor says little
        yield SpillLook(int(region), colours, weights @ features[cover > 0] / weights.sum())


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
