"""One spill is one report, with its best photo."""

import os
import sqlite3
from pathlib import Path

import cv2
import numpy as np
import pytest
import world
from PIL import Image
from storeys import MAP_FROM_WORLD, SavingRig, localise

from lqdm_core.common.media.camera_decoder import CameraFrame
from lqdm_core.common.media.frames import Decoded
from lqdm_core.geometry.poses import move_xy
from lqdm_core.mapping.reports.folder import read_events
from lqdm_core.mapping.reports.photos import RecentFrames, saved_score, take_photos
from lqdm_core.mapping.reports.reporter import Reporter, ReportSettings
from lqdm_core.mapping.settings import CameraSettings

pytestmark = pytest.mark.usefixtures("home")

SPILL, FOLDER = world.spill(), Path("reports")
WET, DRY, AWAY = world.scene(SPILL), world.scene(), world.pose(yaw=np.pi)


def reporting_rig(**options):
    rig = SavingRig(**options)
    rig.reporter = Reporter(FOLDER)
    localise(rig)
    return rig


def frame(stamp, rgb):
    return CameraFrame(stamp, "camera", lambda enough: Decoded(rgb, rgb.shape[1::-1]))


def watch(rig, scene, pose=world.START, seconds=4, cameras=("",)):
    """In its images liquid is red, floor is grey and all else is blue."""
    view = rig.view(scene, pose)
    rgb = np.array([(0, 0, 255), (128, 128, 128), (255, 0, 0)], np.uint8)[
        np.where(view.liquid, 2, view.floor)
    ]
    for _ in range(round(2 * seconds)):
        rig.reporter.frames[cameras[0]].add(frame(rig.now + 500_000_000, rgb))
        rig.show(pose, period=0.5, cameras=cameras, floor=view.floor, liquid=view.liquid)


def logged():
    events, problems = read_events(FOLDER / "events.jsonl")
    assert not problems
    return events


def change(event, number, store="a"):
    place = {"site": "s", "frame": "map", "centre": [0, 0], "area": 0.1, "layer": "liquid"}
    return {"event": event, "id": number, "time": "2030-01-01T00:00:00Z", "store": store, **place}


def test_ten_laps_two_cameras_a_restart_and_a_mop_make_one_report():
    options = {"cameras": {"a": CameraSettings(), "b": CameraSettings()}}
    rig = reporting_rig(**options)
    for lap in range(10):
        watch(rig, WET, world.pose(0.1 * lap, 0.05 * lap), 1, "ab" if lap % 2 else "b")
        watch(rig, DRY, AWAY, 1, "ab")
    rig.pipeline.close()
    rig, now = reporting_rig(**options), rig.now
    rig.now = now
    halves = world.scene(world.spill(2, -0.25, 0.25), world.spill(2, 0.25, 0.25))
    watch(rig, halves, seconds=20, cameras="ab")
    assert len(rig.hazards()) > 1
    watch(rig, DRY, world.pose(0.8), seconds=20, cameras="ab")
    appeared, cleared = logged()
    assert (appeared.event, cleared.event, appeared.id) == ("appeared", "cleared", cleared.id)
    assert appeared.frame == "map" and appeared.site == rig.status().values["site"]
    true_centre = move_xy(MAP_FROM_WORLD, np.array(SPILL.centre))
    assert np.hypot(*(appeared.centre - true_centre)) < 0.05 and 0.2 < cleared.area < 0.35
    assert (cleared.time - appeared.time).total_seconds() == pytest.approx(43, abs=1.5)
    assert [path.as_posix() for path in FOLDER.rglob("*.jpg")] == [f"reports/{appeared.photo}"]


def test_a_splash_is_one_report_and_a_mark_that_does_not_last_is_none():
    rig = reporting_rig(clear_after=0.5)
    watch(rig, WET, seconds=1)
    watch(rig, DRY, seconds=5)
    assert not logged()
    watch(rig, world.scene(SPILL, world.spill(2, 0.55, 0.2), world.spill(2, -1.1, 0.3)))
    assert len(rig.hazards()) == 3 and len(logged()) == 2


def test_the_photo_is_the_best_view_with_an_outline_and_without_the_bystander():
    rig, scene = reporting_rig(), world.scene(SPILL, world.passer_by(3.2))
    watch(rig, scene, world.pose(-1.5))
    path = FOLDER / logged()[0].photo
    far = saved_score(path)
    watch(rig, scene, world.pose(0.5), 1)
    best = path.read_bytes()
    assert saved_score(path) > 2 * far
    rig = rig.restarted(localised=True)
    for pose in (world.pose(-1), world.pose(1.2)):  # farther, and cut off
        watch(rig, scene, pose, 1)
    red, green, blue = np.moveaxis(np.asarray(Image.open(path)).astype(int), 2, 0)
    assert path.read_bytes() == best and (blue - red > 100).mean() < 0.02
    assert (red - green > 150).mean() > 0.1 and (green - blue > 80).sum() > 200


def test_a_rolled_cameras_photo_is_upright_and_its_outline_turns_with_it():
    rgb = np.zeros((200, 400, 3), np.uint8)
    rgb[20:60, 40:200] = 255
    outline = np.array([(0.1, 0.1), (0.5, 0.1), (0.5, 0.3), (0.1, 0.3)])
    Path("photo.jpg").write_bytes(take_photos(rgb, outline, 1, 1.0).outlined)
    white = np.asarray(Image.open("photo.jpg")).min(axis=2) > 200
    assert white.any(axis=1).sum() > 3 * white.any(axis=0).sum() and white.mean() > 0.2


