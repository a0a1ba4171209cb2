"""The guard's rules, one by one, on a base that lags and whose odometry is noisy."""

import math

import numpy as np
import pytest
from drives import ROUND, SCRUBBER, Drive, borders, boxes, grid
from pydantic import ValidationError

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.footprint import Footprint, Velocity, directions
from lqdm_core.geometry.grid import BLIND
from lqdm_core.geometry.poses import planar_pose, xy_yaw
from lqdm_core.guard import limits
from lqdm_core.guard.clearance import LethalCells
from lqdm_core.guard.limits import Surroundings, limit
from lqdm_core.guard.settings import GuardSettings

SETTINGS = GuardSettings()
FORWARD, BACK, SPIN = Velocity(0.5), Velocity(-0.1), Velocity(yaw=1.0)
FOOTPRINTS = pytest.mark.parametrize("footprint", [ROUND, SCRUBBER], ids=["round", "scrubber"])


def clean_to(x):
    return boxes((-6, x, -6, 6), value=0)


def scale(command, *spans, footprint=ROUND, layer="liquid", **around):
    hazards = {layer: LethalCells.of_grid(boxes(*spans))}
    around = Surroundings(hazards, **{"clean": grid(0), **around})
    return limit(command, footprint, around, SETTINGS).velocity_scale


def test_it_slows_as_a_hazard_nears_and_ignores_one_that_the_arc_misses():
    scales = [scale(FORWARD, (x, x + 0.2, -1, 1)) for x in (1.0, 0.6, 0.45, 0.3)]
    assert 1 == scales[0] > scales[1] > scales[2] > scales[3] == 0
    assert scale(FORWARD, (0, 2, 0.25, 1)) == 1
    assert scale(Velocity(0.5, 0, 1.0), (0, 2, 0.3, 1)) < 1


def test_a_long_robot_may_not_swing_its_nose_into_a_hazard():
    beside = (0, 1, 0.35, 1)
    assert scale(SPIN, beside, footprint=SCRUBBER) == 0 and scale(SPIN, beside) == 1
    assert scale(FORWARD, beside, footprint=SCRUBBER) == 1


@pytest.mark.parametrize("noise", [1e-5, 1e-3])
@pytest.mark.parametrize("latency", [0.2, None], ids=["seeing", "camera dead"])
def test_neither_reversing_nor_shuttling_gets_through_a_pane(noise, latency):
    drive = Drive(noise=noise).mark(glass=boxes((-0.55, -0.5, -1, 1)))
    drive.run(0.5)
    drive.latency = latency
    drive.run(5, -0.15)
    for _ in range(4):
        drive.run(0.3, 0.1)
        drive.run(1.5, -0.15)
    assert drive.least_gap > 0.05 and (latency is None or drive.least_gap < 0.2)


@pytest.mark.parametrize("latency", [0.2, None], ids=["seeing", "camera dead"])
def test_a_new_mark_overrules_its_own_track(latency):
    drive = Drive(SCRUBBER)
    drive.run(5, 0.5)
    drive.mark(liquid=boxes((drive.x - 1.2, drive.x - 0.8, -0.25, 0.25))).latency = latency
    assert drive.run(10, -0.25).reason == "stopped for a spill in the way"
    assert 0.05 < drive.least_gap < 0.2


@pytest.mark.parametrize(
    "under",
    [(-0.2, 0, -0.1, 0.1), (-0.05, 0, -0.2, 0.2), (-0.3, 0.1, -0.2, 0.2), (-0.1, 0.3, 0, 0.05)],
)
def test_a_mark_under_the_robot_does_not_let_it_into_a_pane_ahead(under):
    pane = (0.3, 0.35, -1, 1)
    drive = Drive().mark(glass=boxes(under, pane))
    drive.avoid(borders(boxes(pane)))
    drive.run(4, 0.5)
    assert drive.least_gap > 0


def test_a_hazard_may_be_left_at_a_creep_but_not_entered_farther():
    nose_in, beneath, creep = (0.15, 1, -1, 1), (-0.1, 0, -0.05, 0.05), SETTINGS.creep_speed / 0.5
    assert scale(FORWARD, nose_in) == 0 and scale(BACK, nose_in) == scale(SPIN, nose_in) == 1
    assert scale(FORWARD, beneath) == scale(FORWARD, (-2, 0.5, -2, 2)) == pytest.approx(creep)
    assert scale(BACK, (-2, 0.5, -2, 2)) == 0
    assert scale(BACK, (-6, 6, -6, 6)) == 1  # with no edge in reach, no way is deeper


