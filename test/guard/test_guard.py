"""The guard's rules, one by one."""

import math

import numpy as np
import pytest

from lqdm_core.errors import LqdmError
from lqdm_core.geometry.footprint import Footprint, Velocity
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.grid import Grid
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.guard.guard import Guard
from lqdm_core.guard.limits import Surroundings, limit
from lqdm_core.guard.settings import GuardSettings

SETTINGS, ROUND = GuardSettings(), Footprint(0.22)
LONG = Footprint.of_polygon(np.array([(0.6, 0.2), (-0.2, 0.2), (-0.2, -0.2), (0.6, -0.2)]))
FORWARD, BACK, SPIN = Velocity(0.5), Velocity(-0.1), Velocity(yaw=1.0)


def floor(clean_to=6.0):
    ages = np.zeros((240, 240), np.int8)
    ages[:, round((6 + clean_to) / 0.05) :] = -1
    return Grid(ages, (-6.0, -6.0), 0.05)


def patch(x0, x1, y0=-1.0, y1=1.0):
    return np.mgrid[x0 : x1 + 1e-6 : 0.05, y0 : y1 + 1e-6 : 0.05].reshape(2, -1).T


def share(command, points=None, footprint=ROUND, **around):
    hazards = {} if points is None else {"liquid": points}
    around = Surroundings(hazards, **{"clean": floor(), **around})
    return limit(command, footprint, around, SETTINGS).share


@pytest.mark.parametrize("footprint", [ROUND, LONG])
def test_whatever_is_let_through_can_stop_short_of_every_hazard(footprint):
    rng, limited = np.random.default_rng(0), 0
    for _ in range(200):
        points = rng.uniform(-2, 2, (25, 2))
        points = points[footprint.distance(points) > 0]
        command = Velocity(*rng.uniform(-1.5, 1.5, 3) * (1, rng.integers(2), 1))
        allowed = share(command, points, footprint)
        assert 0 <= allowed <= 1
        limited += allowed < 1
        out = command.scaled(allowed)
        seconds = SETTINGS.reaction_time + out.speed / SETTINGS.deceleration / 2
        assert footprint.distances(out.poses(np.linspace(0, seconds, 99)), points).min() > 0
    assert 20 < limited < 190


def test_it_slows_as_a_hazard_nears_and_ignores_one_that_the_arc_misses():
    shares = [share(FORWARD, patch(x, x + 0.2)) for x in (1.0, 0.6, 0.45, 0.33)]
    assert 1 == shares[0] > shares[1] > shares[2] > shares[3] == 0
    assert share(FORWARD, patch(0, 2, 0.27, 1)) == 1
    assert share(Velocity(0.5, 0, 1.0), patch(0, 2, 0.3, 1)) < 1


def test_the_longer_the_latency_the_more_clean_floor_a_speed_needs():
    assert share(FORWARD, clean=floor(1.0), latency=0.2) == 1
    assert 0.3 < share(FORWARD, clean=floor(1.0), latency=2.0) < 0.7
    assert share(FORWARD, clean=floor(0.0)) == pytest.approx(SETTINGS.creep_speed / 0.5)
    assert share(SPIN, clean=None) == 1


def test_holes_in_the_clean_floor_do_not_slow_it():
    holed = floor()
    holed.costs[np.random.default_rng(0).random(holed.costs.shape) < 0.1] = -1
    assert share(FORWARD, clean=holed) == 1


def test_a_hazard_may_always_be_left_but_not_entered_farther():
    nose_in, all_round, beneath = patch(0.15, 1), patch(-1, 1), patch(0, 0.1, -0.05, 0.05)
    assert share(FORWARD, nose_in) == 0
    assert share(BACK, nose_in) == share(SPIN, nose_in) == share(FORWARD, beneath) == 1
    assert share(FORWARD, all_round) == pytest.approx(SETTINGS.creep_speed / 0.5)
    assert share(FORWARD, patch(-1, 1, 0.23, 1)) == 1  # alongside, a centimetre away


def test_a_long_robot_may_not_swing_its_nose_into_a_hazard():
    beside = patch(0, 1, 0.27, 1)
    assert share(SPIN, beside, LONG) == 0 and share(SPIN, beside, ROUND) == 1
    assert share(FORWARD, beside, LONG) == 1


@pytest.mark.parametrize("bad", [math.nan, math.inf, 1e308])
def test_a_wild_command_gives_no_wild_speed(bad):
    allowed = share(Velocity(bad, 0, bad))
    assert allowed == 0 or allowed * bad < 5


def test_nav2s_sixteen_corners_are_round_and_a_line_is_no_footprint():
    angles = np.arange(16) * np.pi / 8
    assert Footprint.of_polygon(0.3 * np.c_[np.cos(angles), np.sin(angles)]).corners is None
    with pytest.raises(LqdmError, match="three finite corners"):
        Footprint.of_polygon(np.zeros((4, 2)))


class Driven:
    def __init__(self):
        self.guard, self.now, self.x = Guard(SETTINGS), 100 * SECOND, 0.0
        for layer in ("liquid", "glass"):
            self.guard.set_hazards(layer, floor(-6))

    def drive(self, speed, seconds, latency=0.2):
        """Returns the last verdict. With no latency, no picture comes."""
        for _ in range(round(seconds * 10)):
            self.now += SECOND // 10
            self.guard.set_pose(planar_pose(self.x, 0), self.now)
            if latency:
                self.guard.set_clean_floor(floor(), self.now - round(latency * SECOND), self.now)
            verdict = self.guard.check(Velocity(speed), self.now)
            self.x += verdict.share * speed / 10
        return verdict


def test_late_means_late_for_this_machine_and_it_resumes_by_itself():
    quick, slow = Driven(), Driven()
    assert quick.drive(0.3, 2).share == slow.drive(0.3, 2, latency=1.5).share == 1
    assert "perception is late" in quick.drive(0.3, 1, latency=None).reason
    assert slow.drive(0.3, 1, latency=None).share == 1
    assert slow.drive(0.3, 1, latency=None).share == 0
    assert quick.drive(0.3, 0.1).share == 1
    assert Driven().drive(0.3, 2, latency=4).share == 0
    quick.guard.set_clean_floor(floor(), quick.now + 2 * SECOND, quick.now + 2 * SECOND)
    assert "no fresh pose" in quick.guard.check(FORWARD, quick.now + 2 * SECOND).reason


@pytest.mark.parametrize("trouble", ["outage", "marks behind"])
def test_it_may_back_along_its_track_and_no_farther(trouble):
    robot = Driven()
    robot.drive(0.5, 2)
    if trouble == "marks behind":
        marked = floor(-6)
        marked.costs[:, :134] = 100  # all that lies behind x = 0.7
        robot.guard.set_hazards("liquid", marked)
    latency = None if trouble == "outage" else 0.2
    robot.drive(0, 2, latency)
    assert robot.drive(-0.1, 5, latency).share == 1 and robot.x == pytest.approx(0.5)
    if trouble == "outage":
        assert robot.drive(-0.1, 20, latency).share == 0 and -0.1 < robot.x < 0.05
