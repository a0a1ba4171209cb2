"""From reports to spills, as people count them. The page, the table and the alerts all use it.

The reports of one place, from lap after lap and from any robot, are one patch. The patches of one
splash are one spill. A pane goes the same way, and is always one patch.
"""

import heapq
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum
from itertools import product
from pathlib import Path
from typing import NamedTuple

from lqdm_core.mapping.hazards.site import NO_MAP
from lqdm_core.mapping.reports.folder import ENDINGS, Event, Key, Robot

PLACING_ERROR_M = 0.5  # between two laps or two robots: twice the demo's bound for one
MAX_RADIUS_M = 1.5  # a larger pool is no likelier to be the one that was seen that far off
MAX_UNSEEN = timedelta(days=3)  # a weekend. After that, a spill in the same place is a new one
SPLASH_M = 1.5  # between the centres of its patches
SPLASH_SEEN_WITHIN = timedelta(minutes=1)  # one drive past it
CELL_M = PLACING_ERROR_M + MAX_RADIUS_M  # so a search needs only the cells around
FIRST_REAL_YEAR = 2000  # a simulated clock, or one that was never set, starts in 1970
UNSURE = "liquid"
LETTERS = "BCDFGHJKLMNPRSTVWXZ"  # with no vowel, they spell no word and look like no digit
MAX_ID_DIGITS = 6


class State(Enum):
    """Where robots disagree, the first of these holds."""

    CLEANED_BY_ROBOT = "cleaned by robot"
    CLEARED = "cleared"
    GONE = "gone"  # after it had expired
    OPEN = "open"
    CLEARED_BY_HAND = "cleared by hand"
    DISMISSED = "dismissed"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"


PRECEDENCE = {state: rank for rank, state in enumerate(State)}
MAY_BE_THERE = (State.OPEN, State.EXPIRED)


class Site(NamedTuple):
    """Robots share a site by its name, unless its coordinates are one robot's own."""

    name: str
    owner: Robot | None = None
    frame: str = ""  # the owner's


class Entry(NamedTuple):
    robot: Robot
    event: Event

    @property
    def site(self) -> Site:
        event = self.event
        is_own = event.site == NO_MAP or "odom" in event.frame
        return Site(event.site, self.robot, event.frame) if is_own else Site(event.site)

    @property
    def state(self) -> State:
        event = self.event
        if event.event in ("appeared", "changed"):
            return State.OPEN
        if event.event == "expired":
            return State.EXPIRED
        if event.event == "dismissed":
            return State.DISMISSED if event.by_hand else State.WITHDRAWN
        if event.by_hand:
            return State.CLEARED_BY_HAND
        if event.by_robot:
            return State.CLEANED_BY_ROBOT
        return State.GONE if event.event == "gone" else State.CLEARED

    @property
    def number(self) -> str:
        """Returns the report's id after two letters for its store, since every robot has a 1."""
        store, report_id = self.event.key
        first, second = divmod(zlib.crc32(store.encode()) % len(LETTERS) ** 2, len(LETTERS))
        return LETTERS[first] + LETTERS[second] + str(report_id)[-MAX_ID_DIGITS:]


@dataclass(eq=False)
class Patch:
    spill: "Spill"
    entries: list[Entry] = field(default_factory=list)
    newest: dict[tuple[Robot, str], Entry] = field(default_factory=dict)  # by robot and store
    state: State = State.OPEN

    @property
    def last(self) -> Event:
        return self.entries[-1].event

    @property
    def area(self) -> float:
        return max(entry.event.area for entry in self.entries)

    @property
    def class_name(self) -> str:
        """Returns the newest. A robot that is unsure does not overrule another."""
        names = [entry.event.class_name for entry in self.newest.values()]
        return next((name for name in reversed(names) if name not in ("", UNSURE)), names[-1])

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.newest.pop((entry.robot, entry.event.store), None)
        self.newest[entry.robot, entry.event.store] = entry
        self.state = min((each.state for each in self.newest.values()), key=PRECEDENCE.__getitem__)

    def distance_to(self, event: Event) -> float:
        return math.dist(self.last.centre, event.centre)

    def covers(self, event: Event) -> bool:
        """Returns whether the event is in its place, within the error of placing."""
        radius = math.sqrt(max(self.last.area, event.area) / math.pi)
        return self.distance_to(event) < PLACING_ERROR_M + min(radius, MAX_RADIUS_M)


