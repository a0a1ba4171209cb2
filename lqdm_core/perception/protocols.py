"""How a frame of any size becomes the network's input."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.limits import MAX_ASPECT
from lqdm_core.models.spec import Preprocessing


class Plan(NamedTuple):
    size: tuple[int, int]  # the frame is resized to this height and width
    windows: Sequence[tuple[slice, slice]] = (np.s_[:, :],)  # the rows and columns of each pass


def make_plan(preprocessing: Preprocessing, stride: int, height: int, width: int) -> Plan:
    if max(height, width) > MAX_ASPECT * min(height, width):
        raise LqdmError(f"{width} x {height} is over the limit of {MAX_ASPECT} to 1 in shape")
    rows, columns = preprocessing.size
    if preprocessing.protocol in ("squeeze", "fixed"):
        return Plan((rows, columns))
    if preprocessing.protocol == "frame":
        scale = math.sqrt(rows * columns / (height * width)) / stride
        rows, columns = (max(round(side * scale), 1) * stride for side in (height, width))
        return Plan((rows, columns))
    scale = rows / min(height, width)
    size = round(height * scale), round(width * scale)
    count = math.ceil(max(size) / rows)
    # In the authors' arithmetic, whose rounding decides where a window starts.
    step = rows - (count * rows - max(size)) / max(count - 1, 1)
    starts = [int(index * step) for index in range(count - 1)]
    spans = [slice(start, start + rows) for start in (*starts, max(size) - rows)]
    return Plan(size, [np.s_[span, :] if height > width else np.s_[:, span] for span in spans])


def resize(rgb: Array, size: tuple[int, int], roughly: bool) -> Array:
    """Pillow's bilinear. `roughly` first halves a large frame, for a fraction of the time."""
    while roughly and rgb.shape[0] >= 3 * size[0] and rgb.shape[1] >= 3 * size[1]:
        rgb = cv2.resize(rgb, (rgb.shape[1] // 2, rgb.shape[0] // 2))
    return np.asarray(Image.fromarray(rgb).resize(size[::-1], Image.Resampling.BILINEAR))


def stitch(windows: list[Array], plan: Plan) -> Array:
    """Returns the windows' scores as one C x H x W, averaged where they overlap."""
    if len(windows) == 1:
        return windows[0]
    total = np.zeros((len(windows[0]) + 1, *plan.size), dtype=windows[0].dtype)
    for window, (rows, columns) in zip(windows, plan.windows, strict=True):
        total[:-1, rows, columns] += window
        total[-1, rows, columns] += 1
    return total[:-1] / total[-1]
