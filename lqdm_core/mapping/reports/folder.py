"""A reports folder: its log, what lies beside that, and how one folder or several are read."""

import base64
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    PositiveFloat,
    ValidationError,
)

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import atomic_path
from lqdm_core.common.validation import explain

FILE_NAME = "events.jsonl"
FORMAT_VERSION = 1
ENDINGS = ("cleared", "expired", "dismissed")
Key = tuple[str, int | str]
Identity = tuple[Key, str, datetime | None]

# Beside the log.
PHOTOS = "photos"
DISMISSED = "dismissed"
UNDECIDED = ".undecided"  # the plain images of open spills, in case they are dismissed
SITES = "sites"
HEARTBEAT = "robot.json"
UNNAMED_SITE = re.compile("map-[0-9a-f]{8}")  # as the map names a site by its static map


class Event(BaseModel):
    """A line of events.jsonl: a hazard has appeared, changed its class, or ended."""

    model_config = ConfigDict(allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    event: Literal["appeared", "changed", "cleared", "expired", "dismissed", "gone"]
    id: int | str
    layer: str
    time: AwareDatetime
    site: str
    frame: str
    centre: tuple[float, float]
    area: float = Field(ge=0)
    photo: str | None = None
    class_name: str = ""
    by_hand: bool = False
    by_robot: bool = False
    store: str = ""  # ids start again with a new saved map
    robot: str = ""
    clock_step: int = 0  # seconds that were added to `time` when the clock was set

    @property
    def key(self) -> Key:
        """Returns what all events of one report share."""
        return self.store or self.site, self.id

    @property
    def identity(self) -> Identity:
        """Returns what an event shares with itself sent again. A report appears and ends once."""
        if self.event in ("changed", "gone"):
            return self.key, self.event, self.time - timedelta(seconds=self.clock_step)
        return self.key, "ended" if self.event in ENDINGS else self.event, None

    @property
    def line(self) -> str:
        time = self.time.isoformat(timespec="milliseconds")  # Python 3.10 cannot read pydantic's Z
        return json.dumps(self.model_dump() | {"time": time})


def read_events(path: Path) -> tuple[list[Event], list[str]]:
    """Returns the events, and what is wrong with any other line. A power cut may tear the last."""
    events = []
    problems = []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").split("\n"), 1):
        try:
            events += [Event.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            problems.append(f"{path}, line {number}: {explain(error)}")
    if (newest := max((event.format_version for event in events), default=1)) > FORMAT_VERSION:
        raise LqdmError(f"{path} is of format {newest}, which a newer release writes")
    return events, problems


class EventLog:
    """It takes each event once, however often it is sent, and stays under `max_bytes`."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self._unwritten = b""
        self.open: dict[Key, Event] = {}  # the newest event of each open report
        self._known: set[Identity] = set()
        self._of_this_run: set[Identity] = set()
        for event in self.read():
            self._recall(event)

    def read(self) -> list[Event]:
        """Returns the events that are on the disk."""
        with suppress(OSError):  # the first write will report it
            return read_events(self._path)[0]
        return []

    def is_news(self, event: Event) -> bool:
        return event.identity not in self._known

    def add(self, event: Event) -> None:
        self._recall(event)
        self._of_this_run.add(event.identity)
        self._unwritten = (self._unwritten + f"{event.line}\n".encode())[-self._max_bytes :]

    def write(self) -> bool:
        """Returns whether there was anything to write. After a failure it is all still there."""
        if not self._unwritten:
            return False
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            is_torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            try:
                rest = b"\n" * bool(is_torn) + self._unwritten
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise
            self._unwritten = b""
            size = file.tell()
        if size > self._max_bytes:
            self._drop_oldest()
        return True

    def step_clock(self, seconds: int) -> None:
        """Moves this run's events by `seconds`: the clock was set, so they were that far out."""
        if not self._of_this_run:
            return
        self.write()
        events = read_events(self._path)[0]
        for event in events:
            if event.identity in self._of_this_run:
                event.time += timedelta(seconds=seconds)
                event.clock_step += seconds
        self._rewrite(events)

    def _recall(self, event: Event) -> None:
        self._known.add(event.identity)
        if (event.key, "ended", None) in self._known:
            self.open.pop(event.key, None)
        elif event.event != "gone":
            self.open[event.key] = event

    def _drop_oldest(self) -> None:
        """Drops half of the log: whole reports, and those that are open last."""
        events = read_events(self._path)[0]
        last_line = {event.key: number for number, event in enumerate(events)}
        keys = sorted(last_line, key=lambda key: (key in self.open, last_line[key]))
        staying = set(keys[len(keys) // 2 :])
        self._rewrite([event for event in events if event.key in staying])
        self._known = {known for known in self._known if known[0] in staying}
        self._of_this_run &= self._known
        self.open = {key: event for key, event in self.open.items() if key in staying}

    def _rewrite(self, events: list[Event]) -> None:
        with atomic_path(self._path, self._path.with_name(".partial")) as scratch:
            scratch.write_text("".join(f"{event.line}\n" for event in events))


class Heartbeat(BaseModel):
    """When the robot was last running. A quiet log cannot tell a dry floor from a dead robot."""

    robot: str
    time: AwareDatetime


class Plan(NamedTuple):
    """A site's static map. Row 0 of the image is at the origin."""

    origin: tuple[float, float]
    pixel_size: float
    png: bytes


class _PlanFile(BaseModel):
    site: str
    origin: tuple[FiniteFloat, FiniteFloat]
    pixel_size: PositiveFloat
    png: str


def image_name(folder: str, key: Key) -> str:
    return f"{folder}/{quote(f'{key[0]}-{key[1]}', safe='')}.jpg"


def plan_name(site: str) -> str:
    return f"{SITES}/{quote(site, safe='')}.json"


@dataclass(eq=False)
class Robot:
    """One reports folder."""

    folder: Path
    events: list[Event] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # the lines that could not be read
    name: str = ""
    last_heard: datetime | None = None
    plans: dict[str, Plan] = field(default_factory=dict)  # by site

    def photo(self, event: Event) -> Path | None:
        """Returns the event's photo, which is only ever a file within the folder."""
        with suppress(OSError, ValueError):
            path = (self.folder / (event.photo or image_name(PHOTOS, event.key))).resolve()
            if path.is_relative_to(self.folder.resolve()) and path.is_file():
                return path
        return None


def read_fleet(sources: Sequence[Path]) -> list[Robot]:
    """Returns a robot for each source, which is a log, its folder, or the folder above."""
    logs = {log.resolve(): log for log in map(_find_log, sources)}
    robots = [_read_robot(log) for log in logs.values()]
    shared_parts = set.intersection(*(set(log.parts) for log in logs))
    namesakes = Counter(robot.name for robot in robots)
    for robot, log in zip(robots, logs, strict=True):
        own_path = "/".join(part for part in log.parts if part not in shared_parts)
        if not robot.name:
            robot.name = own_path
        elif namesakes[robot.name] > 1:
            robot.name += f" ({own_path})"
    _name_sites(robots)
    return robots


def _find_log(source: Path) -> Path:
    for path in (source, source / FILE_NAME, source / "reports" / FILE_NAME):
        if path.is_file():
            return path
    raise LqdmError(f"{source} has no {FILE_NAME}: give the report node's or a replay's folder")


def _read_robot(log: Path) -> Robot:
    events, problems = read_events(log)
    if problems and not events:
        raise LqdmError(f"no event could be read: {problems[0]}")
    robot = Robot(log.parent, events, problems)
    words: list[Event | Heartbeat] = [*events]
    with suppress(OSError, ValueError):  # replays and earlier releases write none
        words.append(Heartbeat.model_validate(_read_json(robot.folder / HEARTBEAT)))
    robot.name = words[-1].robot if words else ""
    robot.last_heard = max((word.time for word in words), default=None)
    for path in sorted(robot.folder.glob(f"{SITES}/*.json")):
        with suppress(OSError, ValueError):  # its pins are then drawn on a blank floor
            plan = _PlanFile.model_validate(_read_json(path))
            robot.plans[plan.site] = Plan(plan.origin, plan.pixel_size, base64.b64decode(plan.png))
    return robot


def _read_json(path: Path) -> object:
    return json.loads(path.read_bytes())


def _name_sites(robots: list[Robot]) -> None:
    """Gives what was logged before a site had its name that of the one site with the same map."""
    plans = [item for robot in robots for item in robot.plans.items()]
    names = defaultdict(set)
    for site, plan in plans:
        if not UNNAMED_SITE.fullmatch(site):
            names[plan].add(site)
    renamed = {site: min(names[plan]) for site, plan in plans if len(names[plan]) == 1}
    for robot in robots:
        for event in robot.events:
            if event.site in renamed:
                event.site = renamed[event.site]
