"""Times the map and the guard, and counts memory."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.footprint import Footprint, Velocity
from lqdm_core.geometry.grid import LETHAL, Grid
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.guard.guard import Guard
from lqdm_core.guard.settings import GuardSettings
from lqdm_core.mapping.camera.topic import Stamped
from lqdm_core.mapping.pipeline import HazardPipeline
from lqdm_core.mapping.settings import HAZARD_LAYERS, LAYERS, MapSettings
from lqdm_core.sim.drive import Drive
from lqdm_core.sim.render import View
from lqdm_core.sim.scene import Pane

# The map is timed over a long drive past a spill and a pane every few metres.
REPEAT_M = 8.0  # the aisle repeats, so its masks are rendered once
STEP_M = 0.25
MAP_SPEED = 1.25
MIN_STEPS = 100  # so that each tenth has some
PARTS = ("cloud", *HAZARD_LAYERS)

# The guard is timed beside a wide lane of marked floor.
FOOTPRINTS = {
    "round": Footprint(0.3),
    "0.9 x 0.6 m": Footprint.of_polygon(np.array([(7, 3), (7, -3), (-2, -3), (-2, 3)]) / 10),
}
GUARD_SPEED = 1.2
GUARD_PERIOD = SECOND // 20
STEPS_PER_PASS = 100  # then the robot is back at the start of the lane
START_X = -4.0


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    p50, p99 = np.percentile(seconds, [50, 99]) * 1000
    return {"p50_ms": round(p50, 2), "p99_ms": round(p99, 2)}


def memory_mb(process: int | str = "self", peak: bool = False) -> float:
    """Returns the resident memory, on Linux."""
    status = Path(f"/proc/{process}/status").read_text()
    key = "VmHWM" if peak else "VmRSS"
    (kilobytes,) = re.findall(rf"{key}:\s*(\d+)", status)
    return int(kilobytes) / 1024


@contextmanager
def _timed(row: Array, part: str) -> Iterator[None]:
    """Adds this thread's own time, so that other programs on the core do not count."""
    start = time.thread_time()
    yield
    row[PARTS.index(part)] += time.thread_time() - start


def _aisle_masks(drive: Drive) -> list[dict[str, Array]]:
    """Returns each layer's mask for each step past one spill and one pane."""
    scene = drive.scene
    scene.solids = []
    scene.radius = 100.0
    scene.spills[0].centre = (5.5, 0.2)
    scene.panes = [Pane((5.0, -0.9), (7.5, -1.1))]
    places = np.arange(0, REPEAT_M, STEP_M)
    views = (View(scene, drive.camera, planar_pose(x, 0) @ drive.floor_from_camera) for x in places)
    return [{layer: getattr(view, layer) for layer in LAYERS} for view in views]


def time_mapping(kilometres: float) -> dict[str, Any]:
    """Returns the times, and those of the first and last tenth, to show that they stay flat."""
    drive = Drive()
    masks = _aisle_masks(drive)
    pipeline = HazardPipeline(MapSettings())
    pipeline.add_camera_info("", drive.camera, 0)
    pipeline.add_transform("base_footprint", "camera", drive.floor_from_camera)
    steps = max(round(kilometres * 1000 / STEP_M), MIN_STEPS)
    times = np.zeros((steps, len(PARTS)))
    memory = []
    for step in range(steps):
        now = round(step * STEP_M / MAP_SPEED * SECOND)
        pipeline.add_transform("odom", "base_footprint", planar_pose(step * STEP_M, 0), now)
        # Localised, with a heading that is slightly off: the slower case, since grids are turned.
        pipeline.add_transform("map", "odom", planar_pose(0, 0, 2e-8 * step), now)
        with _timed(times[step], "cloud"):  # with all else that goes out by the clock
            pipeline.step(now)
        for layer in LAYERS[::-1]:  # the floor's time counts toward the glass, which needs it
            with _timed(times[step], "glass" if layer == "floor" else layer):
                mask = masks[step % len(masks)][layer]
                pipeline.add_mask("", layer, Stamped(now, "camera", mask, now))
                pipeline.step(now)
        if step in (steps // 10, steps - 1):
            stored = pipeline.status(now).values["cells"]
            memory.append({"memory_mb": round(memory_mb()), "cells": stored})

    def figures(rows: Array) -> dict[str, Any]:
        return dict(zip(PARTS, map(percentiles, rows.T), strict=True))

    return {
        "kilometres": steps * STEP_M / 1000,
        "whole drive": figures(times[1:]),
        "first tenth": figures(times[1 : steps // 10]) | memory[0],
        "last tenth": figures(times[-steps // 10 :]) | memory[1],
    }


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
            now = step * GUARD_PERIOD
            x = START_X + (step % STEPS_PER_PASS) * GUARD_SPEED * GUARD_PERIOD / SECOND
            guard.set_clean_floor(clean, now - SECOND // 4, now)
            guard.set_pose(planar_pose(x, 0), now, now)
            start = time.thread_time()
            guard.check(Velocity(GUARD_SPEED, 0.0, turn), now)
            seconds.append(time.thread_time() - start)
        rows[name] = {"check": percentiles(seconds)}
    return rows
