"""Writing files so that nothing is lost."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lqdm_core.errors import LqdmError

Write = Callable[[str, bytes], None]  # takes a file's name within some folder, and its content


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
    """Returns a writer of whole files. A kill leaves nothing that looks like a picture."""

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
