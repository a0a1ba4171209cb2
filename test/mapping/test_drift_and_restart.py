"""Hazards stay put through drift, resets, steps of the clock and restarts."""

from pathlib import Path

import numpy as np
import pytest
import world
from rig import Rig
from storeys import UNSEEN, SavingRig, localise

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.poses import invert, move_xy, planar_pose

pytestmark = pytest.mark.usefixtures("home")

SPILL = world.spill()
WET, DRY = world.scene(SPILL), world.scene()


def marked_rig(localised=True, **options):
    rig = SavingRig(**options)
    if localised:
        localise(rig)
    rig.look(WET, frames=2)
    return rig


def error(rig, pose=world.START):
    """How far from the spill the cloud, the grid and the hazard put it, at worst."""
    rig.pipeline.publish_again()
    points = rig.step().cloud.content
    world_from_odom = invert(rig.odom_from_world)
    grid = rig.grids["liquid"].marked()
    (hazard,) = rig.hazards()
    assert 0.95 < len(grid) * rig.pipeline.settings.resolution**2 / hazard.area < 1.25
    places = [
        move_xy(pose, points[points[:, 2] > 0, :2].mean(axis=0)),
        move_xy(world_from_odom, grid.mean(axis=0)),
        move_xy(world_from_odom, np.array(hazard.centre)),
    ]
    return np.hypot(*(np.array(places) - SPILL.centre).T).max()


@pytest.mark.parametrize("corrected_every", [1, 40, 80])
def test_drift_over_a_loop_that_the_localiser_corrects_leaves_the_marks_in_place(corrected_every):
    rig, odometry = marked_rig(), world.START
    step = planar_pose(0.25, 0, 2 * np.pi / 80)  # 20 m round
    for count in range(1, 81):
        pose = world.START @ np.linalg.matrix_power(step, count)
        odometry = odometry @ step @ planar_pose(0.005, 0, 0.0026)
        rig.odom_from_world = odometry @ invert(pose)
        if count % corrected_every == 0:
            localise(rig)
        rig.show(pose, period=0.5, liquid=UNSEEN)
    assert np.hypot(*(odometry - pose)[:2, 3]) > 0.6 and error(rig, pose) < 0.05


@pytest.mark.parametrize("late", [0, 8], ids=["corrected at once", "corrected late"])
def test_an_odometry_reset_leaves_the_marks_in_place(late):
    rig, away = Rig(), world.pose(0.6, 1, 2)
    rig.odom_from_world = invert(world.START)  # so that after the reset it seems to face the spill
    localise(rig)
    rig.look(WET, frames=2)
    rig.look(DRY, away, 2, period=2)
    rig.odom_from_world = invert(away)
    rig.look(DRY, away, late, period=0.5)
    localise(rig)
    rig.look(DRY, away, 2)
    assert error(rig, away) < 0.05


def test_when_the_localiser_was_wrong_what_was_just_seen_stays_with_the_robot():
    rig, near = marked_rig(), world.pose(1.8)
    rig.show(near, period=2, liquid=UNSEEN)
    rig.map_from_odom = planar_pose(1, 1.5, 0.4) @ rig.map_from_odom
    rig.show(near, liquid=UNSEEN)
    assert (np.hypot(*(rig.marks() - SPILL.centre).T) < 0.5).sum() > 80
    # It had driven under the old pose, so it may instead have been carried away from the spill.
    assert len(rig.hazards()) == 2


def test_a_first_pose_that_is_put_right_leaves_one_hazard_once_it_is_seen_again():
    rig = marked_rig()
    rig.idle()
    rig.map_from_odom = planar_pose(1, 1.5, 0.4) @ rig.map_from_odom
    rig.idle()
    assert len(rig.hazards()) == 2  # or else the robot was carried off
    rig.look(WET)
    assert error(rig) < 0.05
    rig.idle(seconds=20)
    assert rig.told() == [("appeared", 1)]


