"""The memory frame, in which hazards are remembered.

It starts as the odometry frame. Once the robot is localised it is fixed to the global frame
instead, so that drift and odometry resets leave the hazards where they are.
"""

from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import flattened, invert, planar_pose, separation, xy_yaw

JUMP_M, LEVER_M = 0.2, 2.0  # a turn counts by how far it moves a point this far ahead
WORST_DRIFT, LONGEST_CARRY_M = 0.2, 10.0
FASTEST_M_S, FASTEST_RAD_S, SLACK = 2.5, 4.0, 0.3
CORRECTION_WAIT = 30 * SECOND
USUAL_DRIFT, STRIDE_M = 0.05, 0.05  # less than a stride may be the jitter of a standing robot


class Correction(NamedTuple):
    """What was seen since this odometer reading moves by `shift`, with the robot."""

    since: float
    shift: Array


def apart(a: Array, b: Array) -> float:
    distance, angle = separation(a, b)
    return distance + LEVER_M * angle


class DriftCorrector:
    def __init__(self) -> None:
        self.memory_from_odom = np.eye(4)
        self.memory_from_global: Array | None = None
        self.odom_from_floor: Array | None = None  # the robot, flattened, at `stamp`
        self.stamp = 0
        self.odometer = 0.0
        self._stride_start: Array | None = None
        # When odometry last leapt, and memory_from_odom until then.
        self._before_leap = 0, np.eye(4)
        self._lost_until = 0

    @property
    def is_lost(self) -> bool:
        """Odometry was reset, and the localiser has yet to make up for it."""
        return self.stamp < self._lost_until

    def memory_from_odom_at(self, stamp: int) -> Array:
        leapt, before = self._before_leap
        return before if stamp < leapt else self.memory_from_odom

    def restart_clock(self) -> None:
        self.stamp, self._lost_until, self._before_leap = 0, 0, (0, np.eye(4))

    def follow(
        self, stamp: int, odom_from_floor: Array, global_from_odom: Array | None
    ) -> Correction | None:
        """Take in the robot's newest pose.

        When the localiser jumps, it was wrong before. What odometry places better than that, being
        only a short drive back, is carried along. A smaller correction is mostly the localiser's
        noise, so it is followed only as fast as odometry drifts, and never while the robot stands.
        """
        if stamp < self.stamp:
            return None
        pose, last = flattened(odom_from_floor), self.odom_from_floor
        last = pose if last is None else last
        self._travel(stamp, last, pose)
        driven, turned = self._stride(pose)
        self.odom_from_floor, self.stamp = pose, stamp
        if global_from_odom is None:
            return None
        level = flattened(global_from_odom @ odom_from_floor) @ invert(pose)
        if self.memory_from_global is None:
            self.memory_from_global = self.memory_from_odom @ invert(level)
        old, new = self.memory_from_odom, self.memory_from_global @ level
        jump = apart(old @ pose, new @ pose)
        if jump < JUMP_M:
            most = USUAL_DRIFT * np.array([driven, driven, driven + turned])
            step = np.clip(xy_yaw(invert(old @ pose) @ new @ pose), -most, most)
            if step.any():
                self.memory_from_odom = old @ pose @ planar_pose(*step) @ invert(pose)
            return None
        self.memory_from_odom, self._lost_until = new, 0
        if apart(old @ last, new @ pose) < jump / 2:  # it only undid a leap of odometry
            return None
        return Correction(
            self.odometer - min(jump / WORST_DRIFT, LONGEST_CARRY_M), new @ invert(old)
        )

    def _stride(self, pose: Array) -> tuple[float, float]:
        """The distance and the angle since the last stride, once they make up another."""
        start = self._stride_start = pose if self._stride_start is None else self._stride_start
        if apart(start, pose) < STRIDE_M:
            return 0.0, 0.0
        driven, turned = separation(start, pose)
        self._stride_start, self.odometer = pose, self.odometer + driven
        return driven, turned

    def _travel(self, stamp: int, last: Array, pose: Array) -> None:
        distance, angle = separation(last, pose)
        seconds = (stamp - self.stamp) / SECOND
        at_origin = apart(pose, np.eye(4)) < JUMP_M
        was_reset = at_origin and distance > SLACK + FASTEST_M_S * min(seconds, 0.2)
        too_fast = (
            distance > SLACK + FASTEST_M_S * seconds or angle > SLACK + FASTEST_RAD_S * seconds
        )
        if was_reset or too_fast:
            self.odometer += 2 * LONGEST_CARRY_M  # odometry says nothing of what came before
            self._before_leap = stamp, self.memory_from_odom
        if was_reset and self.memory_from_global is not None:
            self._lost_until = stamp + CORRECTION_WAIT
