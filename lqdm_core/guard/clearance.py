"""The guard's one rule: the footprint comes no closer to a hazard than a margin, or than it is.

A hazard that is already under the robot is first shifted, whole, by the shortest move that puts it
outside the footprint. There it bars the way deeper in like any other, and leaves the way out open.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.footprint import Footprint, directions
from lqdm_core.geometry.grid import EXPIRED, LETHAL, Grid
from lqdm_core.geometry.poses import invert, move_xy

LARGEST_CELL_M = 0.05  # larger ones are divided, so that a disc round each is a close fit
MARGIN_M = 0.015  # for noise in odometry. More would refuse gaps that a planner accepts
LONGEST_SHIFT_M, LEAST_SHIFT_M = 2.0, 0.002
EXITS = directions(16)


class LethalCells(NamedTuple):
    centres: Array  # N x 2, in the odometry frame
    on_edge: Array  # of their hazard. No other cell can be touched first
    size: float
    resolution: float  # of the grid, whose cells may have been divided

    @classmethod
    def of_grid(cls, grid: Grid) -> "LethalCells":
        is_lethal = ((grid.costs == LETHAL) | (grid.costs == EXPIRED)).astype(np.uint8)
        centres = grid._replace(costs=is_lethal).marked()
        if not len(centres):
            return cls(centres, np.zeros(0, bool), grid.resolution, grid.resolution)
        inner = cv2.erode(is_lethal, np.ones((3, 3), np.uint8), borderValue=(0,))
        parts = math.ceil(grid.resolution / LARGEST_CELL_M - 1e-3)
        size = grid.resolution / parts
        offsets = (np.indices((parts, parts)).reshape(2, -1).T - (parts - 1) / 2) * size
        on_edge = np.repeat(inner[is_lethal > 0] == 0, parts**2)
        return cls((centres[:, None] + offsets).reshape(-1, 2), on_edge, size, grid.resolution)


class Obstacle(NamedTuple):
    layer: str
    points: Array  # N x 2, in the robot's frame
    clearance: float  # that the footprint must keep from each
    is_under: bool = False  # the robot, before it was shifted


def too_close(found: list[Obstacle], footprint: Footprint, poses: Array) -> Array:
    """For each obstacle, which of ... x 3 poses come too close to it."""
    flat = poses.reshape(-1, 3)
    low, high = flat[:, 0].min(), flat[:, 0].max()
    right, left = flat[:, 1].min(), flat[:, 1].max()
    result = np.zeros((len(found), len(flat)), bool)
    for row, (_, points, clearance, _) in zip(result, found, strict=True):
        (x, y), reach = points.T, footprint.radius + clearance
        is_near = (x > low - reach) & (x < high + reach) & (y > right - reach) & (y < left + reach)
        if is_near.any():
            row[:] = (footprint.distances(flat, points[is_near]) < clearance - 1e-5).any(axis=1)
    return result.reshape(-1, *poses.shape[:-1])


def obstacles(
    layer: str, hazard: LethalCells, footprint: Footprint, odom_from_robot: Array, reach: float
) -> list[Obstacle]:
    """What the rule makes of one layer, for motions of up to `reach` metres."""
    if not len(hazard.centres):
        return []
    touch = hazard.size / math.sqrt(2)  # from a cell's centre to its corner
    x, y = (hazard.centres[:, axis] - odom_from_robot[axis, 3] for axis in (0, 1))
    ranges = np.sqrt(x * x + y * y) - footprint.radius - touch - MARGIN_M
    robot_from_odom = invert(odom_from_robot)
    closest = footprint.distance(move_xy(robot_from_odom, hazard.centres[ranges < 0]))
    found, gap = [], closest.min(initial=np.inf)
    chosen = hazard.on_edge & (ranges < reach)
    if gap < touch:
        is_under, shifted = shift_out(
            hazard.centres, hazard.size, touch, footprint, odom_from_robot
        )
        if len(edge := shifted[hazard.on_edge[is_under]]):
            found.append(
                Obstacle(layer, edge, _clearance_to_leave(edge, footprint, hazard.resolution), True)
            )
        gap = closest[~is_under[ranges < 0]].min(initial=np.inf)
        chosen &= ~is_under
    if chosen.any():
        points = move_xy(robot_from_odom, hazard.centres[chosen])
        found.append(Obstacle(layer, points, min(touch + MARGIN_M, gap)))
    return found


def shift_out(
    centres: Array, size: float, touch: float, footprint: Footprint, odom_from_robot: Array
) -> tuple[Array, Array]:
    """Which cells belong to hazards that the footprint touches, and where those are shifted to.

    `centres` are in the odometry frame, and the shifted ones in the robot's. One that is within
    `touch` of the outline touches it.
    """
    points = move_xy(invert(odom_from_robot), centres)
    is_under = np.hypot(*points.T) < footprint.radius + LONGEST_SHIFT_M + 2 * size
    near = centres[is_under]
    blobs = cells.blobs(cells.containing(near - near[:1] + size / 2, size))
    is_under[is_under] = np.isin(blobs, blobs[footprint.distance(points[is_under]) < touch])
    points = points[is_under]
    # Each exit advances by its depth in the hazard, which cannot overshoot a free place.
    lengths, ranges = np.zeros(len(EXITS)), np.hypot(*points.T) - footprint.radius - touch
    is_open = np.ones(len(EXITS), bool)
    best = None
    while is_open.any():
        moves = EXITS[is_open] * lengths[is_open, None]
        poses = np.column_stack((moves, np.zeros(len(moves))))
        gaps = footprint.distances(poses, points[ranges <= lengths[is_open].max()])
        depths = touch - gaps.min(axis=1, initial=np.inf)
        if (is_free := depths <= 0).any():
            best = min(moves[is_free], key=lambda move: math.hypot(*move))
        lengths[is_open] += np.where(is_free, np.inf, np.maximum(depths, LEAST_SHIFT_M))
        is_open = lengths < (LONGEST_SHIFT_M if best is None else math.hypot(*best))
    return is_under, points if best is None else points - best


def _clearance_to_leave(points: Array, footprint: Footprint, resolution: float) -> float:
    """The present gap, less what it takes to drive straight along an edge that cells make ragged.

    That allowance belongs to the line that the robot is on, so driving along it earns no more.
    """
    gaps, (x, y) = footprint.distance(points), points.T
    left, right = (footprint.farthest_point(np.array([0.0, side])) for side in (1, -1))
    aside = np.maximum(y - left[1], right[1] - y)
    is_ahead = x > np.where(y - left[1] > right[1] - y, left[0], right[0])
    lane = max(np.where(way, aside, gaps).min() for way in (is_ahead, ~is_ahead))
    return float(lane if lane > gaps.min() - math.sqrt(2) * resolution else gaps.min())
