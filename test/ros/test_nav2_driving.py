"""The closed loop's scenarios, driven by stock Nav2 after `lqdm nav2`. Each takes as long as
the drive does. They skip where Nav2 is absent."""

import math
import os
from dataclasses import replace
from functools import cache

import pytest

from lqdm_core.sim.closed_loop.perception import SpoiltPerception
from lqdm_core.sim.closed_loop.robots import Flaws, round_robot
from lqdm_core.sim.closed_loop.scenarios import Scenario, scenarios
from lqdm_core.sim.closed_loop.simulation import Simulation
from lqdm_core.sim.closed_loop.world import World

pytest.importorskip("nav2_msgs.action", reason="needs Nav2")
pytestmark = pytest.mark.skipif(
    os.environ.get("ROS_DISTRO") == "humble", reason="the tree and these parameters are Jazzy's"
)
SCENARIOS, SPOILT = scenarios(), SpoiltPerception()


def drive(scenario, controller, *via, perception=SPOILT, guarded=True):
    from nav2_loop import Nav2Run

    with Nav2Run(Simulation(scenario, perception)) as run:
        run.start_servers(controller, guarded)
        outcome = run.navigate(*via)
        print(outcome, *(process.output() for process in run.processes.values()), sep="\n")
        return outcome


@cache
def bare_seconds(name, controller):
    outcome = drive(SCENARIOS[name].bare(), controller, perception=None)
    assert outcome.arrived
    return outcome.seconds


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("controller", ["pure_pursuit", "mppi"])
def test_the_scenario_comes_out_right(controller, name):
    scenario = SCENARIOS[name]
    bare = bare_seconds(name, controller) if scenario.needs_bare else math.inf
    assert scenario.faults(drive(scenario, controller), bare) == []


def test_a_false_alarm_under_the_robot_does_not_freeze_it_without_the_guard():
    outcome = drive(SCENARIOS["false_alarm_late_masks"], "pure_pursuit", guarded=False)
    assert outcome.arrived and outcome.longest_stall < 30


@pytest.mark.parametrize("controller", ["pure_pursuit", "mppi"])
def test_a_low_camera_that_looks_two_degrees_above_its_urdf_gets_round_a_pane(controller):
    """Uncorrected, such a camera smears the pane over the metres before it and behind it."""
    world = World((-1.0, -2.0, 7.5, 2.0), glass=[((4.5, -2.0), (4.5, 0.8))])
    scenario = Scenario(world, (6.0, 0.0), robot=round_robot(0.35, 15), flaws=Flaws(tilt_error=-2))
    assert scenario.faults(drive(scenario, controller)) == []


def test_the_tree_keeps_watching_a_blocked_corridor_until_it_is_mopped():
    corridor = SCENARIOS["mopped_corridor"]
    scenario = replace(corridor, sudden=replace(corridor.sudden, lasts=30.0))
    assert scenario.faults(drive(scenario, "pure_pursuit")) == []


def test_navigating_through_poses_recovers_as_navigating_to_one_does():
    scenario = SCENARIOS["mopped_corridor"]
    assert scenario.faults(drive(scenario, "pure_pursuit", (1.0, 0.0))) == []
