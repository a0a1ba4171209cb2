"""Random rooms with shelves, spills and glass between the robot and a goal that it can reach."""

import math
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from lqdm_core.loop.robots import Flaws, RobotModel, round_robot, scrubber
from lqdm_core.loop.scenarios import FROZEN_S, Scenario
from lqdm_core.loop.world import CELL_M, Box, Line, World
from lqdm_core.sim.drive import random_floor, random_mounting, true_outline
from lqdm_core.sim.scene import Point, Spill
from lqdm_core.sim.spills import random_spill

ROOM_TO_START_M = 0.8  # from the robot's turning circle to a hazard
SPARE_GAP_M = 0.36  # some way to the goal is this much wider than the robot's diagonal
MIN_BODY = 0.9  # of a spill is one piece, since a contact is with that


def layout(seed: int, decorated: bool = False) -> Scenario:
    """Returns a scenario: the round robot on even seeds, and the scrubber on odd ones.

    Only pictures need a `decorated` room, which renders more slowly.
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
