"""How a command's results reach their folder, without losing anyone's work or mixing two runs."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lqdm_core.errors import LqdmError
from lqdm_core.files import Write, writer_into
from lqdm_core.media.photos import is_hidden

UNFINISHED = ".lqdm-unfinished"


@contextmanager
def results_folder(root: Path, must_be_empty: bool = True) -> Iterator[Path]:
    """Yields a hidden folder, whose content moves into `root` only if the block completes."""
    scratch = root / UNFINISHED
    is_new = not root.exists()
    is_empty = is_new or (root.is_dir() and set(root.iterdir()) <= {scratch})
    if must_be_empty and not is_empty:
        raise LqdmError(f"{root} already exists and is not empty: choose another output")
    root.mkdir(parents=True, exist_ok=True)
    with _locked(root):
        shutil.rmtree(scratch, ignore_errors=True)  # of a run that was killed
        scratch.mkdir()
        try:
            yield scratch
            _move_content(scratch, root)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            if is_new:
                with suppress(OSError):  # it holds the results
                    root.rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LqdmError(f"another run is writing to {folder}") from None
        yield
    finally:
        os.close(descriptor)


def _move_content(source: Path, target: Path) -> None:
    """Moves it in the order of names. So a journal goes first, and a kill leaves none unlisted."""
    for entry in sorted(source.iterdir()):
        if (target / entry.name).is_dir():
            _move_content(entry, target / entry.name)
        else:
            shutil.move(entry, target / entry.name)


class OutputFolder:
    """A `results_folder` that replaces the last run's results, if they are as they were written.

    Its journal names the input, then each file written and its digest, a JSON line each.
    """

    def __init__(self, root: Path, journal: str, source: Path, places: Collection[str]) -> None:
        """Refuses to lose any work in `places`: the names under `root` that this run may write."""
        self.root = root
        self._journal = journal
        self._source = os.path.relpath(source.resolve(), root.resolve())
        self._stack = ExitStack()
        self._write: Write | None = None
        self._digests: dict[str, str] = {}
        _, last_digests = self._read_journal()
        names = {*places, *(Path(name).parts[0] for name in last_digests)}
        self.places = [root / name for name in sorted(names - {"..", "/"})]
        for place in self.places:
            if source.resolve().is_relative_to(place.resolve()):
                raise LqdmError(
                    f"{source} is inside {place} and could be overwritten: choose another --out"
                )
        self._last_run()

    def write(self, name: str, content: bytes) -> None:
        if not self._write:
            scratch = self._stack.enter_context(results_folder(self.root, must_be_empty=False))
            self._write = writer_into(scratch)
        self._write(name, content)
        self._digests[name] = _digest(content)

    def close(self) -> None:
        """Puts all that was written, if anything was, in the place of the last run's results."""
        if not self._write:
            return
        with self._stack:
            entries = [("", self._source), *self._digests.items()]
            lines = "".join(json.dumps(entry) + "\n" for entry in entries)
            self._write(self._journal, lines.encode())
            for path in self._last_run():
                path.unlink()
                with suppress(OSError):  # and its folders, once they are empty
                    os.removedirs(path.parent)

    def _read_journal(self) -> tuple[str | None, dict[str, str]]:
        """Returns the last run's input, and each of its files' digests."""
        path = self.root / self._journal
        digests = {}
        if path.is_file():
            for line in path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a damaged line vouches for no file
                    name, value = json.loads(line)
                    digests[str(name)] = str(value)
        return digests.pop("", None), digests

    def _last_run(self) -> list[Path]:
        """Returns the last run's files, or raises if any of them must not go."""
        source, digests = self._read_journal()
        found = {
            path.relative_to(self.root).as_posix(): path
            for place in self.places
            for path in sorted([place, *place.rglob("*")])
            if path.is_file() and not is_hidden(path.relative_to(self.root))
        }
        for name, path in found.items():
            if digests.get(name) != _digest(path.read_bytes()):
                why = "has been changed" if name in digests else "is not from a run here"
                raise LqdmError(f"{path} {why}, so nothing was overwritten: choose another --out")
        if found and source != self._source:
            other = (self.root.resolve() / (source or "")).resolve()
            raise LqdmError(
                f"{self.root} holds the results of another input, {other}: choose another --out"
            )
        return list(found.values())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
