"""The parts of a recording: whole bags through rosbags, and damaged files through salvage."""

import re
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from lqdm_core.bags import salvage
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.media.frames import VIDEO_TYPES

STORAGE_FILE = re.compile(r"(?!\.).*\.(mcap|db3)(\.zstd)?")
Raw = Iterator[tuple[str, int, bytes]]  # topic, time of recording, and the message as stored


class WholePart:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        reader = stack.enter_context(AnyReader([path], default_typestore=_typestore()))
        self._reader = reader
        self.types = {_rooted(c.topic): c.msgtype for c in reader.connections if c.msgcount}
        self.counts: Counter[str] = Counter()
        for connection in reader.connections:
            self.counts[_rooted(connection.topic)] += connection.msgcount
        self.duration = max(reader.duration, 0)

    def raw(self, topics: Collection[str]) -> Raw:
        connections = [c for c in self._reader.connections if _rooted(c.topic) in topics]
        if not connections:  # rosbags would take that for all of them
            return
        for connection, time, data in self._reader.messages(connections):
            yield _rooted(connection.topic), time, data

    def decode(self, topic: str, data: bytes) -> Any:
        return self._reader.deserialize(salvage.decompressed(data), self.types[topic])


class SalvagedPart:
    """Its messages are taken to have their usual definitions."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._store = _typestore()
        self.types: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        self.duration = 0
        self.damage = ""
        start = None
        try:
            for record in salvage.records(path):
                if start is None:
                    start = record.time
                self.duration = max(self.duration, record.time - start)
                self.types[record.topic] = record.type
                self.counts[record.topic] += 1
        except Exception as error:  # each storage and codec has errors of its own
            self.damage = str(error)

    def raw(self, topics: Collection[str]) -> Raw:
        for record in islice(salvage.records(self._path), self.counts.total()):  # up to the damage
            if record.topic in topics:
                yield record.topic, record.time, record.data

    def decode(self, topic: str, data: bytes) -> Any:
        return self._store.deserialize_cdr(salvage.decompressed(data), self.types[topic])


Part = WholePart | SalvagedPart


def open_parts(path: Path, stack: ExitStack, losses: list[str]) -> list[Part]:
    """Returns the parts in the order of recording. What is missing is added to `losses`."""
    is_ros1 = path.name.endswith(".bag.active") or (path.suffix == ".bag" and path.is_file())
    if is_ros1:
        try:
            return [WholePart(path, stack)]
        except Exception as error:  # each storage and codec has errors of its own
            raise LqdmError(
                f"{path} cannot be read as a ROS 1 bag ({error}). If its recording was cut short, "
                "mend it with ROS 1's rosbag reindex, and give it a name that ends in .bag"
            ) from error
    files = [path] if path.is_file() else sorted(path.iterdir(), key=_by_number)
    files = [file for file in files if STORAGE_FILE.fullmatch(file.name) and file.is_file()]
    # A recorder that dies while it compresses a file leaves both.
    files = [file for file in files if file.with_suffix("") not in files]
    if not files:
        raise LqdmError(f"{path} is not a bag: give its folder, or an .mcap, .db3 or .bag file")
    if path.is_dir():
        with suppress(Exception):  # then its files are tried one by one
            if not any(map(_has_log, files)):
                return [WholePart(path, stack)]
        losses.append(f"{path} was not closed properly, or has lost a file: its end may be missing")
    return [_open_file(file, stack, losses) for file in files]


def _open_file(file: Path, stack: ExitStack, losses: list[str]) -> Part:
    plain = file
    if file.suffix == ".zstd":
        plain = Path(stack.enter_context(TemporaryDirectory()), file.stem)
        salvage.unpack(file, plain)
    elif _has_log(file):
        with suppress(sqlite3.DatabaseError):  # then the file itself is damaged, and says so below
            plain = salvage.with_its_log(file, Path(stack.enter_context(TemporaryDirectory())))
    with suppress(Exception):  # then it is salvaged
        return WholePart(plain, stack)
    part = SalvagedPart(plain)
    if part.damage:
        losses.append(
            f"{file} is damaged ({part.damage}): {part.counts.total()} messages, "
            f"{part.duration / SECOND:.1f} s, are intact, and all after them is lost"
        )
    else:
        losses.append(
            f"{file} has no usable index, but its {part.counts.total()} messages are intact"
        )
    return part


def _typestore() -> Any:
    store = get_typestore(Stores.ROS2_HUMBLE)
    for name, definition in VIDEO_TYPES.items():
        store.register(get_types_from_msg(definition, name))
    return store


def _rooted(topic: str) -> str:
    """Returns it with a leading slash. ROS 1 records a topic as it was typed."""
    return "/" + topic.lstrip("/")


def _has_log(file: Path) -> bool:
    log = Path(f"{file}-wal")
    return log.is_file() and log.stat().st_size > 0


def _by_number(file: Path) -> list[str]:
    """Returns a sort key by which bag_10 follows bag_9."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", file.name)]
