"""What the guard knows, and how fresh that is: all of the guard node but ROS.

Times are nanoseconds. Grids are in the odometry frame.
"""

import math
from collections import deque
from contextlib import suppress
from statistics import median

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.stamps import MAX_POSE_AGE_S, SECOND, ClockOffset
from lqdm_core.geometry.footprint import Footprint, Velocity
from lqdm_core.geometry.frame_tree import FrameTree
from lqdm_core.geometry.grid import BLIND, Grid
from lqdm_core.geometry.poses import flattened, xy_yaw
from lqdm_core.guard import limits
from lqdm_core.guard.clearance import LethalCells
from lqdm_core.guard.limits import Surroundings, Verdict
from lqdm_core.guard.motion import Motion
from lqdm_core.guard.settings import GuardSettings, parse_footprint

MIN_TIMEOUT_S = 1.0  # as the collision monitor's
LATE_FACTOR = 2.0  # an image is late at twice the usual latency
TRACK_STEP_M = 0.04  # under a cell
TRACK_POSES = 50  # 2 m, to back out of a dead end
MAX_TRACK_STEPS = 5  # between two poses: more is a leap of odometry
OVERRIDE_S = 60
# A robot of unknown size is checked as a small one, and turns as slowly as a large one.
SMALL_ROBOT = Footprint(0.22)
LARGE_ROBOT = Footprint(1.0)

OVERRIDDEN = "override: every command passes at creep speed, whatever is in the way"
NO_FOOTPRINT = "creeping, because the robot's size is unknown: set footprint or robot_radius"
NO_POSE = "TF has no fresh pose of the robot"


