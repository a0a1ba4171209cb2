"""events.jsonl: one line for each hazard that appears, and one for its end."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from lqdm_core.errors import LqdmError
from lqdm_core.files import atomic_path
from lqdm_core.validation import explain

FILE_NAME, FORMAT_VERSION = "events.jsonl", 1
Key = tuple[str, int | str]


class Event(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    event: Literal["appeared", "cleared", "expired", "dismissed"]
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
    store: str = ""  # ids start again with a new saved map

    @property
    def key(self) -> Key:
        """The same for all events of one report."""
        return self.store or self.site, self.id

    @property
    def line(self) -> str:
        time = self.time.isoformat(timespec="milliseconds")  # Python 3.10 cannot read pydantic's Z
        return json.dumps(self.model_dump() | {"time": time})


def read_events(path: Path) -> tuple[list[Event], list[str]]:
    """The events, and what is wrong with any other line. A power cut may tear the last."""
    events, problems = [], []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").split("\n"), 1):
        try:
            events += [Event.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            problems.append(f"{path}, line {number}: {explain(error)}")
    if (newest := max((event.format_version for event in events), default=1)) > FORMAT_VERSION:
        raise LqdmError(f"{path} is of format {newest}, which a newer release writes")
    return events, problems


class EventLog:
    """It takes each event once, however often it is sent, and stays under `most_bytes`."""

    def __init__(self, path: Path, most_bytes: int) -> None:
        self._path, self._most_bytes = path, most_bytes
        self._unwritten = b""
        self.open: dict[Key, Event] = {}
        self._known: set[tuple[Key, bool]] = set()
        with suppress(OSError):  # the first write will report it
            self._recall(read_events(path)[0])

    def is_news(self, event: Event) -> bool:
        return (event.key, event.event == "appeared") not in self._known

    def add(self, event: Event) -> None:
        self._recall([event])
        self._unwritten = (self._unwritten + f"{event.line}\n".encode())[-self._most_bytes :]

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
            self._unwritten, size = b"", file.tell()
        if size > self._most_bytes:
            self._drop_oldest()
        return True

    def _recall(self, events: list[Event]) -> None:
        for event in events:
            self._known.add((event.key, event.event == "appeared"))
            if (event.key, False) in self._known:
                self.open.pop(event.key, None)
            else:
                self.open[event.key] = event

    def _drop_oldest(self) -> None:
        """Half of the log goes: whole reports, and those that are open last."""
        events = read_events(self._path)[0]
        last_line = {event.key: number for number, event in enumerate(events)}
        keys = sorted(last_line, key=lambda key: (key in self.open, last_line[key]))
        staying = set(keys[len(keys) // 2 :])
        events = [event for event in events if event.key in staying]
        with atomic_path(self._path, self._path.with_name(".partial")) as scratch:
            scratch.write_text("".join(f"{event.line}\n" for event in events))
        self._known = {known for known in self._known if known[0] in staying}
        self.open = {key: event for key, event in self.open.items() if key in staying}
