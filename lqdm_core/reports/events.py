"""events.jsonl: a line when a hazard appears, when its class changes, and when it ends."""

import json
import os
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from lqdm_core.errors import LqdmError
from lqdm_core.files import atomic_path
from lqdm_core.validation import explain

FILE_NAME = "events.jsonl"
FORMAT_VERSION = 1
ENDINGS = ("cleared", "expired", "dismissed")
Key = tuple[str, int | str]
Identity = tuple[Key, str, datetime | None]


class Event(BaseModel):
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
        """The clock was set, so the events of this run were timed wrongly by that much."""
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
        """Half of the log goes: whole reports, and those that are open last."""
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