class Guard:
    def __init__(self, settings: GuardSettings) -> None:
        self.settings = settings
        self.frames = FrameTree()
        self.odom_frame = ""
        self.floor_frame = ""
        self.published_footprint: Footprint | None = None
        self.motion = Motion()
        self._hazards: dict[str, LethalCells] = {}
        self._clean: Grid | None = None
        self._seen = 0  # the stamp of the image behind `_clean`
        self._peak_ages: deque[float] = deque(maxlen=9)
        self._now = self._override_until = 0
        self._pose: Array | None = None
        self._pose_stamp = self._pose_time = 0  # the latter is never later than its arrival
        self._clock_offset = ClockOffset()
        self._track: deque[tuple[float, float, float]] = deque(maxlen=TRACK_POSES)
        self._has_blind_floor = self._drives_blind = False

    @property
    def footprint_source(self) -> str:
        if self.published_footprint:
            return "published"
        if parse_footprint(self.settings.footprint):
            return "footprint"
        return "robot_radius" if self.settings.robot_radius else "unknown"

    @property
    def footprint(self) -> Footprint:
        given = self.published_footprint or parse_footprint(self.settings.footprint)
        return given or Footprint(self.settings.robot_radius or SMALL_ROBOT.radius)

    @property
    def latency(self) -> float:
        """The seconds of age that an image usually reaches before the next one is mapped."""
        return min(median(self._peak_ages or [math.inf]), self.settings.max_latency)

    @property
    def timeout(self) -> float:
        return min(max(LATE_FACTOR * self.latency, MIN_TIMEOUT_S), self.settings.max_latency)

    @property
    def override_left(self) -> float:
        return max(self._override_until - self._now, 0) / SECOND

    def set_override(self, is_on: bool, now: int) -> None:
        self.update(now)
        self._override_until = now + OVERRIDE_S * SECOND if is_on else 0

    def set_hazards(self, layer: str, grid: Grid) -> None:
        self._hazards[layer] = LethalCells.of_grid(grid)

    def set_clean_floor(self, grid: Grid, stamp: int, now: int) -> None:
        if self._clean is not None and now >= self._seen:
            self._peak_ages.append((now - self._seen) / SECOND)
        self._clean = grid
        self._seen = min(stamp, now)
        self._has_blind_floor = bool((grid.costs == BLIND).any())

    def update(self, now: int) -> None:
        """Takes the robot's newest pose from `frames`."""
        if now < self._now:  # the poses from before the clock's step would pass for the newest
            self.frames.forget_motion()
            self.motion.restart()
            self._pose = None
            self._pose_stamp = 0
            self._override_until -= self._now - now
        self._now = now
        frames = self.odom_frame, self.floor_frame
        with suppress(LqdmError):  # the pose grows stale, which stops the robot
            if all(frames) and (stamp := self.frames.latest(*frames) or now) != self._pose_stamp:
                self.set_pose(self.frames.lookup(*frames), stamp, now)

    def set_pose(self, odom_from_robot: Array, stamp: int, now: int) -> None:
        self._pose = flattened(odom_from_robot)
        self._pose_stamp = stamp
        self._pose_time = min(stamp, now)
        self._clock_offset.add(stamp, now)
        self.motion.add_pose(self._pose, stamp / SECOND, self.settings)
        self._lay_track(xy_yaw(self._pose))

    def outage(self) -> str | None:
        """Returns why the map cannot be trusted now, if it cannot."""
        is_pose_stale = self._pose_age() > MAX_POSE_AGE_S
        if is_pose_stale and (wrong_clock := self._clock_offset.problem(self._now)):
            return wrong_clock
        if self._clean is None:
            return "nothing has arrived on clean_floor, so the hazard node is not mapping"
        if (age := abs(self._now - self._seen) / SECOND) > self.timeout:
            return f"perception is late: the last mapped image is {age:.1f} s old"
        if missing := limits.NAMES.keys() - self._hazards.keys():
            return f"the hazard node's {min(missing)} grid has not arrived"
        return NO_POSE if is_pose_stale else None

    def check(self, command: Velocity, now: int) -> Verdict:
        """Returns what may be sent now. The caller must send it: braking is measured by it."""
        verdict = self.judge(command, now)
        sent = command.scaled(verdict.velocity_scale) if verdict.velocity_scale else Velocity()
        self.motion.add_command(sent, now / SECOND, self.settings)
        if self.footprint.sweep_speed(sent):
            self._drives_blind = self._has_blind_floor or bool(self.outage())
        return verdict

    def judge(self, command: Velocity, now: int) -> Verdict:
        """Returns the verdict on a command that is not sent."""
        self.update(now)
        if not limits.is_finite(command):
            return Verdict(0.0, limits.NOT_FINITE)
        is_known = self.footprint_source != "unknown"
        radius = (self.footprint if is_known else LARGE_ROBOT).radius
        corner_speed = command.speed + abs(command.yaw) * radius
        creep = self.settings.creep_speed / max(corner_speed, self.settings.creep_speed)
        if self.override_left:
            return Verdict(creep, OVERRIDDEN)
        if self._pose is None or (age := self._pose_age()) > MAX_POSE_AGE_S:
            return Verdict(0.0, f"stopped: {self.outage()}")
        track = list(self._track)
        around = Surroundings(
            self._hazards, self._clean, self._pose, self.motion.velocity, track, self.latency
        )
        around.outage = self.outage()
        measured = {
            "reaction_time": self.settings.reaction_time + age,  # it has driven on since the pose
            "deceleration": self.motion.planned_deceleration(self.settings),
        }
        verdict = limits.limit(
            command, self.footprint, around, self.settings.model_copy(update=measured)
        )
        return verdict if is_known else limits.strictest(Verdict(creep, NO_FOOTPRINT), verdict)

    def _pose_age(self) -> float:
        return math.inf if self._pose is None else max(self._now - self._pose_time, 0) / SECOND

    def _lay_track(self, pose: tuple[float, float, float]) -> None:
        """Adds the way to this pose. Driving blind adds none, or the track would extend itself."""
        x, y, yaw = self._track[-1] if self._track else pose
        move = Velocity(pose[0] - x, pose[1] - y, math.remainder(pose[2] - yaw, math.tau))
        steps = int(self.footprint.sweep_speed(move) / TRACK_STEP_M)
        if self._track and self._drives_blind:
            return
        if not self._track or steps > MAX_TRACK_STEPS:
            self._track.append(pose)
        else:
            parts = (move.scaled((step + 1) / steps) for step in range(steps))
            self._track.extend((x + part.x, y + part.y, yaw + part.yaw) for part in parts)
