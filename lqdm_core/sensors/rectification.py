"""Whether a picture still has its lens's distortion. Its straight edges tell."""

from contextlib import suppress
from typing import Any

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.camera_topics import is_rectified
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.sensors.camera_check import checked_camera

WIDTH = 640  # at which edges are traced
EDGE_LENGTHS, POINTS = (130, 260), 26
# An edge's distance from its best line, RMS, in pixels: a straight one's most, a bent one's least.
STRAIGHT, BENT = 0.45, 0.8
LEAST_EDGES, MAJORITY = 5, 0.85
FIRST, THEN_EVERY, CONVINCING, CERTAIN = 8, 20, 3, 20  # pictures


class RectificationCheck:
    """For one camera. Its topic's name decides only until its pictures have."""

    def __init__(self) -> None:
        self._frames = self._lead = 0  # pictures that looked rectified, less those that looked raw

    def __call__(self, rgb: Array, info: Any, topic: str) -> bool:
        """`info` is the `sensor_msgs/CameraInfo`, if one has come."""
        if info is not None and abs(self._lead) < CERTAIN:
            self._frames += 1
            if self._frames <= FIRST or self._frames % THEN_EVERY == 0:
                with suppress(LqdmError):  # the hazard pipeline reports it
                    verdict = looks_rectified(rgb, checked_camera(info, None))
                    self._lead += 0 if verdict is None else 1 if verdict else -1
        return self._lead > 0 if abs(self._lead) >= CONVINCING else is_rectified(topic)


def looks_rectified(rgb: Array, lens: Camera) -> bool | None:
    """`lens` is the raw camera. None if it bends too little, or the picture has too few edges."""
    if lens.model != "equidistant" and not any(lens.distortion):
        return None
    scale = WIDTH / lens.width
    size = WIDTH, round(lens.height * scale)
    edges = _edges(cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), size))
    if not len(edges):
        return None
    rays = lens.rays((edges.reshape(-1, 2) + 0.5) / scale - 0.5).reshape(*edges.shape[:2], 3)
    # A straight line in the picture is a line of pixels. One in the world is a plane of rays.
    as_pixels = _thickness(edges - edges.mean(axis=1, keepdims=True))
    as_rays = _thickness(np.nan_to_num(rays)) * _length(edges) / (_length(rays) + 1e-9)
    rectified = int(((as_pixels < STRAIGHT) & (as_rays > BENT)).sum())
    raw = int(((as_rays < STRAIGHT) & (as_pixels > BENT)).sum())
    if max(rectified, raw) < max(LEAST_EDGES, MAJORITY * (rectified + raw)):
        return None
    return rectified > raw


def _edges(grey: Array) -> Array:
    """N x POINTS x 2 pieces of long edges, clear of the border that rectification may leave."""
    found = cv2.Canny(cv2.GaussianBlur(grey, (0, 0), 1.2), 20, 50)
    found[:8] = found[-8:] = found[:, :8] = found[:, -8:] = 0
    found[cv2.dilate((grey < 3).view(np.uint8), np.ones((9, 9), np.uint8)) > 0] = 0
    pieces = np.array(
        [
            contour[start : start + length : length // POINTS, 0]
            for contour in cv2.findContours(found, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
            for length in EDGE_LENGTHS
            for start in range(0, len(contour) - length, length // 2)
        ],
        float,
    ).reshape(-1, POINTS, 2)
    # An outline runs along an edge and back, so a piece may fold over.
    path = np.linalg.norm(np.diff(pieces, axis=1), axis=2).sum(axis=1)
    return pieces[_length(pieces) > 0.9 * path]


def _thickness(points: Array) -> Array:
    return np.linalg.svd(points, compute_uv=False)[:, -1] / np.sqrt(POINTS)


def _length(points: Array) -> Array:
    return np.linalg.norm(points[:, -1] - points[:, 0], axis=1)
