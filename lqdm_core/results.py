"""A folder of results that may be made again, without losing anyone's work or mixing two runs."""

import fcntl
import hashlib
import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from lqdm_core.errors import LqdmError
from lqdm_core.files import writer_into
from lqdm_core.media.photos import is_hidden


class OutputFolder:
    """Its journal names the input, then each file written and its digest, a JSON line each.

    The first write clears away the last run, and only if that is still as it was written.
    """

    def __init__(self, root: Path, journal: str, source: Path, places: Collection[str]) -> None:
        """`places` are the folders and files under `root` that this run may write."""
        self.root, self._journal_path = root, root / journal
        self._source = os.path.relpath(source.resolve(), root.resolve())
        self._journal: TextIO | None = None
        self._write = writer_into(root)
        names = {*places, *(Path(name).parts[0] for name in self._read_journal()[1])}
        self.places = [root / name for name in sorted(names - {"..", "/"})]
        for place in self.places:
            if source.resolve().is_relative_to(place.resolve()):
                raise LqdmError(
                    f"{source} is inside {place} and could be overwritten: choose another --out"
                )
        self._last_run()

    def write(self, name: str, content: bytes) -> None:
        if self._journal is None:
            self._begin()
        self._note(name, _digest(content))  # first, so that a kill leaves no file unlisted
        self._write(name, content)

    def close(self) -> None:
        if self._journal:
            self._journal.close()

    def _begin(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        self._journal = self._journal_path.open("a", encoding="ascii")
        try:
            fcntl.flock(self._journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LqdmError(f"another run is writing to {self.root}") from None
        for path in self._last_run():
            path.unlink()
            with suppress(OSError):  # and its folders, once they are empty
                os.removedirs(path.parent)
        self._journal.truncate(0)
        self._note("", self._source)

    def _note(self, name: str, value: str) -> None:
        print(json.dumps([name, value]), file=self._journal, flush=True)

    def _read_journal(self) -> tuple[str | None, dict[str, str]]:
        """The last run's input, and each of its files' digests."""
        digests = {}
        if self._journal_path.is_file():
            for line in self._journal_path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a full disk cuts the last line
                    name, value = json.loads(line)
                    digests[str(name)] = str(value)
        return digests.pop("", None), digests

    def _last_run(self) -> list[Path]:
        """Its files, all of which may go."""
        source, digests = self._read_journal()
        found = {
            path.relative_to(self.root): path
            for place in self.places
            for path in sorted([place, *place.rglob("*")])
            if path.is_file() and not is_hidden(path.relative_to(self.root))
        }
        for name, path in found.items():
            if digests.get(name.as_posix()) != _digest(path.read_bytes()):
                why = "has been changed" if name.as_posix() in digests else "is not from a run here"
                raise LqdmError(f"{path} {why}, so nothing was overwritten: choose another --out")
        if found and source != self._source:
            raise LqdmError(
                f"{self.root} holds the results of another input, "
                f"{(self.root.resolve() / (source or '')).resolve()}: choose another --out"
            )
        return list(found.values())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
