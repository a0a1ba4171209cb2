"""The hazard node's file under ROS_HOME. It is written off the executor's thread."""

import os
from pathlib import Path

from lqdm_core.errors import LqdmError
from lqdm_core.mapping.keeper import Keeper
from lqdm_core.mapping.saved import SavedMap, load_map, save_map
from lqdm_ros.support.newest import NewestWorker


def map_path(namespace: str) -> Path:
    home = Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser()
    return home / "lqdm_ros" / namespace.strip("/") / "hazard_map.npz"


class MapFile:
    def __init__(self, path: Path, keeper: Keeper) -> None:
        self.path, self._keeper = path, keeper
        self.problem: str | None = None
        self._last: SavedMap | None = None
        self._worker = NewestWorker(self._write)

    def load(self) -> str | None:
        """Returns a warning, if there is a file that cannot be read. That one is kept aside."""
        try:
            self._keeper.offer(load_map(self.path))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (LqdmError, OSError) as error:
            aside = self.path.with_suffix(".unread.npz")
            try:
                self.path.replace(aside)
            except OSError:
                return f"starting with an empty map: {error}"
            return f"starting with an empty map: {error}. It is now {aside}"
        return None

    def save(self) -> None:
        """If the map has changed, or the last attempt failed."""
        fresh = self._keeper.snapshot()
        self._last = fresh or self._last
        if fresh or self.problem:
            self._worker.offer(self._last)

    def close(self) -> None:
        self._worker.stop()
        if last := self._keeper.snapshot() or self._last:
            self._write(last)

    def _write(self, saved: SavedMap) -> None:
        try:
            save_map(self.path, saved)
        except OSError as error:
            self.problem = f"hazards will not survive a restart: cannot write {self.path}: {error}"
        else:
            self.problem = None
