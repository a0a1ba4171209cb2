"""Outlines on the floor: the robot's own, where a command takes it, and any polygon.

A footprint and its poses are in the robot's frame.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array, unit
from lqdm_core.common.errors import LqdmError

# An outline is round if its sides lie at this share of its radius or more. Nav2 publishes a round
# robot as 16 corners, whose sides come 2% nearer.
MIN_ROUNDNESS = 0.95
MAX_RADIUS_M = 5.0  # more is a footprint in the wrong unit
MIN_AREA_M2 = 1e-4  # less is a line
OUTLINE_STEP_M = 0.05  # one cell


def directions(count: int) -> Array:
    """Returns count x 2 unit vectors, evenly spaced from +x."""
    angles = np.arange(count) * 2 * np.pi / count
    return np.column_stack((np.cos(angles), np.sin(angles)))


def arc_poses(motions: Array) -> Array:
    """Returns ... x 3 poses (x, y, yaw), each from a constant velocity multiplied by a time."""
    half_turn = motions[..., 2] / 2 + 1e-30  # so that a straight line divides by no zero
    cos = np.cos(half_turn)
    sin = np.sin(half_turn)
    # The chord is shorter than the arc, and points half way through the turn.
    chord_x = motions[..., 0] * (sin / half_turn)
    chord_y = motions[..., 1] * (sin / half_turn)
    poses = motions.copy()
    poses[..., 0] = chord_x * cos - chord_y * sin
    poses[..., 1] = chord_y * cos + chord_x * sin
    return poses


def at_poses(poses: Array, points: Array) -> Array:
    """Returns P x N x 2: where N x 2 points of the robot lie at each of P x 3 poses."""
    x, y, yaw = poses.T[..., None]
    forward, left = points.T
    cos = np.cos(yaw)
    sin = np.sin(yaw)
    return np.stack((x + cos * forward - sin * left, y + sin * forward + cos * left), axis=-1)


class Velocity(NamedTuple):
    x: float = 0.0
    y: float = 0.0
    yaw: float = 0.0

    @property
    def speed(self) -> float:
        return math.hypot(self.x, self.y)

    def scaled(self, scale: float) -> "Velocity":
        return Velocity(*(scale * part for part in self))

    def poses(self, seconds: Array) -> Array:
        """Returns N x 3: x, y and yaw after each of these times."""
        return arc_poses(np.outer(seconds, np.array(self, float)))


@dataclass(frozen=True)
class Footprint:
    radius: float  # to its farthest point
    corners: Array | None = None  # convex and anticlockwise; None if it is round

    @classmethod
    def of_polygon(cls, corners: Array) -> "Footprint":
        """Returns its convex hull: the floor between a robot's forks counts as under it."""
        is_valid = len(corners) >= 3 and (np.hypot(*corners.T) <= MAX_RADIUS_M).all()
        area = cv2.contourArea(cv2.convexHull(corners.astype(np.float32))) if is_valid else 0
        if area < MIN_AREA_M2:
            raise LqdmError(
                "a footprint needs three finite corners round some area, "
                f"within {MAX_RADIUS_M:g} m of the robot's origin"
            )
        order: Array = cv2.convexHull(corners.astype(np.float32), returnPoints=False)
        hull = corners[order.ravel()]
        polygon = cls(float(np.hypot(*hull.T).max()), hull)
        is_round = -polygon.distance(np.zeros(2)) > MIN_ROUNDNESS * polygon.radius
        return cls(polygon.radius) if is_round else polygon

    @property
    def front(self) -> float:
        return float(self.farthest_point(np.array([1.0, 0.0]))[0])

    def farthest_point(self, direction: Array) -> Array:
        if self.corners is None:
            return self.radius * direction
        return self.corners[np.argmax(self.corners @ direction)]

    @cached_property
    def outline(self) -> tuple[Array, Array]:
        """Points at about even steps along the outline, and the outward normal at each."""
        if self.corners is None:
            normals = directions(max(round(2 * np.pi * self.radius / OUTLINE_STEP_M), 16))
            return self.radius * normals, normals
        sides = np.roll(self.corners, -1, axis=0) - self.corners
        counts = np.ceil(np.hypot(*sides.T) / OUTLINE_STEP_M).astype(int)
        side = np.repeat(np.arange(len(sides)), counts)
        along = np.concatenate([(np.arange(count) + 0.5) / count for count in counts])
        points = self.corners[side] + along[:, None] * sides[side]
        return points, unit(sides[side, ::-1] * (1, -1))

    @cached_property
    def _half_planes(self) -> tuple[Array, Array]:
        """Normals and offsets: of the sides, and of eight more planes that blunt the corners."""
        normals = np.unique(np.vstack((self.outline[1], directions(8))).round(9) + 0.0, axis=0)
        return normals, np.array([self.farthest_point(normal) @ normal for normal in normals])

    def distance(self, points: Array) -> Array:
        """Returns the gap to ... x 2 points: negative inside, and up to 8% short off a corner."""
        if self.corners is None:
            return np.hypot(points[..., 0], points[..., 1]) - self.radius
        normals, offsets = self._half_planes
        gaps = (normals @ points.reshape(-1, 2).T - offsets[:, None]).max(axis=0)
        return gaps.reshape(points.shape[:-1])

    def distances(self, poses: Array, points: Array) -> Array:
        """Returns poses x points, in float32: the gap with the robot at each of P x 3 poses."""
        x, y, yaw = poses.T.astype(np.float32)
        columns = np.ones((3, len(points)), np.float32)  # homogeneous, one point in each column
        columns[:2] = points.T
        if self.corners is None:
            dx = columns[0] - x[:, None]
            dy = columns[1] - y[:, None]
            return np.sqrt(dx * dx + dy * dy) - np.float32(self.radius)
        # Each side at each pose is a line a x + b y + c, so a product gives all distances from it.
        normals, offsets = self._half_planes
        cos = np.cos(yaw)
        sin = np.sin(yaw)
        axes = np.array([(cos, sin, -cos * x - sin * y), (-sin, cos, sin * x - cos * y)])
        lines = (normals.astype(np.float32) @ axes.reshape(2, -1)).reshape(len(normals), 3, -1)
        lines[:, 2] -= offsets[:, None]
        gaps = lines[0].T @ columns
        for line in lines[1:]:
            np.maximum(gaps, line.T @ columns, out=gaps)
        return gaps

    def sweep_speed(self, velocity: Velocity) -> float:
        """Returns the speed of the outline's fastest point. A round one turns in itself."""
        if self.corners is None:
            return velocity.speed
        x, y, yaw = velocity
        return max(math.hypot(x - yaw * cy, y + yaw * cx) for cx, cy in self.corners.tolist())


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
