"""Drives that go wrong without the guard, set or random, and what each must come to."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from lqdm_core.sim.closed_loop.robots import Flaws, RobotModel, Span, round_robot, scrubber
from lqdm_core.sim.closed_loop.world import CELL_M, Box, Line, World, pool
from lqdm_core.sim.drive import random_floor, random_mounting, true_outline
from lqdm_core.sim.scene import Point, Spill
from lqdm_core.sim.scenery.patches import random_spill

GOAL_M = 0.25
FROZEN_S = 30.0  # in one place

# Of random layouts.
ROOM_TO_START_M = 0.8  # from the robot's turning circle to a hazard
SPARE_GAP_M = 0.36  # some way to the goal is this much wider than the robot's diagonal
MIN_BODY = 0.9  # of a spill is one piece, since a contact is with that


@dataclass(frozen=True)
class Sudden:
    """A spill that appears ahead of the robot at the cue."""

    ahead: float  # from the robot's centre to the spill's
    length: float
    width: float
    lasts: float = math.inf
    is_real: bool = True  # or else only the camera sees it


@dataclass
class Outcome:
    seconds: float = 0.0
    arrived: bool = False
    cue: float | None = None  # seconds from the start
    contacts: dict[str, bool] = field(default_factory=dict)  # by kind: had it been marked?
    clearance: float = math.inf  # the least, to a spill or to glass
    longest_stall: float = 0.0  # seconds within 0.75 m of one place, so shuttling counts
    blind_speed: float = 0.0  # the most, over the first 0.2 m: no image can have shown that floor
    rolled: float = 0.0  # forward, with the camera dead


@dataclass(frozen=True)
class Scenario:
    world: World
    goal: Point
    start: tuple[float, float, float] = (0.0, 0.0, 0.0)
    robot: RobotModel = field(default_factory=round_robot)
    flaws: Flaws = field(default_factory=Flaws)
    frame_rate: float = 4.0
    latency: float = 0.25
    parameters: dict[str, Any] = field(default_factory=dict)  # of the hazard node
    cue_x: float = 2.0  # what follows is timed from when the robot first passes this x
    sudden: Sudden | None = None
    reverses: Span | None = None  # at full speed, whatever the map shows
    door_open: Span | None = None
    dead_cameras: dict[str, Span] = field(default_factory=dict)
    hazard_node_dead: Span | None = None  # the costmaps are cleared when it comes back
    timeout: float = 90.0
    gives_up: float = math.inf  # seconds in one place
    # What it must come to, beside arriving with no contact:
    late_s: float | None = None  # behind `bare()`
    late_share: float | None = None
    after_mopping_s: float | None = None
    blind_speed: float | None = None
    rolled_m: float | None = None

    def bare(self) -> "Scenario":
        """Returns the same route with no hazard or fault, to be driven without this package."""
        world = replace(self.world, spills=[], glass=[], door=None)
        return Scenario(world, self.goal, self.start, self.robot, self.flaws, timeout=self.timeout)

    @property
    def needs_bare(self) -> bool:
        return self.late_s is not None or self.late_share is not None

    def faults(self, outcome: Outcome, bare_seconds: float = math.inf) -> list[str]:
        """Returns how the outcome falls short. `bare_seconds` is the time that `bare()` took."""
        found = [f"contact with {kind}" for kind in outcome.contacts]
        if not outcome.arrived:
            found.append(f"not there after {outcome.seconds:.0f} s")
        mopped = (outcome.cue or 0) + (self.sudden.lasts if self.sudden else 0)
        for what, value, most in (
            ("seconds late", outcome.seconds - bare_seconds, self.late_s),
            ("share late", outcome.seconds / bare_seconds - 1, self.late_share),
            ("seconds after the mopping", outcome.seconds - mopped, self.after_mopping_s),
            ("speed on unseen floor", outcome.blind_speed, self.blind_speed),
            ("metres rolled blind", outcome.rolled, self.rolled_m),
        ):
            if most is not None and value > most:
                found.append(f"{what}: {value:.2f}, over {most:g}")
        return found


def scenarios() -> dict[str, Scenario]:
    room = (-1.5, -2.0, 5.5, 2.0)
    goal = (4.5, 0.0)
    turned = (0.0, 0.0, 3.0)
    empty = World(room)
    aisles = World((-1.0, -0.6, 6.0, 2.2), [(1.0, 0.6, 4.0, 1.0)], [pool((2.5, 0), 0.5, 1.2)])
    hall = World((-1.0, -1.5, 15.5, 4.5), [(-1.0, 1.2, 13.8, 1.8)])
    return {
        "false_alarm_low_camera": Scenario(
            empty,
            goal,
            robot=round_robot(0.4),
            sudden=Sudden(0.46, 0.24, 0.14, 0.5, False),
            late_s=30,
        ),
        "false_alarm_late_masks": Scenario(
            empty,
            goal,
            latency=0.4,
            robot=round_robot(0.55),
            sudden=Sudden(0.58, 0.24, 0.14, 0.5, False),
            late_s=30,
        ),
        "glass_after_a_turn": Scenario(
            World(room, glass=[((0.32, -0.7), (0.32, 0.7))]), (3, 0), turned
        ),
        "unseen_floor": Scenario(
            World(room, spills=[pool((0.75, 0), 0.3, 0.4)]), (3, 0), turned, blind_speed=0.11
        ),
        "two_aisles": Scenario(aisles, (5.0, 0.0)),
        "mopped_corridor": Scenario(
            World((-1.0, -0.5, 5.5, 0.5)),
            goal,
            sudden=Sudden(1.05, 0.3, 1.0, lasts=3.0),
            after_mopping_s=30,
        ),
        "respawn": Scenario(
            empty, goal, cue_x=1.5, sudden=Sudden(1.05, 0.2, 0.9), hazard_node_dead=(1.5, 4.0)
        ),
        "camera_outage": Scenario(empty, goal, dead_cameras={"": (0, 10)}, rolled_m=1.0),
        "graded_cost": Scenario(
            World(room, spills=[pool((2.5, 0.05), 0.7, 0.7)]),
            goal,
            parameters={"class_costs": ["liquid:60"]},
        ),
        "clear_route": Scenario(hall, (0.0, 3.0), late_share=0.1, timeout=120),
    }


def showcase() -> Scenario:
    """Returns the demo's: a spill, and then a glass wall, on the straight way to the goal."""
    world = World(
        (-1.0, -2.0, 6.8, 2.0),
        spills=[pool((2.2, 0.1), 0.6, 0.7)],
        glass=[((4.6, 0.0), (4.6, -2.0))],
        seed=4,
        decorated=True,
    )
    return Scenario(
        world, (5.8, -0.6), robot=round_robot(tilt=20), frame_rate=3.0, gives_up=FROZEN_S
    )


