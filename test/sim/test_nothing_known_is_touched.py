"""A robot that heeds only the guard drives at what it knows, while something else goes wrong."""

from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from storeys import occupancy_grid

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.guard.limits import delay_to_stop, top_speed
from lqdm_core.mapping.settings import CameraSettings
from lqdm_core.sim.closed_loop import robots
from lqdm_core.sim.closed_loop.perception import Perception, SpoiltPerception
from lqdm_core.sim.closed_loop.robots import IDEAL, round_robot, scrubber
from lqdm_core.sim.closed_loop.run import Run
from lqdm_core.sim.closed_loop.scenarios import Scenario, scenarios
from lqdm_core.sim.closed_loop.simulation import Simulation
from lqdm_core.sim.closed_loop.world import World, pool

ROOM = (-2, -2, 8, 2)
HIGH_CAMERA = round_robot(0.9, 20)  # it stops with the hazard in its blind zone
MASKS = pytest.mark.parametrize("masks", [Perception, SpoiltPerception])


class Drive(Run):
    def __init__(self, world, masks=Perception, flaws=IDEAL, **scenario):
        scenario = Scenario(world, (99, 0), flaws=flaws, timeout=9999, **scenario)
        super().__init__(Simulation(scenario, masks(), (128, 96)))
        self._home = TemporaryDirectory()  # so that the hazard node saves its map
        self.go(1)
        self.simulation.begin()

    def go(self, seconds, **velocity):
        for _ in range(round(20 * seconds)):
            self.step(Velocity(**velocity))

    def slip(self, seconds, **velocity):
        robot = self.simulation.base
        robot.move = lambda pose, now: type(robot).move(robot, robot.pose, now)
        self.go(seconds, **velocity)
        self.go(0.5)
        del robot.move

    def assert_stopped_short(self):
        outcome = self.simulation.outcome
        assert not outcome.contacts and outcome.clearance < 0.5


@MASKS
@pytest.mark.parametrize("edit", ["one cell", "origin", "a new wall", "a wall moved"])
def test_after_the_static_map_is_edited(edit, masks):
    drive = Drive(World(ROOM, spills=[pool((2.2, 0), 0.3, 0.5)]), masks, robot=HIGH_CAMERA)
    costs, origin, cell = drive.simulation.scenario.world.static_map
    costs[10:40, 120] = 100
    drive.pipeline.add_static_map(occupancy_grid(costs, origin, cell))
    drive.go(10, x=0.5)
    site = drive.pipeline.status(drive.simulation.now).values["site"]
    costs[20, 20] = 100 * (edit == "one cell")
    costs[10:40, 150] = 100 * ("wall" in edit)
    costs[10:40, 120] = 100 * (edit != "a wall moved")
    origin = np.add(origin, 0.002 * (edit == "origin")).tolist()
    drive.pipeline.add_static_map(occupancy_grid(costs, origin, cell))
    drive.go(6, x=0.5)
    drive.assert_stopped_short()
    status = drive.pipeline.status(drive.simulation.now)
    is_left_behind = any("left behind" in warning for warning in status.warnings)
    assert is_left_behind == (status.values["site"] != site) == (edit == "a wall moved")


@pytest.mark.parametrize("leap", [np.eye(4), planar_pose(-7, 3, 2)], ids=["to zero", "elsewhere"])
@pytest.mark.parametrize("localiser", ["none", "slow", "prompt"])
def test_after_odometry_leaps(localiser, leap):
    world = World(ROOM, spills=[pool((3, 0), 0.3, 0.5)])
    frame = {"global_frame": "nowhere" if localiser == "none" else "map"}
    drive = Drive(world, robot=HIGH_CAMERA, parameters=frame)
    simulation, transforms = drive.simulation, drive.simulation.transforms
    drive.go(12, x=0.5)
    correction = transforms()[1][1]
    if localiser == "slow":
        simulation.transforms = lambda: [transforms()[0], (simulation.now + SECOND, correction)]
    simulation.base._odometry = leap
    drive.go(7, x=0.5)
    drive.assert_stopped_short()


@pytest.mark.parametrize("slip", [{"yaw": 0.4}, {"x": 0.5}], ids=["turning", "ahead"])
def test_after_its_wheels_spin_in_front_of_a_spill(slip):
    drive = Drive(World(ROOM, spills=[pool((0.7, 0), 0.16, 0.4)]), frame_rate=5)
    drive.go(3)
    drive.slip(4, **slip)
    assert "wipe" not in "".join(drive.pipeline.status(drive.simulation.now).warnings)
    drive.go(6, x=0.5)
    drive.assert_stopped_short()


@MASKS
def test_after_the_localiser_undoes_a_slip(masks):
    drive = Drive(World(ROOM, spills=[pool((2, 0), 0.3, 0.4)]), masks, robot=HIGH_CAMERA)
    drive.go(9, x=0.5)
    drive.slip(3, x=-0.3)
    drive.go(8, x=0.5)
    drive.assert_stopped_short()


