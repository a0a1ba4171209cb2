"""A scenario in one process: the real pipeline and guard, behind a simple planner.

The guard and the planner get only what the hazard node would publish.
"""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.guard.guard import Guard
from lqdm_core.guard.settings import GuardSettings
from lqdm_core.mapping.camera.topic import Stamped
from lqdm_core.mapping.hazards.reports import Change
from lqdm_core.mapping.pipeline import HazardPipeline
from lqdm_core.mapping.settings import HAZARD_LAYERS, MapSettings
from lqdm_core.sim.closed_loop.perception import Segmented
from lqdm_core.sim.closed_loop.planner import Planner
from lqdm_core.sim.closed_loop.scenarios import Outcome
from lqdm_core.sim.closed_loop.simulation import Links, Simulation, optical_frame

WARM_UP = SECOND


def start_pipeline(
    settings: MapSettings,
    lens: Camera,
    urdf: Links,
    classes: Mapping[str, list[str]],
    folder: Path | None = None,
) -> HazardPipeline:
    pipeline = HazardPipeline(settings, folder=folder)
    for (parent, child), pose in urdf.items():
        pipeline.add_transform(parent, child, pose)
    for camera in settings.cameras or [""]:
        pipeline.add_camera_info(camera, lens, 0)
        for layer, names in classes.items():
            pipeline.add_class_names(camera, layer, dict(enumerate(names)))
    return pipeline


def add_image(pipeline: HazardPipeline, camera: str, seen: Segmented, stamp: int, now: int) -> None:
    masks, picture = seen
    frame = optical_frame(camera)
    if picture:
        pipeline.add_picture_info(camera, Stamped(stamp, frame, picture, now))
    for layer, mask in masks.items():
        pipeline.add_mask(camera, layer, Stamped(stamp, frame, mask, now))


class Run:
    def __init__(self, simulation: Simulation, guarded: bool = True) -> None:
        self.simulation = simulation
        self.planner = Planner(simulation)
        self.guard = Guard(GuardSettings()) if guarded and simulation.perception else None
        if self.guard:
            self.guard.published_footprint = simulation.scenario.robot.footprint
        self.pipeline: HazardPipeline | None = None
        self.changes: list[Change] = []  # all that was sent for the reports
        self._home = TemporaryDirectory() if simulation.scenario.hazard_node_dead else None

    def finish(self) -> Outcome:
        simulation = self.simulation
        ready = self.simulation.now + WARM_UP
        while simulation.now < ready:
            self.step(Velocity())
        simulation.begin()
        while not simulation.is_over:
            self.step(self.planner.command())
        return simulation.outcome

    def step(self, command: Velocity) -> None:
        simulation = self.simulation
        guard = self.guard
        if guard:
            guard.set_pose(simulation.base.odom_from_floor, simulation.now, simulation.now)
            command = command.scaled(guard.check(command, simulation.now).velocity_scale)
        simulation.step(command)
        frames = simulation.frames()
        now = simulation.now
        if not (pipeline := self._running_pipeline()):
            return
        for stamp, links in simulation.transforms():
            for (parent, child), pose in links.items():
                pipeline.add_transform(parent, child, pose, stamp)
        for frame in frames:
            add_image(pipeline, frame.camera, simulation.segment(frame), frame.stamp, now)
        outputs = pipeline.step(now)
        self.changes += outputs.changes
        if outputs.grids:
            simulation.marks = np.concatenate([pipeline.marks(layer)[0] for layer in HAZARD_LAYERS])
        if cloud := outputs.cloud:
            self.planner.set_cloud(cloud.content)
        for layer, grid in outputs.grids.items():
            self.planner.set_grid(layer, grid.content)
            if guard:
                guard.set_hazards(layer, grid.content)
        if guard and (clean := outputs.clean_floor):
            guard.set_clean_floor(clean.content, clean.stamp, now)

    def _running_pipeline(self) -> HazardPipeline | None:
        simulation = self.simulation
        if simulation.during(simulation.scenario.hazard_node_dead):
            if self.pipeline:
                self.pipeline.close()
            self.pipeline = None
        elif simulation.perception and not self.pipeline:
            settings = MapSettings(guarded=bool(self.guard), **simulation.parameters)
            classes = simulation.perception.classes
            folder = Path(self._home.name) if self._home else None
            self.pipeline = start_pipeline(
                settings, simulation.camera, simulation.urdf, classes, folder
            )
            self.pipeline.add_footprint(simulation.scenario.robot.footprint)
        return self.pipeline
