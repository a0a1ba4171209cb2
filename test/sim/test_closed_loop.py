"""The scenarios, in one process: the real pipeline and guard, on an imperfect robot."""

from dataclasses import replace

import numpy as np
import pytest

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.segmentation.image_check import FEATURELESS, PictureInfo
from lqdm_core.sim.closed_loop.perception import Perception, SpoiltPerception, exact_masks
from lqdm_core.sim.closed_loop.robots import IDEAL, scrubber
from lqdm_core.sim.closed_loop.run import Run
from lqdm_core.sim.closed_loop.scenarios import Scenario, scenarios
from lqdm_core.sim.closed_loop.simulation import Simulation
from lqdm_core.sim.closed_loop.world import World

SCENARIOS, SMALL, HALL = scenarios(), (96, 72), (-6, -3, 12, 3)


def start(scenario, perception=Perception(), **options):  # noqa: B008
    return Run(Simulation(scenario, perception, SMALL), **options)


def drive(run, seconds, *command):
    """A driver that heeds no hazard. Returns the robot's velocity."""
    end = run.simulation.now + seconds * SECOND
    while run.simulation.now < end:
        run.step(Velocity(*command))
    return run.simulation.base.velocity


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_scenario_comes_out_right_on_spoilt_masks(name):
    scenario = SCENARIOS[name]
    bare = start(scenario.bare(), None).finish() if scenario.needs_bare else None
    outcome = Run(Simulation(scenario, SpoiltPerception())).finish()
    assert scenario.faults(outcome, bare.seconds if bare else np.inf) == []


@pytest.mark.parametrize("name", ["false_alarm_low_camera", "false_alarm_late_masks"])
def test_the_false_alarm_does_end_up_under_the_robot(name):
    run = start(SCENARIOS[name])
    simulation, gaps = run.simulation, []
    simulation.begin()
    while simulation.outcome.cue is None or simulation.during((0, 2)):
        run.step(run.planner.command())
        offsets = simulation.marks - simulation.base.odom_from_floor[:2, 3]
        gaps.append(np.hypot(*offsets.T).min(initial=9))
    assert min(gaps) < simulation.scenario.robot.footprint.radius


@pytest.mark.parametrize(
    ("name", "kind"),
    [("glass_after_a_turn", "glass"), ("unseen_floor", "spill"), ("respawn", "spill")],
)
def test_the_guard_alone_prevents_a_contact(name, kind):
    scenario = replace(SCENARIOS[name], timeout=12)
    assert kind in start(scenario, None).finish().contacts
    run = start(scenario)
    set_cloud = run.planner.set_cloud
    run.planner.set_cloud = lambda points: set_cloud(points[:0])
    assert run.finish().contacts == {}


def test_without_the_guard_a_silent_cloud_stops_the_robot_though_later():
    outcome = start(replace(SCENARIOS["camera_outage"], timeout=13), guarded=False).finish()
    assert 1 < outcome.rolled < 2.4


def test_a_correction_of_the_localiser_moves_no_hazard_against_a_waiting_robot():
    flaws = replace(IDEAL, odometry_noise=0.001)
    run = start(Scenario(World(HALL, glass=[((1.5, -2), (1.5, 2))]), (5, 0), flaws=flaws))
    drive(run, 9, 0.5)
    gap, transforms = run.simulation.outcome.clearance, run.simulation.transforms
    run.simulation.transforms = lambda: [
        (stamp, {k: planar_pose(-0.19 * ("map" in k), 0) @ pose for k, pose in links.items()})
        for stamp, links in transforms()
    ]
    drive(run, 6, 0.5)
    assert gap < 0.3 and run.simulation.outcome.clearance > gap - 0.03


@pytest.mark.parametrize(("dead", "way"), [("rear", 1), ("front", -1)])
def test_a_dead_camera_stops_motion_into_its_own_floor_only(dead, way):
    scenario = Scenario(
        World(HALL), (9, 0), robot=scrubber(), cue_x=0, dead_cameras={dead: (1, np.inf)}
    )
    run = start(scenario)
    run.simulation.begin()
    drive(run, 5, way * 0.3)
    assert drive(run, 1, way * 0.3).x == pytest.approx(way * 0.3, abs=0.01)
    status = run.pipeline.status(run.simulation.now)
    assert not status.errors and any(f"camera {dead}" in each for each in status.warnings)
    assert abs(drive(run, 2, -way * 0.3).x) < 0.001
    run.pipeline.settings = run.pipeline.settings.model_copy(update={"guarded": False})
    assert f"camera {dead}" in run.pipeline.status(run.simulation.now).errors[0]


def test_by_default_the_robot_is_not_what_it_reports():
    run = start(Scenario(World(HALL), (9, 0)), None)
    simulation = run.simulation
    assert 0.3 < drive(run, 0.5, 0.5).x < 0.48 and simulation.base.pitch < -0.005
    drive(run, 10, 0.5)
    base = simulation.base
    drift = np.linalg.norm((base.odom_from_floor - base.pose)[:2, 3])
    error = np.linalg.norm((base.map_from_odom @ base.odom_from_floor - base.pose)[:2, 3])
    assert 0.001 < error < 0.08 < drift


@pytest.mark.parametrize(
    "segment",
    [
        lambda view: ({"liquid": view.liquid}, None),
        lambda view: (exact_masks(view), PictureInfo(FEATURELESS, 0, False)),
        lambda view: (exact_masks(view) | {"floor": 0 * view.floor}, None),
    ],
    ids=["no floor stream", "featureless floor", "floor never found"],
)
def test_the_robot_arrives_though_no_floor_mask_vouches_for_the_floor(segment):
    scenario, perception = replace(SCENARIOS["graded_cost"], goal=(1.2, 0)), Perception()
    simulation = start(scenario).simulation
    while not (frames := simulation.frames()):
        simulation.step(Velocity())
    perception.classes = {layer: ["background", layer] for layer in segment(frames[0].view)[0]}
    perception.for_camera = lambda seed: lambda view, stamp: segment(view)
    assert scenario.faults(start(scenario, perception).finish()) == []