def test_only_frames_that_were_segmented_or_may_yet_be_are_kept():
    frames, tick = RecentFrames(), 100_000_000
    for number in range(1, 200):
        frames.add(frame(number * tick, None))
        if number % 10 == 0:
            frames.was_segmented((number - 5) * tick)
    assert [n for n in range(200) if frames.at(n * tick)] == [175, *range(185, 200)]


def test_a_dismissed_spill_leaves_an_image_to_train_on_until_that_is_undone():
    rig = reporting_rig()
    watch(rig, WET)
    rig.pipeline.operator.dismiss(1)
    watch(rig, WET)
    (path,) = FOLDER.glob("dismissed/*")
    assert Image.open(path).size == (320, 240)
    rig.pipeline.operator.undo_dismissal(1)
    watch(rig, WET)
    assert [(e.event, e.id) for e in logged()] == [
        ("appeared", 1),
        ("dismissed", 1),
        ("appeared", 2),
    ]
    assert not path.exists()


def test_a_drop_on_the_lens_is_withdrawn_and_was_no_clean_up():
    rig = reporting_rig()
    for x in [0] * 20 + list(np.arange(0, 3, 0.1)):
        view = rig.view(DRY, world.pose(x))
        drop = cv2.circle(view.liquid.copy(), (160, 190), 20, 1, -1)
        rig.show(world.pose(x), period=0.25, liquid=drop, floor=view.floor)
    assert [(e.event, e.by_hand) for e in logged()] == [("appeared", False), ("dismissed", False)]
    assert not rig.hazards() and not list(FOLDER.glob("dismissed/*"))


def test_a_spill_gets_its_report_though_the_last_run_could_not_save_its_map(monkeypatch):
    def full(*arguments, **options):
        raise sqlite3.OperationalError("database or disk is full")

    rig = reporting_rig()
    watch(rig, DRY, seconds=1)
    rig = rig.restarted(localised=True)
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", full)
        watch(rig, WET)
        rig.pipeline.close()
    rig = reporting_rig()
    watch(rig, world.scene(world.spill(2, 1, 0.4)))
    assert [e.event for e in logged()] == ["appeared", "expired", "appeared"]


def test_a_spill_that_was_reported_cleared_stays_gone_after_a_restart():
    rig = reporting_rig()
    watch(rig, WET)
    rig = rig.restarted(boot="second", localised=True)
    watch(rig, DRY, seconds=20)
    rig = rig.restarted(localised=True)
    assert not rig.hazards()
    watch(rig, WET, seconds=16)
    assert [e.event for e in logged()] == ["appeared", "cleared", "appeared"]


def test_a_map_that_starts_afresh_ends_the_reports_of_the_last():
    reporter = Reporter(FOLDER)
    reporter.add_changes([change("appeared", 1)])
    Reporter(FOLDER).add_changes([change("appeared", 1, store="b")] * 2)
    assert [(e.event, e.store) for e in logged()] == [
        ("appeared", "a"),
        ("expired", "a"),
        ("appeared", "b"),
    ]


def test_the_folder_stays_within_its_size_and_keeps_what_is_open():
    reporter = Reporter(FOLDER, ReportSettings(max_megabytes=2))
    noise = np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8)
    reporter.frames[""].add(frame(1, noise))
    view = {"store": "a", "camera": "", "stamp": 1, "turns": 0, "score": 1}
    for number in range(40):
        reporter.add_views([view | {"id": number, "outline": [(0, 0), (1, 0), (1, 1)]}])
        ids = [number, *range(100 + 20 * number, 120 + 20 * number)]
        ends = [change("cleared", n) for n in ids if n]
        reporter.add_changes([*(change("appeared", n) for n in ids), *ends])
        assert sum(path.stat().st_size for path in FOLDER.rglob("*.*") if path.is_file()) <= 2e6
    events = logged()
    assert (events[0].id, events[-1].id) == (0, 899) and len(events) < 1000
    assert all((FOLDER / f"photos/a-{n}.jpg").exists() == (n != 1) for n in (0, 1, 39))


def test_a_full_disk_or_a_torn_line_loses_no_event(monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    reporter = Reporter(FOLDER)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert len(reporter.add_changes([change("appeared", 1)])) == 1
        assert "No space left" in reporter.problem and not logged()
    reporter.flush()
    assert not reporter.problem and len(logged()) == 1
    with (FOLDER / "events.jsonl").open("a") as file:
        file.write('{"format_version": 1, "ev')
    Reporter(FOLDER).add_changes([change("appeared", 1), change("cleared", 1)])
    events, problems = read_events(FOLDER / "events.jsonl")
    assert [e.event for e in events] == ["appeared", "cleared"] and "line 2" in problems[0]


def test_a_pane_is_reported_whatever_the_least_area_of_a_spill():
    rig = SavingRig(min_area=0.5)
    localise(rig)
    rig.look(world.scene(world.pane()), frames=10, layers=("liquid", "glass", "floor"), period=0.5)
    assert [hazard.layer for hazard in rig.hazards()] == ["glass"]
    assert rig.told() == [("appeared", 1)]