def test_a_localiser_that_starts_late_or_dies_moves_nothing():
    rig = marked_rig(localised=False)
    localise(rig)
    rig.look(WET)
    rig.map_from_odom = None
    rig.show(frames=30, period=0.5, liquid=UNSEEN)
    assert error(rig) < 0.05


@pytest.mark.parametrize(("seconds", "wall_time"), [(0.7, False), (0.7, True), (3600, True)])
def test_a_clock_that_is_set_back_keeps_the_map(seconds, wall_time):
    rig = Rig(wall_time=wall_time)
    rig.now += 4000 * SECOND
    rig.look(WET, frames=2)
    rig.wait(-seconds)
    rig.show(frames=2, liquid=UNSEEN)
    assert error(rig) < 0.05
    rig.look(DRY, frames=40, layers=("liquid", "floor"))
    assert not len(rig.marks())


def test_one_late_mask_or_transform_changes_nothing():
    rig = marked_rig()
    rig.link("odom", "base_footprint", np.eye(4), rig.now - 60 * SECOND)
    rig.pipeline.add_mask("", "liquid", rig.stamped(UNSEEN)._replace(stamp=rig.now - 5 * SECOND))
    rig.step()
    assert error(rig) < 0.05


@pytest.mark.parametrize("resolution", [0.05, 0.025, 0.1])
@pytest.mark.parametrize("localised", [False, True])
def test_a_restart_brings_the_hazards_back_and_they_still_clear(localised, resolution):
    old, pose = marked_rig(localised), world.pose(1.5, 0.2)
    (before,) = old.hazards()
    rig = old.restarted(pose, resolution=resolution)
    (after,) = rig.hazards()
    assert error(rig, pose) < 0.05 and (after.id, after.class_name) == (before.id, "liquid")
    assert after.area == pytest.approx(before.area, rel=0.4 if resolution == 0.1 else 0.01)
    rig.look(DRY, frames=32, layers=("liquid", "floor"))
    assert not len(rig.marks())


def test_a_restart_erases_the_marks_that_do_not_come_back():
    old = marked_rig(localised=False)
    sent = old.cloud
    old.pipeline.operator.clear_all()
    rig = old.restarted(seconds=600)
    assert np.array_equal(rig.cloud, sent[sent[:, 2] < 0])


@pytest.mark.parametrize(
    "change",
    [
        {"odometry": invert(world.START)},
        {"boot": "another"},
        {"pose": world.pose(15)},
        {"pose": world.pose(2), "seconds": 600},
        {"seconds": -50},
        {"map_frame": "base_footprint"},
    ],
    ids=["reset", "reboot", "too far", "long ago", "simulation restarted", "other frame"],
)
def test_hazards_never_return_into_another_odometry_origin(change):
    assert not len(marked_rig(localised=False).restarted(**change).marks())


@pytest.mark.parametrize("storey", [1, None])
def test_after_a_reboot_hazards_return_once_localised_however_many_restarts_that_takes(storey):
    pose, rig = world.pose(-1, 1, 2), marked_rig(storey=storey)
    for boot in ("second", "third"):
        rig = rig.restarted(pose, -40, boot, invert(pose), storey=storey)
        assert (
            not len(rig.marks())
            and rig.status().values["saved_cells_waiting"] > 80
            and not rig.reasons()
        )
    localise(rig)
    rig.show(pose, liquid=UNSEEN)
    assert error(rig, pose) < 0.05 and not rig.status().values["saved_cells_waiting"]


def test_after_a_reboot_hazards_never_return_into_another_map():
    rig = marked_rig().restarted(boot="second", storey=2, localised=True)
    assert not len(rig.marks())
    rig.pipeline.close()
    Path("home/hazard_map.sqlite").unlink()
    rig = marked_rig(storey=None).restarted(boot="third", storey=None)
    rig.map_from_odom = np.eye(4)  # SLAM, starting afresh
    rig.show(liquid=UNSEEN)
    assert not len(rig.marks())
