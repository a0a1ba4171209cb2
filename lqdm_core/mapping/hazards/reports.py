"""Opens and ends each hazard's report, as changes for the report node.

A report is a number that hazards hold. It opens once it has lasted, and ends with its last holder.
"""

import time
from base64 import b64encode
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timezone
from enum import Enum, auto
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.poses import move_xy
from lqdm_core.mapping.hazards.hazard import Hazard, State
from lqdm_core.mapping.hazards.site import Site, new_key

Change = dict[str, Any]
RESENT = 100  # changes are saved with the hazards, and sent again at start: a kill loses none
PROVISIONAL_WAIT = 15 * SECOND  # for so long, reports wait for a doubtful pose to be put right
ONE_REPORT_WITHIN_M = 0.25  # the drops round a splash
MIN_CLOCK_STEP = 60 * SECOND  # a smaller step changes no figure of a report
PLACING_ERROR = 0.1  # of the range that a hazard was seen from


class Reason(Enum):
    """Why a hazard ends."""

    SEEN_GONE = auto()  # or, of a pane, driven through
    CLEANED = auto()  # by the robot
    NEVER_ON_THE_FLOOR = auto()
    CLEARED_BY_HAND = auto()
    DISMISSED_BY_HAND = auto()
    FORGOTTEN = auto()  # its frame is lost, `max_cells` is full, or a copy lapses

    @property
    def rests_on_the_pose(self) -> bool:
        """Whether a wrong pose would make it untrue."""
        return self in (Reason.SEEN_GONE, Reason.CLEANED)


ENDINGS: dict[Reason, Change] = {
    Reason.SEEN_GONE: {"event": "cleared"},
    Reason.CLEANED: {"event": "cleared", "by_robot": True},
    Reason.NEVER_ON_THE_FLOOR: {"event": "dismissed"},
    Reason.CLEARED_BY_HAND: {"event": "cleared", "by_hand": True},
    Reason.DISMISSED_BY_HAND: {"event": "dismissed", "by_hand": True},
    Reason.FORGOTTEN: {"event": "expired"},
}


