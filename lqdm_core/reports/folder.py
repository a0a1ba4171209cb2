"""What a reports folder holds beside its log, and how one or several are read."""

import base64
import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from pydantic import AwareDatetime, BaseModel, FiniteFloat, PositiveFloat

from lqdm_core.errors import LqdmError
from lqdm_core.reports.events import FILE_NAME, Event, Key, read_events

PHOTOS = "photos"
DISMISSED = "dismissed"
UNDECIDED = ".undecided"  # the plain pictures of open spills, in case they are dismissed
SITES = "sites"
HEARTBEAT = "robot.json"
UNNAMED_SITE = re.compile("map-[0-9a-f]{8}")  # as the map names a site by its static map


class Heartbeat(BaseModel):
    """When the robot was last running. A quiet log cannot tell a dry floor from a dead robot."""

    robot: str
    time: AwareDatetime


class Plan(NamedTuple):
    """A site's static map. Row 0 of the picture is at the origin."""

    origin: tuple[float, float]
    pixel_size: float
    png: bytes


class _PlanFile(BaseModel):
    site: str
    origin: tuple[FiniteFloat, FiniteFloat]
    pixel_size: PositiveFloat
    png: str


def picture_name(folder: str, key: Key) -> str:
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
            path = (self.folder / (event.photo or picture_name(PHOTOS, event.key))).resolve()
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
    """What was logged before a site had its name gets that of the one site with the same map."""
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
