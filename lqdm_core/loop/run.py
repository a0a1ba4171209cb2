"""A scenario in one process: the real map and guard, behind the stand-in planner."""

from collections.abc import Mapping

import numpy as np

from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.guard.guard import Guard
from lqdm_core.guard.settings import GuardSettings
from lqdm_core.loop.eyes import Eyes, exact_eyes
from lqdm_core.loop.scenarios import RADIUS_M, Outcome
from lqdm_core.loop.simulation import Frame, Simulation
from lqdm_core.loop.stand_in import StandInPlanner
from lqdm_core.loop.wiring import move, show, start_mapper
from lqdm_core.mapping.mapper import Mapper
from lqdm_core.mapping.saved import SavedMap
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
        self.mapper: Mapper | None = None
        self._saved: SavedMap | None = None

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
            self.guard.set_pose(simulation.pose, simulation.now)
            command = command.scaled(self.guard.check(command, simulation.now).share)
        simulation.step(command)
        if not self._eyes:
            return
        frame = simulation.frame()
        if simulation.hazard_node_is_dead:
            if self.mapper:
                self._saved, self.mapper = self.mapper.keeper.snapshot(), None
            return
        self.mapper = self.mapper or self._start_mapper()
        move(self.mapper, simulation.pose, simulation.now)
        if frame:
            self._map(self.mapper, self._eyes, frame)

    def _start_mapper(self) -> Mapper:
        simulation = self.simulation
        settings = MapSettings(**simulation.scenario.parameters)
        mapper = start_mapper(
            settings, simulation.camera, simulation.mounting, self._classes, simulation.now
        )
        if self._saved:
            mapper.keeper.offer(self._saved)
        self.planner.forget_hazards()
        return mapper

    def _map(self, mapper: Mapper, eyes: Eyes, frame: Frame) -> None:
        now = self.simulation.now
        if not show(mapper, eyes(frame.view), frame.stamp, now):
            return
        self.simulation.marks = mapper.map.points(
            np.concatenate([mapper.map.costs(layer).keys for layer in HAZARD_LAYERS])
        )
        for layer in HAZARD_LAYERS:
            grid = mapper.map.grid(layer, mapper.robot_xy)
            self.planner.set_hazards(layer, grid)
            if self.guard:
                self.guard.set_hazards(layer, grid)
        if self.guard and (seen := mapper.seen_until(now)):
            self.guard.set_clean_floor(mapper.map.clean_grid(mapper.robot_xy, seen), seen, now)
