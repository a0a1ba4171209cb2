"""A second model looks closely at what the first suspects, and the two decide together."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.models.spec import SecondLook
from lqdm_core.perception.marking import foreground, resized

MARGIN = 0.15  # of the frame's side, in all: a spill is known by the floor round it
Window = tuple[float, float, float]  # top, left and side, as shares of the frame's height and width


def confirmed(
    scores: Array, rgb: Array, settings: SecondLook, look: Callable[[Array], Array]
) -> Array:
    """Returns the C x h x w liquid scores of both looks, or `scores` if they raise no suspicion.

    `look` gives the second model's scores for a picture. The result is as fine as those.
    """
    suspected = foreground(scores) > settings.suspicion
    if not suspected.any():
        return scores
    window = window_round(suspected, settings.min_window)
    second = look(np.ascontiguousarray(rgb[_slices(window, rgb.shape)]))
    size = [round(side / window[2]) for side in second.shape[1:]]
    together = resized(scores, size)
    rows, columns = _slices(window, size)
    first = together[:, rows, columns]
    second = resized(second, first.shape[1:])
    # A weighted geometric mean of scores is the weighted mean of their logits.
    together[:, rows, columns] = first ** (1 - settings.weight) * second**settings.weight
    return together


def window_round(suspected: Array, min_side: float) -> Window:
    """Returns a window of the frame's own shape that holds all of an h x w mask, and a margin."""
    cells = np.argwhere(suspected)
    start = cells.min(axis=0) / suspected.shape
    end = (cells.max(axis=0) + 1) / suspected.shape
    side = float(np.clip((end - start).max() + MARGIN, min_side, 1))
    top, left = np.clip((start + end - side) / 2, 0, 1 - side)
    return top, left, side


def _slices(window: Window, size: Sequence[int]) -> tuple[slice, slice]:
    top, left, side = window
    rows = slice(math.floor(top * size[0]), math.ceil((top + side) * size[0]))
    columns = slice(math.floor(left * size[1]), math.ceil((left + side) * size[1]))
    return rows, columns
