"""`lqdm report`: which reports are one spill, and the table of them."""

import json
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from report_logs import DAY, HOUR, ODD_NAME, RELEASED, Log, read_table, warehouse

from lqdm_core.mapping.reports.folder import Event, Robot
from lqdm_core.mapping.reports.spills import MAY_BE_THERE, fold


@pytest.fixture
def table(lqdm):
    def make(*arguments, columns=("state", "minutes_to_clean_up")):
        folders = [a.write(a.robot) if isinstance(a, Log) else a for a in arguments]
        status, said = lqdm("report", *folders, "--out", "table.csv")
        assert status == 0, said
        return [tuple(row[name] for name in columns) for row in read_table("table.csv")]

    return make


def test_released_logs_give_the_table_that_their_release_gave(table):
    assert table(RELEASED, columns=("layer", "state")) == [("liquid", "cleared"), ("glass", "open")]
    laps = RELEASED.with_name("reports_v1_laps")
    before = read_table(laps / "table.csv")
    assert table(laps, columns=before[0]) == [tuple(row.values()) for row in before]
    assert list(read_table("table.csv")[0])[: len(before[0])] == list(before[0])


def test_the_table_has_everything_unless_days_are_given(table):
    log = Log()
    log.spill(30 * DAY, (5, 5))
    log.spill(20 * DAY, (15, 5), "cleared", 4)
    log.spill(DAY, (25, 5), "cleared", 40, by_robot=True)
    assert table(log) == [("open", ""), ("cleared", "4.0"), ("cleaned by robot", "40.0")]
    assert table(log, "--days", 7) == [("open", ""), ("cleaned by robot", "40.0")]


def test_a_change_of_class_reaches_the_table_and_ends_nothing(table):
    log = Log()
    number = log.spill(30, (5, 5))
    log.add("changed", number, 20, class_name="clear")
    log.add("changed", number, 10, class_name="dark")
    assert table(log, columns=("class", "state")) == [("dark", "open")]


def test_an_expired_spill_that_is_seen_gone_has_ended_but_is_not_timed(table):
    log = Log()
    log.spill(9 * DAY, (5, 5), "expired", 10)
    log.spill(8 * DAY, (6, 5), "expired", 10)
    log.add("gone", 77, 60, centre=(5.1, 5))
    log.add("gone", 78, 50, centre=(6, 5), site="Mezzanine")
    log.spill(40, (5, 5), "cleared", 5)
    assert table(log) == [("gone", ""), ("expired", ""), ("cleared", "5.0")]


def test_a_spill_a_week_after_one_expired_is_another(table):
    log = Log()
    log.spill(8 * DAY, (5, 5), "expired", 10)
    log.spill(DAY, (5, 5), "cleared", 10)
    assert table(log) == [("expired", ""), ("cleared", "10.0")]


def test_a_splash_ends_with_its_last_patch_and_two_kinds_are_no_splash(table):
    log = Log()
    log.spill(60, (5, 5), "cleared", 10, class_name="clear")
    last = log.spill(59.9, (6, 5))
    log.spill(59.8, (4, 5), "cleared", 1, class_name="dark")
    assert table(log) == [("open", ""), ("cleared", "1.0")]
    log.add("cleared", last, 30)
    assert table(log)[0] == ("cleared", "30.0")


@pytest.mark.parametrize(
    ("end", "by_hand", "row"),
    [
        ("cleared", False, ("cleared", "30.0")),  # though the first robot has not been back
        ("cleared", True, ("open", "")),
        ("expired", False, ("open", "")),
        ("dismissed", False, ("open", "")),
    ],
)
def test_only_a_sight_of_clean_floor_overrules_another_robot(table, end, by_hand, row):
    first, second = Log("a", "a"), Log("b", "b")
    number = first.spill(60, (5, 5))
    second.spill(50, (5.2, 5.2), end, 20, by_hand=by_hand)
    assert table(first, second) == [row]
    first.add("expired", number, 5)
    assert (table(first, second) == [row]) == (row[0] == "cleared")


def test_a_robot_that_names_a_liquid_where_another_saw_clean_floor_has_seen_a_spill(table):
    first, second = Log("a", "a"), Log("b", "b")
    first.spill(60, (5, 5), "cleared", 30)
    second.add("changed", second.spill(50, (5, 5)), 10, class_name="dark")
    assert table(first, second) == [("cleared", "30.0"), ("open", "")]


def test_robots_share_a_site_by_its_name_but_never_their_odometry(table):
    first, second = Log("a", "cloned"), Log("b", "cloned")
    for log in (first, second):
        log.spill(60, (5, 5), frame=f"{log.robot}/map")
        log.spill(50, (5, 5), site="no map", frame="odom")
        log.spill(40, (5, 5), site=log.robot)
    rows = table(first, second, "a/events.jsonl", columns=("robots", "number"))
    assert [robots for robots, _ in rows] == ["a; b", "a", "b", "a", "b"]
    assert len({number for _, number in rows}) == 5


