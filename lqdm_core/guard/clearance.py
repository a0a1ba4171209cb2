"""The guard's one rule: the footprint comes no closer to a hazard than a margin, or than it is.

A hazard that is already under the robot is first shifted, whole, by the shortest move that puts it
outside the footprint. There it bars the way deeper in like any other, and leaves the way out open.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.footprint import Footprint, directions
from lqdm_core.geometry.grid import EXPIRED, LETHAL, Grid
from lqdm_core.geometry.poses import invert, move_xy

MAX_CELL_M = 0.05  # larger ones are divided, so that a disc round each is a close fit
MARGIN_M = 0.015  # for noise in odometry. More would refuse gaps that a planner accepts
MAX_SHIFT_M = 2.0  # a robot that is deeper in a hazard has no nearest way out to go by
MIN_SHIFT_STEP_M = 0.002  # so that the search for a way out ends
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
        parts = math.ceil(grid.resolution / MAX_CELL_M - 1e-3)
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
    """Returns obstacles x ...: which of ... x 3 poses come too close to each obstacle."""
    flat = poses.reshape(-1, 3)
    low = flat[:, :2].min(axis=0)
    high = flat[:, :2].max(axis=0)
    result = np.zeros((len(found), len(flat)), bool)
    for row, obstacle in zip(result, found, strict=True):
        reach = footprint.radius + obstacle.clearance
        is_near = ((obstacle.points > low - reach) & (obstacle.points < high + reach)).all(axis=1)
        if is_near.any():
            gaps = footprint.distances(flat, obstacle.points[is_near])
            row[:] = (gaps < obstacle.clearance - 1e-5).any(axis=1)
    return result.reshape(-1, *poses.shape[:-1])


def obstacles(
    layer: str, hazard: LethalCells, footprint: Footprint, odom_from_robot: Array, reach: float
) -> list[Obstacle]:
    """Returns one layer's obstacles for motions of up to `reach` metres: under, and round it."""
    if not len(hazard.centres):
        return []
    cell_radius = hazard.size / math.sqrt(2)
    dx = hazard.centres[:, 0] - odom_from_robot[0, 3]
    dy = hazard.centres[:, 1] - odom_from_robot[1, 3]
    beyond_robot = np.sqrt(dx * dx + dy * dy) - footprint.radius - cell_radius - MARGIN_M
    is_close = beyond_robot < 0
    robot_from_odom = invert(odom_from_robot)
    gaps = footprint.distance(move_xy(robot_from_odom, hazard.centres[is_close]))
    is_in_reach = hazard.on_edge & (beyond_robot < reach)

    found = []
    touches_a_hazard = gaps.min(initial=np.inf) < cell_radius
    if touches_a_hazard:
        is_under, shifted = shift_out(
            hazard.centres, hazard.size, cell_radius, footprint, odom_from_robot
        )
        edge = shifted[hazard.on_edge[is_under]]
        if len(edge):
            clearance = _clearance_to_leave(edge, footprint, hazard.resolution)
            found.append(Obstacle(layer, edge, clearance, is_under=True))
        gaps = gaps[~is_under[is_close]]
        is_in_reach &= ~is_under
    if is_in_reach.any():
        points = move_xy(robot_from_odom, hazard.centres[is_in_reach])
        clearance = min(cell_radius + MARGIN_M, gaps.min(initial=np.inf))
        found.append(Obstacle(layer, points, clearance))
    return found


def shift_out(
    centres: Array, size: float, touch: float, footprint: Footprint, odom_from_robot: Array
) -> tuple[Array, Array]:
    """Returns which cells belong to hazards that the footprint touches, and their shifted places.

    `centres` are N x 2 in the odometry frame, and the shifted ones are in the robot's. A centre
    that is within `touch` of the outline touches it.
    """
    points = move_xy(invert(odom_from_robot), centres)
    is_near = np.hypot(*points.T) < footprint.radius + MAX_SHIFT_M + 2 * size
    near = centres[is_near]
    blobs = cells.blobs(cells.containing(near - near[:1] + size / 2, size))
    touched_blobs = blobs[footprint.distance(points[is_near]) < touch]
    is_under = np.zeros(len(points), bool)
    is_under[is_near] = np.isin(blobs, touched_blobs)
    return is_under, points[is_under] - _shortest_exit(points[is_under], touch, footprint)


def _shortest_exit(points: Array, touch: float, footprint: Footprint) -> Array:
    """Returns the shortest straight move that takes the footprint off these points, or zero."""
    beyond_robot = np.hypot(*points.T) - footprint.radius - touch
    lengths = np.zeros(len(EXITS))
    is_open = np.ones(len(EXITS), bool)
    best = np.zeros(2)
    best_length = MAX_SHIFT_M
    while is_open.any():
        moves = EXITS[is_open] * lengths[is_open, None]
        poses = np.column_stack((moves, np.zeros(len(moves))))
        gaps = footprint.distances(poses, points[beyond_robot <= lengths[is_open].max()])
        depths = touch - gaps.min(axis=1, initial=np.inf)
        is_free = depths <= 0
        if is_free.any():
            best = min(moves[is_free], key=lambda move: math.hypot(*move))
            best_length = math.hypot(*best)
        # Each exit advances by its depth in the hazard, which cannot overshoot a free place.
        lengths[is_open] += np.where(is_free, np.inf, np.maximum(depths, MIN_SHIFT_STEP_M))
        is_open = lengths < best_length
    return best


def _clearance_to_leave(points: Array, footprint: Footprint, resolution: float) -> float:
    """Returns the present gap, less what it takes to drive along an edge that cells make ragged.

    That allowance belongs to the line that the robot is on, so driving along it earns no more.
    """
    gaps = footprint.distance(points)
    x, y = points.T
    left_x, left_y = footprint.farthest_point(np.array([0.0, 1.0]))
    right_x, right_y = footprint.farthest_point(np.array([0.0, -1.0]))
    beside_lane = np.maximum(y - left_y, right_y - y)
    is_ahead = x > np.where(y - left_y > right_y - y, left_x, right_x)
    forward_gap = np.where(is_ahead, beside_lane, gaps).min()
    backward_gap = np.where(is_ahead, gaps, beside_lane).min()
    lane_gap = max(forward_gap, backward_gap)
    is_only_ragged = lane_gap > gaps.min() - math.sqrt(2) * resolution
    return float(lane_gap if is_only_ragged else gaps.min())
