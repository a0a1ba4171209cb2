"""How much of a command is safe: a pure function of it, the footprint, the motion and the map.

The whole command is scaled, so the robot keeps to the arc that it was told to drive. Lengths along
an arc are those that the outline's fastest point covers.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.footprint import Footprint, Velocity, arc_poses
from lqdm_core.geometry.grid import BLIND, Grid
from lqdm_core.geometry.poses import move_xy
from lqdm_core.guard.clearance import LethalCells, Obstacle, obstacles, too_close
from lqdm_core.guard.settings import GuardSettings

LENGTHS_M = np.concatenate((np.arange(0, 0.2, 0.02), np.arange(0.2, 8.0, 0.04)))  # along an arc
TURN_SCALES = (0.1, 0.3, 0.6, 1.0)
FASTEST_COMMAND, SLOWEST_SWEEP = 1e3, 1e-9
GLASS_GUESS_M = 0.5  # the map puts a pane whose foot it never saw up to this far from the camera
ON_TRACK_M = 0.08
# Latency is learnt on dry floor, but a picture with a spill in it gets the model's second look. On
# two cores that makes it this much later, at p99.
SECOND_LOOK_S = 0.13
# Floor masks have holes, and stop short of walls. This share of the leading edge counts, if it
# stays unseen for this far.
UNSEEN_SHARE, UNSEEN_M, FLOOR_STEP_M, BLIND_SHARE = 0.4, 0.1, 0.025, 0.15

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
    latency: float = 0.0  # the age that a picture reaches before the next one is mapped
    outage: str | None = None  # why no camera can be trusted


def top_speed(distance: float, delay: float, deceleration: float) -> float:
    """From which a robot that brakes after `delay` stops within `distance`."""
    return deceleration * (math.sqrt(delay**2 + 2 * max(distance, 0) / deceleration) - delay)


def delay_to_stop(settings: GuardSettings, latency: float) -> float:
    """Returns the seconds from a hazard's coming into view to braking. It takes two images."""
    return settings.reaction_time + 2 * latency + SECOND_LOOK_S


def is_finite(command: Velocity) -> bool:
    return all(abs(part) < FASTEST_COMMAND for part in command)


def strictest(*verdicts: Verdict) -> Verdict:
    return min((Verdict(1.0, PASSING), *verdicts), key=lambda verdict: verdict.velocity_scale)


def limit(
    command: Velocity, footprint: Footprint, around: Surroundings, settings: GuardSettings
) -> Verdict:
    if not is_finite(command):
        return Verdict(0.0, NOT_FINITE)
    if not any(command):
        return Verdict(1.0, PASSING)
    check = _Check(command, footprint, around, settings)
    verdict, seen = check.floor()
    found = [
        obstacle
        for layer, hazard in around.hazards.items()
        for obstacle in obstacles(layer, hazard, footprint, around.odom_from_robot, check.reach)
    ]
    if any(obstacle.is_under for obstacle in found):
        verdict = strictest(verdict, Verdict(check.creep, LEAVING))
    if not (found and verdict.velocity_scale):
        return verdict
    return strictest(verdict, check.short_of(found, verdict.velocity_scale, seen))


