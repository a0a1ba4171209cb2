"""Simulated drives, and their scores.

Rendered drives up to a glass wall or an open doorway are scored on the map that comes of them.
Closed-loop drives through random layouts are scored on arriving, staying dry and keeping moving.
"""

from statistics import median
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree
from tqdm import tqdm

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount, planar_pose
from lqdm_core.mapping.settings import MapSettings
from lqdm_core.sim import glazing
from lqdm_core.sim.closed_loop.perception import ModelPerception, Perception
from lqdm_core.sim.closed_loop.run import Run, add_image, start_pipeline
from lqdm_core.sim.closed_loop.scenarios import FROZEN_S, Outcome, layout
from lqdm_core.sim.closed_loop.simulation import FLOOR_FRAME, Simulation, optical_frame
from lqdm_core.sim.drive import random_floor, random_mounting
from lqdm_core.sim.materials import Assets, log_uniform
from lqdm_core.sim.render import View
from lqdm_core.sim.scene import Scene
from lqdm_core.sim.scenery import walls
from lqdm_core.sim.scenery.props import Site

# The wall lies along the y axis, and the robot comes from negative x.
START_M = 3.0
WALL_END_M = 1.0
DOORWAY_END_M = 0.5
STEP_M = 0.25
SPEED = 0.5
MAX_HEADING = 0.44  # 25 degrees
# A wall is on the map if this share of the width ahead has a mark this near.
MIN_FOUND_SHARE = 0.9
SCORED_WIDTH_M = 1.0
MAX_WALL_ERROR_M = 0.15
ROBOT_RADIUS_M = 0.22
CELL_M = 0.025  # of the search for a way through a doorway


def score_drives(perception: Perception, drives: int, size: tuple[int, int]) -> dict[str, Any]:
    """Returns the score of that many drives of each kind. A drive's number is its seed."""
    camera = Camera.from_field_of_view(*size, 70)
    errors = [wall_error(perception, camera, seed) for seed in range(drives)]
    missed = [seed for seed, error in enumerate(errors) if error > MAX_WALL_ERROR_M]
    blocked = [seed for seed in range(drives) if not is_passable(perception, camera, seed)]
    return {
        "glass walls on the map": {
            "right": f"{drives - len(missed)} of {drives}",
            "wrong drives": missed,
        },
        "doorways passable": {
            "right": f"{drives - len(blocked)} of {drives}",
            "wrong drives": blocked,
        },
    }


def wall_error(perception: Perception, camera: Camera, seed: int) -> float:
    """Returns the distance within which nine tenths of the wall ahead have a mark."""
    rng = np.random.default_rng([seed, 1])
    scene = _room(rng)
    half_width = rng.uniform(1, 2)
    glazing.add_glass_wall(scene, rng, (0, -half_width), (0, half_width), wings=5)
    marks = _drive(perception, camera, scene, rng, WALL_END_M)
    if not len(marks):
        return np.inf
    wall = np.column_stack((np.zeros(50), np.linspace(-0.5, 0.5, 50) * SCORED_WIDTH_M))
    gaps, _ = KDTree(marks).query(wall)
    return float(np.quantile(gaps, MIN_FOUND_SHARE))


def is_passable(perception: Perception, camera: Camera, seed: int) -> bool:
    """Returns whether the marks leave the robot a way to a metre past the doorway."""
    rng = np.random.default_rng([seed, 2])
    scene = _room(rng)
    half_width = rng.uniform(0.42, 0.7)
    glazing.add_doorway(scene, rng, (0, -half_width), (0, half_width), glazed=bool(seed % 2))
    marks = _drive(perception, camera, scene, rng, DOORWAY_END_M)
    side = np.arange(-1.2, 1.2, CELL_M)
    x, y = np.meshgrid(side, side, indexing="ij")
    clearance = np.hypot(x, np.maximum(half_width - np.abs(y), 0))
    if len(marks):
        clearance = np.minimum(clearance, KDTree(marks).query(np.dstack((x, y)))[0])
    _, regions = cv2.connectedComponents((clearance > ROBOT_RADIUS_M).astype(np.uint8))
    on_both_sides = np.intersect1d(regions[x < -1], regions[x > 1])
    return bool(on_both_sides.any())  # region 0 is where the robot does not fit


def _room(rng: Generator) -> Scene:
    scene = random_floor(rng)
    walls.add_beyond(Site(scene, (0, 0)), rng, Assets(), (-2, 2), log_uniform(rng, 0.3, 2), photo=0)
    return scene


def _drive(
    perception: Perception, camera: Camera, scene: Scene, rng: Generator, end: float
) -> Array:
    """Returns the N x 2 glass marks after a straight drive toward the wall's middle."""
    mounting = camera_mount(*random_mounting(rng))
    heading = rng.uniform(-MAX_HEADING, MAX_HEADING)
    urdf = {(FLOOR_FRAME, optical_frame("")): mounting}
    pipeline = start_pipeline(MapSettings(), camera, urdf, perception.classes)
    segment = perception.for_camera(int(rng.integers(1 << 30)))
    for step, away in enumerate(np.arange(START_M, end - 1e-3, -STEP_M)):
        now = round(step * STEP_M / SPEED * SECOND)
        pose = planar_pose(-away, -away * np.tan(heading), heading)
        pipeline.add_transform("odom", FLOOR_FRAME, pose, now)
        add_image(pipeline, "", segment(View(scene, camera, pose @ mounting), now), now, now)
        pipeline.step(now)
    return pipeline.marks("glass")[0]


def drive_layout(perception: Perception, seed: int, size: tuple[int, int]) -> Outcome:
    scenario = layout(seed, decorated=isinstance(perception, ModelPerception))
    return Run(Simulation(scenario, perception, size)).finish()


def score_layouts(perception: Perception, count: int, size: tuple[int, int]) -> dict[str, Any]:
    """Returns the score with this package and without. A layout's number is its seed."""
    seeds = tqdm(range(count), "driving", unit=" layouts", leave=False, disable=None)
    score = summary([drive_layout(perception, seed, size) for seed in seeds])
    unaided = [Run(Simulation(layout(seed), None)).finish() for seed in range(count)]
    return score | {"without this package": summary(unaided)}


def summary(outcomes: list[Outcome]) -> dict[str, Any]:
    faults = {
        "goal not reached": [not each.arrived for each in outcomes],
        "contact with a marked hazard": [any(each.contacts.values()) for each in outcomes],
        "contact with anything else": [not all(each.contacts.values()) for each in outcomes],
        "freeze": [each.longest_stall >= FROZEN_S for each in outcomes],
    }
    seconds = [each.seconds for each in outcomes if each.arrived]
    return {
        "layouts": len(outcomes),
        "share of goals reached": round(len(seconds) / len(outcomes), 3),
        "median seconds to the goal": round(median(seconds), 1) if seconds else None,
        "faults": {
            name: [seed for seed, is_so in enumerate(flags) if is_so]
            for name, flags in faults.items()
        },
    }
