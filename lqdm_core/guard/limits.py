"""How much of a command is safe: a pure function of it, the footprint, the motion and the map.

The whole command is scaled, so the robot keeps to the arc that it was told to drive. Lengths along
an arc are those that the outline's fastest point covers.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.geometry.footprint import Footprint, Velocity, arc_poses, at_poses
from lqdm_core.geometry.grid import BLIND, UNKNOWN, Grid
from lqdm_core.geometry.poses import move_xy, xy_yaw
from lqdm_core.guard.clearance import LethalCells, Obstacle, obstacles, too_close
from lqdm_core.guard.settings import GuardSettings

# Where an arc is checked: finely where the robot is about to stop, and within a cell beyond.
LENGTHS_M = np.concatenate((np.arange(0, 0.2, 0.02), np.arange(0.2, 8.0, 0.04)))
TURN_SHARES = (0.1, 0.3, 0.6, 1.0)  # of the commanded turn, tried at the measured speed
MAX_COMMAND = 1e3  # m/s or rad/s: more is no command, and would overflow
MIN_SWEEP_SPEED = 1e-9  # so that a round robot that turns on the spot divides by no zero
GLASS_GUESS_M = 0.5  # the map puts a pane whose foot it never saw up to this far from the camera
ON_TRACK_M = 0.08  # twice the spacing of the track's poses
# Latency is learnt on dry floor, but an image with a spill in it gets the model's second look. On
# two cores that makes it this much later, at p99.
SECOND_LOOK_S = 0.13
# Floor masks have holes, and stop short of walls. So floor is unseen only where this share of the
# footprint's leading edge lies on unseen cells, for this far.
UNSEEN_SHARE = 0.4
UNSEEN_M = 0.1
BLIND_SHARE = 0.15  # of the leading edge: a dead camera's view has no holes
FLOOR_STEP_M = 0.025  # half a cell

NAMES = {"liquid": "a spill", "glass": "glass"}
PASSING = "passing commands on"
UNSEEN = "slowed for floor that has not been seen clean"
LEAVING = "creeping off a hazard"
BACKING = "creeping back along its own track"
CAMERA_DOWN = "the camera that covers the floor in the way is down"
NOT_FINITE = "stopped: the command is not a finite number"


class Verdict(NamedTuple):
    velocity_scale: float  # from 0 to 1
    reason: str


@dataclass
class Surroundings:
    """The cells, the grid and the track are in the odometry frame."""

    hazards: dict[str, LethalCells] = field(default_factory=dict)  # by layer
    clean: Grid | None = None
    odom_from_robot: Array = field(default_factory=lambda: np.eye(4))
    motion: Velocity = field(default_factory=Velocity)  # as measured
    track: list[tuple[float, float, float]] = field(default_factory=list)  # past x, y and yaw
    latency: float = 0.0  # the age that an image reaches before the next one is mapped
    outage: str | None = None  # why no camera can be trusted


class _Arc(NamedTuple):
    """A velocity that the base may hold, and how far ahead it is checked."""

    velocity: Velocity
    sweep_speed: float
    length: float


def top_speed(distance: float, delay: float, deceleration: float) -> float:
    """Returns the speed from which a robot that brakes after `delay` stops within `distance`."""
    return deceleration * (math.sqrt(delay**2 + 2 * max(distance, 0) / deceleration) - delay)


def delay_to_stop(settings: GuardSettings, latency: float) -> float:
    """Returns the seconds from a hazard's coming into view to braking. It takes two images."""
    return settings.reaction_time + 2 * latency + SECOND_LOOK_S


def is_finite(command: Velocity) -> bool:
    return all(abs(part) < MAX_COMMAND for part in command)


def strictest(*verdicts: Verdict) -> Verdict:
    """Returns the verdict with the lowest scale, or the first of them."""
    return min((Verdict(1.0, PASSING), *verdicts), key=lambda verdict: verdict.velocity_scale)


def limit(
    command: Velocity, footprint: Footprint, around: Surroundings, settings: GuardSettings
) -> Verdict:
    """Returns the share of the command that may be sent, and why it is no more."""
    if not is_finite(command):
        return Verdict(0.0, NOT_FINITE)
    if not any(command):
        return Verdict(1.0, PASSING)
    check = _Check(command, footprint, around, settings)
    verdict, clean_length = check.floor()
    found = [
        obstacle
        for layer, hazard in around.hazards.items()
        for obstacle in obstacles(layer, hazard, footprint, around.odom_from_robot, check.reach)
    ]
    if any(obstacle.is_under for obstacle in found):
        verdict = strictest(verdict, Verdict(check.creep_scale, LEAVING))
    if not (found and verdict.velocity_scale):
        return verdict
    return strictest(verdict, check.short_of(found, verdict.velocity_scale, clean_length))


