"""Boundary targets."""

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.limits import UNLABELLED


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
