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
EDGE_LENGTHS = (130, 260)  # in pixels
POINTS = 26  # along each
BORDER = 8  # pixels round the picture, and across the rim of a black area, whose edges are ignored
# An edge's distance from its best line, RMS, in pixels.
MAX_STRAIGHT = 0.45
MIN_BENT = 0.8
# A picture has a verdict if so many edges agree, and such a share of those that tell.
MIN_EDGES = 5
MAJORITY = 0.85
# In pictures.
CHECK_FIRST = 8
CHECK_EVERY = 20  # after those
LEAD_TO_DECIDE = 3
LEAD_TO_STOP = 20


class RectificationCheck:
    """For one camera. Its topic's name decides only until its pictures have."""

    def __init__(self) -> None:
        self._frames = 0
        self._lead = 0  # pictures that looked rectified, less those that looked raw

    def __call__(self, rgb: Array, info: Any, topic: str) -> bool:
        """Returns whether the camera is rectified. `info` is its CameraInfo, if one has come."""
        if info is not None and abs(self._lead) < LEAD_TO_STOP:
            self._frames += 1
            if self._frames <= CHECK_FIRST or self._frames % CHECK_EVERY == 0:
                with suppress(LqdmError):  # the hazard pipeline reports it
                    verdict = looks_rectified(rgb, checked_camera(info, None))
                    if verdict is not None:
                        self._lead += 1 if verdict else -1
        if abs(self._lead) < LEAD_TO_DECIDE:
            return is_rectified(topic)
        return self._lead > 0


def looks_rectified(rgb: Array, lens: Camera) -> bool | None:
    """Returns the picture's verdict: None if the raw `lens` bends too little, or edges are few."""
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
    rectified = int(((as_pixels < MAX_STRAIGHT) & (as_rays > MIN_BENT)).sum())
    raw = int(((as_rays < MAX_STRAIGHT) & (as_pixels > MIN_BENT)).sum())
    if max(rectified, raw) < max(MIN_EDGES, MAJORITY * (rectified + raw)):
        return None
    return rectified > raw


def _edges(grey: Array) -> Array:
    """Returns N x POINTS x 2 pieces of long edges, clear of any border that rectifying left."""
    found = cv2.Canny(cv2.GaussianBlur(grey, (0, 0), 1.2), 20, 50)
    found[:BORDER] = found[-BORDER:] = 0
    found[:, :BORDER] = found[:, -BORDER:] = 0
    is_black = (grey < 3).view(np.uint8)
    found[cv2.dilate(is_black, np.ones((BORDER + 1, BORDER + 1), np.uint8)) > 0] = 0
    contours, _ = cv2.findContours(found, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    pieces = np.array(
        [
            contour[start : start + length : length // POINTS, 0]
            for contour in contours
            for length in EDGE_LENGTHS
            for start in range(0, len(contour) - length, length // 2)
        ],
        float,
    ).reshape(-1, POINTS, 2)
    # An outline runs along an edge and back, so a piece may fold over.
    path = np.linalg.norm(np.diff(pieces, axis=1), axis=2).sum(axis=1)
    return pieces[_length(pieces) > 0.9 * path]


def _thickness(points: Array) -> Array:
    """Returns each piece's RMS distance from its best line or plane through the origin."""
    return np.linalg.svd(points, compute_uv=False)[:, -1] / np.sqrt(POINTS)


def _length(points: Array) -> Array:
    return np.linalg.norm(points[:, -1] - points[:, 0], axis=1)
