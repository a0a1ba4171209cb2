"""A differential base: how it really moves, and what its odometry and its localiser report."""

import math

import numpy as np
from numpy.random import Generator

from lqdm_core.arrays import Array
from lqdm_core.geometry.footprint import Velocity, arc_poses
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import invert, planar_pose
from lqdm_core.loop.robots import Flaws

STEP = SECOND // 20
ACCELERATION = np.array([1.0, 0.0, 3.2])
SUSPENSION_S = 0.15
LOCALISER_PERIOD = SECOND // 2
LOCALISER_MEMORY = 0.7


class Base:
    """The world is the map frame. Odometry starts there too, and drifts."""

    def __init__(self, pose: Array, flaws: Flaws, rng: Generator) -> None:
        self.pose = pose
        self.velocity = Velocity()
        self.pitch = 0.0  # nose down, in radians
        self.odom_from_floor = pose
        self.map_from_odom = np.eye(4)
        self._flaws = flaws
        self._rng = rng
        self._odometry = pose
        self._localiser_error = np.zeros(3)

    def next_pose(self, command: Velocity) -> Array:
        """Sets the velocity for one step, and returns where that leads."""
        seconds = STEP / SECOND
        flaws = self._flaws
        wanted = np.subtract(command, self.velocity) * seconds / (seconds + flaws.motor_lag)
        change = np.clip(wanted, -ACCELERATION * seconds, ACCELERATION * seconds)
        self.velocity = Velocity(*(self.velocity + change).tolist())
        dive = math.radians(flaws.dive) * -change[0] / seconds
        self.pitch += (dive - self.pitch) * seconds / (seconds + SUSPENSION_S)
        return self.pose @ planar_pose(*arc_poses(np.array(self.velocity) * seconds))

    def move(self, pose: Array, now: int) -> None:
        flaws = self._flaws
        self.pose = pose
        x, y, turn = np.array(self.velocity) * STEP / SECOND * (1 + flaws.scale_error)
        turn += math.radians(flaws.yaw_drift) * x
        self._odometry = self._odometry @ planar_pose(*arc_poses(np.array([x, y, turn])))
        noise = self._rng.normal(0, flaws.odometry_noise, 3)
        self.odom_from_floor = self._odometry @ planar_pose(*noise)
        if now % LOCALISER_PERIOD == 0:
            fresh = self._rng.normal(0, flaws.localiser_noise, 3) * (1, 1, 0.5)
            self._localiser_error *= LOCALISER_MEMORY
            self._localiser_error += math.sqrt(1 - LOCALISER_MEMORY**2) * fresh
            believed = pose @ planar_pose(*self._localiser_error)
            self.map_from_odom = believed @ invert(self._odometry)
