"""Keeps the reports folder: all of the report node but ROS. Replay runs it too."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from pydantic import Field

from lqdm_core.errors import LqdmError
from lqdm_core.files import writer_into
from lqdm_core.reports.events import FILE_NAME, Event, EventLog, Key
from lqdm_core.reports.photos import (
    LONGEST_SIDE,
    Photos,
    RecentFrames,
    saved_score,
    take_photos,
)
from lqdm_core.validation import Strict

# The plain pictures of open spills wait in UNDECIDED, in case they are dismissed.
PHOTOS, DISMISSED, UNDECIDED, SITES = "photos", "dismissed", ".undecided", "sites"
LOG_SHARE, BETTER_BY, MOST_WAITING = 0.1, 1.1, 32


class ReportSettings(Strict):
    cameras: list[str] = Field([], description="As the hazard node's; each has NAME/image")
    photos: bool = Field(True, description="False takes no picture, and subscribes to no camera")
    max_megabytes: float = Field(200.0, ge=2, le=1e5, description="Of the reports folder")


def picture_name(folder: str, key: Key) -> str:
    return f"{folder}/{quote(f'{key[0]}-{key[1]}', safe='')}.jpg"


def plan_name(site: str) -> str:
    return f"{SITES}/{quote(site, safe='')}.json"


class Reporter:
    """A failed write loses a photo at most, and raises nothing: `problem` tells of it."""

    def __init__(self, folder: Path, settings: ReportSettings | None = None) -> None:
        self.folder, self.problem = folder, ""
        self.frames: dict[str, RecentFrames] = defaultdict(RecentFrames)  # by camera
        self._most_bytes = (settings or ReportSettings()).max_megabytes * 1e6
        self._log = EventLog(folder / FILE_NAME, int(LOG_SHARE * self._most_bytes))
        self._waiting: dict[Key, Photos] = {}  # of hazards that are not reported yet
        self._store = ""
        self._sizes: dict[str, int] = {}  # of all files but the log, the oldest first
        with self._writing():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / FILE_NAME).touch()
            found = [
                p for n in (PHOTOS, DISMISSED, UNDECIDED, SITES) for p in folder.glob(f"{n}/*")
            ]
            for path in sorted(found, key=lambda path: path.stat().st_mtime):
                self._sizes[path.relative_to(folder).as_posix()] = path.stat().st_size

    @property
    def open_reports(self) -> int:
        return len(self._log.open)

    def add_views(self, views: list[dict[str, Any]]) -> None:
        for view in views:
            key, score = (view["store"], view["id"]), view["score"]
            waiting, frame = self._waiting.get(key), self.frames[view["camera"]].at(view["stamp"])
            best = (
                waiting.score if waiting else saved_score(self.folder / picture_name(PHOTOS, key))
            )
            if not frame or score <= BETTER_BY * best:
                continue
            with suppress(LqdmError):  # the segmentation node names what is wrong with a frame
                rgb = frame.decode(LONGEST_SIDE).rgb
                self._waiting.pop(key, None)
                self._waiting[key] = take_photos(
                    rgb, np.array(view["outline"]), view["turns"], score
                )
            if key in self._log.open:
                self._save_photos(self._log.open[key])
        self._waiting = dict(list(self._waiting.items())[-MOST_WAITING:])

    def add_changes(self, changes: list[dict[str, Any]]) -> list[str]:
        """Returns the lines that they add to the log."""
        events: list[Event] = []
        for change in changes:
            if change["event"] == "map":
                self._put(plan_name(change["site"]), json.dumps(change).encode())
            elif change["event"] == "undone":
                self._delete(picture_name(DISMISSED, (change["store"], change["id"])))
            elif change["event"] in ("changed", "gone", "clock"):
                continue
            elif self._log.is_news(event := Event.model_validate(change)):
                events += [self._add(news) for news in (*self._orphans(event), event)]
        self.flush()
        return [event.line for event in events]

    def flush(self) -> None:
        with self._writing():
            if self._log.write():
                self.problem = ""

    def _orphans(self, news: Event) -> list[Event]:
        """A map that was started afresh will never end the reports of the last one."""
        if news.store == self._store:
            return []
        self._store, ending = news.store, {"event": "expired", "time": news.time}
        return [
            e.model_copy(update=ending) for e in self._log.open.values() if e.store != news.store
        ]

    def _add(self, event: Event) -> Event:
        self._save_photos(event)
        photo, plain = picture_name(PHOTOS, event.key), picture_name(UNDECIDED, event.key)
        if event.event == "dismissed" and event.by_hand and plain in self._sizes:
            with self._writing():
                self._put(picture_name(DISMISSED, event.key), (self.folder / plain).read_bytes())
        if event.event != "appeared":
            self._delete(plain)
        event = event.model_copy(update={"photo": photo if photo in self._sizes else None})
        self._log.add(event)
        return event

    def _save_photos(self, event: Event) -> None:
        if photos := self._waiting.pop(event.key, None):
            self._put(picture_name(PHOTOS, event.key), photos.outlined)
            if event.layer == "liquid":
                self._put(picture_name(UNDECIDED, event.key), photos.plain)

    def _put(self, name: str, content: bytes) -> None:
        room = (1 - LOG_SHARE) * self._most_bytes - len(content) - sum(self._sizes.values())
        if room < 0:
            # The oldest go first, and those of open reports last.
            current = {picture_name(PHOTOS, key) for key in self._log.open}
            for old in sorted(self._sizes, key=lambda n: n in current or n.startswith(SITES)):
                if room < 0:
                    room += self._delete(old)
        with self._writing():
            writer_into(self.folder)(name, content)
            self._sizes.pop(name, None)
            self._sizes[name] = len(content)

    def _delete(self, name: str) -> int:
        """Returns the bytes that it frees."""
        with self._writing():
            (self.folder / name).unlink(missing_ok=True)
        return self._sizes.pop(name, 0)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.problem = f"reports are not being saved in {self.folder}: {error}"