class _Check:
    def __init__(
        self, command: Velocity, footprint: Footprint, around: Surroundings, settings: GuardSettings
    ) -> None:
        self.command, self.footprint = command, footprint
        self.around, self.settings = around, settings
        self.speed = self._sweep_speed(command)
        self.creep = min(settings.creep_speed / self.speed, 1.0)
        # A command takes as long to act as the stop after it does.
        self.delay = 2 * settings.reaction_time
        turn = max(abs(command.yaw), abs(around.motion.yaw))
        most = max(command.speed, around.motion.speed) + turn * footprint.radius
        self.reach = self._horizon(most, self.delay)

    def short_of(self, found: list[Obstacle], most: float, seen: float) -> Verdict:
        """The scale, up to `most`, at which the robot can still stop clear of the obstacles.

        A base changes each part of its velocity at its own rate, so it may leave the commanded
        arc. It is checked with the speed as commanded and as measured, each at several turn rates,
        and with either part of a diagonal command lagging behind the other.
        """
        (x, y, yaw), motion, settings = self.command.scaled(most), self.around.motion, self.settings
        arcs = [Velocity(x, y, turn) for turn in dict.fromkeys((yaw, yaw / 2, 0.0, motion.yaw))]
        for share in (0.0, 0.5) if x and y else ():
            arcs += [Velocity(share * x, y, yaw), Velocity(x, share * y, yaw)]
        speeds = [self._sweep_speed(arc) for arc in arcs]
        ends = [self._horizon(speed, self.delay) for speed in speeds]
        scale, nearest = 1.0, found[0]
        for obstacle, free in zip(found, self._free(found, arcs, speeds, ends), strict=True):
            if obstacle.layer == "glass" and free[0] < GLASS_GUESS_M and self.command.speed:
                # The pane may be anywhere on the unseen floor up to its mark.
                free[0] = min(free[0], seen + min(UNSEEN_M, settings.stop_distance))
            free[0] -= settings.stop_distance
            for length, speed in zip(free.tolist(), speeds, strict=True):
                if (own := top_speed(length, self.delay, settings.deceleration) / speed) < scale:
                    scale, nearest = own, obstacle

        # With its measured speed: every turn up to the one allowed must end in a clear stop.
        turns = [(0.0, turn) for turn in (motion.yaw, motion.yaw / 2, 0.0)]
        turns += [(part, part * scale * yaw) for part in TURN_SCALES]
        rates = list(dict.fromkeys(turn for _, turn in turns))
        arcs = [Velocity(motion.x, motion.y, turn) for turn in rates]
        speeds = [self._sweep_speed(arc) for arc in arcs]
        ends = [self._stopping_length(speed, settings.reaction_time) for speed in speeds]
        if scale and max(speeds) > SLOWEST_SWEEP:
            is_short, allowed = self._free(found, arcs, speeds, ends) < ends, 0.0
            for part, turn in turns:
                if (hits := is_short[:, rates.index(turn)]).any():
                    scale, nearest = scale * allowed, found[hits.argmax()]
                    break
                allowed = part
        reason = f"{'slowed' if scale else 'stopped'} for {NAMES[nearest.layer]} in the way"
        return Verdict(most * scale, reason)

    def floor(self) -> tuple[Verdict, float]:
        """What the floor on the arc allows, and the length of it that has been seen clean."""
        around, settings = self.around, self.settings
        if self.speed == SLOWEST_SWEEP:
            return Verdict(1.0, PASSING), 0.0
        delay = delay_to_stop(settings, around.latency)
        lengths = np.arange(0, self._horizon(self.speed, delay) + UNSEEN_M, FLOOR_STEP_M)
        poses = self.command.poses(lengths / self.speed)
        unseen, blind = self._shares_of_leading_edge(poses)
        steps = round(UNSEEN_M / FLOOR_STEP_M)
        seen = _before(np.convolve(unseen, np.ones(steps) / steps, "valid") > UNSEEN_SHARE, lengths)
        verdicts = [Verdict(max(self._scale(seen, delay), self.creep), UNSEEN)]
        if around.outage or (blind > BLIND_SHARE).any():
            room = 0.0 if around.outage else _before(blind > BLIND_SHARE, lengths)
            scale = self._scale(room - UNSEEN_M, self.delay)
            reason = f"{'slowed' if scale else 'stopped'}: {around.outage or CAMERA_DOWN}"
            # Floor that the robot has driven on needs no camera.
            on_track = _before(self._off_track(poses), lengths) - ON_TRACK_M - FLOOR_STEP_M
            backing = min(self._scale(on_track, self.delay), self.creep)
            verdicts.append(
                Verdict(backing, BACKING) if backing > scale else Verdict(scale, reason)
            )
        return strictest(*verdicts[::-1]), seen

    def _shares_of_leading_edge(self, poses: Array) -> tuple[Array, Array]:
        """At each pose: how much of the floor being swept is unseen, and how much is blind."""
        (points, normals), (x, y, yaw) = self.footprint.outline, self.command
        outward = (x - yaw * points[:, 1]) * normals[:, 0] + (y + yaw * points[:, 0]) * normals[
            :, 1
        ]
        edge, weights = points[outward > 0] @ (1, 1j), outward[outward > 0]
        swept = (poses[:, :2] @ (1, 1j))[:, None] + np.exp(1j * poses[:, 2:]) * edge
        x_axis, _, _, place = (1, 1j) @ self.around.odom_from_robot[:2]
        ages, weights = _read(self.around.clean, place + x_axis * swept), weights / weights.sum()
        return (ages < 0) @ weights, (ages == BLIND) @ weights

    def _off_track(self, poses: Array) -> Array:
        pose, track = self.around.odom_from_robot, np.reshape(self.around.track, (-1, 3))
        offsets = move_xy(pose, poses[:, :2])[:, None] - track[:, :2]
        gaps = np.hypot(offsets[..., 0], offsets[..., 1])
        if self.footprint.corners is not None:
            turns = poses[:, 2:] + math.atan2(pose[1, 0], pose[0, 0]) - track[:, 2]
            gaps += 2 * self.footprint.radius * np.abs(np.sin(turns / 2))
        return gaps.min(axis=1, initial=np.inf) > ON_TRACK_M

    def _free(
        self, found: list[Obstacle], arcs: list[Velocity], speeds: list[float], ends: list[float]
    ) -> Array:
        """Obstacles x arcs: how far each arc stays clear, up to its end."""
        last = np.array(ends)[:, None]
        lengths = np.minimum(LENGTHS_M[: LENGTHS_M.searchsorted(max(ends)) + 1], last)
        per_metre = np.array(arcs) / np.array(speeds)[:, None]
        poses = arc_poses(lengths[..., None] * per_metre[:, None])
        is_barred = np.logical_or.accumulate(too_close(found, self.footprint, poses), axis=-1)
        return np.where(is_barred, 0.0, lengths).max(axis=-1)

    def _sweep_speed(self, velocity: Velocity) -> float:
        return max(self.footprint.sweep_speed(velocity), SLOWEST_SWEEP)

    def _stopping_length(self, speed: float, delay: float) -> float:
        return speed * (delay + speed / (2 * self.settings.deceleration))

    def _horizon(self, speed: float, delay: float) -> float:
        length = self._stopping_length(speed, delay) + self.settings.stop_distance + UNSEEN_M
        return min(max(length, GLASS_GUESS_M), float(LENGTHS_M[-1]))

    def _scale(self, free: float, delay: float) -> float:
        return min(top_speed(free, delay, self.settings.deceleration) / self.speed, 1.0)


def _before(is_barred: Array, lengths: Array) -> float:
    """The length of the last pose before the first that is barred."""
    last = max(int(is_barred.argmax()) - 1, 0) if is_barred.any() else len(is_barred) - 1
    return float(lengths[last])


def _read(grid: Grid | None, points: Array) -> Array:
    """The grid's value at complex points, and -1 outside it."""
    if grid is None or not grid.costs.size:
        return np.full(points.shape, -1)
    places, (rows, columns) = (points - complex(*grid.origin)) / grid.resolution, grid.costs.shape
    x, y = places.real, places.imag
    values = grid.costs.take(y.astype(int) * columns + x.astype(int), mode="clip")
    return np.where((x >= 0) & (x < columns) & (y >= 0) & (y < rows), values, -1)
