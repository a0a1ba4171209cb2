"""The scenarios, in one process: the real map and guard, behind a stand-in for Nav2."""

from dataclasses import replace

import numpy as np
import pytest
from flawed import Flawed

from lqdm_core.loop.eyes import exact_eyes
from lqdm_core.loop.run import Run
from lqdm_core.loop.scenarios import RADIUS_M, scenarios
from lqdm_core.loop.simulation import Simulation
from lqdm_core.sensors.picture_check import FEATURELESS, PictureInfo

SCENARIOS = scenarios()


def heedless(name, **options):
    """A driver that knows of no hazard, so that all rests on the guard."""
    run = Run(Simulation(replace(SCENARIOS[name], timeout=14)), **options)
    run.planner.set_hazards = lambda *_: None
    return run.finish()


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_scenario_comes_out_right_on_flawed_masks(name):
    scenario = SCENARIOS[name]
    bare = Run(Simulation(scenario.bare()), None).finish() if scenario.needs_bare else None
    outcome = Run(Simulation(scenario), Flawed().eyes(0)).finish()
    assert scenario.faults(outcome, bare.seconds if bare else np.inf) == []


@pytest.mark.parametrize("name", ["false_alarm_low_camera", "false_alarm_late_masks"])
def test_the_false_alarm_does_end_up_under_the_robot(name):
    simulation, gaps = Simulation(SCENARIOS[name]), []

    def eyes(view):
        gaps.append(np.hypot(*(simulation.marks - simulation.xy).T).min(initial=9))
        return exact_eyes(view)

    assert Run(simulation, eyes).finish().arrived and min(gaps) < RADIUS_M


@pytest.mark.parametrize(
    ("name", "kind"),
    [("glass_after_a_turn", "glass"), ("unseen_floor", "spill"), ("respawn", "spill")],
)
def test_the_guard_alone_prevents_a_contact(name, kind):
    assert kind in heedless(name, eyes=None).contacts
    assert heedless(name).contacts == {}


def test_without_the_guard_the_robot_rolls_on_blind():
    scenario = SCENARIOS["camera_outage"]
    assert "rolled blind" in scenario.faults(Run(Simulation(scenario), guarded=False).finish())[0]


@pytest.mark.parametrize(
    "eyes",
    [
        lambda view: ({"liquid": view.liquid}, None),
        lambda view: (exact_eyes(view)[0], PictureInfo(FEATURELESS, 0, False)),
        lambda view: (exact_eyes(view)[0] | {"floor": 0 * view.floor}, None),
    ],
    ids=["no floor stream", "featureless floor", "floor never found"],
)
def test_the_robot_arrives_though_no_floor_mask_vouches_for_the_floor(eyes):
    scenario = replace(SCENARIOS["graded_cost"], goal=(1.2, 0))
    classes = {layer: ["background", layer] for layer in eyes(_first_view(scenario))[0]}
    assert scenario.faults(Run(Simulation(scenario), eyes, classes=classes).finish()) == []


def _first_view(scenario):
    simulation = Simulation(scenario)
    while not (frame := simulation.frame()):
        simulation.step(simulation.velocity)
    return frame.view
