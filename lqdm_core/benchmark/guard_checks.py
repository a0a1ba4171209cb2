"""How long the guard takes to check a command, beside wide lanes of marked floor."""

import time
from typing import Any

import numpy as np

from lqdm_core.benchmark.measure import percentiles
from lqdm_core.geometry.footprint import Footprint, Velocity
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.grid import LETHAL, Grid
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.guard.guard import Guard
from lqdm_core.guard.settings import GuardSettings

FOOTPRINTS = {
    "round": Footprint(0.3),
    "0.9 x 0.6 m": Footprint.of_polygon(np.array([(7, 3), (7, -3), (-2, -3), (-2, 3)]) / 10),
}
SPEED = 1.2
PERIOD = SECOND // 20
STEPS_PER_PASS = 100  # then the robot is back at the start of the lane
START_X = -4.0


def time_checks(count: int = 1000) -> dict[str, Any]:
    """Returns the CPU time of a check, with random steering, 0.2 m from the marks."""
    clean, liquid, glass = (Grid.around(np.zeros(2), 12, 0.05) for _ in range(3))
    clean.costs[:] = 0
    liquid.costs[130:197] = LETHAL  # from 0.5 m to the robot's left
    rows: dict[str, Any] = {"marked cells": len(liquid.marked())}
    for name, footprint in FOOTPRINTS.items():
        guard = Guard(GuardSettings())
        guard.published_footprint = footprint
        guard.set_hazards("liquid", liquid)
        guard.set_hazards("glass", glass)
        seconds = []
        for step, turn in enumerate(np.random.default_rng(0).normal(0, 0.2, count).tolist()):
            now = step * PERIOD
            x = START_X + (step % STEPS_PER_PASS) * SPEED * PERIOD / SECOND
            guard.set_clean_floor(clean, now - SECOND // 4, now)
            guard.set_pose(planar_pose(x, 0), now, now)
            start = time.thread_time()
            guard.check(Velocity(SPEED, 0.0, turn), now)
            seconds.append(time.thread_time() - start)
        rows[name] = {"check": percentiles(seconds)}
    return rows
