"""Whether a picture still has its lens's distortion. Its straight edges tell."""

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.camera import Camera

WIDTH = 640  # at which edges are traced
EDGE_LENGTHS, POINTS = (130, 260), 26
# An edge's distance from its best line, RMS, in pixels: a straight one's most, a bent one's least.
STRAIGHT, BENT = 0.45, 0.8
LEAST_EDGES, MAJORITY = 5, 0.85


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
