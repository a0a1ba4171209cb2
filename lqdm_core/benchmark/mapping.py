"""Mask to map, over a long simulated drive past a spill and a pane every few metres."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.benchmark.measure import memory_mb, percentiles
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.pipeline import HazardPipeline
from lqdm_core.sensors.topic import Stamped
from lqdm_core.settings import HAZARD_LAYERS, LAYERS, MapSettings
from lqdm_core.sim.drive import Drive
from lqdm_core.sim.render import View
from lqdm_core.sim.scene import Pane

REPEAT_M = 8.0  # the aisle repeats, so its masks are rendered once
STEP_M = 0.25
SPEED = 1.25
MIN_STEPS = 100  # so that each tenth has some
PARTS = ("cloud", *HAZARD_LAYERS)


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
        now = round(step * STEP_M / SPEED * SECOND)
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
