"""The robot's outline, and where a command takes it. All is in the robot's frame."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array, unit
from lqdm_core.errors import LqdmError

ROUND = 0.95  # Nav2 publishes a round robot as 16 corners, whose sides come 2% nearer
LARGEST_RADIUS_M, OUTLINE_STEP_M = 5.0, 0.05


def directions(count: int) -> Array:
    """Unit vectors, evenly spaced from +x."""
    angles = np.arange(count) * 2 * np.pi / count
    return np.column_stack((np.cos(angles), np.sin(angles)))


def arc_poses(motions: Array) -> Array:
    """... x 3 poses (x, y, yaw), each from a constant velocity multiplied by a time."""
    half_turn = motions[..., 2] / 2 + 1e-30
    cos, sin, poses = np.cos(half_turn), np.sin(half_turn), motions.copy()
    x, y = motions[..., 0] * (sin / half_turn), motions[..., 1] * (sin / half_turn)
    poses[..., 0], poses[..., 1] = x * cos - y * sin, y * cos + x * sin
    return poses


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
        """N x 3: x, y and yaw after each of these times."""
        return arc_poses(np.outer(seconds, np.array(self, float)))


@dataclass(frozen=True)
class Footprint:
    radius: float  # to its farthest point
    corners: Array | None = None  # convex and anticlockwise; None if it is round

    @classmethod
    def of_polygon(cls, corners: Array) -> "Footprint":
        """Its convex hull: the floor between a robot's forks counts as under it."""
        is_valid = len(corners) >= 3 and (np.hypot(*corners.T) <= LARGEST_RADIUS_M).all()
        if not is_valid or cv2.contourArea(cv2.convexHull(corners.astype(np.float32))) < 1e-4:
            raise LqdmError(
                "a footprint needs three finite corners round some area, "
                f"within {LARGEST_RADIUS_M:g} m of the robot's origin"
            )
        order: Array = cv2.convexHull(corners.astype(np.float32), returnPoints=False)
        hull = corners[order.ravel()]
        polygon = cls(float(np.hypot(*hull.T).max()), hull)
        is_round = -polygon.distance(np.zeros(2)) > ROUND * polygon.radius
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
        """From the outline to ... x 2 points: negative inside, and up to 8% short off a corner."""
        if self.corners is None:
            return np.hypot(points[..., 0], points[..., 1]) - self.radius
        normals, offsets = self._half_planes
        gaps = (normals @ points.reshape(-1, 2).T - offsets[:, None]).max(axis=0)
        return gaps.reshape(points.shape[:-1])

    def distances(self, poses: Array, points: Array) -> Array:
        """Poses x points: the same, with the robot at each of P x 3 poses. It is float32."""
        (x, y, yaw), across = poses.T.astype(np.float32), np.ones((3, len(points)), np.float32)
        across[:2] = points.T
        if self.corners is None:
            x, y = across[0] - x[:, None], across[1] - y[:, None]
            return np.sqrt(x * x + y * y) - np.float32(self.radius)
        # Each side at each pose is a line a x + b y + c, so a product gives all distances from it.
        (normals, offsets), cos, sin = self._half_planes, np.cos(yaw), np.sin(yaw)
        axes = np.array([(cos, sin, -cos * x - sin * y), (-sin, cos, sin * x - cos * y)])
        lines = (normals.astype(np.float32) @ axes.reshape(2, -1)).reshape(len(normals), 3, -1)
        lines[:, 2] -= offsets[:, None]
        gaps = lines[0].T @ across
        for line in lines[1:]:
            np.maximum(gaps, line.T @ across, out=gaps)
        return gaps

    def sweep_speed(self, velocity: Velocity) -> float:
        """The speed of the outline's fastest point. A round one turns within itself."""
        if self.corners is None:
            return velocity.speed
        x, y, yaw = velocity
        return max(math.hypot(x - yaw * cy, y + yaw * cx) for cx, cy in self.corners.tolist())