def test_when_it_backs_toward_a_spill_that_has_expired():
    world = World(ROOM, spills=[pool((0, 0), 0.3, 0.4)])
    drive = Drive(world, start=(1.5, 0, np.pi), frame_rate=2, parameters={"expire_after": 5})
    drive.go(1)
    drive.go(np.pi, yaw=1)
    drive.go(10, x=0.5)
    drive.go(2)
    assert not drive.pipeline.hazards()
    drive.go(50, x=-0.3)
    drive.assert_stopped_short()
    assert len(drive.pipeline.hazards()) == 1  # so that the planner goes round


def test_when_a_door_shuts_where_one_was_dismissed():
    walls = [(2.0, -2, 2.1, -0.5), (2.0, 0.5, 2.1, 2)]
    world = World(ROOM, walls, door=((2.05, -0.5), (2.05, 0.5)))
    drive = Drive(world, cue_x=-1, door_open=(2, 8), frame_rate=2)
    drive.go(2.6)
    drive.pipeline.operator.dismiss_region(np.array([(1, -1), (3, -1), (3, 1), (1, 1)]))
    drive.go(5)
    assert not drive.pipeline.operator.dismissals()[1]
    drive.go(12, x=0.5)
    drive.assert_stopped_short()


@pytest.mark.parametrize("braking", [0.25, 0.17])
def test_at_the_first_stop_of_a_base_with_weak_brakes(braking, monkeypatch):
    drive = Drive(World((-3, -4, 14, 4), spills=[pool((7, 0), 0.6, 1.2)]), robot=scrubber())
    robot = drive.simulation.base

    def next_pose(command):
        rate = braking if command.x < robot.velocity.x else 1.0
        monkeypatch.setattr(robots, "ACCELERATION", np.array([rate, 0, 3.2]))
        return type(robot).next_pose(robot, command)

    robot.next_pose = next_pose
    drive.go(18, x=1.2)
    drive.assert_stopped_short()


def test_the_guard_allows_no_more_than_the_top_speed_that_the_doctor_gives():
    drive = Drive(World((-3, -4, 30, 4)), robot=scrubber())
    drive.go(9, x=1.2)
    drive.go(1.5)  # now its brakes are known
    speeds = []
    for _ in range(20):
        drive.go(0.25, x=2.0)
        speeds.append(drive.simulation.base.velocity.x)
    settings = drive.guard.settings
    most = top_speed(2.5, delay_to_stop(settings, drive.guard.latency), settings.deceleration)
    assert 0.8 * most < max(speeds) <= most


def test_with_its_only_camera_optional_and_dead_it_creeps_on_up_to_what_it_knows():
    world = World(ROOM, spills=[pool((1.6, 0), 0.3, 0.5)])
    drive = Drive(world, cue_x=-1, dead_cameras={"": (1, np.inf)})
    drive.pipeline._cameras[""].camera_settings = CameraSettings(optional=True)
    drive.go(5)
    drive.go(3, x=0.5)
    assert drive.simulation.base.velocity.x == pytest.approx(0.1, abs=0.005)
    drive.go(12, x=0.5)
    drive.assert_stopped_short()
    errors, warnings, _ = drive.pipeline.status(drive.simulation.now)
    assert not errors and "optional camera" in warnings[0]


@pytest.mark.parametrize(("tilt", "turns_at"), [(-2, 5.8), (2, 5.8), (-2, 4.9)])
def test_a_restart_moves_no_saved_glass_and_remembers_the_mounting(tilt, turns_at):
    spills = [pool(place, 0.4, 0.4) for place in ((2.5, 0.9), (4.5, -0.9), (0.5, -0.9))]
    world = World((-2, -2, 12, 2), spills=spills, glass=[((8.6, -1), (8.6, 1))])
    drive = Drive(world, flaws=replace(IDEAL, tilt_error=tilt))
    while drive.simulation.xy[0] < turns_at:
        drive.go(0.25, x=0.5)
    drive.go(1.5)
    drive.go(np.pi, yaw=1.0)
    before = drive.pipeline.marks("glass")[0]
    drive.pipeline.close()
    drive.pipeline = None
    drive.go(1)
    assert "degrees" in "".join(drive.pipeline.status(drive.simulation.now).warnings)
    drive.go(10, x=0.5)
    np.testing.assert_allclose(drive.pipeline.marks("glass")[0], before, atol=0.02)


@pytest.mark.parametrize("seed", [2, 6])
def test_a_pane_too_near_to_show_much_of_itself_is_no_speck(seed):
    scenario = scenarios()["glass_after_a_turn"]  # the robot starts 0.1 m from it
    scenario = replace(scenario, world=replace(scenario.world, seed=seed))
    outcome = Run(Simulation(scenario, SpoiltPerception())).finish()
    assert outcome.arrived and outcome.clearance > 0.07
