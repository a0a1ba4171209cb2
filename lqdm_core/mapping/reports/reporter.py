"""Keeps the reports folder and sends alerts: all of the report node but ROS. Replay runs it too."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import writer_into
from lqdm_core.common.validation import Strict
from lqdm_core.mapping.reports.alerts import Alerts
from lqdm_core.mapping.reports.folder import (
    DISMISSED,
    ENDINGS,
    FILE_NAME,
    HEARTBEAT,
    PHOTOS,
    SITES,
    UNDECIDED,
    Event,
    EventLog,
    Heartbeat,
    Key,
    Robot,
    image_name,
    plan_name,
)
from lqdm_core.mapping.reports.photos import (
    MAX_SIDE,
    Photos,
    RecentFrames,
    saved_score,
    take_photos,
)
from lqdm_core.mapping.reports.spills import Entry, Spill, SpillTracker, fold

LOG_SHARE = 0.1  # of the folder's size
BETTER_BY = 1.1  # a view must be, to replace the photo
MAX_WAITING = 32
DAY_S = 86400


class ReportSettings(Strict):
    cameras: list[str] = Field([], description="As the hazard node's; each has NAME/image")
    photos: bool = Field(True, description="False takes no image, and subscribes to no camera")
    max_megabytes: float = Field(200.0, ge=2, le=1e5, description="Of the reports folder")
    max_photo_days: float = Field(0.0, ge=0, le=1e5, description="Older photos go; 0 is no limit")
    robot: str = Field("", description="Its name in events; by default its namespace or host")
    notify: str = Field("", description="The path of an Apprise configuration file, for alerts")


class KeptFile(NamedTuple):
    size: int
    written: float  # on the computer's clock


class Reporter:
    """A failed write loses a photo at most, and raises nothing: `problem` tells of it."""

    def __init__(self, folder: Path, settings: ReportSettings | None = None) -> None:
        self.folder = folder
        self.problem = ""
        self.frames: dict[str, RecentFrames] = defaultdict(RecentFrames)  # by camera
        self._settings = settings or ReportSettings()
        self._max_bytes = self._settings.max_megabytes * 1e6
        self._log = EventLog(folder / FILE_NAME, int(LOG_SHARE * self._max_bytes))
        self._waiting: dict[Key, Photos] = {}  # of hazards that are not reported yet
        self._store = ""
        self._clock_steps: set[int] = set()  # the stamps of those that were taken
        self._files: dict[str, KeptFile] = {}  # the photos and floor plans, the oldest first
        with self._writing():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / FILE_NAME).touch()
            subfolders = (PHOTOS, DISMISSED, UNDECIDED, SITES)
            found = [path for name in subfolders for path in folder.glob(f"{name}/*")]
            for path in sorted(found, key=lambda path: path.stat().st_mtime):
                kept = KeptFile(path.stat().st_size, path.stat().st_mtime)
                self._files[path.relative_to(folder).as_posix()] = kept
        self._robot = Robot(folder, name=self._settings.robot)
        self._alerts: Alerts | None = None
        self._why_no_alerts = ""
        history = self._read_spills()
        if self._settings.notify:
            try:
                self._alerts = Alerts(self._settings.notify, folder, history)
            except LqdmError as error:  # which must not cost the reports too
                self._why_no_alerts = f"no alerts are sent: {error}"

    @property
    def open_reports(self) -> int:
        return len(self._log.open)

    @property
    def alert_problem(self) -> str:
        return self._alerts.problem if self._alerts else self._why_no_alerts

    def add_views(self, views: list[dict[str, Any]]) -> None:
        for view in views:
            key = view["store"], view["id"]
            waiting = self._waiting.get(key)
            frame = self.frames[view["camera"]].at(view["stamp"])
            best = waiting.score if waiting else saved_score(self.folder / image_name(PHOTOS, key))
            if not frame or view["score"] <= BETTER_BY * best:
                continue
            with suppress(LqdmError):  # the segmentation node names what is wrong with a frame
                rgb = frame.decode(MAX_SIDE).rgb
                self._waiting.pop(key, None)
                self._waiting[key] = take_photos(
                    rgb, np.array(view["outline"]), view["turns"], view["score"]
                )
            if key in self._log.open:
                self._save_photos(self._log.open[key])
        self._waiting = dict(list(self._waiting.items())[-MAX_WAITING:])

    def add_changes(self, changes: list[dict[str, Any]]) -> list[str]:
        """Returns the lines that they add to the log."""
        events: list[Event] = []
        for change in changes:
            if change["event"] == "map":
                self._put(plan_name(change["site"]), json.dumps(change).encode())
            elif change["event"] == "undone":
                self._delete(image_name(DISMISSED, (change["store"], change["id"])))
            elif change["event"] == "clock":
                self._step_clock(change["stamp"], change["step"])
            elif self._is_news(event := Event.model_validate(change)):
                events += [self._add(news) for news in (*self._orphans(event), event)]
        self.flush()
        return [event.line for event in events]

    def flush(self) -> None:
        with self._writing():
            if self._log.write():
                self.problem = ""

    def send_alerts(self) -> None:
        """Starts the next message to each destination, and waits for none."""
        if self._alerts:
            with self._writing():
                self._alerts.send()

    def note_running(self, now: datetime) -> None:
        heartbeat = Heartbeat(robot=self._robot.name, time=now)
        with self._writing():
            writer_into(self.folder)(HEARTBEAT, heartbeat.model_dump_json().encode())

    def delete_old_photos(self) -> None:
        """Deletes old photos, even of open spills: the limit is a promise to the people in them."""
        if days := self._settings.max_photo_days:
            oldest = time.time() - days * DAY_S
            for name, kept in list(self._files.items()):
                if kept.written < oldest and not name.startswith(SITES):
                    self._delete(name)

    def close(self) -> None:
        self.flush()
        if self._alerts:
            with self._writing():
                self._alerts.close()

    def _read_spills(self) -> list[Spill]:
        """Returns the log's spills, and follows them from here on."""
        self._tracker = SpillTracker()
        self._robot.events = self._log.read()
        spills = fold([self._robot], self._tracker)
        self._robot.events = []
        return spills

    def _step_clock(self, stamp: int, seconds: int) -> None:
        if stamp in self._clock_steps:
            return
        self._clock_steps.add(stamp)
        with self._writing():
            self._log.step_clock(seconds)
            history = self._read_spills()
            if self._alerts:
                self._alerts.renew(history)

    def _is_news(self, event: Event) -> bool:
        """Returns whether to log the event.

        The map also says `gone` of its copies of a spill, which were never reported.
        """
        if event.event == "gone" and not self._tracker.expired_patch(Entry(self._robot, event)):
            return False
        return self._log.is_news(event)

    def _orphans(self, news: Event) -> list[Event]:
        """Returns endings for an earlier store's open reports, which a fresh map will never end."""
        if news.store == self._store:
            return []
        self._store = news.store
        ending = {"event": "expired", "time": news.time, "clock_step": 0}
        orphans = [event for event in self._log.open.values() if event.store != news.store]
        return [event.model_copy(update=ending) for event in orphans]

    def _add(self, event: Event) -> Event:
        self._save_photos(event)
        photo = image_name(PHOTOS, event.key)
        plain = image_name(UNDECIDED, event.key)
        if event.event == "dismissed" and event.by_hand and plain in self._files:
            self._move(plain, image_name(DISMISSED, event.key))
        if event.event in (*ENDINGS, "gone"):
            self._delete(plain)
        own = {"photo": photo if photo in self._files else None, "robot": self._robot.name}
        event = event.model_copy(update=own)
        self._log.add(event)
        spill = self._tracker.add(Entry(self._robot, event))
        if self._alerts and spill:
            self._alerts.add(spill)
        return event

    def _save_photos(self, event: Event) -> None:
        if photos := self._waiting.pop(event.key, None):
            self._put(image_name(PHOTOS, event.key), photos.outlined)
            if event.layer == "liquid":
                self._put(image_name(UNDECIDED, event.key), photos.plain)

    def _put(self, name: str, content: bytes) -> None:
        used = sum(kept.size for kept in self._files.values())
        room = (1 - LOG_SHARE) * self._max_bytes - len(content) - used
        if room < 0:
            # The oldest go first, and those of open reports last.
            current = {image_name(PHOTOS, key) for key in self._log.open}
            for old in sorted(self._files, key=lambda n: n in current or n.startswith(SITES)):
                if room < 0:
                    room += self._delete(old)
        with self._writing():
            writer_into(self.folder)(name, content)
            self._files.pop(name, None)
            self._files[name] = KeptFile(len(content), time.time())

    def _move(self, name: str, new_name: str) -> None:
        """Renames a file, which keeps its age."""
        with self._writing():
            (self.folder / new_name).parent.mkdir(exist_ok=True)
            (self.folder / name).replace(self.folder / new_name)
            self._files[new_name] = self._files.pop(name)

    def _delete(self, name: str) -> int:
        """Returns the bytes that it frees."""
        with self._writing():
            (self.folder / name).unlink(missing_ok=True)
        return self._files.pop(name, KeptFile(0, 0)).size

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.problem = f"reports are not being saved in {self.folder}: {error}"
