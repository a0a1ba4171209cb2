"""A scrubber's job, on the model's own masks."""

from dataclasses import replace

import numpy as np

from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.sim.closed_loop.perception import ModelPerception
from lqdm_core.sim.closed_loop.robots import scrubber
from lqdm_core.sim.closed_loop.run import Run
from lqdm_core.sim.closed_loop.scenarios import Scenario
from lqdm_core.sim.closed_loop.simulation import Simulation
from lqdm_core.sim.closed_loop.world import World, pool
from lqdm_core.sim.drive import true_outline

WATER = replace(pool((2.9, 0), 0.45, 0.3), tint=(0.8, 0.8, 0.8))
OIL = replace(
    pool((6.6, 0.2), 0.6, 0.5), tint=(0.1, 0.08, 0.05), body=(0.006, 0.005, 0.004), opacity=1.5
)
AISLE = [(-1.2, -2.5, 3.5, -0.65), (-1.2, 0.65, 3.5, 2.5)]


def test_a_scrubber_cleans_a_clear_spill_goes_round_a_dark_one_and_reports_both():
    robot = scrubber(height=0.7, tilt=25)
    robot = replace(robot, cameras={"": robot.cameras["front"]})
    world = World((-1.2, -2.5, 10, 2.5), AISLE, [WATER, OIL])
    job = {"class_costs": ["clear:60"], "wet_trail_for": 120}
    scenario = Scenario(world, (8.5, 0), robot=robot, parameters=job, frame_rate=3.0)
    simulation = Simulation(scenario, ModelPerception("starter_kinds", "cpu"), (320, 240))
    run = Run(simulation)
    run.planner.set_grid = lambda *_: None  # as Nav2 without --graded, it heeds only the cloud
    gaps_to_oil = []
    oil = true_outline(OIL)[1]
    step = run.step

    def measured_step(command):
        step(command)
        gaps_to_oil.append(robot.footprint.distance(move_xy(invert(simulation.base.pose), oil)))

    run.step = measured_step
    assert run.finish().arrived
    assert np.min(gaps_to_oil) > 0.05
    spills = [hazard for hazard in run.pipeline.hazards() if hazard.layer == "liquid"]
    assert [hazard.class_name for hazard in spills] == ["dark"]
    last = {change["id"]: change for change in run.changes if change.get("layer") == "liquid"}
    water, oil = sorted(last.values(), key=lambda change: change["centre"][0])
    assert (water["event"], water["class_name"], water["by_robot"]) == ("cleared", "clear", True)
    assert oil["event"] in ("appeared", "changed") and oil["class_name"] == "dark"
