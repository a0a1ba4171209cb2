"""What the events add up to: one report per hazard, and the places where spills recur."""

import csv
import io
import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
from scipy.spatial import KDTree

from lqdm_core.reports.events import Event, Key

SAME_SPILL_M, SAME_SPILL_WITHIN = 0.5, timedelta(hours=2)
SAME_PLACE_M = 1.5
COLUMNS = "id,layer,class,site,frame,x,y,area_m2,appeared,state,ended,minutes_to_clean_up,photo"


@dataclass(eq=False)
class Report:
    events: list[Event]

    @property
    def first(self) -> Event:
        return self.events[0]

    @property
    def last(self) -> Event:
        return self.events[-1]

    @property
    def area(self) -> float:
        return max(event.area for event in self.events)

    @property
    def state(self) -> str:
        if self.last.event == "appeared":
            return "open"
        return (
            "cleared by hand"
            if self.last.event == "cleared" and self.last.by_hand
            else self.last.event
        )

    @property
    def seconds_to_clean_up(self) -> float | None:
        """Until the robot saw clean floor there."""
        seconds = (self.last.time - self.first.time).total_seconds()
        is_timed = self.first.event == "appeared" and self.state == "cleared" and seconds >= 0
        return seconds if is_timed and self.first.layer == "liquid" else None


def fold(events: list[Event]) -> list[Report]:
    """A spill that expires between two laps, and is then seen again, is still one spill."""
    reports: list[Report] = []
    current: dict[Key, Report] = {}
    expired: list[Report] = []
    for event in events:
        report = current.pop(event.key, None)
        if not report and event.event == "appeared":
            expired = [r for r in expired if abs(event.time - r.last.time) < SAME_SPILL_WITHIN]
            if report := next((r for r in expired if _same_place(r.last, event)), None):
                expired.remove(report)
        if not report:
            reports.append(report := Report([]))
        report.events.append(event)
        if event.event == "appeared":
            current[event.key] = report
        elif event.event == "expired":
            expired.append(report)
    return reports


def _same_place(a: Event, b: Event) -> bool:
    is_alike = (a.site, a.frame, a.layer) == (b.site, b.frame, b.layer)
    return is_alike and math.dist(a.centre, b.centre) < SAME_SPILL_M


def by_site(reports: list[Report]) -> dict[tuple[str, str], list[Report]]:
    """By site and frame."""
    groups = defaultdict(list)
    for report in reports:
        groups[report.first.site, report.first.frame].append(report)
    return groups


def recurring(spills: list[Report]) -> list[list[Report]]:
    """The spills of each place that had several, the worst place first."""
    places = []
    for group in by_site([spill for spill in spills if spill.state != "dismissed"]).values():
        centres = np.array([spill.first.centre for spill in group])
        tree, taken = KDTree(centres), set[int]()
        for index in np.argsort(-tree.query_ball_point(centres, SAME_PLACE_M, return_length=True)):
            if index not in taken:
                near = sorted(set(tree.query_ball_point(centres[index], SAME_PLACE_M)) - taken)
                taken.update(near)
                places += [[group[i] for i in near]] if len(near) > 1 else []
    return sorted(places, key=len, reverse=True)


def as_csv(reports: list[Report]) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(COLUMNS.split(","))
    for report in reports:
        first, last, seconds = report.first, report.last, report.seconds_to_clean_up
        row = [first.id, first.layer, first.class_name, first.site, first.frame, *first.centre]
        row += [report.area, first.time.isoformat() if first.event == "appeared" else ""]
        row += [report.state, "" if report.state == "open" else last.time.isoformat()]
        row += ["" if seconds is None else round(seconds / 60, 1), last.photo or first.photo or ""]
        writer.writerow(map(_as_text, row))
    return text.getvalue()


def _as_text(value: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
