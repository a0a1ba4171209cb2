"""Array helpers that the renderer and the map share."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def sample_bilinear(image: Array, x: Array, y: Array, border: int = cv2.BORDER_REPLICATE) -> Array:
    """`image` at N pixel positions: N values, or N x channels."""
    count, row = len(x), 1024  # remap takes no side over 32767, so the points go in as rows
    points = np.zeros((2, max(-(-count // row), 1) * row), np.float32)
    points[0, :count], points[1, :count] = x, y
    columns, rows = points.reshape(2, -1, row)
    values = cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=border)
    return values.reshape(-1, *image.shape[2:])[:count]


def unit(vectors: Array) -> Array:
    return vectors / np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
