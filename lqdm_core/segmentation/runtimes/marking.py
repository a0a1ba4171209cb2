"""From a mask's scores to its labels, by one look or by two."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.segmentation.models.spec import Marking

TIE = 0.9  # of background's score, for a dropped region: its confidence then tells of the doubt
MARGIN = 0.15  # of the frame's side, in all: a spill is known by the floor round it

Window = tuple[float, float, float]  # top, left and side, as shares of the frame's height and width
WHOLE_FRAME: Window = (0, 0, 1)


def marks(probabilities: Array, rule: Marking) -> Array:
    """Returns a mask of the regions over the threshold that have a large enough, sure core."""
    marked = probabilities > rule.threshold
    if rule.core is None:
        return marked
    regions: Array = cv2.connectedComponents(marked.astype(np.uint8))[1]
    core_pixels = np.bincount(regions.ravel(), (probabilities > rule.core).ravel())
    has_core = core_pixels >= rule.core_area * probabilities.size
    return marked & has_core[regions]


def foreground(scores: Array) -> Array:
    """Returns the h x w probability of anything but background, for C x h x w scores."""
    return scores[1:].sum(0) / (scores.sum(0) + 1e-9)


def resized(scores: Array, size: Sequence[int]) -> Array:
    """Returns C x h x w scores at another height and width."""
    return np.stack([cv2.resize(plane, size[::-1]) for plane in scores])


def weigh(scores: Array, rule: Marking) -> Array:
    """Returns the C x h x w scores, changed so that background loses just where the rule marks."""
    if rule == Marking():
        return scores
    probabilities = foreground(scores)
    dropped = (probabilities > rule.threshold) & ~marks(probabilities, rule)
    others = scores[1:] * (1 / rule.threshold - 1)
    tie = TIE * scores[:1] * others / (others.sum(0) + 1e-9)
    return np.concatenate((scores[:1], np.where(dropped, tie, others)))


def decide(scores: Array, size: tuple[int, ...], nearest: bool = False) -> list[Array]:
    """Returns the labels of C x h x w scores at `size`, and the winner's share of all, in uint8.

    `nearest` decides at the scores' own size and enlarges the result, as TransLab's authors do.
    """
    to = size[::-1]
    if nearest:
        small = decide(scores, scores.shape[1:])
        return [cv2.resize(plane, to, interpolation=cv2.INTER_NEAREST_EXACT) for plane in small]
    if len(scores) == 2:
        return _decide_between_two(scores, to)
    # One class is enlarged at a time, so memory does not grow with the number of classes.
    best = cv2.resize(scores[0], to)
    labels = np.zeros(size, np.uint8)
    for class_id in range(1, len(scores)):
        score = cv2.resize(scores[class_id], to)
        np.putmask(labels, score > best, class_id)
        np.maximum(best, score, out=best)
    total = cv2.resize(scores.sum(0) + 1e-12, to)
    return [labels, cv2.divide(best, total, scale=255, dtype=cv2.CV_8U)]


def _decide_between_two(scores: Array, width_height: tuple[int, ...]) -> list[Array]:
    """Returns what `decide` does. Enlarging one share, in bytes, takes a tenth of the work."""
    _, rows, columns = scores.shape
    # A ratio is not linear, so the scores are enlarged part of the way before they are divided.
    finer = np.minimum(width_height, (5 * columns, 5 * rows)).tolist()
    marked = cv2.resize(scores[1], finer)
    total = cv2.resize(scores.sum(0) + 1e-12, finer)
    share = cv2.divide(marked, total, scale=255, dtype=cv2.CV_8U)
    share = cv2.resize(share, width_height, interpolation=cv2.INTER_LINEAR_EXACT)
    labels = (share > 127).view(np.uint8)
    confidence = np.maximum(share, 255 - share, out=share)
    return [labels, confidence]


class CloseUp(NamedTuple):
    """The part of a frame that the second look saw, and what it made of it."""

    window: Window
    rgb: Array  # at the size of the network's input
    scores: Array  # C x h x w, of the liquid mask
    features: Array | None = None  # rows x columns of patches x channels, if kinds need them

    def crop(self, ids: Array) -> Array:
        """Returns the part of a frame's H x W ids that lies over `rgb`, at that size."""
        part = within(self.window, ids)
        return cv2.resize(part, self.rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def confirmed(scores: Array, close_up: CloseUp, weight: float) -> Array:
    """Returns the C x h x w liquid scores of both looks together, as fine as the second's."""
    _, _, window_side = close_up.window
    size = [round(side / window_side) for side in close_up.scores.shape[1:]]
    together = resized(scores, size)
    rows, columns = _slices(close_up.window, size)
    first = together[:, rows, columns]
    second = resized(close_up.scores, first.shape[1:])
    # A weighted geometric mean of scores is the weighted mean of their logits.
    together[:, rows, columns] = first ** (1 - weight) * second**weight
    return together


def window_round(suspected: Array, min_side: float) -> Window:
    """Returns a window of the frame's own shape that holds all of an h x w mask, and a margin."""
    cells = np.argwhere(suspected)
    start = cells.min(axis=0) / suspected.shape
    end = (cells.max(axis=0) + 1) / suspected.shape
    side = float(np.clip((end - start).max() + MARGIN, min_side, 1))
    top, left = np.clip((start + end - side) / 2, 0, 1 - side)
    return top, left, side


def within(window: Window, image: Array) -> Array:
    """Returns a copy of the window's part of an image or a mask."""
    return np.ascontiguousarray(image[_slices(window, image.shape)])


def _slices(window: Window, size: Sequence[int]) -> tuple[slice, slice]:
    top, left, side = window
    rows = slice(math.floor(top * size[0]), math.ceil((top + side) * size[0]))
    columns = slice(math.floor(left * size[1]), math.ceil((left + side) * size[1]))
    return rows, columns
