"""Mask to map, over a long simulated drive past a spill and a pane every few metres."""

import time
from typing import Any

import numpy as np

from lqdm_core.benchmark.measure import memory_mb, percentiles
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import planar_pose, translation_and_quaternion
from lqdm_core.mapping.feed import LAYERS, Frame
from lqdm_core.mapping.mapper import Mapper
from lqdm_core.mapping.settings import MapSettings
from lqdm_core.sim.drive import Drive
from lqdm_core.sim.render import View
from lqdm_core.sim.scene import Pane

PERIOD_M, STEP_M, SPEED = 8.0, 0.25, 1.25


def time_mapping(kilometres: float) -> dict[str, Any]:
    """The first and last tenth of the drive show whether time and memory stay flat."""
    drive = Drive()
    scene = drive.scene
    scene.solids, scene.radius, scene.spills[0].centre = [], 100.0, (5.5, 0.2)
    scene.panes = [Pane((5.0, -0.9), (7.5, -1.1))]
    places = np.arange(0, PERIOD_M, STEP_M)  # the aisle repeats, so its masks are rendered once
    views = (View(scene, drive.camera, planar_pose(x, 0) @ drive.floor_from_camera) for x in places)
    masks = [{"liquid": view.liquid, "glass": view.glass} for view in views]

    mapper = Mapper(MapSettings())
    mapper.feeds[""].set_camera(drive.camera, 0)
    translation, rotation = translation_and_quaternion(drive.floor_from_camera)
    mapper.frames.add("base_footprint", "camera", (*translation, *rotation), None)
    steps = max(round(kilometres * 1000 / STEP_M), 100)
    times, memory = np.ones((steps, 3)), []
    for step in range(steps):
        now = round(step * STEP_M / SPEED * SECOND)
        mapper.frames.add("odom", "base_footprint", (step * STEP_M, 0, 0, 0, 0, 0, 1), now)
        for layer in LAYERS[::-1]:
            start = time.perf_counter()
            mapper.add_mask("", layer, Frame(now, "camera", masks[step % len(masks)][layer], now))
            mapper.step(now)
            mapper.map.grid(layer, mapper.robot_xy)
            times[step, LAYERS.index(layer)] = time.perf_counter() - start
        start = time.perf_counter()
        mapper.cloud(now)
        times[step, 2] = time.perf_counter() - start
        if step in (steps // 10, steps - 1):
            stored = sum(len(layer.keys) for layer in mapper.map.layers.values())
            memory.append({"memory_mb": round(memory_mb()), "cells": stored})

    def figures(part: Any) -> dict[str, Any]:
        return {name: percentiles(part[:, i]) for i, name in enumerate((*LAYERS, "cloud"))}

    return {
        "kilometres": steps * STEP_M / 1000,
        "whole drive": figures(times[1:]),
        "first tenth": figures(times[1 : steps // 10]) | memory[0],
        "last tenth": figures(times[-steps // 10 :]) | memory[1],
    }