class _Check:
    """One command against one map. Poses are x, y and yaw in the robot's frame."""

    def __init__(
        self, command: Velocity, footprint: Footprint, around: Surroundings, settings: GuardSettings
    ) -> None:
        self.command = command
        self.footprint = footprint
        self.around = around
        self.settings = settings
        self.sweep_speed = self._sweep_speed(command)
        self.creep_scale = min(settings.creep_speed / self.sweep_speed, 1.0)
        # A command takes as long to act as the stop after it does.
        self.delay = 2 * settings.reaction_time
        max_turn = max(abs(command.yaw), abs(around.motion.yaw))
        max_speed = max(command.speed, around.motion.speed) + max_turn * footprint.radius
        self.reach = self._horizon(max_speed, self.delay)

    # Hazards

    def short_of(self, found: list[Obstacle], max_scale: float, clean_length: float) -> Verdict:
        """Returns the scale, up to `max_scale`, at which the robot can stop clear of obstacles.

        A base changes each part of its velocity at its own rate, so it may leave the commanded
        arc. It is therefore checked at the commanded speed and at the measured one.
        """
        command = self.command.scaled(max_scale)
        scale, nearest = self._at_commanded_speed(command, found, clean_length)
        if scale and (refusal := self._at_measured_speed(scale * command.yaw, found)):
            turn_share, nearest = refusal
            scale *= turn_share
        action = "slowed" if scale else "stopped"
        return Verdict(max_scale * scale, f"{action} for {NAMES[nearest.layer]} in the way")

    def _at_commanded_speed(
        self, command: Velocity, found: list[Obstacle], clean_length: float
    ) -> tuple[float, Obstacle]:
        """Returns the scale that is safe even if the turn or one axis lags, and what sets it."""
        settings = self.settings
        x, y, yaw = command
        turns = dict.fromkeys((yaw, yaw / 2, 0.0, self.around.motion.yaw))
        velocities = [Velocity(x, y, turn) for turn in turns]
        if x and y:
            for share in (0.0, 0.5):
                velocities += [Velocity(share * x, y, yaw), Velocity(x, share * y, yaw)]
        arcs = [self._arc_to_horizon(velocity) for velocity in velocities]

        scale = 1.0
        nearest = found[0]
        for obstacle, free in zip(found, self._free_lengths(found, arcs), strict=True):
            # The first arc is the commanded one.
            may_be_a_guess = obstacle.layer == "glass" and free[0] < GLASS_GUESS_M
            if may_be_a_guess and self.command.speed:
                # The pane may be anywhere on the unseen floor up to its mark.
                free[0] = min(free[0], clean_length + min(UNSEEN_M, settings.stop_distance))
            free[0] -= settings.stop_distance
            for length, arc in zip(free.tolist(), arcs, strict=True):
                allowed = top_speed(length, self.delay, settings.deceleration) / arc.sweep_speed
                if allowed < scale:
                    scale = allowed
                    nearest = obstacle
        return scale, nearest

    def _at_measured_speed(
        self, yaw: float, found: list[Obstacle]
    ) -> tuple[float, Obstacle] | None:
        """Returns the share of the turn that ends in a clear stop, and why; None if all of it."""
        motion = self.around.motion
        # Until the command acts, the base turns as it does now, or less. That has no share.
        turns = [(0.0, rate) for rate in (motion.yaw, motion.yaw / 2, 0.0)]
        turns += [(share, share * yaw) for share in TURN_SHARES]
        rates = list(dict.fromkeys(rate for _, rate in turns))
        arcs = [self._arc_to_stop(Velocity(motion.x, motion.y, rate)) for rate in rates]
        if all(arc.sweep_speed == MIN_SWEEP_SPEED for arc in arcs):
            return None
        cannot_stop = self._free_lengths(found, arcs) < [arc.length for arc in arcs]
        safe_share = 0.0
        for share, rate in turns:
            is_hit = cannot_stop[:, rates.index(rate)]
            if is_hit.any():
                return safe_share, found[is_hit.argmax()]
            safe_share = share
        return None

    def _free_lengths(self, found: list[Obstacle], arcs: list[_Arc]) -> Array:
        """Returns obstacles x arcs: how far each arc stays clear of each, up to its length."""
        velocities, sweep_speeds, ends = map(np.array, zip(*arcs, strict=True))
        lengths = np.minimum(LENGTHS_M[: LENGTHS_M.searchsorted(ends.max()) + 1], ends[:, None])
        motion_per_metre = velocities / sweep_speeds[:, None]
        poses = arc_poses(lengths[..., None] * motion_per_metre[:, None])
        is_barred = np.logical_or.accumulate(too_close(found, self.footprint, poses), axis=-1)
        return np.where(is_barred, 0.0, lengths).max(axis=-1)

    # Floor

    def floor(self) -> tuple[Verdict, float]:
        """Returns what the floor on the commanded arc allows, and how far it was seen clean."""
        if self.sweep_speed == MIN_SWEEP_SPEED:
            return Verdict(1.0, PASSING), 0.0
        delay = delay_to_stop(self.settings, self.around.latency)
        lengths = np.arange(0, self._horizon(self.sweep_speed, delay) + UNSEEN_M, FLOOR_STEP_M)
        poses = self.command.poses(lengths / self.sweep_speed)
        unseen_shares, blind_shares = self._shares_of_leading_edge(poses)

        steps = round(UNSEEN_M / FLOOR_STEP_M)
        stays_unseen = np.convolve(unseen_shares, np.ones(steps) / steps, "valid") > UNSEEN_SHARE
        clean_length = _length_before(stays_unseen, lengths)
        verdict = Verdict(max(self._scale(clean_length, delay), self.creep_scale), UNSEEN)
        is_blind = blind_shares > BLIND_SHARE
        if self.around.outage or is_blind.any():
            return strictest(self._without_camera(poses, lengths, is_blind), verdict), clean_length
        return strictest(verdict), clean_length

    def _without_camera(self, poses: Array, lengths: Array, is_blind: Array) -> Verdict:
        """Returns a stop short of a dead camera's floor, unless the robot has just driven on it."""
        outage = self.around.outage
        covered_length = 0.0 if outage else _length_before(is_blind, lengths)
        scale = self._scale(covered_length - UNSEEN_M, self.delay)
        track_length = _length_before(self._is_off_track(poses), lengths)
        backing_scale = self._scale(track_length - ON_TRACK_M - FLOOR_STEP_M, self.delay)
        backing_scale = min(backing_scale, self.creep_scale)
        if backing_scale > scale:
            return Verdict(backing_scale, BACKING)
        action = "slowed" if scale else "stopped"
        return Verdict(scale, f"{action}: {outage or CAMERA_DOWN}")

    def _shares_of_leading_edge(self, poses: Array) -> tuple[Array, Array]:
        """Returns, for each pose, the shares of the floor being swept that are unseen and blind."""
        points, normals = self.footprint.outline
        x, y, yaw = self.command
        velocities = np.column_stack((x - yaw * points[:, 1], y + yaw * points[:, 0]))
        outward_speeds = (velocities * normals).sum(axis=1)
        is_leading = outward_speeds > 0
        weights = outward_speeds[is_leading] / outward_speeds[is_leading].sum()
        swept = at_poses(poses, points[is_leading])
        if self.around.clean is None:
            ages = np.full(swept.shape[:-1], UNKNOWN)
        else:
            ages = self.around.clean.values_at(move_xy(self.around.odom_from_robot, swept))
        return (ages < 0) @ weights, (ages == BLIND) @ weights

    def _is_off_track(self, poses: Array) -> Array:
        """Returns which poses put some of the footprint where it has not lately been."""
        odom_from_robot = self.around.odom_from_robot
        track = np.reshape(self.around.track, (-1, 3))
        offsets = move_xy(odom_from_robot, poses[:, :2])[:, None] - track[:, :2]
        gaps = np.hypot(offsets[..., 0], offsets[..., 1])
        if self.footprint.corners is not None:
            turns = poses[:, 2:] + xy_yaw(odom_from_robot)[2] - track[:, 2]
            gaps += 2 * self.footprint.radius * np.abs(np.sin(turns / 2))
        return gaps.min(axis=1, initial=np.inf) > ON_TRACK_M

    # Speeds and lengths

    def _sweep_speed(self, velocity: Velocity) -> float:
        return max(self.footprint.sweep_speed(velocity), MIN_SWEEP_SPEED)

    def _arc_to_horizon(self, velocity: Velocity) -> _Arc:
        speed = self._sweep_speed(velocity)
        return _Arc(velocity, speed, self._horizon(speed, self.delay))

    def _arc_to_stop(self, velocity: Velocity) -> _Arc:
        speed = self._sweep_speed(velocity)
        return _Arc(velocity, speed, self._stopping_length(speed, self.settings.reaction_time))

    def _stopping_length(self, speed: float, delay: float) -> float:
        return speed * (delay + speed / (2 * self.settings.deceleration))

    def _horizon(self, speed: float, delay: float) -> float:
        """Returns the length beyond which nothing can limit that speed."""
        length = self._stopping_length(speed, delay) + self.settings.stop_distance + UNSEEN_M
        return min(max(length, GLASS_GUESS_M), float(LENGTHS_M[-1]))

    def _scale(self, free_length: float, delay: float) -> float:
        """Returns the share of the command from which the robot stops within that length."""
        speed = top_speed(free_length, delay, self.settings.deceleration)
        return min(speed / self.sweep_speed, 1.0)


def _length_before(is_barred: Array, lengths: Array) -> float:
    """Returns the length at the last pose before the first that is barred."""
    last = max(int(is_barred.argmax()) - 1, 0) if is_barred.any() else len(is_barred) - 1
    return float(lengths[last])
