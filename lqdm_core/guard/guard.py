"""What the guard knows, and how fresh that is: all of the guard node but ROS.

Times are nanoseconds. Grids and poses are in the hazard node's map frame.
"""

import math
from collections import deque
from statistics import median

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.footprint import Footprint, Velocity
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.grid import Grid
from lqdm_core.geometry.poses import flattened, invert, move_xy
from lqdm_core.guard.limits import Surroundings, Verdict, limit
from lqdm_core.guard.settings import GuardSettings
from lqdm_core.settings import HAZARD_LAYERS, LETHAL

LEAST_PATIENCE_S, LATE_FACTOR = 1.0, 2.0  # a picture is late at twice the usual latency
TRACK_M, TRACK_STEP_M, LEAP_M = 2.0, 0.02, 1.0


class Guard:
    def __init__(self, settings: GuardSettings) -> None:
        self.settings = settings
        self.published_footprint: Footprint | None = None
        self._hazards: dict[str, Array] = {}
        self._clean: Grid | None = None
        self._seen = 0  # the stamp of the picture behind `_clean`
        self._peak_ages: deque[float] = deque(maxlen=9)
        self._pose: tuple[int, Array] | None = None
        self._track: deque[Array] = deque(maxlen=round(TRACK_M / TRACK_STEP_M))

    @property
    def footprint(self) -> Footprint:
        return self.published_footprint or Footprint(self.settings.robot_radius)

    @property
    def latency(self) -> float:
        """The age that a picture usually reaches before the next one is mapped, in seconds."""
        return min(median(self._peak_ages or [math.inf]), self.settings.max_latency)

    @property
    def patience(self) -> float:
        return min(max(LATE_FACTOR * self.latency, LEAST_PATIENCE_S), self.settings.max_latency)

    def set_hazards(self, layer: str, grid: Grid) -> None:
        self._hazards[layer] = grid._replace(costs=grid.costs == LETHAL).marked()

    def set_clean_floor(self, grid: Grid, stamp: int, now: int) -> None:
        if self._clean is not None and now >= self._seen:
            self._peak_ages.append((now - self._seen) / SECOND)
        self._clean, self._seen = grid, min(stamp, now)

    def set_pose(self, map_from_robot: Array, stamp: int) -> None:
        """Only forward travel lays track, or backing would lay its own as it went."""
        pose = flattened(map_from_robot)
        xy = pose[:2, 3]
        if self._pose and math.dist(xy, self._pose[1][:2, 3]) > LEAP_M:  # odometry was reset
            self._track.clear()
        if not self._track:
            self._track.append(xy)
        elif self._pose and (xy - self._pose[1][:2, 3]) @ pose[:2, 0] > 0:
            last, length = self._track[-1], math.dist(xy, self._track[-1])
            # After backing, the last of the track lies ahead, and no line leads from it to here.
            steps = int(length / TRACK_STEP_M)
            if steps and math.dist(last, self._pose[1][:2, 3]) > 2 * TRACK_STEP_M:
                self._track.append(xy)
            else:
                self._track.extend(np.linspace(last, xy, steps + 1)[1:])
        self._pose = stamp, pose

    def outage(self, now: int) -> str | None:
        if self._clean is None:
            return "nothing has arrived on clean_floor, so the hazard node is not mapping"
        if (age := abs(now - self._seen) / SECOND) > self.patience:
            return f"perception is late: the last mapped picture is {age:.1f} s old"
        if missing := set(HAZARD_LAYERS) - self._hazards.keys():
            return f"the hazard node's {min(missing)} grid has not arrived"
        if not self._fresh_pose(now):
            return "TF has no fresh pose of the robot"
        return None

    def check(self, command: Velocity, now: int) -> Verdict:
        around = Surroundings(clean=self._clean, latency=self.latency, outage=self.outage(now))
        settings = self.settings
        if fresh := self._fresh_pose(now):
            age, around.grid_from_robot = fresh
            back = invert(around.grid_from_robot)
            around.hazards = {k: move_xy(back, v) for k, v in self._hazards.items()}
            around.track = move_xy(back, np.array(self._track))
            # The robot has driven on since that pose.
            settings = settings.model_copy(update={"reaction_time": settings.reaction_time + age})
        return limit(command, self.footprint, around, settings)

    def _fresh_pose(self, now: int) -> tuple[float, Array] | None:
        if self._pose and abs(age := (now - self._pose[0]) / SECOND) <= LEAST_PATIENCE_S:
            return max(age, 0), self._pose[1]
        return None
