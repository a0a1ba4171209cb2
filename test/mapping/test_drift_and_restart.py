"""Hazards stay put through drift, resets, steps of the clock and restarts."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import world
from rig import Rig
from tiny import ROOT

from lqdm_core import LqdmError
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import invert, move_xy, planar_pose
from lqdm_core.mapping import store
from lqdm_core.mapping.saved import load_map

SPILL = world.spill()
WET, DRY = world.scene(SPILL), world.scene()
UNSEEN = np.pad(np.full((239, 320), 255, np.uint8), ((0, 1), (0, 0)))
MAP_FROM_WORLD = planar_pose(-20, 7, 1.1)


def localise(rig):
    rig.map_from_odom = MAP_FROM_WORLD @ invert(rig.odom_from_world)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(store, "BOOT_ID", tmp_path / "boot_id")
    store.BOOT_ID.write_text("first")


def saving_rig(static_map="a", folder="home", **options):
    rig = Rig(folder=Path(folder).absolute(), **options)
    if static_map:
        origin = SimpleNamespace(position=SimpleNamespace(x=0, y=0))
        info = SimpleNamespace(width=1, height=1, resolution=0.05, origin=origin)
        rig.pipeline.add_static_map(SimpleNamespace(info=info, data=static_map.encode()))
    return rig


def marked_rig(localised=True, static_map="a", **options):
    rig = saving_rig(static_map, **options)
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
    assert error(rig, near) < 0.05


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


@pytest.fixture
def restart():
    def start_again(
        old,
        pose=world.START,
        seconds=5,
        boot=None,
        static_map="a",
        odometry=None,
        localised=False,
        **settings,
    ):
        old.pipeline.close()
        if boot:
            store.BOOT_ID.write_text(boot)
        rig = saving_rig(static_map, **settings)
        rig.now = old.now + seconds * SECOND
        rig.odom_from_world = old.odom_from_world if odometry is None else odometry
        if localised:
            localise(rig)
        rig.show(pose, 2, liquid=UNSEEN)
        return rig

    return start_again


@pytest.mark.parametrize("resolution", [0.05, 0.025, 0.1])
@pytest.mark.parametrize("localised", [False, True])
def test_a_restart_brings_the_hazards_back_and_they_still_clear(restart, localised, resolution):
    old, pose = marked_rig(localised), world.pose(1.5, 0.2)
    (before,) = old.hazards()
    rig = restart(old, pose, static_map="grown by SLAM", resolution=resolution)
    (after,) = rig.hazards()
    assert error(rig, pose) < 0.05 and (after.id, after.class_name) == (before.id, "liquid")
    assert after.area == pytest.approx(before.area, rel=0.4 if resolution == 0.1 else 0.01)
    rig.look(DRY, frames=32, layers=("liquid", "floor"))
    assert not len(rig.marks())


def test_a_restart_erases_the_marks_that_do_not_come_back(restart):
    old = marked_rig(localised=False)
    sent = old.cloud
    old.pipeline.clear_all()
    rig = restart(old, seconds=600)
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
def test_hazards_never_return_into_another_odometry_origin(restart, change):
    assert not len(restart(marked_rig(localised=False), **change).marks())


@pytest.mark.parametrize("static_map", ["a", None])
def test_after_a_reboot_hazards_return_once_localised_however_many_restarts_that_takes(
    restart, static_map
):
    pose, rig = world.pose(-1, 1, 2), marked_rig(static_map=static_map)
    for boot in ("second", "third"):
        rig = restart(rig, pose, -40, boot, static_map, invert(pose))
        assert (
            not len(rig.marks())
            and rig.status().values["saved_cells_waiting"] > 80
            and not rig.reasons()
        )
    localise(rig)
    rig.show(pose, liquid=UNSEEN)
    assert error(rig, pose) < 0.05 and not rig.status().values["saved_cells_waiting"]


def test_after_a_reboot_hazards_never_return_into_another_map(restart):
    rig = restart(marked_rig(), boot="second", static_map="upstairs", localised=True)
    assert not len(rig.marks())
    rig.pipeline.close()
    Path("home/hazard_map.npz").unlink()
    rig = restart(marked_rig(static_map=None), boot="third", static_map=None)
    rig.map_from_odom = np.eye(4)  # SLAM, starting afresh
    rig.show(liquid=UNSEEN)
    assert not len(rig.marks())
    rig.pipeline.clear_all()
    assert not rig.status().values["saved_cells_waiting"]


def test_the_map_is_saved_when_it_changes_or_the_robot_moves_and_not_otherwise(monkeypatch):
    saved = []
    monkeypatch.setattr(store, "save_map", lambda path, snapshot: saved.append(snapshot))
    at_once = SimpleNamespace(submit=lambda write, snapshot: write(snapshot))
    monkeypatch.setattr(store, "ThreadPoolExecutor", lambda workers: at_once)
    rig = marked_rig()
    rig.look(WET, period=0.5)
    count = len(saved)
    rig.look(WET, period=0.5)
    assert len(saved) == count > 0
    rig.show(world.pose(0.6), period=1, liquid=UNSEEN)
    assert len(saved) == count + 1
    rig.pipeline.clear_all()
    rig.step()
    assert not len(saved[-1].sheets[0].layers["liquid"])


def test_a_damaged_or_newer_file_is_refused_by_name(tmp_path):
    path = tmp_path / "home/hazard_map.npz"
    marked_rig().pipeline.close()
    whole = path.read_bytes()
    for content in (b"", b"junk", whole[:900], whole[:1500] + b"x" * 9 + whole[1509:]):
        path.write_bytes(content)
        with pytest.raises(LqdmError, match=r"map\.npz is damaged"):
            load_map(path)
    np.savez(path, header=np.frombuffer(b'{"format_version": 2, "sheets": []}', np.uint8))
    with pytest.raises(LqdmError, match="format_version"):
        load_map(path)


def test_the_first_released_format_opens(monkeypatch):
    Path("home").mkdir()
    Path("home/hazard_map.npz").write_bytes((ROOT / "test/released/hazard_map_v1.npz").read_bytes())
    monkeypatch.setattr("lqdm_core.pipeline.static_map_checksum", lambda message: "a")
    rig = saving_rig()
    localise(rig)
    rig.show(frames=2, liquid=UNSEEN)
    spill, glass = rig.hazards()
    assert (spill.class_name, glass.class_name) == ("liquid", "stuff")
    assert np.hypot(*np.subtract(spill.centre, SPILL.centre)) < 0.05
    assert np.hypot(*np.subtract(glass.centre, world.ahead(3))) < 0.1
