"""The whole pipeline and the guard, on a robot whose URDF or stamps are wrong."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.poses import xy_yaw
from lqdm_core.sim.closed_loop.perception import Perception
from lqdm_core.sim.closed_loop.robots import IDEAL, round_robot, scrubber
from lqdm_core.sim.closed_loop.run import Run
from lqdm_core.sim.closed_loop.scenarios import Scenario
from lqdm_core.sim.closed_loop.simulation import Simulation
from lqdm_core.sim.closed_loop.world import World, pool

LOW = scrubber(0.35, 15)
LOW = replace(LOW, cameras={"": LOW.cameras["front"]})


def start(world, robot, yaw=0.0, **flaws):
    scenario = Scenario(world, (4.3, 0), (0, 0, yaw), robot, replace(IDEAL, **flaws), timeout=40)
    return Run(Simulation(scenario, Perception()))


def command(run, seconds, **velocity):
    for _ in range(round(20 * seconds)):
        run.step(Velocity(**velocity))


def pane_at(x):
    return World((-2, -2, 12, 2), glass=[((x, -2), (x, 2))])


@pytest.mark.parametrize("tilt", [3, -2])
def test_a_pane_is_one_hazard_in_its_place_and_the_robot_drives_up_to_it(tilt):
    run = start(pane_at(6.6), LOW, tilt_error=tilt)
    command(run, 16, x=LOW.speed)
    (hazard,) = run.pipeline.hazards()
    assert hazard.centre[0] == pytest.approx(6.6, abs=0.15)
    assert 0 < run.simulation.outcome.clearance < 0.5 and run.simulation.xy[0] > 5
    (warning,) = run.pipeline.status(run.simulation.now).warnings
    assert f"degrees {'lower' if tilt > 0 else 'higher'}" in warning and "lqdm calibrate" in warning


def test_the_robot_arrives_through_a_doorway_in_a_glass_wall():
    wall = [((3.5, -2), (3.5, -0.45)), ((3.5, 0.45), (3.5, 2))]
    outcome = start(World((-2, -2, 7, 2), glass=wall), round_robot(), tilt_error=-3).finish()
    assert outcome.arrived and not outcome.contacts


def test_a_high_camera_that_looks_five_degrees_lower_still_stops_short_of_a_spill():
    world = World((-2, -2, 12, 2), spills=[pool((3.8, 0), 0.6, 0.8)])
    run = start(world, round_robot(1.0, 15), tilt_error=5)
    command(run, 12, x=0.5)
    assert not run.simulation.outcome.contacts
    assert run.pipeline.marks("liquid")[0][:, 0].min() == pytest.approx(3.45, abs=0.15)


def test_late_stamps_are_learnt_from_turning_so_a_spill_is_marked_where_it_lies():
    run = start(World((-2, -2, 3, 2), spills=[pool((1.5, 0), 0.3, 0.3)]), round_robot(), np.pi,
                stamp_offset=0.08)  # fmt: skip
    command(run, 1)
    for way in (0.5, -1, 1, -1, 1, -1, 0.5):  # to and fro, with its back to the spill
        command(run, 0.9 * abs(way), yaw=np.sign(way))
    assert abs(xy_yaw(run.simulation.base.pose)[2]) > 2.5 and not run.pipeline.hazards()
    command(run, 4.5, yaw=1.0)
    assert run.pipeline.marks("liquid")[0].mean(axis=0) == pytest.approx((1.5, 0), abs=0.04)


def test_the_order_of_the_edges_does_not_depend_on_the_hash_seed():
    script = """
import cv2, numpy as np
from lqdm_core.mapping.calibration.edges import find_edges
from lqdm_core.geometry.camera import Camera
disc = cv2.circle(np.zeros((120, 160), np.uint8), (80, 80), 30, 1, -1)
camera, up = Camera.from_field_of_view(160, 120, 70), np.array([0, -0.9, -0.44])
print(find_edges({"glass": disc, "floor": disc, "liquid": disc}, camera, up).is_liquid)
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | hash_seed)
        for hash_seed in ({"PYTHONHASHSEED": "0"}, {"PYTHONHASHSEED": "1"})
    )
    assert first == second and b"True" in first and b"False" in first
