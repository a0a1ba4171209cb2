"""A scenario in one process: the real map and guard, behind the stand-in planner."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.guard.guard import Guard
from lqdm_core.guard.settings import GuardSettings
from lqdm_core.loop.eyes import Eyes, exact_eyes
from lqdm_core.loop.scenarios import RADIUS_M, Outcome
from lqdm_core.loop.simulation import Simulation
from lqdm_core.loop.stand_in import StandInPlanner
from lqdm_core.loop.wiring import show, start_pipeline
from lqdm_core.pipeline import HazardPipeline
from lqdm_core.settings import HAZARD_LAYERS, MapSettings
from lqdm_core.sim.render import CLASSES

WARM_UP = SECOND


class Run:
    """With no `eyes` the robot drives without this package."""

    def __init__(
        self,
        simulation: Simulation,
        eyes: Eyes | None = exact_eyes,
        guarded: bool = True,
        classes: Mapping[str, list[str]] = CLASSES,
    ) -> None:
        self.simulation, self._eyes, self._classes = simulation, eyes, classes
        scenario = simulation.scenario
        self.planner = StandInPlanner(scenario.world.static_map, scenario.goal)
        self.guard = Guard(GuardSettings(robot_radius=RADIUS_M)) if guarded and eyes else None
        self.pipeline: HazardPipeline | None = None
        self._home = TemporaryDirectory()

    def finish(self) -> Outcome:
        simulation, ready = self.simulation, self.simulation.now + WARM_UP
        while simulation.now < ready:
            self._step(Velocity())
        simulation.begin()
        while not simulation.is_over:
            self._step(self.planner.command(simulation.pose, simulation.now))
        return simulation.outcome

    def _step(self, command: Velocity) -> None:
        simulation = self.simulation
        if self.guard:
            self.guard.set_pose(simulation.pose, simulation.now, simulation.now)
            command = command.scaled(self.guard.check(command, simulation.now).velocity_scale)
        simulation.step(command)
        if not self._eyes:
            return
        frame = simulation.frame()
        if simulation.hazard_node_is_dead:
            if self.pipeline:
                self.pipeline.close()
            self.pipeline = None
            return
        pipeline = self.pipeline = self.pipeline or self._start_pipeline()
        now = simulation.now
        pipeline.add_transform("odom", "base_footprint", simulation.pose, now)
        if frame:
            show(pipeline, self._eyes(frame.view), frame.stamp, now)
        outputs = pipeline.step(now)
        if outputs.mapped:
            simulation.marks = np.concatenate([pipeline.marks(layer)[0] for layer in HAZARD_LAYERS])
        for layer, grid in outputs.grids.items():
            self.planner.set_hazards(layer, grid.content)
            if self.guard:
                self.guard.set_hazards(layer, grid.content)
        if self.guard and (clean := outputs.clean_floor):
            self.guard.set_clean_floor(clean.content, clean.stamp, now)

    def _start_pipeline(self) -> HazardPipeline:
        simulation = self.simulation
        settings = MapSettings(**simulation.scenario.parameters)
        folder = Path(self._home.name) if simulation.scenario.hazard_node_dead else None
        self.planner.forget_hazards()
        return start_pipeline(
            settings, simulation.camera, simulation.mounting, self._classes, folder
        )
