"""Tells people of spills, through Apprise.

There is no queue of messages. alerts.json holds what each destination was last told of each spill,
and the next message is whatever has changed since. So a spill that came and went while the network
was down is one line of one message.
"""

import json
import logging
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from lqdm_core.common.errors import LqdmError, printable
from lqdm_core.common.files import writer_into
from lqdm_core.mapping.reports import wording
from lqdm_core.mapping.reports.spills import MAY_BE_THERE, Spill, State

FILE_NAME = "alerts.json"
MIN_RETRY_S = 2.0
MAX_RETRY_S = 120.0  # how late a message can be once the network is back
CLOSE_WAIT_S = 2.0  # a message that takes longer is sent again after the restart
MAX_LISTED = 15  # lines of a summary: with these it fits the 2,000 characters of a chat message
# What a destination knows of a spill is one of these, or the kind that it was told.
UNTOLD = None
LISTED = ""  # in a summary, as one that may still be there
Told = dict[str, str | None]  # by the spill's number


class Message(NamedTuple):
    title: str
    lines: list[str]
    level: str  # as Apprise names them
    photo: Path | None
    tells: Told  # of the spills that may still be there
    ends: list[str]  # the numbers of the others


def next_message(told: Told, spills: dict[str, Spill]) -> Message | None:
    """Returns the most urgent thing that the destination does not know."""
    over = []
    for number, known in told.items():
        spill = spills[number]
        if spill.state is State.OPEN and known != wording.kind(spill):
            return _open_message(spill, known)
        if spill.state not in MAY_BE_THERE or known is UNTOLD:
            over.append(spill)
    if not over:
        return None
    if len(over) > 1:
        return _summary(over)
    if over[0].state is State.EXPIRED:
        return _open_message(over[0], UNTOLD)
    title = f"Spill {over[0].number}: {wording.outcome(over[0])}"
    return Message(title, _describe(over[0]), "success", None, {}, [over[0].number])


def _open_message(spill: Spill, known: str | None) -> Message:
    """Returns the message for a spill that may still be there.

    No name of the user's is in a title, since not every service keeps a title as text.
    """
    lines = _describe(spill)
    title = f"Spill {spill.number} needs cleaning up"
    if known:
        title = f"Spill {spill.number} is of another kind"
        lines.append(f"It was reported as: {known}.")
    elif spill.state is State.EXPIRED:
        lines.append(f"Not checked since {wording.when(spill.last.time)}.")
    return Message(title, lines, "warning", spill.photo, {spill.number: wording.kind(spill)}, [])


def _describe(spill: Spill) -> list[str]:
    seen_by = f" by {', '.join(spill.robots)}" if spill.robots else ""
    return [
        f"{wording.kind(spill)}, {wording.size(spill)}.",
        f"Where: {_where(spill)}.",
        f"First seen {wording.when(spill.since)}{seen_by}.",
    ]


def _where(spill: Spill) -> str:
    return f"{wording.site_title(spill.site)}, at {wording.place(spill.last.centre)}"


def _summary(spills: list[Spill]) -> Message:
    """Returns one message for several spills.

    Every spill that may still be there is named: those that do not fit go in the next one.
    """
    unchecked = [spill for spill in spills if spill.state is State.EXPIRED][:MAX_LISTED]
    ended = [spill for spill in spills if spill.state is not State.EXPIRED]
    listed = (unchecked + ended)[:MAX_LISTED]
    lines = [f"{s.number}, {wording.kind(s)}, {_where(s)}: {wording.outcome(s)}." for s in listed]
    if more := len(unchecked + ended) - len(listed):
        lines.append(f"And {more} more that ended.")
    titles = []
    if unchecked:
        titles.append(f"{wording.count(len(unchecked), 'spill')} may still be there")
    if ended:
        titles.append(f"{wording.count(len(ended), 'spill')} ended")
    tells: Told = {spill.number: LISTED for spill in unchecked}
    level = "warning" if unchecked else "success"
    return Message(", and ".join(titles), lines, level, None, tells, [s.number for s in ended])