class Reports:
    """Times are stamps of the node's clock, and `now` is the newest."""

    def __init__(self) -> None:
        self.now = 0
        self.store = new_key()  # ids are unique within it
        self._waiting: dict[int, int] = {}  # reports that are not open yet, and since when
        self._endings: dict[int, tuple[int, Change]] = {}  # each with its stamp
        self._classes: dict[int, tuple[int, str]] = {}  # when a class changed, and from what
        self._gone: list[tuple[Site, Hazard, Reason]] = []  # spills that ended after they expired
        self._booted_at: int | None = None  # on the wall clock
        self._newest: deque[Change] = deque(maxlen=RESENT)
        self._unsent: list[Change] = []

    def saved(self) -> dict[str, Any]:
        """Returns what `resume` takes, as JSON can hold it."""
        return {
            "store": self.store,
            "newest": list(self._newest),
            "waiting": list(self._waiting.items()),
            "endings": list(self._endings.values()),
            "classes": list(self._classes.items()),
        }

    def resume(self, saved: dict[str, Any], sites: list[Site]) -> None:
        """Takes what `saved` gave. With a new store, every report opens anew."""
        self.store = saved.get("store", self.store)
        self._waiting = dict(saved.get("waiting", ()))
        self._classes = dict(saved.get("classes", ()))
        for hazard in (hazard for site in sites for hazard in site.active):
            is_format_1 = "waiting" not in saved  # which kept no report that was waiting
            if is_format_1 and not (hazard.reports or hazard.was_expired):
                self.begin(hazard, hazard.id)
            if "store" not in saved:
                self._waiting |= dict.fromkeys(hazard.reports, 0)
        self._endings = {
            change["id"]: (since, change) for since, change in saved.get("endings", ())
        }
        for change in saved.get("newest", ()):
            self._send(change)

    def follow_wall_clock(self) -> None:
        """Tells the report node when the clock has been set, as NTP does after a boot."""
        booted_at = self.now - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        step = 0 if self._booted_at is None else booted_at - self._booted_at
        self._booted_at = booted_at
        if abs(step) >= MIN_CLOCK_STEP:
            self._waiting = {n: since and since + step for n, since in self._waiting.items()}
            self._unsent.append({"event": "clock", "stamp": self.now, "step": round(step / SECOND)})

    def begin(self, hazard: Hazard, number: int) -> None:
        hazard.reports = (number,)
        self._waiting[number] = self.now

    def note_class(self, classes_before: dict[int, str], class_name: str) -> None:
        """Takes what these reports' classes were before a look, and the one that they have now."""
        for number, before in classes_before.items():
            if before != class_name and number not in self._waiting:
                self._classes.setdefault(number, (self.now, before))

    def release(self, site: Site, hazard: Hazard, reason: Reason) -> None:
        """Takes the hazard's reports from it. Those that have no other holder then end."""
        for number in hazard.reports:
            change = self._describe(number, site, hazard, self.now) | ENDINGS[reason]
            self._endings[number] = self.now, change
        is_expired_spill = hazard.was_expired and hazard.layer == "liquid"
        if is_expired_spill and reason is not Reason.FORGOTTEN:
            self._gone.append((site, hazard, reason))
        hazard.reports = ()

    def open_now(self, site: Site, hazard: Hazard) -> None:
        for number in self._waiting.keys() & hazard.reports:
            self._open(site, number, _holders(site, number))

    def undo_dismissal(self, site: Site, hazard: Hazard) -> None:
        change = self._describe(hazard.id, site, hazard, self.now)
        self._send(change | {"event": "undone", "by_hand": True})

    def update(self, sites: list[Site], wait: int, is_fading: Callable[[Hazard], bool]) -> None:
        """Ends the reports that are due, and opens those that have lasted `wait` and not faded."""
        may_return = {n for site in sites for each in site.erased.values() for n in each.reports}
        held_back = {
            number
            for number, (since, _) in self._endings.items()
            if number in may_return and abs(self.now - since) < PROVISIONAL_WAIT
        }
        if ending := self._endings.keys() - held_back:
            self._end(sites, ending)
        for number, since in list(self._waiting.items()):
            if abs(self.now - since) >= wait:
                for site in sites:
                    holders = _holders(site, number)
                    if not all(map(is_fading, holders)):
                        self._open(site, number, holders)
        self._send_new_classes(sites, wait)
        self._send_gone()

    def take(self, sites: list[Site]) -> list[Change]:
        """Returns the unsent changes, after the floor plan of each site that they name."""
        taken = self._unsent
        self._unsent = []
        named = {change.get("site") for change in taken}
        plans = [
            {
                "event": "map",
                "site": site.info.name,
                "origin": site.plan.origin,
                "pixel_size": site.plan.pixel_size,
                "png": b64encode(site.plan.png).decode(),
            }
            for site in sites
            if site.plan and site.info.name in named
        ]
        return plans + taken

    def _end(self, sites: list[Site], numbers: set[int]) -> None:
        hazards = [hazard for site in sites for hazard in site.hazards.values()]
        held = {number for hazard in hazards for number in hazard.reports}
        for number in sorted(numbers):
            _, change = self._endings.pop(number)
            if number not in held and self._waiting.pop(number, None) is None:
                self._send(change)
        for site in sites:
            _take_off_erased(site, numbers - held)

    def _send_new_classes(self, sites: list[Site], wait: int) -> None:
        """Tells of each change of class that has lasted for `wait`, and so of no flicker."""
        due = {n for n, (since, _) in self._classes.items() if abs(self.now - since) >= wait}
        before = {number: self._classes.pop(number)[1] for number in due}
        if not due:
            return
        for site in sites:
            for hazard in site.hazards.values():
                for number in due.intersection(hazard.reports):
                    if hazard.class_name != before.pop(number, hazard.class_name):
                        change = self._describe(number, site, hazard, self.now)
                        self._send(change | {"event": "changed"})

    def _send_gone(self) -> None:
        """Tells of each expired spill of which nothing is left. Its report ended long ago."""
        for site, hazard, reason in self._gone:
            remains = _beside(site, hazard)
            if all(other.state is State.DISMISSED for other in remains):
                change = self._describe(hazard.id, site, hazard, self.now) | ENDINGS[reason]
                self._send(change | {"event": "gone"})
        self._gone = []

    def _open(self, site: Site, number: int, holders: list[Hazard]) -> None:
        """Opens a waiting report, or joins it to an open one in or beside it."""
        if not holders or number not in self._waiting:
            return
        beside = (n for holder in holders for n in self._open_beside(site, holder))
        joined = min(beside, default=None)
        since = self._waiting.pop(number)
        if joined is None:
            newest = max(holders, key=lambda hazard: hazard.odometer)
            change = self._describe(number, site, newest, since or self.now)
            self._send(change | {"event": "appeared"})
            return
        self._endings.pop(number, None)
        _take_off_erased(site, {number}, joined)
        for hazard in holders:
            hazard.reports = tuple(sorted({*hazard.reports, joined} - {number}))
            site.put(hazard)

    def _open_beside(self, site: Site, hazard: Hazard) -> list[int]:
        """Returns the open reports of the hazard itself, or else of its neighbours."""
        if own := [number for number in hazard.reports if number not in self._waiting]:
            return own
        beside = (number for other in _beside(site, hazard) for number in other.reports)
        return [number for number in beside if number not in self._waiting]

    def _describe(self, number: int, site: Site, hazard: Hazard, stamp: int) -> Change:
        """Returns a change's fields, but for its event."""
        when = datetime.fromtimestamp(stamp / SECOND, timezone.utc)
        return {
            "id": number,
            "layer": hazard.layer,
            "time": when.isoformat(timespec="milliseconds"),
            "site": site.info.name,
            "frame": site.info.frame,
            "centre": move_xy(site.frame_from_anchor, hazard.shape.centre).round(3).tolist(),
            "area": max(hazard.largest_area, hazard.shape.area),
            "class_name": hazard.class_name,
            "by_hand": False,
            "by_robot": False,
            "store": self.store,
        }

    def _send(self, change: Change) -> None:
        self._newest.append(change)
        self._unsent.append(change)


