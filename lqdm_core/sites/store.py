"""Rows in one SQLite file, each with a checksum. Loading runs no pickle."""

import fcntl
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError

FILE_NAME = "hazard_map.sqlite"
FORMAT_VERSION = 2
LOCK_WAIT_S = 1.0
SCHEMA = "CREATE TABLE IF NOT EXISTS rows (name TEXT PRIMARY KEY, data BLOB NOT NULL)"


class Row(NamedTuple):
    fields: dict[str, Any]  # as JSON holds them
    columns: dict[str, Array]


Rows = dict[str, Row | None]  # None deletes


def node_folder(namespace: str) -> Path:
    home = Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser()
    return home / "lqdm_ros" / namespace.strip("/")


def _encode(name: str, row: Row) -> bytes:
    """Returns a line of JSON and then each column's bytes, compressed. zlib adds the checksum."""
    layout = [(key, column.dtype.str, column.shape) for key, column in row.columns.items()]
    header = json.dumps([name, row.fields, layout]).encode()
    body = b"".join(column.tobytes() for column in row.columns.values())
    return zlib.compress(header + b"\n" + body, level=1)


def _decode(data: bytes) -> tuple[str, Row]:
    header, _, body = zlib.decompress(data).partition(b"\n")
    name, fields, layout = json.loads(header)
    columns = {}
    start = 0
    for key, dtype, shape in layout:
        columns[key] = np.ndarray(shape, dtype, body, start)
        start += columns[key].nbytes
    return name, Row(fields, columns)


def _open_to_read(path: Path) -> sqlite3.Connection:
    """Opens it even if another program has locked it, at what that last committed."""
    database = sqlite3.connect(path, timeout=LOCK_WAIT_S)
    try:
        database.execute("PRAGMA user_version")
    except sqlite3.Error as error:
        database.close()
        if "locked" not in str(error):
            raise
        return sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)
    return database


def read_rows(path: Path) -> Iterator[tuple[str, Row]]:
    """Yields all that is intact, and then raises if anything was not."""
    is_damaged = False
    try:
        with closing(_open_to_read(path)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise LqdmError(f"{path} is of format {version}, which a newer release writes")
            if not database.execute("SELECT * FROM sqlite_master").fetchall():
                return  # its first write was cut short
            for key, data in database.execute("SELECT CAST(name AS BLOB), data FROM rows"):
                try:
                    name, row = _decode(data)
                except (zlib.error, TypeError):
                    is_damaged = True
                    continue
                yield name, row
                if name.encode() != key:  # the checksum covers only the name inside the data
                    is_damaged = True
            if database.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
                is_damaged = True
    except (sqlite3.Error, UnicodeError, MemoryError) as error:
        raise LqdmError(f"{path} is damaged: {error}") from error
    if is_damaged:
        raise LqdmError(f"{path} is damaged: it fails its checksums")


class MapStore:
    """It writes from a thread of its own, so that a slow or full disk holds up no cloud."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self.problem: str | None = None
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._pending: Rows = {}
        self._lock: BinaryIO | None = None
        self._is_taken = False  # by another node
        self._behind_flag = self.path.with_suffix(".behind")  # an empty file fits on a full disk

    @property
    def is_behind(self) -> bool:
        """Whether the file lacks some of what a node has mapped."""
        return self._is_taken or os.path.exists(self._behind_flag)

    def load(self) -> tuple[dict[str, Row], str | None]:
        """Returns the rows, and a warning if the file was damaged. It is then kept aside."""
        rows: dict[str, Row] = {}
        with suppress(OSError):  # the first write will report it
            self._claim()
        try:
            if os.path.isfile(self.path):
                rows.update(read_rows(self.path))
        except LqdmError as error:
            warning = f"{error}. The {len(rows)} rows that are intact are used"
            with suppress(OSError):
                self._claim()
                aside = self.path.replace(self.path.with_suffix(".unread.sqlite"))
                warning += f", and the file is now {aside}"
            return rows, warning
        return rows, None

    def save(self, changes: Callable[[], Rows]) -> None:
        """Starts to write all of the changes or none, unless it is still writing the last."""
        if self._writing and not self._writing.done():
            return
        self.wait()
        self._pending |= changes()
        self._writing = self._writer.submit(self._write) if self._pending else None

    def wait(self) -> None:
        if self._writing:
            self._writing.result()

    def close(self) -> None:
        self._writer.shutdown()
        if self._lock:
            self._lock.close()

    def _claim(self) -> None:
        """Locks the file, or raises OSError: two writers would give one id to two hazards."""
        if not (self._lock or self._is_taken):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock = self.path.with_suffix(".lock").open("ab")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._is_taken = True
        if self._is_taken:
            raise OSError("another hazard node in this namespace had it first")

    def _write(self) -> None:
        try:
            self._claim()
            with closing(sqlite3.connect(self.path)) as database, database:
                database.execute("BEGIN IMMEDIATE")
                database.execute(SCHEMA)
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                for name, row in self._pending.items():
                    if row:
                        data = _encode(name, row)
                        database.execute("REPLACE INTO rows VALUES (?, ?)", (name, data))
                    else:
                        database.execute("DELETE FROM rows WHERE name = ?", (name,))
        except (OSError, sqlite3.Error) as error:
            self.problem = f"hazards will not survive a restart: cannot write {self.path}: {error}"
        else:
            self.problem = None
            self._pending = {}
        if self._is_taken:
            return
        with suppress(OSError):
            if self.problem:
                self._behind_flag.touch()
            else:
                self._behind_flag.unlink()
