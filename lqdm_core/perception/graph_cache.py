"""The folder of compiled graphs and engines, which keeps those that were last used."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 600e6  # for each runtime. The three starters' OpenVINO graphs take 265 MB


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "lqdm_ros")


def mark_used(entry: Path) -> None:
    with suppress(OSError):  # a cache that cannot be written still serves
        os.utime(entry)


def prune(folder: Path) -> None:
    """Deletes the files and folders that were used longest ago, and never the newest one."""
    with suppress(OSError):  # another process may be at it too
        newest, *others = sorted(folder.iterdir(), key=os.path.getmtime, reverse=True) or [folder]
        total = _size(newest)
        for entry in others:
            total += _size(entry)
            if total > MAX_BYTES:
                remove = shutil.rmtree if entry.is_dir() else os.remove
                remove(entry)


def _size(entry: Path) -> int:
    files = entry.rglob("*") if entry.is_dir() else [entry]
    return sum(file.stat().st_size for file in files)