@dataclass(eq=False)
class Spill:
    number: str  # that of its first report
    first: Entry
    patches: list[Patch] = field(default_factory=list)
    state: State = State.OPEN
    # The patches that may be there, or all real ones once it has ended. The first gives its state.
    current: list[Patch] = field(default_factory=list)

    @property
    def is_liquid(self) -> bool:
        return self.first.event.layer == "liquid"

    @property
    def last(self) -> Event:
        """Returns the event that says where it is, and since when it has had its state."""
        return self.current[0].last

    @property
    def site(self) -> Site:
        return self.current[0].entries[-1].site

    @property
    def since(self) -> datetime:
        return self.first.event.time

    @property
    def area(self) -> float:
        return sum(patch.area for patch in self.current)

    @property
    def classes(self) -> list[str]:
        return sorted({patch.class_name for patch in self.current})

    @property
    def entries(self) -> list[Entry]:
        return [entry for patch in self.patches for entry in patch.entries]

    @property
    def robots(self) -> list[str]:
        names = (entry.event.robot or entry.robot.name for entry in self.entries)
        return [name for name in dict.fromkeys(names) if name]

    @property
    def other_numbers(self) -> list[str]:
        """Returns the numbers that it has in the alerts of the other robots that saw it."""
        numbers = {entry.robot: entry.number for entry in reversed(self.entries)}
        return [number for robot, number in numbers.items() if robot is not self.first.robot]

    @property
    def photo(self) -> Path | None:
        """Returns the newest that is still kept, of a patch that is left if there is one."""
        entries = (e for patch in self.current + self.patches for e in reversed(patch.entries))
        return next(filter(None, (entry.robot.photo(entry.event) for entry in entries)), None)

    @property
    def seconds_to_clean_up(self) -> float | None:
        """Returns the time from its first sighting until a robot saw clean floor there."""
        is_watched = self.first.event.event == "appeared" and self.last.event == "cleared"
        is_cleaned = self.state in (State.CLEARED, State.CLEANED_BY_ROBOT)
        is_one_clock = is_real(self.since) == is_real(self.last.time)
        seconds = (self.last.time - self.since).total_seconds()
        is_timed = self.is_liquid and is_watched and is_cleaned and is_one_clock and seconds >= 0
        return seconds if is_timed else None

    def update(self) -> None:
        """Sets the state: open while any patch is, and then that of the last real patch to go."""
        left = [patch for state in MAY_BE_THERE for patch in self.patches if patch.state is state]
        real = [patch for patch in self.patches if patch.state is not State.WITHDRAWN]
        self.current = left or sorted(real or self.patches, key=lambda p: p.last.time, reverse=True)
        self.state = self.current[0].state


def is_real(time: datetime) -> bool:
    """Returns whether the clock that gave this time had been set."""
    return time.year >= FIRST_REAL_YEAR


