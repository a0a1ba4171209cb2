"""How the base really moves and brakes, measured from its poses. Times are seconds."""

import math
from collections import deque
from statistics import median
from typing import TypeVar

from lqdm_core.common.arrays import Array
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.poses import invert, xy_yaw
from lqdm_core.guard.settings import GuardSettings

VELOCITY_WINDOW_S = 0.1  # over less, a millimetre of noise in odometry would pass for motion
RATE_WINDOW_S = 0.4  # an acceleration needs several of those
NOISE = Velocity(0.025, 0.025, 0.04)  # less than this is a standstill, on each axis
LAG = 0.08  # m/s between the command and the base, beyond which the base is doing its best
WORSE = 0.85  # of `deceleration`: under this, a measured rate is more than noise
MIN_SHARE = 0.25  # of `deceleration`, since a robot that is towed does not slow down at all
UNPROVEN_SHARE = 1 / 3  # of `deceleration`, until the base has been seen to slow down...
PROVEN = 0.6  # ...at this share of it
LEAP_M = 1.0  # between two poses: no base drives so far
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
        """Forgets the poses, after a step of the clock or odometry, and keeps what it can do."""
        self.velocity = Velocity()
        for history in (self._poses, self._speeds, self._commands):
            history.clear()

    def weak_braking(self, settings: GuardSettings) -> float | None:
        """Returns the measured braking, if it is worse than the setting."""
        rate = median(self._braking or [math.inf])
        return rate if rate < WORSE * settings.deceleration else None

    def planned_deceleration(self, settings: GuardSettings) -> float:
        """Returns the rate to plan a stop by. The first stop must be safe too."""
        rate = self.deceleration(settings)
        if self._braking or self._best_slowing >= PROVEN * settings.deceleration:
            return rate
        return min(rate, UNPROVEN_SHARE * settings.deceleration)

    def deceleration(self, settings: GuardSettings) -> float:
        """Returns its braking. Until it has braked, that is no better than it accelerates."""
        rate = median(self._braking or [self._best_rate if self._has_lagged else math.inf])
        if rate >= WORSE * settings.deceleration:
            return settings.deceleration
        return max(WORSE * rate, MIN_SHARE * settings.deceleration)

    def add_command(self, command: Velocity, time: float, settings: GuardSettings) -> None:
        _append(self._commands, time, command.speed, 2 * (RATE_WINDOW_S + settings.reaction_time))

    def add_pose(self, odom_from_robot: Array, time: float, settings: GuardSettings) -> None:
        if self._poses:
            last_time, last_pose = self._poses[-1]
            has_leapt = math.dist(odom_from_robot[:2, 3], last_pose[:2, 3]) > LEAP_M
            if has_leapt or time <= last_time:
                self.restart()
        then, before = _append(self._poses, time, odom_from_robot, VELOCITY_WINDOW_S)
        if time - then < VELOCITY_WINDOW_S / 2:
            return
        # The chord between the poses points half way through the turn.
        x, y, turn = xy_yaw(invert(before) @ odom_from_robot)
        cos = math.cos(turn / 2)
        sin = math.sin(turn / 2)
        measured = Velocity(cos * x + sin * y, cos * y - sin * x, turn).scaled(1 / (time - then))
        axes = zip(measured, NOISE, strict=True)
        self.velocity = Velocity(*(value if abs(value) > noise else 0.0 for value, noise in axes))
        self._measure_rates(time, measured.speed, settings)

    def _measure_rates(self, time: float, speed: float, settings: GuardSettings) -> None:
        then, speed_before = _append(self._speeds, time, speed, RATE_WINDOW_S)
        if time - then < RATE_WINDOW_S - 1e-6:
            return
        slowing = (speed_before - speed) / (time - then)
        self._best_rate = max(self._best_rate, abs(slowing))
        self._best_slowing = max(self._best_slowing, slowing)

        # The commands that it may have been following: the one then in force, and all since.
        since = then - 2 * settings.reaction_time
        earlier = [command for sent, command in self._commands if sent <= since]
        later = [command for sent, command in self._commands if sent > since]
        commands = (earlier[-1:] or [0.0]) + later
        is_speeding_up = speed > speed_before + NOISE.x
        self._has_lagged |= is_speeding_up and speed < min(commands) - LAG
        # A base that keeps up with its commands shows only that it can brake at least that well.
        brakes_its_best = earlier and speed > max(commands) + LAG
        beats_its_record = self._braking and slowing > self.deceleration(settings) / WORSE
        if brakes_its_best or beats_its_record:
            self._braking.append(slowing)


def _append(
    history: deque[tuple[float, T]], time: float, value: T, window: float
) -> tuple[float, T]:
    """Returns the newest entry that is at least `window` old, or else the oldest."""
    history.append((time, value))
    while len(history) > 1 and time - history[1][0] >= window - 1e-6:
        history.popleft()
    return history[0]
