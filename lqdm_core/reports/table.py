"""The spills and panes as a CSV table, one row each."""

import csv
import io

from lqdm_core.reports.spills import Spill, State

COLUMNS = (
    "id,layer,class,site,frame,x,y,area_m2,appeared,state,ended,minutes_to_clean_up,photo,"
    "number,robots"
)


def as_csv(spills: list[Spill], is_fleet: bool) -> str:
    """A photo's path is relative to its log, and a fleet's starts with the robot's folder."""
    writer = csv.DictWriter(text := io.StringIO(), COLUMNS.split(","))
    writer.writeheader()
    for spill in spills:
        writer.writerow({name: _as_text(value) for name, value in _row(spill, is_fleet).items()})
    return text.getvalue()


def _row(spill: Spill, is_fleet: bool) -> dict[str, object]:
    first = spill.first.event
    entries = spill.entries
    placed = next(entry.event for entry in entries if entry.site == spill.site)
    seconds = spill.seconds_to_clean_up
    photos = (
        str(robot.folder / event.photo) if is_fleet else event.photo
        for robot, event in reversed(entries)
        if event.photo
    )
    return {
        "id": first.id,
        "layer": first.layer,
        "class": "; ".join(spill.classes),
        "site": placed.site,
        "frame": placed.frame,
        "x": placed.centre[0],
        "y": placed.centre[1],
        "area_m2": spill.area,
        "appeared": first.time.isoformat() if first.event == "appeared" else "",
        "state": (State.DISMISSED if spill.state is State.WITHDRAWN else spill.state).value,
        "ended": "" if spill.state is State.OPEN else spill.last.time.isoformat(),
        "minutes_to_clean_up": "" if seconds is None else round(seconds / 60, 1),
        "photo": next(photos, ""),
        "number": spill.number,
        "robots": "; ".join(spill.robots),
    }


def _as_text(value: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