def test_it_does_not_work_its_way_through_a_pane_that_it_touches():
    drive = Drive().mark(glass=boxes((-6, 6, 0.2, 0.25)))
    for _ in range(8):
        for way in (1, -1):
            drive.run(0.2, 0, 0, way * 0.25)
            drive.run(1, way * 0.3)
            drive.run(0.2, 0, 0, -way * 0.25)
    assert drive.pose[1, 3] < 0.01


@pytest.mark.parametrize("after", [(0, 0, 1.5), (0.33, 0, 1.5)], ids=["spin", "hard left"])
def test_momentum_does_not_carry_a_turning_robot_into_a_spill(after):
    box = Footprint.of_polygon(np.array([(8, 5), (-8, 5), (-8, -5), (8, -5)]) / 20)
    for x in np.arange(1.6, 2.6, 0.2):
        drive = Drive(box).mark(liquid=boxes((x, x + 0.5, 0.35, 0.85)))
        drive.run(2, 1.0)
        assert drive.velocity[0] == pytest.approx(1.0)
        drive.run(2, *after)
        assert drive.least_gap > 0


@pytest.mark.parametrize("rate", [0.25, 0.5, 2.0])
def test_it_goes_by_how_the_base_really_brakes_and_says_if_that_is_worse(rate):
    drive = Drive(rates=(rate, rate, 3.2)).mark(liquid=boxes((4, 4.3, -1, 1)))
    drive.run(12, 1.0)
    assert 0.05 < drive.least_gap < 0.2
    drive.run(3.5, -1.0)
    drive.run(2)
    measured = drive.guard.motion.weak_braking(SETTINGS)
    assert measured == pytest.approx(rate, rel=0.2) if rate < 0.5 else measured is None


def test_a_good_base_that_is_driven_gently_is_not_thought_to_brake_badly():
    drive = Drive()
    for _ in range(10):
        drive.report_pose()
        drive.now += SECOND // 20
    drive.run(1, 0.2)
    for speed in np.arange(0.2, -0.01, -0.0175):
        drive.run(0.05, speed)
    assert drive.guard.motion.deceleration(SETTINGS) == SETTINGS.deceleration


def test_a_towed_robot_is_not_thought_to_brake_badly_for_good():
    drive = Drive()
    for _ in range(40):
        drive.pose = drive.pose @ planar_pose(0.025, 0)
        drive.run(0.05)
    assert drive.guard.motion.weak_braking(SETTINGS) < 0.1
    for _ in range(2):
        drive.run(1.5, 0.6)
        drive.run(1.5)
    assert drive.guard.motion.deceleration(SETTINGS) == SETTINGS.deceleration


def test_the_longer_the_latency_the_more_clean_floor_a_speed_needs():
    assert scale(FORWARD, clean=clean_to(1.0), latency=0.2) == 1
    assert 0.3 < scale(FORWARD, clean=clean_to(1.0), latency=2.0) < 0.7
    assert scale(FORWARD, clean=clean_to(0.0)) == pytest.approx(SETTINGS.creep_speed / 0.5)


def test_holes_in_the_clean_floor_do_not_slow_it():
    holed = grid(0)
    holed.costs[np.random.default_rng(0).random(holed.costs.shape) < 0.1] = -1
    assert scale(FORWARD, clean=holed) == 1


def test_unseen_floor_holds_back_a_corner_in_a_turn_but_not_a_round_robot():
    assert scale(SPIN, clean=None) == scale(SPIN, footprint=SCRUBBER) == 1
    corner = (
        scale(SPIN, footprint=SCRUBBER, clean=boxes((0.5, 3, -1, 1), value=0)) * SCRUBBER.radius
    )
    assert corner < 0.45
    corner = scale(SPIN, footprint=SCRUBBER, clean=grid()) * SCRUBBER.radius
    assert corner == pytest.approx(SETTINGS.creep_speed)


@FOOTPRINTS
def test_a_dead_camera_bars_its_own_floor_and_no_other(footprint):
    behind = boxes((-6, 0, -0.3, 0.3), value=BLIND, on=grid(0))
    assert scale(FORWARD, footprint=footprint, clean=behind) == 1
    assert scale(BACK, footprint=footprint, clean=behind) == 0


@FOOTPRINTS
def test_with_the_camera_dead_it_backs_along_its_track_and_no_farther(footprint):
    drive = Drive(footprint)
    drive.run(1, 0.5)
    drive.latency = None
    assert drive.run(2, 0.5).velocity_scale == 0 and drive.x > 0.7
    assert drive.run(2, -0.5).reason == limits.BACKING
    for _ in range(5):
        drive.run(3, -0.5)
        drive.run(0.3, 0.5)
    assert -0.01 < drive.x < 0.15


