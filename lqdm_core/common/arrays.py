"""Array helpers that the renderer and the map share."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
POINTS_PER_ROW = 1024  # remap takes no side over 32767, so the points go in as rows


def sample_bilinear(image: Array, x: Array, y: Array, border: int = cv2.BORDER_REPLICATE) -> Array:
    """Returns `image` at N pixel positions: N values, or N x channels."""
    count = len(x)
    row_count = max(math.ceil(count / POINTS_PER_ROW), 1)
    points = np.zeros((2, row_count * POINTS_PER_ROW), np.float32)
    points[0, :count] = x
    points[1, :count] = y
    map_x, map_y = points.reshape(2, row_count, POINTS_PER_ROW)
    values = cv2.remap(image, map_x, map_y, cv2.INTER_LINEAR, borderMode=border)
    return values.reshape(-1, *image.shape[2:])[:count]


def unit(vectors: Array) -> Array:
    """Returns the vectors along the last axis, scaled to length 1."""
    return vectors / np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
