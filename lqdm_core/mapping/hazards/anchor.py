"""The anchor frame, in which hazards stay put.

It starts as the odometry frame. Once the robot is localised it is fixed to the global frame
instead, so that drift leaves the hazards where they are.
"""

import math
from typing import NamedTuple

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.poses import flattened, invert, move_xy, planar_pose, separation, xy_yaw

JUMP_M = 0.15  # a localiser's noise is less, and the guard stops about this far from a mark
USUAL_DRIFT = 0.05  # of the distance driven: over twice the simulated robots' worst
ODOMETER_STEP_M = 0.05  # less may be the jitter of a robot that stands still
MAX_SPEED_M_S = 2.5  # twice a scrubber's speed
MAX_SPEED_RAD_S = 4.0
STREAM_PERIOD_S = 0.1  # odometry that comes faster than this has no gaps to drive through
OUT_OF_REACH_M = 1000.0  # on the odometer: no odometry holds over such a distance


class Jump(NamedTuple):
    stamp: int
    odometer: float
    size: float  # as `apart` gives it
    robot_xy: Array  # just before it
    shift: Array  # it takes a place that stays with the robot to its new place in the anchor frame


def apart(a: Array, b: Array) -> float:
    """Returns how far two poses are apart, counting a turn by how it moves a point 1 m ahead."""
    return sum(separation(a, b))


class Anchor:
    def __init__(self) -> None:
        self.anchor_from_odom = np.eye(4)
        self.anchor_from_global: Array | None = None
        self.has_pose = False
        self.odom_from_floor = np.eye(4)  # the robot, flattened, at `stamp`
        self.stamp = 0
        self.leapt_at = 0  # the stamp of odometry's last leap
        self.last_jump: Jump | None = None
        self.odometer = 0.0
        self.corrected_at = -math.inf  # on the odometer: the localiser's last small correction
        self._odometer_pose: Array | None = None
        self._driven = np.zeros(3)  # in the last step: along x and y, and how far it turned
        self._velocity = np.zeros(3)  # x, y and yaw per second
        self._before: Array = np.eye(4)  # the robot in the anchor frame, a step ago
        self._correction: Array | None = None  # the localiser's last global_from_odom
        self._is_outdated = False  # odometry has leapt since

    @property
    def odom_from_anchor(self) -> Array:
        return invert(self.anchor_from_odom)

    @property
    def anchor_from_floor(self) -> Array:
        return self.anchor_from_odom @ self.odom_from_floor

    @property
    def robot_xy(self) -> Array:
        return self.anchor_from_floor[:2, 3]

    def from_odom(self, xy: Array) -> Array:
        return move_xy(self.anchor_from_odom, xy)

    def restart_clock(self) -> None:
        self.stamp = self.leapt_at = 0

    def follow_odometry(self, stamp: int, odom_from_floor: Array, period_s: float) -> bool:
        """Takes the robot's newest pose. Returns whether odometry leapt, which moves no robot.

        `period_s` is the time between odometry's last two messages.
        """
        pose = flattened(odom_from_floor)
        last = self.odom_from_floor if self.has_pose else pose
        seconds = (stamp - self.stamp) / SECOND
        self._before = self.anchor_from_odom @ last
        self.has_pose = True
        self.odom_from_floor = pose
        self.stamp = stamp
        is_recent = 0 < seconds < 3 * STREAM_PERIOD_S
        expected = last @ planar_pose(*self._velocity * seconds * is_recent)
        is_streaming = is_recent and period_s < STREAM_PERIOD_S
        if _has_leapt(expected, pose, seconds, is_streaming):
            self.anchor_from_odom = self.anchor_from_odom @ expected @ invert(pose)
            self.leapt_at = stamp
            self._odometer_pose = pose
            self._is_outdated = True
            return True
        if _is_too_fast(last, pose, seconds):  # it may have been carried
            self.odometer += OUT_OF_REACH_M
        if seconds > 0:
            velocity = np.array(xy_yaw(invert(last) @ pose)) / seconds
            is_possible = (
                np.abs(velocity) <= (MAX_SPEED_M_S, MAX_SPEED_M_S, MAX_SPEED_RAD_S)
            ).all()
            self._velocity = velocity if is_possible else np.zeros(3)
        self._count_distance(pose)
        return False

    def follow_localiser(self, global_from_odom: Array) -> Jump | None:
        """Takes the localiser's newest correction, and returns it if it is a jump.

        A smaller one is mostly noise. So it is followed only as fast as odometry drifts, and never
        while the robot stands.
        """
        pose = self.odom_from_floor
        correction = flattened(global_from_odom @ pose) @ invert(pose)
        last = correction if self._correction is None else self._correction
        change = apart(last @ pose, correction @ pose)
        if self._is_outdated and self.anchor_from_global is not None and change < JUMP_M:
            return None  # the localiser has yet to make up for the leap
        self._correction = correction
        self._is_outdated = False
        if self.anchor_from_global is None:
            self.anchor_from_global = self.anchor_from_odom @ invert(correction)
        old = self.anchor_from_floor
        new = self.anchor_from_global @ correction @ pose
        size = apart(old, new)
        if size >= JUMP_M:
            self.anchor_from_odom = new @ invert(pose)
            if apart(self._before, new) < size / 2:  # it only undid a leap of odometry
                return None
            self.last_jump = Jump(self.stamp, self.odometer, size, old[:2, 3], new @ invert(old))
            return self.last_jump
        if change > 1e-6:
            self.corrected_at = self.odometer
        limit = USUAL_DRIFT * self._driven
        step = np.clip(xy_yaw(invert(old) @ new), -limit, limit)
        if np.abs(step).max() > 1e-9:
            self.anchor_from_odom = old @ planar_pose(*step) @ invert(pose)
        return None

    def _count_distance(self, pose: Array) -> None:
        if self._odometer_pose is None:
            self._odometer_pose = pose
        distance, angle = separation(self._odometer_pose, pose)
        self._driven = np.zeros(3)
        if distance + angle >= ODOMETER_STEP_M:
            self._driven = np.array([distance, distance, distance + angle])
            self._odometer_pose = pose
            self.odometer += distance


def _is_too_fast(last: Array, pose: Array, seconds: float) -> bool:
    distance, angle = separation(last, pose)
    slack = 2 * JUMP_M
    return distance > slack + MAX_SPEED_M_S * seconds or angle > slack + MAX_SPEED_RAD_S * seconds


def _has_leapt(expected: Array, pose: Array, seconds: float, is_streaming: bool) -> bool:
    """Returns whether odometry leapt. Over a gap in its stream, only a reset surely is a leap."""
    if is_streaming:
        return apart(expected, pose) > JUMP_M + MAX_SPEED_M_S * seconds / 2
    is_at_origin = apart(pose, np.eye(4)) < JUMP_M
    return is_at_origin and _is_too_fast(expected, pose, min(seconds, 2 * STREAM_PERIOD_S))
