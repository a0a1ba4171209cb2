"""Polygons in the plane."""

import numpy as np

from lqdm_core.arrays import Array


def polygon_distance(corners: Array, points: Array) -> Array:
    """Returns the distance from the outline to each of ... x 2 points: negative inside."""
    x, y = points[..., 0], points[..., 1]
    nearest = np.full(x.shape, np.inf)
    is_inside = np.zeros(x.shape, bool)
    for (start_x, start_y), (end_x, end_y) in zip(corners, np.roll(corners, 1, 0), strict=True):
        side_x = end_x - start_x
        side_y = end_y - start_y
        dx = x - start_x
        dy = y - start_y
        squared_length = max(side_x * side_x + side_y * side_y, 1e-12)
        share = np.clip((dx * side_x + dy * side_y) / squared_length, 0, 1)
        nearest = np.minimum(nearest, np.hypot(dx - share * side_x, dy - share * side_y))
        # A point is inside if a ray from it along +x crosses an odd number of sides.
        spans_point = (start_y > y) != (end_y > y)
        is_ahead = (dx * side_y < dy * side_x) == (side_y > 0)
        is_inside ^= spans_point & is_ahead
    return np.where(is_inside, -nearest, nearest)
