"""How the base really moves and brakes, measured from its poses. Times are seconds."""

import math
from collections import deque
from statistics import median
from typing import TypeVar

from lqdm_core.arrays import Array
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.poses import invert, xy_yaw
from lqdm_core.guard.settings import GuardSettings

VELOCITY_WINDOW_S, RATE_WINDOW_S = 0.1, 0.4
NOISE = Velocity(0.025, 0.025, 0.04)  # less than this is a standstill, on each axis
LAG = 0.08  # m/s between the command and the base, beyond which the base is doing its best
WORSE = 0.85  # of `deceleration`: under this, a measured rate is more than noise
LEAST_SHARE = 0.25  # of `deceleration`, since a robot that is towed does not slow down at all
UNPROVEN_SHARE = 1 / 3  # of `deceleration`, until the base has been seen to slow down...
PROVEN = 0.6  # ...at this share of it
LEAP_M = 1.0
T = TypeVar("T")


class Motion:
    def __init__(self) -> None:
        self.velocity = Velocity()
        self._poses: deque[tuple[float, Array]] = deque()
        self._speeds: deque[tuple[float, float]] = deque()
        self._commands: deque[tuple[float, float]] = deque()
        self._braking: deque[float] = deque(maxlen=15)
        self._best_rate = 0.0  # at which its speed has ever changed
        self._best_slowing = 0.0
        self._has_lagged = False  # behind a faster command, so that it can do no better

    def restart(self) -> None:
        """After a step of the clock or of odometry. What the base can do stays known."""
        self.velocity = Velocity()
        for history in (self._poses, self._speeds, self._commands):
            history.clear()

    def weak_braking(self, settings: GuardSettings) -> float | None:
        """The measured braking, if it is worse than the setting."""
        rate = median(self._braking or [math.inf])
        return rate if rate < WORSE * settings.deceleration else None

    def planned_deceleration(self, settings: GuardSettings) -> float:
        """Returns the rate to plan a stop by. The first stop must be safe too."""
        rate = self.deceleration(settings)
        if self._braking or self._best_slowing >= PROVEN * settings.deceleration:
            return rate
        return min(rate, UNPROVEN_SHARE * settings.deceleration)

    def deceleration(self, settings: GuardSettings) -> float:
        """Until the base has braked, it is trusted to do so no better than it accelerates."""
        rate = median(self._braking or [self._best_rate if self._has_lagged else math.inf])
        if rate >= WORSE * settings.deceleration:
            return settings.deceleration
        return max(WORSE * rate, LEAST_SHARE * settings.deceleration)

    def add_command(self, command: Velocity, time: float, settings: GuardSettings) -> None:
        _append(self._commands, time, command.speed, 2 * (RATE_WINDOW_S + settings.reaction_time))

    def add_pose(self, odom_from_robot: Array, time: float, settings: GuardSettings) -> None:
        if self._poses and (
            time <= self._poses[-1][0]
            or math.dist(odom_from_robot[:2, 3], self._poses[-1][1][:2, 3]) > LEAP_M
        ):
            self.restart()
        then, before = _append(self._poses, time, odom_from_robot, VELOCITY_WINDOW_S)
        if time - then < VELOCITY_WINDOW_S / 2:
            return
        x, y, turn = xy_yaw(invert(before) @ odom_from_robot)
        cos, sin = math.cos(turn / 2), math.sin(turn / 2)
        measured = Velocity(cos * x + sin * y, cos * y - sin * x, turn).scaled(1 / (time - then))
        self.velocity = Velocity(*(v * (abs(v) > n) for v, n in zip(measured, NOISE, strict=True)))
        self._measure_rates(time, measured.speed, settings)

    def _measure_rates(self, time: float, speed: float, settings: GuardSettings) -> None:
        then, before = _append(self._speeds, time, speed, RATE_WINDOW_S)
        if time - then < RATE_WINDOW_S - 1e-6:
            return
        slowing, since = (before - speed) / (time - then), then - 2 * settings.reaction_time
        self._best_rate = max(self._best_rate, abs(slowing))
        self._best_slowing = max(self._best_slowing, slowing)
        earlier = [command for sent, command in self._commands if sent <= since]
        commands = (earlier[-1:] or [0.0]) + [each for sent, each in self._commands if sent > since]
        self._has_lagged |= speed < min(commands) - LAG and speed > before + NOISE.x
        # A base that keeps up with its commands shows only that it can brake at least that well.
        is_better = self._braking and slowing > self.deceleration(settings) / WORSE
        if is_better or (earlier and speed > max(commands) + LAG):
            self._braking.append(slowing)


def _append(
    history: deque[tuple[float, T]], time: float, value: T, window: float
) -> tuple[float, T]:
    """Returns the newest entry that is at least `window` old, or else the oldest."""
    history.append((time, value))
    while len(history) > 1 and time - history[1][0] >= window - 1e-6:
        history.popleft()
    return history[0]
