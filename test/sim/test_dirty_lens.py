"""The guard alone, told to drive straight on, behind a lens with a drop on it from the start."""

from dataclasses import replace

import pytest

from lqdm_core.geometry.footprint import Velocity
from lqdm_core.sim.closed_loop.perception import SpoiltPerception
from lqdm_core.sim.closed_loop.robots import Flaws
from lqdm_core.sim.closed_loop.run import Run
from lqdm_core.sim.closed_loop.scenarios import Scenario
from lqdm_core.sim.closed_loop.simulation import Simulation
from lqdm_core.sim.closed_loop.world import World, pool

HALL = World((-1.5, -3.0, 14.0, 3.0))


def drive(world, drop, until_m):
    scenario = Scenario(world, (13, 0), flaws=Flaws(lens_drop=drop))
    run = Run(Simulation(scenario, SpoiltPerception(), (128, 96)))
    run.simulation.begin()
    while run.simulation.outcome.seconds < 40 and run.simulation.base.pose[0, 3] < until_m:
        run.step(Velocity(0.5))
    return run.simulation


@pytest.mark.parametrize("drop", [(0.5, 0.46), (0.5, 0.8)], ids=["in the middle", "low down"])
def test_it_covers_six_metres_in_forty_seconds(drop):
    assert drive(HALL, drop, 6).base.pose[0, 3] >= 6


def test_it_still_stops_for_a_real_stripe():
    simulation = drive(replace(HALL, spills=[pool((7.5, 0), 9, 0.5)]), (0.5, 0.8), 6)
    assert simulation.base.pose[0, 3] > 2 and not simulation.outcome.contacts
