"""Writing files so that nothing is lost."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lqdm_core.errors import LqdmError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", "utf-8")


def refuse_overwrite(output: Path, inputs: Iterable[Path | str]) -> None:
    """Refuse an output that is an input, or an existing file inside an input folder."""
    if not output.exists():
        return
    for source in map(Path, inputs):
        if source.exists() and (
            output.samefile(source)
            or (output.is_file() and output.resolve().is_relative_to(source.resolve()))
        ):
            raise LqdmError(f"{output} would overwrite the input {source}: choose another output")


def new_folder(path: Path) -> Path:
    """Create a folder, or accept an empty one."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise LqdmError(f"{path} already exists and is not empty: choose another output")
    path.mkdir(parents=True, exist_ok=True)
    return path
