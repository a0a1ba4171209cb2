"""A second model looks closely at what the first suspects, and the two decide together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.perception.marking import resized

MARGIN = 0.15  # of the frame's side, in all: a spill is known by the floor round it
Window = tuple[float, float, float]  # top, left and side, as shares of the frame's height and width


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
    size = [round(side / close_up.window[2]) for side in close_up.scores.shape[1:]]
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


def within(window: Window, picture: Array) -> Array:
    """Returns a copy of the window's part of a picture or a mask."""
    return np.ascontiguousarray(picture[_slices(window, picture.shape)])


def _slices(window: Window, size: Sequence[int]) -> tuple[slice, slice]:
    top, left, side = window
    rows = slice(math.floor(top * size[0]), math.ceil((top + side) * size[0]))
    columns = slice(math.floor(left * size[1]), math.ceil((left + side) * size[1]))
    return rows, columns