def test_logs_that_were_joined_by_hand_give_the_same_spills(table):
    first, second = Log("a", "a"), Log("b", "b")
    first.spill(60, (5, 5), "cleared", 30)
    second.spill(50, (5, 5))
    second.spill(40, (25, 5))
    columns = ("number", "state", "minutes_to_clean_up", "robots")
    apart = table(first, second, columns=columns)
    Path("both.jsonl").write_text("".join(Path(n, "events.jsonl").read_text() for n in "ab"))
    assert table("both.jsonl", columns=columns) == apart and len(apart) == 2


def test_what_was_logged_before_a_site_had_its_name_is_under_that_name(table):
    log = Log()
    log.spill(60, (5, 5), site="map-801ec8fa")
    folder = log.write()
    (folder / "sites/map-801ec8fa.json").write_text(json.dumps(warehouse("map-801ec8fa", 1)))
    assert table(folder, columns=["site"]) == [("Mezzanine",)]


def test_an_old_log_in_which_the_clock_was_set_gives_no_time_of_57_years(table, lqdm):
    log = Log()
    log.spill(HOUR, (5, 5), "cleared", 1)
    log.spill(HOUR, (15, 5))
    for event in log.events[::2]:
        event["time"] = "1970-01-01T00:01:40Z"
    assert table(log) == [("cleared", ""), ("open", "")]
    lqdm("report", log.robot, "--out", "page.html")
    assert "Age unknown" in Path("page.html").read_text()


def test_a_simulations_ages_are_those_at_its_end(lqdm):
    log = Log()
    log.now = log.now.replace(1970, 1, 2)
    log.spill(5, (5, 5))
    lqdm("report", log.write(), "--out", "page.html")
    page = Path("page.html").read_text()
    assert ">5 min<" in page and "<body data-simulated>" in page and "last 7 days" in page


def test_names_stay_text_in_the_table(table):
    log = Log(ODD_NAME)
    log.spill(5, (-3, 2), site=ODD_NAME, class_name="@oil")
    rows = table(log.write(), columns=("site", "robots", "class", "x"))
    assert rows == [(f"'{ODD_NAME}", f"'{ODD_NAME}", "'@oil", "-3.0")]


def test_damaged_files_cost_only_what_they_held(lqdm):
    log = Log()
    log.spill(9, (5, 5))
    log.spill(5, (5, 5), site="Mezzanine")
    folder = log.write(photos=[1])
    with (folder / "events.jsonl").open("a") as file:
        file.write('{"event": "cl')
    for name in ("robot.json", "photos/a-1.jpg", "sites/Ground.json"):
        (folder / name).write_text('{"torn')
    torn = warehouse("Mezzanine", 0)
    (folder / "sites/Mezzanine.json").write_text(json.dumps(torn | {"png": torn["png"][:200]}))
    status, said = lqdm("report", ".", "--out", "page.html")
    assert status == 0 and "2 open, of 2" in said and "line 3" in said
    assert "1 line of the log could not be read" in Path("page.html").read_text()


def test_what_cannot_be_reported_is_named(lqdm, tmp_path):
    assert "has no events.jsonl" in lqdm("report", ".", "--out", "a.html")[1]
    log = Log()
    log.spill(0, (5, 5), format_version=2)
    log.write()
    assert "must end in .html or .csv" in lqdm("report", ".", "--out", "reports/events.jsonl")[1]
    assert "of format 2" in lqdm("report", ".", "--out", "a.html")[1]
    for days in ("0", "nan", "1e9"):
        assert "--days must be over 0" in lqdm("report", ".", "--days", days, "--out", "a.csv")[1]
    (tmp_path / "reports/events.jsonl").write_text("junk\n")
    assert "line 1" in lqdm("report", ".", "--out", "a.html")[1] and not list(tmp_path.glob("a.*"))


REPORTS = st.tuples(
    st.integers(0, 2),
    st.floats(0, 3),
    st.integers(0, 20),
    st.sampled_from([None, "cleared", "expired", "dismissed"]),
    st.integers(0, 10),
)


@given(st.lists(REPORTS, max_size=12))
def test_every_report_is_in_one_spill_and_only_clean_floor_hides_an_open_one(reports):
    logs = [Log(name, name) for name in "abc"]
    for robot, x, minutes_ago, end, after in reports:
        logs[robot].now = logs[0].now
        logs[robot].spill(minutes_ago / 2, (x, 0), end, after / 2)
    robots = [Robot(Path(), [Event(**event) for event in log.events]) for log in logs]
    for robot in robots:
        robot.events.sort(key=lambda event: event.time)
    spills = fold(robots)
    entries = [entry for spill in spills for entry in spill.entries]
    assert sum(entry.event.event == "appeared" for entry in entries) == len(reports)
    assert len({spill.number for spill in spills}) == len(spills)
    ended = {event.key for robot in robots for event in robot.events if event.event != "appeared"}
    for spill in spills:
        assert spill.last.time - spill.since >= timedelta()
        if spill.state not in MAY_BE_THERE and {e.event.key for e in spill.entries} - ended:
            assert any(entry.event.event == "cleared" for entry in spill.entries)
