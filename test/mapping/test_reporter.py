"""What the reports folder keeps: each event once, true times, and photos for a limited time."""

import os
import time
from pathlib import Path

import pytest
import world
from report_logs import HOUR, PHOTO, Log, read_table
from rig import ALL
from storeys import SavingRig, localise

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.mapping.reports.folder import read_events
from lqdm_core.mapping.reports.reporter import Reporter, ReportSettings

pytestmark = pytest.mark.usefixtures("home")
FOLDER = Path("reports")


def logged():
    return read_events(FOLDER / "events.jsonl")[0]


def put_photo(name, days_old=0):
    path = FOLDER / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(PHOTO.read_bytes())
    os.utime(path, (0, time.time() - 86400 * days_old))
    return path


def test_each_change_of_class_and_each_gone_is_taken_once_and_names_its_robot():
    log, plain = Log(), put_photo(".undecided/a-1.jpg")
    number = log.spill(60, (5, 5))
    for minutes_ago, name in ((50, "clear"), (40, "dark"), (30, "clear")):
        log.add("changed", number, minutes_ago, class_name=name)
    reporter = Reporter(FOLDER, ReportSettings(robot="r2"))
    reporter.add_changes(log.events * 2)
    assert reporter.open_reports == 1 and plain.exists()
    log.add("expired", number, 20)
    log.add("gone", number, 10)
    for _ in range(2):
        reporter = Reporter(FOLDER, ReportSettings(robot="r2"))
        reporter.add_changes(log.events)
    assert [event.event for event in logged()] == [change["event"] for change in log.events]
    assert {event.robot for event in logged()} == {"r2"}
    assert reporter.open_reports == 0 and not plain.exists()


def test_a_gone_of_no_expired_spill_is_not_logged_even_when_it_is_sent_again_later():
    log = Log()
    log.add("gone", 9, 60, centre=(5, 5))
    log.spill(30, (5, 5), "expired", 10)
    for _ in range(2):
        Reporter(FOLDER).add_changes(log.events)
    assert [event.event for event in logged()] == ["appeared", "expired"]


@pytest.mark.parametrize("minutes", [14 * HOUR, -2 * HOUR])
def test_setting_the_clock_corrects_this_runs_times_once(lqdm, minutes):
    log = Log()
    log.spill(5000, (30, 30), "cleared", 9)
    Reporter(FOLDER).add_changes(log.events)
    number = log.spill(minutes + 3, (5, 5))
    log.add("changed", number, minutes + 2, class_name="dark")
    changes = [*log.events, {"event": "clock", "stamp": 1, "step": 60 * minutes}]
    changes.append(log.add("cleared", number, 0))
    Reporter(FOLDER).add_changes(changes * 2)
    Reporter(FOLDER).add_changes(changes)
    lqdm("report", FOLDER, "--out", "table.csv")
    rows = read_table("table.csv")
    assert [row["minutes_to_clean_up"] for row in rows] == ["9.0", "3.0"] and len(logged()) == 5
    assert rows[0]["appeared"][:19] == log.time(5000)[:19]


def test_photos_go_at_the_owners_age_limit_wherever_they_are_kept():
    folders = ("photos", "dismissed", ".undecided")
    old = [put_photo(f"{folder}/a-7.jpg", 8) for folder in folders]
    young = [put_photo(f"{folder}/a-8.jpg", 6) for folder in folders]
    plan = put_photo("sites/Ground.json", 99)
    put_photo(".undecided/a-1.jpg", 8)
    Reporter(FOLDER).delete_old_photos()
    assert all(path.exists() for path in old)

    log, reporter = Log(), Reporter(FOLDER, ReportSettings(max_photo_days=7, photos=False))
    log.spill(5, (5, 5), "dismissed", 1, by_hand=True)
    reporter.add_changes(log.events)
    assert (FOLDER / "dismissed/a-1.jpg").exists()
    reporter.delete_old_photos()
    assert {*FOLDER.glob("*/*")} == {*young, plan} and len(logged()) == 2


@pytest.mark.parametrize("seconds", [1_798_000_000, 14 * 3600])
def test_a_clock_that_is_set_under_the_running_map_does_not_lengthen_a_clean_up(lqdm, seconds):
    rig = SavingRig(folder=None, camera=Camera.from_field_of_view(160, 120, 70), wall_time=True)
    rig.reporter = Reporter(FOLDER)
    localise(rig)
    rig.look(world.scene(world.spill(1.5, 0, 0.4)), frames=10, period=0.5, layers=ALL)
    assert len(logged()) == 1
    rig.now += seconds * SECOND
    rig.look(world.scene(), frames=20, period=0.5, layers=ALL)
    lqdm("report", FOLDER, "--out", "table.csv")
    (row,) = read_table("table.csv")
    assert 0 < float(row["minutes_to_clean_up"]) < 0.5
