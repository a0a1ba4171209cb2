"""Where a scrubber has lately driven, and so expects the floor to be wet."""

from collections import deque

import numpy as np
from scipy.spatial import KDTree

from lqdm_core.arrays import Array
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.frame_tree import SECOND

STEP_M = 0.05
SLACK_M = 0.12  # beside the footprint: spray, and the error of placing a mark


class WetTrail:
    """Places are in the anchor frame."""

    def __init__(self) -> None:
        self._places: deque[tuple[int, float, float]] = deque()  # stamp, x and y

    def follow(self, stamp: int, xy: Array, wet_for: float) -> None:
        places = self._places
        while places and not 0 <= stamp - places[0][0] < wet_for * SECOND:
            places.popleft()
        has_moved = not places or np.hypot(*(xy - places[-1][1:])) >= STEP_M
        if wet_for and has_moved:
            places.append((stamp, float(xy[0]), float(xy[1])))

    def covers(self, points: Array, footprint: Footprint) -> Array:
        """Returns which of N x 2 points lie on the trail."""
        if not (self._places and len(points)):
            return np.zeros(len(points), bool)
        left = footprint.farthest_point(np.array([0, 1]))[1]
        right = footprint.farthest_point(np.array([0, -1]))[1]
        reach = max(left, -right) + SLACK_M
        trail = KDTree(np.array(self._places)[:, 1:])
        return np.asarray(trail.query(points, distance_upper_bound=reach)[0] < reach)