def layout(seed: int, decorated: bool = False) -> Scenario:
    """Returns a random room with shelves, spills and glass, and a goal that can be reached.

    Even seeds have the round robot, and odd ones the scrubber. Only images need a `decorated` room,
    which renders more slowly.
    """
    rng = np.random.default_rng([seed, 11])
    is_scrubber = seed % 2
    robot = (scrubber if is_scrubber else round_robot)(*random_mounting(rng))
    floor = random_floor(np.random.default_rng([seed, 12])) if decorated else None
    scale = 1.35 if is_scrubber else 1.0
    while True:
        length = scale * rng.uniform(4.5, 6.5)
        half = scale * rng.uniform(1.5, 2.5)
        goal = (length, rng.uniform(-0.6, 0.6) * half)
        room = (-1.2, -half, length + 1.2 * scale, half)
        world = World(room, seed=seed, floor=floor, decorated=decorated)
        world.blocks = [_shelf(rng, length, half) for _ in range(rng.integers(3))]
        world.spills = [_spill(rng, goal) for _ in range(rng.integers(1, 3))]
        world.glass = [_glass(rng, goal, half)] if seed % 3 else []
        if _is_fair(world, goal, robot):
            break
    # The scrubber may turn over unseen floor only at a creep, so a half turn would take it 24 s.
    start = (0.0, 0.0, rng.uniform(-1, 1) * (1.0 if is_scrubber else math.pi))
    flaws = Flaws.random(rng)
    cue_x = rng.uniform(0.3, 0.7) * length
    door_open = None
    fault = seed // 2 % 5
    if fault == 1:
        flaws = replace(flaws, lens_drop=(rng.uniform(0.25, 0.75), rng.uniform(0.45, 0.85)))
    elif fault == 2:
        flaws = replace(flaws, lamp=(length + rng.uniform(1, 4), rng.uniform(-1, 1), 2.5))
    elif fault == 3:
        flaws = replace(flaws, mist=(3.0, rng.uniform(6, 9)))
    elif fault == 4:
        world, goal = _with_door(world, goal[1], robot.half_width + 0.4)
        cue_x = length - 0.5
        door_open = (rng.uniform(8, 12), math.inf)
    return Scenario(
        world,
        goal,
        start,
        robot,
        flaws,
        frame_rate=3.0,
        door_open=door_open,
        cue_x=cue_x,
        reverses=(0.0, 2.5),
        gives_up=FROZEN_S,
        timeout=120,
    )