class SpillTracker:
    """Takes events in the order in which they happened, and keeps only what may be there."""

    def __init__(self) -> None:
        self._open: dict[tuple[Robot, Key], Patch] = {}
        self._cells: dict[tuple[Site, str, int, int], list[Patch]] = defaultdict(list)
        self._numbers: set[str] = set()

    def add(self, entry: Entry) -> Spill | None:
        """Returns the spill that the event has changed, if any."""
        event = entry.event
        key = entry.robot, event.key
        if event.event == "gone":
            patch = self.expired_patch(entry)
        else:
            patch = self._open.get(key)
            is_seen_again = patch and patch.state not in MAY_BE_THERE and event.event == "changed"
            if not patch or is_seen_again:
                patch = self._known_patch(entry) or self._new_patch(entry)
            self._open[key] = patch
        if event.event in ENDINGS:
            del self._open[key]
        if not patch or patch.state not in MAY_BE_THERE:  # another robot has seen it gone
            return None
        if patch.entries:
            self._cells[_cell(patch.entries[-1])].remove(patch)
        patch.add(entry)
        if patch.state in MAY_BE_THERE:
            self._cells[_cell(entry)].append(patch)
        patch.spill.update()
        return patch.spill

    def _near(self, entry: Entry) -> list[Patch]:
        """Returns the patches in the cells around that may be there, the nearest first."""
        site, layer, x, y = _cell(entry)
        cells = product([site], [layer], (x - 1, x, x + 1), (y - 1, y, y + 1))
        patches = [patch for cell in cells for patch in self._cells.get(cell, ())]
        return sorted(patches, key=lambda patch: patch.distance_to(entry.event))

    def expired_patch(self, entry: Entry) -> Patch | None:
        """Returns the patch that a `gone` event is about."""
        for patch in self._near(entry):
            has_expired = any(each.state is State.EXPIRED for each in patch.newest.values())
            had_this_id = any(each.event.key == entry.event.key for each in patch.entries)
            is_earlier = patch.last.time <= entry.event.time  # the event may be one sent again
            if has_expired and is_earlier and (had_this_id or patch.covers(entry.event)):
                return patch
        return None

    def _known_patch(self, entry: Entry) -> Patch | None:
        """Returns the patch that another robot has open there, or that expired there lately."""
        for patch in self._near(entry):
            own = patch.newest.get((entry.robot, entry.event.store))
            is_told_apart = own and own.state is State.OPEN  # by the robot's own map
            is_lapsed = (
                patch.state is State.EXPIRED and entry.event.time - patch.last.time > MAX_UNSEEN
            )
            if patch.covers(entry.event) and not is_told_apart and not is_lapsed:
                return patch
        return None

    def _new_patch(self, entry: Entry) -> Patch:
        splashes = (patch.spill for patch in self._near(entry) if _is_splash(patch, entry.event))
        spill = next(splashes, None) or Spill(self._new_number(entry), entry)
        patch = Patch(spill)
        spill.patches.append(patch)
        return patch

    def _new_number(self, entry: Entry) -> str:
        """Returns an unused number. Where two stores have the same letters, it gets a tail."""
        number = entry.number
        count = 1
        while number in self._numbers:
            count += 1
            number = f"{entry.number}.{count}"
        self._numbers.add(number)
        return number


def _cell(entry: Entry) -> tuple[Site, str, int, int]:
    x, y = entry.event.centre
    return entry.site, entry.event.layer, int(x // CELL_M), int(y // CELL_M)


def _is_splash(patch: Patch, event: Event) -> bool:
    """Returns whether the event is another patch of the same spill."""
    is_simultaneous = abs(event.time - patch.spill.since) < SPLASH_SEEN_WITHIN
    if not (is_simultaneous and patch.spill.is_liquid and patch.distance_to(event) < SPLASH_M):
        return False
    return len({patch.class_name, event.class_name} - {"", UNSURE}) <= 1


def fold(robots: Iterable[Robot], tracker: SpillTracker | None = None) -> list[Spill]:
    """Returns the spills and panes in the robots' logs, in the order of their first sighting."""
    tracker = tracker or SpillTracker()
    logs = [log for robot in robots for log in _by_store(robot)]
    entries = heapq.merge(*logs, key=lambda entry: entry.event.time)
    return list(dict.fromkeys(filter(None, map(tracker.add, entries))))


def _by_store(robot: Robot) -> Iterator[list[Entry]]:
    """Yields each store's events in the log's order, which holds though the clock went back."""
    logs = defaultdict(list)
    for event in robot.events:
        logs[event.store].append(Entry(robot, event))
    yield from logs.values()