def _holders(site: Site, number: int) -> list[Hazard]:
    return [hazard for hazard in site.hazards.values() if number in hazard.reports]


def _beside(site: Site, hazard: Hazard) -> list[Hazard]:
    """Returns the hazards of its layer that are near enough to be one report with it."""
    shape = hazard.shape
    within = ONE_REPORT_WITHIN_M + shape.resolution + PLACING_ERROR * hazard.cells.ranges.min()
    radius = np.hypot(*np.ptp(shape.points, axis=0))
    return [
        other
        for other in site.near(shape.centre, radius + within, hazard.layer)
        if KDTree(_likely_places(other)).query(shape.points)[0].min() <= within
    ]


def _likely_places(hazard: Hazard) -> Array:
    """Returns 3 N x 2 points: its cells, and each as much nearer and farther as it may lie."""
    error = PLACING_ERROR * hazard.cells.sight
    return np.vstack([hazard.shape.points + sign * error for sign in (-1, 0, 1)])


def _take_off_erased(site: Site, numbers: set[int], *instead: int) -> None:
    """Takes these reports from erased hazards, so that none comes back with a dead one."""
    for key, hazard in site.erased.items():
        if numbers.intersection(hazard.reports):
            reports = tuple(sorted({*hazard.reports, *instead} - numbers))
            site.erased[key] = replace(hazard, reports=reports)
