"""Leaves a robot that stands on or beside a hazard a way off it.

Nav2's collision monitor zeroes every command while marks lie inside the footprint, and its planner
and behaviours refuse to start among them. Merely leaving those out would let the robot inch across,
so the hazard is shifted to just outside the outline, as the guard does it.
"""

import numpy as np

from lqdm_core.arrays import Array, unit
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.poses import flattened, invert, move_xy
from lqdm_core.guard.clearance import shift_out

GAP_M = 0.01  # between the outline and the marks that bar the way in
ROOM_M = 0.1  # beside the robot: a costmap's cells are coarse


def make_room(
    marks: Array, resolution: float, odom_from_floor: Array, footprint: Footprint | None
) -> tuple[Array, Array]:
    """Returns the marks for the costmaps, and the close ones that only the monitor gets.

    Nav2's behaviours and controllers refuse any move, even one away, that puts the outline in a
    marked cell. So the costmaps get a close mark a little farther out, and the monitor, which tells
    towards from away, gets it where it is. All are N x 2 in the odometry frame.
    """
    pose = flattened(odom_from_floor)
    ranges = np.hypot(*(marks - pose[:2, 3]).T)
    if footprint is None or not (ranges < footprint.radius + ROOM_M).any():
        return marks, marks[:0]
    is_under, shifted = shift_out(marks, resolution, GAP_M, footprint, pose)
    points = np.concatenate((move_xy(invert(pose), marks[~is_under]), shifted))
    is_close = footprint.distance(points) < ROOM_M
    close = points[is_close]
    for_costmaps = np.concatenate((points[~is_close], _pushed_out(close, footprint)))
    return move_xy(pose, for_costmaps), move_xy(pose, close)


def _pushed_out(points: Array, footprint: Footprint) -> Array:
    """Returns N x 2 points, each moved straight out from the origin until it leaves ROOM_M."""
    lengths = np.arange(0, footprint.radius + ROOM_M + GAP_M, GAP_M / 4)
    rays = unit(points + 1e-9)[:, None] * lengths[:, None]
    is_clear = footprint.distance(rays) >= ROOM_M
    last = len(lengths) - 1
    last_blocked = last - is_clear[:, ::-1].argmin(axis=1)
    return rays[np.arange(len(points)), np.minimum(last_blocked + 1, last)]
