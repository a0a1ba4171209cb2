"""Writing files and folders of results so that nothing is lost."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

from lqdm_core.common.errors import LqdmError

Write = Callable[[str, bytes], None]  # takes a file's name within some folder, and its content

UNFINISHED = ".lqdm-unfinished"  # holds a command's results until they are whole


@contextmanager
def atomic_path(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yields a scratch path that replaces `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch or path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def plainly_named(path: Path) -> Iterator[str]:
    """Yields its name or, if that is not UTF-8, a link to it. OpenCV crashes on such a name."""
    if str(path.absolute()).isprintable():
        yield str(path.absolute())
        return
    with TemporaryDirectory() as folder:
        link = Path(folder, f"file{path.suffix}".encode("ascii", "ignore").decode())
        link.symlink_to(path.absolute())
        yield str(link)


def writer_into(folder: Path) -> Write:
    """Returns a writer of whole files. A kill leaves nothing that looks like an image."""

    def write(name: str, content: bytes) -> None:
        path = folder / name
        with atomic_path(path, path.with_name(".partial")) as scratch:
            scratch.write_bytes(content)

    return write


def write_json(path: Path, value: Any) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    with atomic_path(path) as scratch:
        scratch.write_text(text, "utf-8", "backslashreplace")  # a file's name may not be UTF-8


def refuse_overwrite(output: Path, inputs: Iterable[Path | str]) -> None:
    """Refuses an output that is an input, or an existing file inside an input folder."""
    if not output.exists():
        return
    for source in filter(Path.exists, map(Path, inputs)):
        is_inside = output.is_file() and output.resolve().is_relative_to(source.resolve())
        if is_inside or output.samefile(source):
            raise LqdmError(f"{output} would overwrite the input {source}: choose another output")


def new_folder(path: Path) -> Path:
    """Creates a folder, or accepts an empty one."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise LqdmError(f"{path} already exists and is not empty: choose another output")
    path.mkdir(parents=True, exist_ok=True)
    return path


def is_hidden(relative: PurePath) -> bool:
    """Returns whether it is a hidden file, or one that macOS adds to folders and archives."""
    return any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)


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
