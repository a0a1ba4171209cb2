"""A scenario as it unfolds: the base, the cameras and the score. It plans and maps nothing."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.poses import invert, move_xy, planar_pose, rigid, xy_yaw
from lqdm_core.sim.closed_loop.perception import ImageFaults, Perception, Segmented
from lqdm_core.sim.closed_loop.robots import STEP, Base, Span
from lqdm_core.sim.closed_loop.scenarios import GOAL_M, Outcome, Scenario
from lqdm_core.sim.closed_loop.world import World, pool
from lqdm_core.sim.drive import true_outline
from lqdm_core.sim.render import View
from lqdm_core.sim.scene import Scene, Spill

FLOOR_FRAME = "base_footprint"
STALL_M = 0.75  # a robot that stays so near one place has stalled
BLIND_M = 0.2  # no image can have shown the floor so near the start
MARKED_M = 0.1  # a contact with a mark so near is with a known hazard
Links = dict[tuple[str, str], Array]  # parent and child, to parent_from_child


def optical_frame(camera: str) -> str:
    return f"{camera}_camera_optical_frame".lstrip("_")


class Frame(NamedTuple):
    camera: str
    stamp: int
    view: View
    pose: Array  # world_from_camera
    is_misty: bool


class Simulation:
    """Call `step` with each command, and `begin` when the goal is sent.

    With no `perception`, the robot drives without this package.
    """

    def __init__(
        self,
        scenario: Scenario,
        perception: Perception | None,
        size: tuple[int, int] = (160, 120),
    ) -> None:
        self.scenario = scenario
        self.perception = perception
        self.camera = Camera.from_field_of_view(*size, 70)
        cameras = scenario.robot.cameras
        self.now = 100 * SECOND
        self._rng = np.random.default_rng([scenario.world.seed, 5])
        self.base = Base(planar_pose(*scenario.start), scenario.flaws, self._rng)
        self.outcome = Outcome()
        self.trail = [self.xy]
        self.marks = np.empty((0, 2))  # of the map under test, in the odometry frame
        self.urdf: Links = {(FLOOR_FRAME, optical_frame(n)): pose for n, pose in cameras.items()}
        # The hazard node's. A robot's only camera has no name.
        self.parameters = ({"cameras": list(cameras)} if any(cameras) else {}) | scenario.parameters
        self._segment = {
            name: perception.for_camera(scenario.world.seed + 1000 * index)
            for index, name in enumerate(cameras)
            if perception
        }
        self._first_camera = next(iter(cameras))
        self._faults = ImageFaults(scenario.flaws)
        self._worlds = scenario.world, replace(scenario.world, door=None)
        self._began: int | None = None
        self._next_shot = self._stall_began = self.now
        self._stall_xy = self.xy
        self._farthest = 0.0
        self._shots: deque[tuple[int, str, Scene, Array, bool]] = deque()
        self._sudden: list[Spill] = []
        self._spill_edges: dict[int, Array] = {}

    @property
    def xy(self) -> Array:
        return self.base.pose[:2, 3]

    @property
    def world(self) -> World:
        return self._worlds[self.during(self.scenario.door_open)]

    @property
    def is_over(self) -> bool:
        outcome = self.outcome
        scenario = self.scenario
        is_frozen = outcome.longest_stall >= scenario.gives_up
        return outcome.arrived or is_frozen or outcome.seconds >= scenario.timeout

    def during(self, span: Span | None) -> bool:
        cue = self.outcome.cue
        return bool(span and cue is not None and span[0] <= self.outcome.seconds - cue < span[1])

    def begin(self) -> None:
        self._began = self._stall_began = self.now

    def step(self, command: Velocity) -> None:
        base = self.base
        before = self.xy
        self.now += STEP
        if self._collides(pose := base.next_pose(command)):
            pose = base.pose
            base.velocity = Velocity()
        base.move(pose, self.now)
        if self._began is not None:
            self._score(math.dist(before, self.xy), (self.now - self._began) / SECOND)
        if self.now >= self._next_shot and self.perception:
            self._next_shot += round(SECOND / self.scenario.frame_rate)
            self._shoot()

    def transforms(self) -> list[tuple[int, Links]]:
        """Returns TF's links with their stamps. A localiser dates its correction ahead."""
        odometry = {("odom", FLOOR_FRAME): self.base.odom_from_floor}
        return [
            (self.now, odometry),
            (self.now + SECOND, {("map", "odom"): self.base.map_from_odom}),
        ]

    def frames(self) -> list[Frame]:
        """Returns the images whose masks would be ready now."""
        frames = []
        offset = round(self.scenario.flaws.stamp_offset * SECOND)
        while self._shots and self.now - self._shots[0][0] >= self.scenario.latency * SECOND:
            taken, name, scene, pose, is_misty = self._shots.popleft()
            frames.append(
                Frame(name, taken + offset, View(scene, self.camera, pose), pose, is_misty)
            )
        return frames

    def segment(self, frame: Frame) -> Segmented:
        seen = self._segment[frame.camera](frame.view, frame.stamp)
        if frame.camera != self._first_camera:
            return seen
        return self._faults(seen, frame.view, frame.pose, frame.is_misty)

    def _spills(self, as_seen: bool = False) -> list[Spill]:
        sudden = self.scenario.sudden
        shows = sudden and self.during((0, sudden.lasts)) and (sudden.is_real or as_seen)
        return self.world.spills + (self._sudden if shows else [])

    def _shoot(self) -> None:
        scenario = self.scenario
        flaws = self.scenario.flaws
        scene = replace(self.world.dry_scene, spills=self._spills(as_seen=True))
        body = self.base.pose @ rigid((0, 0, 0), Rotation.from_rotvec((0, self.base.pitch, 0)))
        error = Rotation.from_rotvec(np.radians((-flaws.tilt_error, 0, flaws.roll_error)))
        for name, mounting in scenario.robot.cameras.items():
            is_dead = self.during(scenario.dead_cameras.get(name))
            if self._rng.random() >= flaws.dropped_frames and not is_dead:
                pose = body @ mounting @ rigid((0, 0, 0), error)
                self._shots.append((self.now, name, scene, pose, self.during(flaws.mist)))

    def _collides(self, pose: Array) -> bool:
        """Records contacts. Returns whether one of them is solid."""
        for spill in self._spills():
            if id(spill) not in self._spill_edges:
                self._spill_edges[id(spill)] = true_outline(spill)[1]
        edges = [("spill", self._spill_edges[id(spill)]) for spill in self._spills()]
        outcome = self.outcome
        is_solid = False
        floor_from_world = invert(pose)
        for kind, edge in (*self.world.edges.items(), *edges):
            points = move_xy(floor_from_world, edge)
            gaps = self.scenario.robot.footprint.distance(points)
            gap = gaps.min(initial=np.inf)
            if kind != "wall":
                outcome.clearance = min(outcome.clearance, max(gap, 0))
            if gap < 0:
                offsets = self.marks - move_xy(self.base.odom_from_floor, points[gaps.argmin()])
                was_marked = kind != "wall" and bool((np.hypot(*offsets.T) < MARKED_M).any())
                outcome.contacts[kind] = outcome.contacts.get(kind, False) or was_marked
                is_solid |= kind != "spill"
        return is_solid

    def _score(self, moved: float, seconds: float) -> None:
        outcome = self.outcome
        scenario = self.scenario
        velocity = self.base.velocity
        outcome.seconds = seconds
        outcome.arrived |= math.dist(self.xy, scenario.goal) <= GOAL_M
        self.trail.append(self.xy)
        away = math.dist(self.xy, self.trail[0])
        if self._farthest < away < BLIND_M:  # backing along its own track is not blind
            outcome.blind_speed = max(outcome.blind_speed, velocity.speed)
        self._farthest = max(self._farthest, away)
        if self.during(scenario.dead_cameras.get(self._first_camera)) and velocity.x > 0:
            outcome.rolled += moved
        if math.dist(self.xy, self._stall_xy) > STALL_M:
            self._stall_xy = self.xy
            self._stall_began = self.now
        outcome.longest_stall = max(outcome.longest_stall, (self.now - self._stall_began) / SECOND)
        if outcome.cue is None and self.xy[0] >= scenario.cue_x:
            outcome.cue = seconds
            self._next_shot = self.now
            if sudden := scenario.sudden:
                x, y = move_xy(self.base.pose, np.array([sudden.ahead, 0])).tolist()
                self._sudden = [
                    pool((x, y), sudden.length, sudden.width, xy_yaw(self.base.pose)[2])
                ]
