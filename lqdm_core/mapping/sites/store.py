"""The saved map's SQLite file, and what keeps it up with the map.

Each row has a checksum, and loading runs no pickle.
"""

import fcntl
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.poses import planar_pose
from lqdm_core.mapping.hazards.anchor import apart
from lqdm_core.mapping.hazards.site import Site
from lqdm_core.mapping.sites import formats
from lqdm_core.mapping.sites.formats import Place, Row, Rows, Stored
from lqdm_core.mapping.sites.sites import SAVE_AFTER_M

FILE_NAME = "hazard_map.sqlite"
FORMAT_VERSION = 2
LOCK_WAIT_S = 1.0
SCHEMA = "CREATE TABLE IF NOT EXISTS rows (name TEXT PRIMARY KEY, data BLOB NOT NULL)"

SAVE_PERIOD = 10 * SECOND  # of the robot's place, while it stands still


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


class Saver:
    """Keeps the store up with the map: each write holds only what has changed.

    `stored` is what the last run saved, and `warning` what was wrong with it.
    """

    def __init__(self, folder: Path, resolution: float) -> None:
        self.store = MapStore(folder)
        rows, self.warning = self.store.load()
        self.stored = formats.from_rows(rows, resolution)
        # By row, what it was made from. A damaged file has been put aside, and holds none.
        self._written: dict[str, Any] = {} if self.warning else dict.fromkeys(rows)
        self._written_place: Place | None = None
        self._written_blocks: list[bytes] | None = None
        npz = folder / formats.NPZ_FILE_NAME
        if self.warning:
            for site in self.stored.sites:
                site.unsaved |= site.hazards.keys()
        elif not rows and os.path.isfile(npz):
            self._take_over(npz, resolution)
        if self.store.is_behind:
            # Reports may have gone out under ids that were never saved. So all begin again.
            self.stored.reports = {}
        self._sites = list(self.stored.sites)

    def save(self, state: Stored) -> None:
        self.store.save(lambda: self._changes(state))

    def close(self, state: Stored) -> None:
        self.store.wait()
        self._written_place = None
        self.save(state)
        self.store.close()

    def _take_over(self, npz: Path, resolution: float) -> None:
        """Reads the first release's file, or puts it aside if it is damaged."""
        try:
            self.stored = formats.read_npz(npz, resolution)
        except LqdmError as error:
            self.warning = f"starting with an empty map: {error}"
            with suppress(OSError):
                aside = npz.replace(npz.with_suffix(".unread.npz"))
                self.warning += f". It is now {aside}"

    def _changes(self, state: Stored) -> Rows:
        """Returns the rows to write or delete, and counts them as written."""
        rows = self._hazard_changes(state.sites) | self._other_changes(state)
        place = state.place
        site_clocks = {site.info.key: site.info.clock for site in state.sites}
        if not place or place.site not in site_clocks:
            return rows
        blocks = [part.tobytes() for part in state.clearing_blocks]
        if rows or blocks != self._written_blocks or self._is_place_due(state.sites, place):
            rows["place"] = formats.place_row(place, site_clocks[place.site], state.clearing_blocks)
            self._written_place = place
            self._written_blocks = blocks
        return rows

    def _hazard_changes(self, sites: list[Site]) -> Rows:
        """Returns the rows of changed hazards. One that went from site to site is not deleted."""
        changed_ids: set[int] = set()
        for site in self._sites:
            if site not in sites:
                changed_ids |= site.hazards.keys() | site.unsaved
        self._sites = list(sites)
        kept: Rows = {}
        for site in sites:
            changed_ids |= site.unsaved
            for hazard_id in site.unsaved & site.hazards.keys():
                kept[f"hazard/{hazard_id}"] = formats.hazard_row(site.hazards[hazard_id], site)
            site.unsaved = set()
        return dict.fromkeys(f"hazard/{hazard_id}" for hazard_id in changed_ids) | kept

    def _other_changes(self, state: Stored) -> Rows:
        """Returns the small rows that differ from what was last written."""
        changed: Rows = {}
        before = self._written
        self._written = {}

        def is_new(name: str, source: Any) -> bool:
            self._written[name] = source
            return bool(before.get(name) != source)

        for site in state.sites:
            key = site.info.key
            info = asdict(site.info)
            is_current = state.place and state.place.site == key
            # The current site's clock always runs, and so is written with the place.
            compared = (info | {"clock": 0}) if is_current else info
            if is_new(f"site/{key}", compared):
                changed[f"site/{key}"] = Row(info, {})
            if site.plan and is_new(f"plan/{key}", site.plan):
                changed[f"plan/{key}"] = formats.plan_row(site.plan)
            for hazard_id, hazard in site.erased.items():
                if is_new(f"erased/{hazard_id}", hazard):
                    changed[f"erased/{hazard_id}"] = formats.hazard_row(hazard, site)
        reports = state.reports | {"last_id": state.last_id}
        for name, values in (("changes", reports), ("mountings", state.mountings)):
            if is_new(name, values):
                changed[name] = Row(values, {})
        for name in before.keys() - self._written.keys():
            if not name.startswith(("hazard/", "place")):
                changed[name] = None
        return changed

    def _is_place_due(self, sites: list[Site], place: Place) -> bool:
        if not any(site.hazards or site.erased for site in sites):
            return False
        last = self._written_place
        if not last or abs(place.stamp - last.stamp) > SAVE_PERIOD:
            return True
        moved = apart(planar_pose(*last.odom_from_floor), planar_pose(*place.odom_from_floor))
        return moved > SAVE_AFTER_M
