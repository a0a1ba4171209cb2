"""The robot's outline, and where a command takes it. All is in the robot's frame."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.polygons import polygon_distance

ROUND = 0.95  # Nav2 publishes a round robot as 16 corners, whose sides come 2% nearer


class Velocity(NamedTuple):
    x: float = 0.0
    y: float = 0.0
    yaw: float = 0.0

    @property
    def speed(self) -> float:
        return math.hypot(self.x, self.y)

    def scaled(self, share: float) -> "Velocity":
        return Velocity(*(share * part for part in self))

    def poses(self, seconds: Array) -> Array:
        """N x 3: x, y and yaw after each of these times."""
        turn = self.yaw * seconds
        along = seconds * np.sinc(turn / np.pi)
        across = seconds * np.sin(turn / 2) * np.sinc(turn / (2 * np.pi))
        return np.column_stack(
            (self.x * along - self.y * across, self.y * along + self.x * across, turn)
        )


@dataclass(frozen=True)
class Footprint:
    radius: float  # to its farthest point
    corners: Array | None = None  # None if it is round

    @classmethod
    def of_polygon(cls, corners: Array) -> "Footprint":
        if len(corners) < 3 or not np.isfinite(corners).all() or not np.ptp(corners, axis=0).all():
            raise LqdmError("a footprint needs three finite corners round some area")
        polygon = cls(float(np.hypot(*corners.T).max()), corners)
        is_round = -polygon.distance(np.zeros(2)) > ROUND * polygon.radius
        return cls(polygon.radius) if is_round else polygon

    @property
    def front(self) -> float:
        return self.radius if self.corners is None else float(self.corners[:, 0].max())

    def distance(self, points: Array) -> Array:
        """From the outline to each of ... x 2 points; negative inside."""
        if self.corners is None:
            return np.hypot(points[..., 0], points[..., 1]) - self.radius
        return polygon_distance(self.corners, points)

    def distances(self, poses: Array, points: Array) -> Array:
        """Poses x points: the same, with the robot at each pose."""
        x, y = (points[:, axis] - poses[:, axis, None] for axis in (0, 1))
        cos, sin = np.cos(poses[:, 2:]), np.sin(poses[:, 2:])
        return self.distance(np.stack((cos * x + sin * y, cos * y - sin * x), axis=-1))

    def sweep_speed(self, velocity: Velocity) -> float:
        """The most that the outline moves in a second. A round one turns within itself."""
        return velocity.speed + (0 if self.corners is None else abs(velocity.yaw) * self.radius)

    def leading_edge(self, direction: Array) -> Array:
        """Points across the front, for a robot that moves in this unit direction."""
        side = np.array([-direction[1], direction[0]])
        shares = np.linspace(-0.9, 0.9, 9)[:, None]
        if self.corners is None:
            return self.radius * (shares * side + np.sqrt(1 - shares**2) * direction)
        across, front = self.corners @ side, (self.corners @ direction).max()
        return (across.min() + np.ptp(across) * (shares + 1) / 2) * side + front * direction
