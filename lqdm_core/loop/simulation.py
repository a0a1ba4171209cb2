"""A scenario as it unfolds: the base, the camera and the score. It plans and maps nothing."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import camera_mount, move_xy, planar_pose, xy_yaw
from lqdm_core.loop.scenarios import GOAL_M, RADIUS_M, Outcome, Scenario, Span
from lqdm_core.loop.world import pool
from lqdm_core.sim.drive import true_outline
from lqdm_core.sim.render import View
from lqdm_core.sim.scene import Scene, Spill

STEP = SECOND // 20
ACCELERATION = np.array([1.0, 0.0, 3.2])  # it cannot slide sideways
STALL_M, BLIND_M, MARKED_M = 0.75, 0.2, 0.1


class Frame(NamedTuple):
    stamp: int
    view: View


class Simulation:
    """Call `step` with each command, and `begin` when the goal is sent."""

    def __init__(self, scenario: Scenario, size: tuple[int, int] = (160, 120)) -> None:
        self.scenario, self.camera = scenario, Camera.from_field_of_view(*size, 70)
        self.mounting = camera_mount(scenario.camera_height, scenario.camera_tilt)
        self.now, self.pose, self.velocity = 100 * SECOND, planar_pose(*scenario.start), Velocity()
        self.outcome, self.trail = Outcome(), [self.xy]
        self.marks = np.empty((0, 2))  # of the map under test: was a contact with a known hazard?
        self._began: int | None = None
        self._next_shot = self._stall_began = self.now
        self._stall_xy, self._farthest = self.xy, 0.0
        self._shots: deque[tuple[int, Scene, Array]] = deque()
        self._sudden: Spill | None = None
        self._edges: dict[int, Array] = {}

    @property
    def xy(self) -> Array:
        return self.pose[:2, 3]

    @property
    def is_over(self) -> bool:
        outcome, scenario = self.outcome, self.scenario
        is_frozen = outcome.longest_stall >= scenario.gives_up
        return outcome.arrived or is_frozen or outcome.seconds >= scenario.timeout

    @property
    def hazard_node_is_dead(self) -> bool:
        return self._during(self.scenario.hazard_node_dead)

    def begin(self) -> None:
        self._began = self._stall_began = self.now

    def spills(self, as_seen: bool = False) -> list[Spill]:
        spills, sudden = self.scenario.world.spills, self.scenario.sudden
        if sudden and self._sudden and self._during((0, sudden.lasts)):
            return [*spills, self._sudden] if sudden.is_real or as_seen else spills
        return spills

    def step(self, command: Velocity) -> None:
        seconds = STEP / SECOND
        change = np.clip(
            np.subtract(command, self.velocity), *np.outer((-1, 1), ACCELERATION * seconds)
        )
        self.velocity = Velocity(*(self.velocity + change).tolist())
        self.now += STEP
        before = self.pose
        self.pose = before @ planar_pose(*self.velocity.poses(np.array([seconds]))[0])
        if self._touch():
            self.pose = planar_pose(before[0, 3], before[1, 3], xy_yaw(self.pose)[2])
            self.velocity = Velocity(yaw=self.velocity.yaw)
        if self._began is not None:
            self._score(math.dist(before[:2, 3], self.xy), (self.now - self._began) / SECOND)
        if self.now >= self._next_shot:
            self._next_shot += round(SECOND / self.scenario.frame_rate)
            if not self._during(self.scenario.camera_dead):
                scene = replace(self.scenario.world.dry_scene, spills=self.spills(as_seen=True))
                self._shots.append((self.now, scene, self.pose @ self.mounting))

    def frame(self) -> Frame | None:
        """The picture whose masks would be ready now."""
        if not self._shots or self.now - self._shots[0][0] < self.scenario.latency * SECOND:
            return None
        stamp, scene, pose = self._shots.popleft()
        return Frame(stamp, View(scene, self.camera, pose))

    def _during(self, span: Span | None) -> bool:
        cue = self.outcome.cue
        return bool(span and cue is not None and span[0] <= self.outcome.seconds - cue < span[1])

    def _touch(self) -> bool:
        """Record contacts. Returns whether one of them is solid."""
        points = list(self.scenario.world.nearest(self.xy).items())
        for spill in self.spills():
            if id(spill) not in self._edges:
                self._edges[id(spill)] = true_outline(spill)[1]
            edge = self._edges[id(spill)]
            points.append(("spill", edge[np.hypot(*(edge - self.xy).T).argmin()]))
        outcome, is_solid = self.outcome, False
        for kind, point in points:
            gap = math.dist(point, self.xy) - RADIUS_M
            if kind != "wall":
                outcome.clearance = min(outcome.clearance, max(gap, 0))
            if gap < 0:
                was_marked = kind != "wall" and (np.hypot(*(self.marks - point).T) < MARKED_M).any()
                outcome.contacts[kind] = outcome.contacts.get(kind, False) or bool(was_marked)
                is_solid |= kind != "spill"
        return is_solid

    def _score(self, moved: float, seconds: float) -> None:
        outcome, scenario = self.outcome, self.scenario
        outcome.seconds = seconds
        outcome.arrived |= math.dist(self.xy, scenario.goal) <= GOAL_M
        self.trail.append(self.xy)
        away = math.dist(self.xy, self.trail[0])
        if self._farthest < away < BLIND_M:  # backing along its own track is not blind
            outcome.blind_speed = max(outcome.blind_speed, self.velocity.speed)
        self._farthest = max(self._farthest, away)
        if self._during(scenario.camera_dead) and self.velocity.x > 0:
            outcome.rolled += moved
        if math.dist(self.xy, self._stall_xy) > STALL_M:
            self._stall_xy, self._stall_began = self.xy, self.now
        outcome.longest_stall = max(outcome.longest_stall, (self.now - self._stall_began) / SECOND)
        if outcome.cue is None and self.xy[0] >= scenario.cue_x:
            outcome.cue, self._next_shot = seconds, self.now
            if sudden := scenario.sudden:
                x, y = move_xy(self.pose, np.array([sudden.ahead, 0])).tolist()
                self._sudden = pool((x, y), sudden.length, sudden.width, xy_yaw(self.pose)[2])
