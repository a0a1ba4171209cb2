"""How much of a command is safe: a pure function of the command, the footprint and the map.

The whole command is scaled, so the robot keeps to the arc that it was told to drive.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.footprint import Footprint, Velocity
from lqdm_core.geometry.grid import Grid
from lqdm_core.geometry.poses import move_xy
from lqdm_core.guard.settings import GuardSettings
from lqdm_core.observation.glass import BLIND_GUESS_M

STEP_M, LONGEST_M = 0.02, 8.0  # of the arc that is checked
TOUCH_M = 0.035  # from a cell's centre. More would refuse gaps that a planner accepts
ON_TRACK_M = 0.08
LEAVING_M, LEAVING_SLACK = 0.1, 1.02
# Floor masks have holes, and stop short of walls. This much unseen front, for this far, counts.
UNSEEN_SHARE, UNSEEN_M = 0.4, 0.1

NAMES = {"liquid": "a spill", "glass": "glass"}
PASSING = "passing commands on"
UNSEEN = "slowed for floor that has not been seen clean"
LEAVING = "creeping off a hazard"
BACKING = "creeping back along its own track"
NOT_FINITE = "stopped: the command is not a finite number"


class Verdict(NamedTuple):
    share: float  # of the command, from 0 to 1
    reason: str


@dataclass
class Surroundings:
    """Points are N x 2 in the robot's frame."""

    hazards: dict[str, Array] = field(default_factory=dict)  # lethal cells, by layer
    clean: Grid | None = None
    grid_from_robot: Array = field(default_factory=lambda: np.eye(4))
    track: Array = field(default_factory=lambda: np.empty((0, 2)))  # of its centre
    latency: float = 0.0  # the age that a picture reaches before the next one is mapped
    outage: str | None = None  # why perception cannot be trusted


def top_speed(distance: float, delay: float, deceleration: float) -> float:
    """From which a robot that brakes after `delay` stops within `distance`."""
    return deceleration * (math.sqrt(delay**2 + 2 * max(distance, 0) / deceleration) - delay)


def limit(
    command: Velocity, footprint: Footprint, around: Surroundings, settings: GuardSettings
) -> Verdict:
    if not math.isfinite(sum(map(abs, command))):
        return Verdict(0.0, NOT_FINITE)
    stopped = Verdict(0.0, f"stopped: {around.outage}")
    if footprint.sweep_speed(command) < 1e-9:
        return stopped if around.outage else Verdict(1.0, PASSING)
    arc = _Arc(command, footprint, around, settings)
    verdicts = [stopped]
    if not around.outage:
        verdicts = [Verdict(1.0, PASSING), arc.within_seen_floor()]
        verdicts += [arc.short_of(layer, points) for layer, points in around.hazards.items()]
    strictest = min(verdicts, key=lambda verdict: verdict.share)
    # Backing needs no camera, and may be the only way from a blank wall or a false mark.
    backing = min(arc.creep, arc.share(arc.on_track, settings.reaction_time))
    return Verdict(backing, BACKING) if backing > strictest.share else strictest


class _Arc:
    """Where the command leads. Lengths are those swept by the outline's fastest point."""

    def __init__(
        self, command: Velocity, footprint: Footprint, around: Surroundings, settings: GuardSettings
    ) -> None:
        self.command, self.footprint = command, footprint
        self.around, self.settings = around, settings
        self.speed = speed = footprint.sweep_speed(command)
        self.creep = min(settings.creep_speed / speed, 1.0)
        delay = settings.reaction_time + around.latency + speed / (2 * settings.deceleration)
        length = max(speed * delay + settings.stop_distance, BLIND_GUESS_M) + UNSEEN_M + LEAVING_M
        length = min(length, LONGEST_M)
        self.lengths = np.arange(0, length + STEP_M, STEP_M)
        self.poses = command.poses(self.lengths / speed)
        self.on_track = 0.0
        if command.x < 0 and len(around.track):
            offsets = self.poses[:, None, :2] - around.track
            off = np.hypot(offsets[..., 0], offsets[..., 1]).min(axis=1) > ON_TRACK_M
            if footprint.corners is not None:  # whose corners swing out of the track in a turn
                off |= np.abs(self.poses[:, 2]) * footprint.radius > ON_TRACK_M
            self.on_track = self._before(off)

    def share(self, free: float, delay: float) -> float:
        return min(top_speed(free, delay, self.settings.deceleration) / self.speed, 1.0)

    def short_of(self, layer: str, points: Array) -> Verdict:
        reach = self.lengths[-1] + self.footprint.radius + TOUCH_M
        points = points[np.hypot(*points.T) < reach]
        if not len(points):
            return Verdict(1.0, PASSING)
        gaps = self.footprint.distances(self.poses, points)
        # What is under the robot cannot be avoided, and what is beside it only must not close in.
        outside = gaps[0] > 0
        nearest = gaps[:, outside].min(axis=1, initial=np.inf)
        free = self._before(nearest < min(TOUCH_M, nearest[0]) - 1e-6)
        if layer == "glass" and free < BLIND_GUESS_M and self.command.speed:
            # A pane whose foot was never seen is marked by a guess. It may be anywhere up to there.
            free = min(free, self.seen + min(UNSEEN_M, self.settings.stop_distance))
        share = self.share(free - self.settings.stop_distance, self.settings.reaction_time)
        if share < self.creep and not outside.all():
            depth = np.maximum(TOUCH_M - gaps[self.lengths <= LEAVING_M], 0).sum(axis=1)
            if depth.max() <= LEAVING_SLACK * depth[0]:
                return Verdict(self.creep, LEAVING)
        return Verdict(share, f"{'slowed' if share else 'stopped'} for {NAMES[layer]} in the way")

    def within_seen_floor(self) -> Verdict:
        """Turning on the spot is how the robot looks round, so only travel is held."""
        creep, travel = self.settings.creep_speed, self.command.speed
        if travel <= creep:
            return Verdict(1.0, PASSING)
        share = self.share(self.seen, self.settings.reaction_time + self.around.latency)
        return Verdict(max(share, creep / travel), UNSEEN)

    @cached_property
    def seen(self) -> float:
        """The length that lies on clean floor, or on the track."""
        travel, clean, free = self.command.speed, self.around.clean, self.on_track
        if clean is not None:
            edge = self.footprint.leading_edge(np.array(self.command[:2]) / travel) @ (1, 1j)
            swept = (self.poses[:, :2] @ (1, 1j))[:, None] + np.exp(1j * self.poses[:, 2:]) * edge
            points = np.stack((swept.real, swept.imag), axis=-1)
            unseen = ~_is_clean(clean, move_xy(self.around.grid_from_robot, points))
            steps = round(UNSEEN_M / STEP_M)
            ahead = np.convolve(unseen.mean(axis=1), np.ones(steps) / steps, "valid")
            free = max(free, self._before(ahead > UNSEEN_SHARE))
        return free

    def _before(self, barred: Array) -> float:
        """The length up to the last pose before the first that is barred."""
        last = max(int(barred.argmax()) - 1, 0) if barred.any() else len(barred) - 1
        return float(self.lengths[last])


def _is_clean(grid: Grid, points: Array) -> Array:
    places = np.floor((points - grid.origin) / grid.resolution).astype(np.int64)
    inside = ((places >= 0) & (places < grid.costs.shape[::-1])).all(axis=-1)
    clean = np.zeros(inside.shape, bool)
    clean[inside] = grid.costs[places[inside][:, 1], places[inside][:, 0]] >= 0
    return clean
