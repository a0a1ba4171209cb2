"""Alerts, through the real Apprise, to a webhook on loopback."""

import base64
import logging
import sys
import time
from pathlib import Path

import pytest
from alert_server import SECRET, AlertServer
from report_logs import ODD_NAME, PHOTO, Log, read_table

from lqdm_core.mapping.reports import alerts
from lqdm_core.mapping.reports.reporter import Reporter, ReportSettings

pytestmark = pytest.mark.usefixtures("home")
FOLDER = Path("reports")


@pytest.fixture
def server(monkeypatch, home):
    monkeypatch.setattr(alerts, "MIN_RETRY_S", 0)
    with AlertServer() as running:
        Path("notify.conf").write_text(f"{running.url}\n")
        yield running


def start(robot="amr-1", notify="notify.conf"):
    return Reporter(FOLDER, ReportSettings(robot=robot, notify=notify))


def tell(reporter, log):
    """Sends every change again, as the map does after a restart, and then all that is due."""
    reporter.add_changes(log.events)
    for _ in range(6):
        reporter.send_alerts()
        reporter.close()  # which waits for the message that is on its way


def test_a_spill_sends_one_message_and_one_when_it_is_gone_and_glass_sends_none(server, lqdm):
    log = Log()
    log.write(photos=[1])
    log.spill(720, (5, 15), class_name="dark")
    log.spill(719.9, (6, 15), "cleared", 5, class_name="dark")  # the same splash
    log.spill(700, (9, 9), "cleared", 1, layer="glass")
    log.spill(700, (19, 9), layer="glass")
    tell(start(), log)
    log.add("expired", 1, 690)
    tell(start(), log)
    again = log.spill(10, (5.2, 15), class_name="dark")
    tell(reporter := start(), log)
    log.add("cleared", again, 0)
    tell(reporter, log)
    tell(start(), log)

    lqdm("report", FOLDER, "--out", "table.csv")
    number = read_table("table.csv")[0]["number"]
    assert server.titles == [
        f"Spill {number} needs cleaning up",
        f"Spill {number}: cleaned up after 12 h",
    ]
    first = server.messages[0]
    assert first["message"].startswith("Dark liquid, 0.25 m².\nWhere: Ground, at x 5.0, y 15.0 m.")
    assert first["message"].endswith(" by amr-1.")
    assert base64.b64decode(first["attachments"][0]["base64"]) == PHOTO.read_bytes()


def test_a_change_of_class_and_a_robots_own_cleaning_are_told(server):
    log, reporter = Log(), start()
    number = log.spill(9, (5, 5))
    tell(reporter, log)
    log.add("changed", number, 8, class_name="clear")
    tell(reporter, log)
    log.add("cleared", number, 7, by_robot=True)
    tell(reporter, log)
    assert [message["message"].split(",")[0] for message in server.messages] == [
        "Liquid",
        "Clear liquid",
        "Clear liquid",
    ]
    assert "another kind" in server.titles[1] and "cleaned by the robot" in server.titles[2]


def test_with_no_network_nothing_is_lost_and_what_ended_meanwhile_is_one_message(server, caplog):
    caplog.set_level(logging.INFO)
    log, reporter = Log(), start()
    told = log.spill(500, (70, 5))
    tell(reporter, log)
    server.is_up = False
    log.add("cleared", told, 450)
    for i in range(40):
        log.spill(400 - 5 * i, (5, 5), "cleared", 2)
    unchecked = log.spill(90, (30, 30), "expired", 10)
    log.spill(9, (50, 5))
    tell(reporter, log)
    assert server.dropped and reporter.alert_problem == "alerts are waiting: JSON took no message"
    assert len((FOLDER / "events.jsonl").read_text().splitlines()) == len(log.events)

    server.is_up = True
    reporter = start()
    tell(reporter, Log())
    assert len(server.messages) == 3 and "x 50.0" in server.messages[1]["message"]
    assert server.titles[2] == "1 spill may still be there, and 41 spills ended"
    assert "x 30.0" in server.messages[2]["message"] and not reporter.alert_problem
    log.add("gone", unchecked, 1)
    tell(reporter, log)
    assert len(server.messages) == 4 and server.titles[3].endswith("gone when next checked")
    kept = "".join(path.read_text() for path in FOLDER.glob("*.json*"))
    assert SECRET not in kept + caplog.text


def test_a_server_that_hangs_holds_up_neither_the_log_nor_another_destination(server):
    with AlertServer() as other:
        Path("two.yaml").write_text(f"urls:\n  - {server.url}\n  - {other.url}\n")
        log, reporter = Log(), start(notify="two.yaml")
        server.may_answer.clear()
        for x in (5, 15):
            log.spill(x, (x, 5))
        reporter.add_changes(log.events)
        while len(other.messages) < 2:
            assert not reporter.alert_problem  # which the first would be, once it timed out
            reporter.send_alerts()
            time.sleep(0.01)
        assert not server.messages
        server.may_answer.set()
        tell(reporter, log)
        assert server.titles == other.titles and len(other.titles) == 2


def test_alerts_are_off_by_default_and_start_with_the_open_spills_but_not_the_past(server):
    log = Log()
    log.spill(90, (5, 5), "cleared", 5)
    log.spill(9, (15, 5))
    tell(start(notify=""), log)
    assert not server.messages and not (FOLDER / "alerts.json").exists()
    tell(start(), log)
    assert len(server.messages) == 1 and "x 15.0" in server.messages[0]["message"]


@pytest.mark.parametrize(
    ("style", "written"), [("text", "<script>"), ("html", "&lt;script&gt;"), ("markdown", r"\*a\*")]
)
def test_names_stay_text(server, style, written):
    Path("notify.conf").write_text(f"{server.url}?format={style}\r\n", "utf-8-sig")
    log = Log()
    log.spill(5, (5, 5), site=ODD_NAME, class_name=ODD_NAME)
    tell(start(ODD_NAME), log)
    (message,) = server.messages
    assert message["message"].count(written) == 3 and "script" not in message["title"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "must be an Apprise configuration file's path. No such file"),
        ("# nothing\n", "has no address"),
        ("URL\nnonesuch://" + SECRET, "Apprise warns of an address in notify.conf"),
    ],
)
def test_a_bad_configuration_is_named_without_its_secrets_and_costs_no_report(
    server, content, cause, caplog, capfd
):
    caplog.set_level(logging.DEBUG)
    Path("notify.conf").write_text((content or "").replace("URL", server.url))
    log, reporter = Log(), start(notify="notify.conf" if content else server.url)
    log.spill(5, (5, 5))
    tell(reporter, log)
    assert cause in reporter.alert_problem and reporter.open_reports == 1
    assert len(server.messages) == (content or "").count("URL")
    assert SECRET not in reporter.alert_problem + caplog.text + "".join(capfd.readouterr())


def test_without_the_extra_it_says_what_to_install(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert "pip install '.[alerts]'" in start().alert_problem
