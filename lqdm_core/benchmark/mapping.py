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

PERIOD_M, STEP_M, SPEED = 8.0, 0.25, 1.25


@contextmanager
def _timed(row: Array, column: int) -> Iterator[None]:
    """In this thread's own time, so that other programs on the core do not count."""
    start = time.thread_time()
    yield
    row[column] += time.thread_time() - start


def time_mapping(kilometres: float) -> dict[str, Any]:
    """The first and last tenth of the drive show whether time and memory stay flat."""
    drive = Drive()
    scene = drive.scene
    scene.solids, scene.radius, scene.spills[0].centre = [], 100.0, (5.5, 0.2)
    scene.panes = [Pane((5.0, -0.9), (7.5, -1.1))]
    places = np.arange(0, PERIOD_M, STEP_M)  # the aisle repeats, so its masks are rendered once
    views = (View(scene, drive.camera, planar_pose(x, 0) @ drive.floor_from_camera) for x in places)
    masks = [{layer: getattr(view, layer) for layer in LAYERS} for view in views]

    pipeline = HazardPipeline(MapSettings())
    pipeline.add_camera_info("", drive.camera, 0)
    pipeline.add_transform("base_footprint", "camera", drive.floor_from_camera)
    steps = max(round(kilometres * 1000 / STEP_M), 100)
    parts = ("cloud", *HAZARD_LAYERS)
    times, memory = np.zeros((steps, len(parts))), []
    for step in range(steps):
        now = round(step * STEP_M / SPEED * SECOND)
        pipeline.add_transform("odom", "base_footprint", planar_pose(step * STEP_M, 0), now)
        # Localised, with a heading that is slightly off: the slower case, since grids are turned.
        pipeline.add_transform("map", "odom", planar_pose(0, 0, 2e-8 * step), now)
        with _timed(times[step], 0):  # with all else that goes out by the clock
            pipeline.step(now)
        for layer in LAYERS[::-1]:  # the floor's time counts toward the glass, which needs it
            with _timed(times[step], parts.index("glass" if layer == "floor" else layer)):
                mask = masks[step % len(masks)][layer]
                pipeline.add_mask("", layer, Stamped(now, "camera", mask, now))
                pipeline.step(now)
        if step in (steps // 10, steps - 1):
            stored = pipeline.status(now).values["cells"]
            memory.append({"memory_mb": round(memory_mb()), "cells": stored})

    def figures(part: Any) -> dict[str, Any]:
        return {name: percentiles(part[:, i]) for i, name in enumerate(parts)}

    return {
        "kilometres": steps * STEP_M / 1000,
        "whole drive": figures(times[1:]),
        "first tenth": figures(times[1 : steps // 10]) | memory[0],
        "last tenth": figures(times[-steps // 10 :]) | memory[1],
    }
