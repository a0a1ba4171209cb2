"""Random rooms with shelves, spills and glass between the robot and a goal that it can reach."""

import math

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from lqdm_core.loop.scenarios import FROZEN_S, Scenario
from lqdm_core.loop.world import CELL_M, Box, Line, World
from lqdm_core.sim.drive import random_floor, random_mounting, true_outline
from lqdm_core.sim.scene import Point, Spill
from lqdm_core.sim.spills import random_spill

LEAST_GAP_M = 0.8  # of some way to the goal
ROOM_TO_START_M = 1.0  # from the robot's centre to a hazard
LEAST_BODY = 0.9  # of a spill is one piece, since a contact is with that


def layout(seed: int) -> Scenario:
    rng = np.random.default_rng([seed, 11])
    floor, (height, tilt) = random_floor(rng), random_mounting(rng)
    while True:
        length, half = rng.uniform(4.5, 6.5), rng.uniform(1.5, 2.5)
        goal = (length, rng.uniform(-0.6, 0.6) * half)
        world = World((-1.2, -half, length + 1.2, half), seed=seed, floor=floor, decorated=True)
        world.blocks = [_shelf(rng, length, half) for _ in range(rng.integers(3))]
        world.spills = [_spill(rng, goal) for _ in range(rng.integers(1, 3))]
        world.glass = [_glass(rng, goal, half)] if seed % 3 else []
        if _is_fair(world, goal):
            start = (0.0, 0.0, rng.uniform(-math.pi, math.pi))
            return Scenario(world, goal, start, height, tilt, frame_rate=3.0, gives_up=FROZEN_S)


def _shelf(rng: Generator, length: float, half: float) -> Box:
    x, y = rng.uniform((1.0, -half), (length - 1.0, half))
    along, across = rng.permutation([0.25, rng.uniform(0.3, 0.8)])
    return x - along, max(y - across, -half), x + along, min(y + across, half)


def _spill(rng: Generator, goal: Point) -> Spill:
    """On the straight way."""
    x, y = rng.uniform(0.25, 0.85) * np.array(goal) + (0, rng.uniform(-0.3, 0.3))
    while True:
        spill = random_spill(rng, (x, y), rng.uniform(0.5, 1.4))
        areas = np.bincount(cv2.connectedComponents(spill.picture.astype(np.uint8))[1].ravel())[1:]
        if areas.size and areas.max() >= LEAST_BODY * areas.sum():
            return spill


def _glass(rng: Generator, goal: Point, half: float) -> Line:
    """From a side wall, across the straight way."""
    (x, y), side = rng.uniform(0.3, 0.8) * np.array(goal), rng.choice([-1, 1])
    return (x + rng.uniform(-0.6, 0.6), side * half), (x, y - side * rng.uniform(0.2, 0.8))


def _is_fair(world: World, goal: Point) -> bool:
    centres, edges = zip(*map(true_outline, world.spills), strict=True)
    for centre, edge in zip(centres, edges, strict=True):
        reach = np.hypot(*(edge - centre).T).max()
        if any(math.dist(centre, point) < reach for point in world.nearest(centre).values()):
            return False  # under a shelf or a pane, it would test nothing
    hazards = KDTree(np.vstack([*edges, *(np.linspace(*line, 200) for line in world.glass)]))
    walls = world.static_map
    ends = np.array([(0, 0), goal])
    if (hazards.query(ends)[0] < (ROOM_TO_START_M, LEAST_GAP_M)).any():
        return False
    cells = (np.indices(walls.costs.shape[::-1]).T + 0.5) * CELL_M + walls.origin
    to_wall = cv2.distanceTransform((walls.costs == 0).astype(np.uint8), cv2.DIST_L2, 5) * CELL_M
    is_roomy = np.minimum(to_wall - CELL_M / 2, hazards.query(cells)[0]) >= LEAST_GAP_M / 2
    rooms = cv2.connectedComponents(is_roomy.astype(np.uint8))[1]
    first, last = (rooms[j, i] for i, j in ((ends - walls.origin) // CELL_M).astype(int))
    return bool(first and first == last)
