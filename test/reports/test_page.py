"""`lqdm report`: the page and the table."""

import csv
import json
import os
import re
import shutil
import subprocess
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from tiny import ROOT

RELEASED = ROOT / "test/released/reports_v1"
START = datetime(2030, 3, 17, 8, tzinfo=timezone.utc)
ODD_NAME = '=1+1 <script>alert("é")</script>' + "x" * 80
BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
# The page has no script, so this one loads it in frames of a phone's and a desk's width.
MEASURE = """<body><script>
const found = [];
onload = () => {
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument, all = (what) => [...page.querySelectorAll(what)];
    all("details").forEach((part) => part.open = true);
    const inside = (a, b) =>
      a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
    const box = (item) => item.getBoundingClientRect();
    found.push({
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      broken: all("img").filter((image) => !image.naturalWidth).length,
      photos: all(".cards img").length,
      pins: all(".map a.pin").filter((pin) => inside(box(pin), box(pin.parentElement))).length,
      scripts: page.scripts.length,
      first: all("h2")[0].textContent,
    });
  }
  document.body.textContent = JSON.stringify(found);
};
</script>
<iframe width=360 height=740 src=page.html></iframe>
<iframe width=1280 height=800 src=page.html></iframe>"""


def event(kind, number, minutes, centre=(5, 15), **changes):
    sample = json.loads((RELEASED / "events.jsonl").read_text().splitlines()[0])
    time = (START + timedelta(minutes=minutes)).isoformat()
    return sample | {"event": kind, "id": number, "time": time, "centre": list(centre)} | changes


def many_events(count):
    """Of which a twentieth are spills that are still open."""
    rng, events = np.random.default_rng(0), []
    for number in range(count):
        centre = [(8, 17), (22, 31), rng.uniform((1, 11), (29, 39))][min(number % 7, 2)]
        where = {"centre": centre + rng.normal(0, 0.3, 2)} | (
            {"site": ODD_NAME} if number % 9 == 8 else {}
        )
        events.append(event("appeared", number, 30 * number, **where))
        if number % 10:
            kind = "cleared" if number % 6 else "expired" if number % 12 else "dismissed"
            events.append(event(kind, number, 30 * number + rng.lognormal(2.5, 0.9), **where))
    return events[:count]


def write_log(folder, events):
    shutil.copytree(RELEASED, folder)
    (folder / "events.jsonl").write_text("".join(f"{json.dumps(item)}\n" for item in events))


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_first_released_format_opens_whole(lqdm, tmp_path):
    assert lqdm("report", RELEASED, "--out", "a.csv")[0] == 0
    assert [(row["layer"], row["state"]) for row in table(tmp_path / "a.csv")] == [
        ("liquid", "cleared"),
        ("glass", "open"),
    ]
    assert lqdm("report", RELEASED, "--out", "a.html")[0] == 0
    assert (tmp_path / "a.html").read_text().count("data:image/jpeg") == 2


def test_the_page_and_the_table_add_up_the_events_and_names_stay_text(lqdm, tmp_path):
    (tmp_path / "private.jpg").write_bytes(next(RELEASED.glob("photos/*")).read_bytes())
    events = [
        event("appeared", 1, 0),
        event("cleared", 1, 4),
        event("appeared", 2, 10, (5.4, 15)),
        event("expired", 2, 20, (5.4, 15)),
        event("appeared", 3, 30, (5.5, 15)),  # the same spill, on the next lap
        event("cleared", 3, 50, (5.5, 15)),
        event("appeared", 4, 60),
        event("dismissed", 4, 61, by_hand=True),
        event("appeared", 6, 62, (20, 20), photo=None),
        event("expired", 6, 69, (20, 20), photo=None),
        event("appeared", 5, 70, (-3, 2), site=ODD_NAME, photo="../private.jpg"),
    ]
    write_log(tmp_path / "reports", events)
    with (tmp_path / "reports/events.jsonl").open("a") as file:
        file.write('{"event": "cl')
    status, said = lqdm("report", ".", "--out", "page.html")
    assert status == 0 and "1 open, of 5" in said and "line 12" in said
    page = (tmp_path / "page.html").read_text()
    words = " ".join(re.sub("<[^>]*>", " ", page).split())
    order = [
        "1 open spill",
        "&lt;script&gt;",
        "Not checked again",
        "x 20.0",
        "median 22 min",
        "longest 40 min",
        "2 spills near x 5.0",
    ]
    assert sorted(order, key=words.index) == order and "outlined" not in page
    assert "<script" not in page and not re.search(r'(src|href)="(?!data:|#)', page)

    lqdm("report", "reports", "--out", "table.csv")
    rows = table(tmp_path / "table.csv")
    assert [row["minutes_to_clean_up"] for row in rows] == ["4.0", "40.0", "", "", ""]
    assert (rows[4]["site"], rows[4]["x"], rows[4]["state"]) == (f"'{ODD_NAME}", "-3.0", "open")


def test_what_cannot_be_reported_is_named(lqdm, tmp_path):
    assert "has no events.jsonl" in lqdm("report", ".", "--out", "a.html")[1]
    write_log(tmp_path / "reports", [event("appeared", 1, 0, format_version=2)])
    assert "must end in .html or .csv" in lqdm("report", ".", "--out", "reports/events.jsonl")[1]
    assert "of format 2" in lqdm("report", ".", "--out", "a.html")[1]
    (tmp_path / "reports/events.jsonl").write_text("junk\n")
    assert "line 1" in lqdm("report", ".", "--out", "a.html")[1] and not list(tmp_path.glob("a.*"))


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
@pytest.mark.parametrize(("count", "still_open", "cards"), [(0, 0, 0), (1, 1, 1), (500, 28, 29)])
def test_a_browser_shows_it_whole_on_a_phone_and_at_a_desk(
    lqdm, tmp_path, count, still_open, cards
):
    write_log(tmp_path / "reports", many_events(count))
    assert lqdm("report", "reports", "--out", "page.html")[0] == 0
    shutil.rmtree(tmp_path / "reports")
    (tmp_path / "measure.html").write_text(MEASURE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    options = [f"--{flag}" for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0)]
    command = [
        BROWSER,
        *options,
        f"--user-data-dir={tmp_path}/profile",
        f"file://{tmp_path}/measure.html",
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=240).stdout
    heading = {0: "No open spills", 1: "1 open spill"}.get(count, f"{still_open} open spills")
    right = {"overflow": 0, "broken": 0, "scripts": 0, "photos": cards, "pins": cards}
    assert (
        json.loads(re.search(r"<body>(.*)</body>", shown, re.S)[1])
        == [right | {"first": heading}] * 2
    )