class Destination:
    """One address of the configuration. It sends from a thread, so nothing waits for it."""

    def __init__(self, service: Any, told: Told) -> None:
        import apprise

        self.told = told
        self.service_name = str(service.service_name)
        self.is_failing = False
        self._apprise = apprise.Apprise([service])
        self._message: Message | None = None  # the one that is on its way
        self._thread = threading.Thread()
        self._has_arrived = False
        self._retry_s = MIN_RETRY_S
        self._retry_at = 0.0

    def collect(self, wait_s: float = 0) -> bool:
        """Returns whether a message has arrived since the last call."""
        if not self._message:
            return False
        self._thread.join(wait_s)
        if self._thread.is_alive():
            return False
        message = self._message
        self._message = None
        self.is_failing = not self._has_arrived
        if self.is_failing:
            self._retry_at = time.monotonic() + self._retry_s
            self._retry_s = min(2 * self._retry_s, MAX_RETRY_S)
            return False
        self._retry_s = MIN_RETRY_S
        self.told |= message.tells
        for number in message.ends:
            self.told.pop(number, None)
        return True

    def send_next(self, spills: dict[str, Spill]) -> None:
        if self._message or time.monotonic() < self._retry_at:
            return
        self._message = next_message(self.told, spills)
        if self._message:
            self._has_arrived = False
            self._thread = threading.Thread(target=self._send, args=[self._message], daemon=True)
            self._thread.start()

    def _send(self, message: Message) -> None:
        with suppress(Exception):  # its text could hold the address. `is_failing` tells of it
            result = self._apprise.notify(
                body="\n".join(map(printable, message.lines)),
                title=message.title,
                notify_type=message.level,
                body_format="text",  # so Apprise escapes it for HTML and Markdown
                attach=message.photo and str(message.photo),
            )
            self._has_arrived = bool(result)


class Alerts:
    """Call `send` about once a second. It raises only if alerts.json cannot be written."""

    def __init__(self, configuration: str, folder: Path, history: list[Spill]) -> None:
        """Reads the destinations. A new one is told of the spills in `history` that are open."""
        self._folder = folder
        self._spills = {spill.number: spill for spill in history}
        saved: dict[str, Told] = {}
        with suppress(OSError, ValueError):
            saved = TypeAdapter(dict[str, Told]).validate_json((folder / FILE_NAME).read_bytes())
        self._destinations = {}
        services, self._warning = _read_services(configuration)
        for position, service in enumerate(services, 1):
            key = f"{position}-{service.url_id()}"  # a short hash, which tells no secret
            told = {n: known for n, known in saved.get(key, {}).items() if n in self._spills}
            self._destinations[key] = Destination(service, told)
        self._saved = ""
        for spill in history:
            if spill.state is State.OPEN:
                self.add(spill)

    @property
    def problem(self) -> str:
        """Returns which destinations cannot be reached, by nothing but their service's name."""
        failing = [each.service_name for each in self._destinations.values() if each.is_failing]
        if failing:
            return f"alerts are waiting: {', '.join(failing)} took no message"
        return self._warning

    def add(self, spill: Spill) -> None:
        """Takes a spill that is new or has changed."""
        if spill.is_liquid and spill.state is State.OPEN:
            self._spills[spill.number] = spill
            for destination in self._destinations.values():
                destination.told.setdefault(spill.number, UNTOLD)

    def renew(self, history: list[Spill]) -> None:
        """Takes the same spills, read again from the log."""
        self._spills |= {spill.number: spill for spill in history}

    def send(self) -> None:
        for destination in self._destinations.values():
            destination.collect()
            destination.send_next(self._spills)
        self.save()

    def close(self) -> None:
        for destination in self._destinations.values():
            destination.collect(CLOSE_WAIT_S)
        self.save()

    def save(self) -> None:
        told = {key: destination.told for key, destination in self._destinations.items()}
        self._spills = {number: self._spills[number] for each in told.values() for number in each}
        if (text := json.dumps(told)) != self._saved:
            writer_into(self._folder)(FILE_NAME, text.encode())
            self._saved = text


def _read_services(configuration: str) -> tuple[list[Any], str]:
    """Returns Apprise's services, and any warning. A parameter that is no file is never quoted."""
    try:
        import apprise
    except ModuleNotFoundError:
        raise LqdmError("they need Apprise: run pip install '.[alerts]' in the project") from None
    path = Path(configuration).expanduser()
    try:
        content = path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "It is not UTF-8"
        raise LqdmError(f"notify must be an Apprise configuration file's path. {cause}") from None
    warned = threading.Event()

    def swallow(record: logging.LogRecord) -> bool:
        """Drops Apprise's warning, which can quote an address, but notes that there was one."""
        warned.set()
        return False

    log = logging.getLogger("apprise")
    log.setLevel(logging.WARNING)
    log.filters = [swallow]
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)  # it quotes a webhook's path
    reader = apprise.AppriseConfig()
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    reader.add_config(content, format="yaml" if is_yaml else "text")
    services = list(reader.services())
    check = f"Try: apprise --dry-run -g all --config {path}"
    if not services:
        raise LqdmError(f"{path} has no address that Apprise can use. {check}")
    return services, f"Apprise warns of an address in {path}. {check}" if warned.is_set() else ""
