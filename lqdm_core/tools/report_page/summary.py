"""The spills as figures: clean-up times, recurring places, and a CSV table."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from lqdm_core.mapping.reports.spills import Site, Spill, State

SAME_PLACE_M = 1.5  # about the width of a doorway, a machine or a pallet
BAR_MINUTES = {
    "Under 5 min": 0,
    "5 to 15 min": 5,
    "15 to 30 min": 15,
    "30 to 60 min": 30,
    "1 to 8 h": 60,
    "8 h or more": 480,
}

CSV_COLUMNS = (
    "id,layer,class,site,frame,x,y,area_m2,appeared,state,ended,minutes_to_clean_up,photo,"
    "number,robots"
)


class CleanUpTimes(NamedTuple):
    """Times are in seconds."""

    timed: int
    median: float
    ninety_within: float
    longest: float
    bars: dict[str, int]


def in_period(spills: list[Spill], start: datetime) -> list[Spill]:
    """Returns those that are open, or that ended or expired since `start`."""
    return [spill for spill in spills if spill.state is State.OPEN or spill.last.time >= start]


def by_site(spills: Iterable[Spill]) -> dict[Site, list[Spill]]:
    groups = defaultdict(list)
    for spill in spills:
        groups[spill.site].append(spill)
    return groups


def clean_up_times(spills: list[Spill]) -> CleanUpTimes | None:
    """Returns None if no spill was timed."""
    times = (spill.seconds_to_clean_up for spill in spills)
    seconds = [time for time in times if time is not None]
    if not seconds:
        return None
    counts = np.histogram(np.divide(seconds, 60), [*BAR_MINUTES.values(), np.inf])[0]
    # A time that a spill really took: one between two of them would hold for fewer than 90%.
    ninety_within = sorted(seconds)[(9 * len(seconds) - 1) // 10]
    bars = dict(zip(BAR_MINUTES, counts.tolist(), strict=True))
    return CleanUpTimes(len(seconds), float(np.median(seconds)), ninety_within, max(seconds), bars)


def recurring(spills: list[Spill]) -> list[list[Spill]]:
    """Returns the spills of each place that had several, the worst place first."""
    real = (spill for spill in spills if spill.state not in (State.DISMISSED, State.WITHDRAWN))
    places = []
    for group in by_site(real).values():
        centres = np.array([spill.last.centre for spill in group])
        tree = KDTree(centres)
        neighbours = tree.query_ball_point(centres, SAME_PLACE_M, return_length=True)
        taken = set[int]()
        for index in np.argsort(-neighbours, kind="stable"):
            if index not in taken:
                near = sorted(set(tree.query_ball_point(centres[index], SAME_PLACE_M)) - taken)
                taken.update(near)
                if len(near) > 1:
                    places.append([group[i] for i in near])
    return sorted(places, key=len, reverse=True)


def as_csv(spills: list[Spill], is_fleet: bool) -> str:
    """Returns a table with one row for each spill or pane.

    A photo's path is relative to its log, and a fleet's starts with the robot's folder.
    """
    text = io.StringIO()
    writer = csv.DictWriter(text, CSV_COLUMNS.split(","))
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
    """Returns the value, quoted if it starts like a formula, which a spreadsheet would run."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