def test_late_means_late_for_this_machine_and_it_resumes_by_itself():
    def after(drive, seconds, latency):
        drive.latency = latency
        return drive.run(seconds, 0.2)

    quick, slow = Drive(), Drive()
    assert after(quick, 2, 0.2).velocity_scale == after(slow, 2, 1.5).velocity_scale == 1
    assert "perception is late" in after(quick, 1, None).reason
    assert after(slow, 1, None).velocity_scale == 1
    assert after(slow, 1, None).velocity_scale == 0
    assert after(quick, 0.1, 0.2).velocity_scale == 1
    assert after(Drive(), 2, 4).velocity_scale == 0
    quick.report_pose = lambda: None
    assert "no fresh pose" in after(quick, 1.2, 0.2).reason


def test_odometry_on_another_clock_stops_the_robot_and_tf_is_not_blamed():
    drive = Drive()
    drive.run(2, 0.2)
    drive.report_pose = lambda: drive.guard.set_pose(np.eye(4), drive.now - 2 * SECOND, drive.now)
    verdict = drive.run(3, 0.2)
    assert verdict.velocity_scale == 0
    assert "2.0 s behind" in verdict.reason and "synchronise" in verdict.reason


@pytest.mark.parametrize("step", [-1.5, -5, 60])
def test_a_step_of_the_clock_neither_blinds_nor_strands_it(step):
    drive = Drive().mark(glass=boxes((3.5, 3.55, -2, 2)))
    guard = drive.guard
    guard.odom_frame, guard.floor_frame = "odom", "base"
    drive.report_pose = lambda: guard.frames.add(
        "odom", "base", (drive.x, 0, 0, 0, 0, 0, 1), drive.now
    )
    while drive.x < 2:
        drive.run(0.05, 1.0)
    drive.now += round(step * SECOND)
    drive.run(4.5, 1.0)
    assert 0.05 < drive.least_gap < 0.2


def test_an_override_lets_anything_through_at_a_creep_for_a_minute():
    drive = Drive(SCRUBBER).mark(glass=boxes((0.8, 0.85, -1, 1)))
    drive.latency = None
    drive.guard.set_override(True, drive.now)
    drive.run(3, 2.0)
    assert drive.velocity[0] == pytest.approx(0.1) and drive.least_gap < 0
    drive.run(1, 0, 0, 3)
    assert drive.velocity[2] * SCRUBBER.radius == pytest.approx(0.1)
    drive.now += 55 * SECOND
    assert drive.run(0.5, 1).velocity_scale > 0 and drive.run(1, 1).velocity_scale == 0


def test_a_robot_of_unknown_size_only_creeps():
    unknown = Drive(None)
    assert "set footprint or robot_radius" in unknown.run(1, 0.5).reason
    assert unknown.velocity[0] == pytest.approx(0.1)
    unknown.run(2, 0, 0, 1)
    assert abs(xy_yaw(unknown.pose)[2]) < 0.25
    for size in ({"robot_radius": 0.3}, {"footprint": "[[0.3, 0.2], [0.3, -0.2], [-0.3, 0]]"}):
        known = Drive(None, **size)
        assert known.run(1, 0.5).velocity_scale == 1 and known.guard.footprint.front == 0.3


@pytest.mark.parametrize("text", ["0.3", "[[1, 2], [3]]", "[[0, 0], [1, 1], [2, 2]]", "[[", "a: b"])
def test_a_footprint_that_is_no_polygon_is_refused(text):
    with pytest.raises(ValidationError, match="corners"):
        GuardSettings(footprint=text)


def test_nav2s_sixteen_corners_are_round_and_its_empty_list_is_no_footprint():
    assert Footprint.of_polygon(0.3 * directions(16)).corners is None
    assert Drive(None, footprint="[]").guard.footprint_source == "unknown"
    with pytest.raises(LqdmError, match="three finite corners"):
        Footprint.of_polygon(np.full((4, 2), np.nan))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [math.nan, math.inf, 1e308, -1e160, 900, 5e-324])
def test_a_wild_command_gives_no_wild_speed(value):
    for axis in range(3):
        command = Velocity()._replace(**{Velocity._fields[axis]: value})
        allowed = scale(command, (1, 1.1, -1, 1), footprint=SCRUBBER)
        assert allowed == 0 or abs(allowed * value) < 5


def test_a_coarse_cell_is_kept_clear_to_its_corner():
    drive = Drive().mark(liquid=boxes((1, 1.2, 0.2, 0.4), on=grid(-1, 0.2)))
    drive.run(4, 0.5)
    assert drive.least_gap > 0 and drive.x > 0.6