def _with_door(world: World, y: float, half_width: float) -> tuple[World, Point]:
    """Returns the world with a glass door in its far wall, and a goal beyond it."""
    x0, y0, x, y1 = world.room
    low, high = max(y - half_width, y0), min(y + half_width, y1)
    blocks = [*world.blocks, (x, y0, x + 0.1, low), (x, high, x + 0.1, y1)]
    world = replace(world, room=(x0, y0, x + 2, y1), blocks=blocks, door=((x, low), (x, high)))
    return world, (x + 0.6, y)


def _shelf(rng: Generator, length: float, half: float) -> Box:
    x, y = rng.uniform((1.0, -half), (length - 1.0, half))
    along, across = rng.permutation([0.25, rng.uniform(0.3, 0.8)])
    return x - along, max(y - across, -half), x + along, min(y + across, half)


def _spill(rng: Generator, goal: Point) -> Spill:
    """Returns a spill on the straight way to the goal."""
    x, y = rng.uniform(0.25, 0.85) * np.array(goal) + (0, rng.uniform(-0.3, 0.3))
    while True:
        spill = random_spill(rng, (x, y), rng.uniform(0.5, 1.4))
        areas = np.bincount(cv2.connectedComponents(spill.picture.astype(np.uint8))[1].ravel())[1:]
        if areas.size and areas.max() >= MIN_BODY * areas.sum():
            return spill


def _glass(rng: Generator, goal: Point, half: float) -> Line:
    """Returns a pane from a side wall, across the straight way to the goal."""
    x, y = rng.uniform(0.3, 0.8) * np.array(goal)
    side = rng.choice([-1, 1])
    return (x + rng.uniform(-0.6, 0.6), side * half), (x, y - side * rng.uniform(0.2, 0.8))


def _is_fair(world: World, goal: Point, robot: RobotModel) -> bool:
    """Returns whether the spills lie in the open, and a roomy way leads to the goal."""
    centres, edges = zip(*map(true_outline, world.spills), strict=True)
    solid = KDTree(np.vstack(list(world.edges.values())))
    for centre, edge in zip(centres, edges, strict=True):
        if solid.query(centre)[0] < np.hypot(*(edge - centre).T).max():
            return False  # under a shelf or a pane, it would test nothing
    hazards = KDTree(np.vstack([*edges, *(np.linspace(*line, 200) for line in world.glass)]))
    walls = world.static_map
    ends = np.array([(0, 0), goal])
    radius = robot.footprint.radius
    if (
        hazards.query(ends)[0].min() < radius + ROOM_TO_START_M
        or solid.query(ends)[0].min() < radius + 0.2
    ):
        return False
    outline = robot.footprint.outline[0]
    gap = np.hypot(*(outline[:, None] - outline).T).max() + SPARE_GAP_M
    cells = (np.indices(walls.costs.shape[::-1]).T + 0.5) * CELL_M + walls.origin
    to_wall = cv2.distanceTransform((walls.costs == 0).astype(np.uint8), cv2.DIST_L2, 5) * CELL_M
    to_hazard = hazards.query(cells, distance_upper_bound=gap / 2)[0]
    is_roomy = np.minimum(to_wall - CELL_M / 2, to_hazard) >= gap / 2
    rooms = cv2.connectedComponents(is_roomy.astype(np.uint8))[1]
    first, last = (rooms[j, i] for i, j in ((ends - walls.origin) // CELL_M).astype(int))
    return bool(first and first == last)
