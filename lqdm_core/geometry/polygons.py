"""Polygons in the plane."""

import numpy as np

from lqdm_core.arrays import Array


def polygon_distance(corners: Array, points: Array) -> Array:
    """From the outline to each of ... x 2 points; negative inside."""
    x, y = points[..., 0], points[..., 1]
    nearest, inside = np.full(x.shape, np.inf), np.zeros(x.shape, bool)
    for (ax, ay), (bx, by) in zip(corners, np.roll(corners, 1, 0), strict=True):
        dx, dy, px, py = bx - ax, by - ay, x - ax, y - ay
        share = np.clip((px * dx + py * dy) / max(dx * dx + dy * dy, 1e-12), 0, 1)
        nearest = np.minimum(nearest, np.hypot(px - share * dx, py - share * dy))
        inside ^= ((ay > y) != (by > y)) & ((px * dy < py * dx) == (dy > 0))
    return np.where(inside, -nearest, nearest)
