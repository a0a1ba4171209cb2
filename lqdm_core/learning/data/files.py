"""A dataset's files, in a folder or a zip archive."""

import base64
import json
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import is_hidden
from lqdm_core.common.limits import MAX_ARCHIVE_EXPANSION, MAX_ARCHIVE_MEMBER_BYTES

SMALL_ARCHIVE_BYTES = 100 << 20  # up to this size unpacked, any rate of expansion is harmless
Name = PurePosixPath


class DatasetFiles:
    """Files by relative name. Zip archives directly inside a folder count as unpacked there."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._places: dict[Name, tuple[Path, str | None]] = {}
        self._embedded: dict[Name, tuple[Name, str]] = {}
        if root.is_dir():
            for archive in sorted(root.glob("[!.]*.[zZ][iI][pP]")):
                if not archive.with_suffix("").is_dir():
                    self._add_archive(archive, archive.stem)
            for path in _walk(root):
                self._add(path.relative_to(root).as_posix(), path, None)
        elif root.is_file():
            self._add_archive(root, "")
        else:
            raise LqdmError(f"no dataset at {root}")
        self.names = sorted(self._places)

    def __contains__(self, name: Name) -> bool:
        return name in self._places

    def describe(self, name: Name) -> str:
        """Returns how messages refer to the file."""
        return str(self.root / name)

    def with_suffix(self, *suffixes: str) -> list[Name]:
        return [name for name in self.names if name.suffix.lower() in suffixes]

    def embed(self, name: Name, key: str) -> Name:
        """Returns a name to read by, for what this JSON file holds as base64 under `key`."""
        self._embedded[name.with_suffix(f".{key}")] = (name, key)
        return name.with_suffix(f".{key}")

    def read(self, name: Name) -> bytes:
        if name in self._embedded:
            holder, key = self._embedded[name]
            try:
                return base64.b64decode(self.json(holder)[key])
            except (TypeError, ValueError) as error:
                raise LqdmError(f"{self.describe(holder)}: its {key} is damaged") from error
        path, member = self._places[name]
        try:
            return path.read_bytes() if member is None else _open(path).read(member)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise LqdmError(f"{self.describe(name)}: cannot be read ({error})") from error

    def text(self, name: Name) -> str:
        try:
            return self.read(name).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise LqdmError(f"{self.describe(name)}: not UTF-8 text; save it as UTF-8") from error

    def lines(self, name: Name) -> list[str]:
        """Returns those that are not blank, stripped."""
        return [line.strip() for line in self.text(name).splitlines() if line.strip()]

    def json(self, name: Name, *keys: str) -> Any:
        """Returns its content, or None unless it has all these keys."""
        data = self.read(name)
        if not all(re.search(rf'"{key}"\s*:'.encode(), data) for key in keys):
            return None
        try:
            return json.loads(data)
        except (ValueError, RecursionError) as error:
            raise LqdmError(f"{self.describe(name)}: not valid JSON ({error})") from error

    def xml(self, name: Name, tag: str) -> ElementTree.Element | None:
        """Returns its root, or None unless that has this tag."""
        data = self.read(name)
        if not re.search(rf"<{tag}[\s>]".encode(), data):
            return None
        try:
            root = ElementTree.fromstring(data.lstrip())
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise LqdmError(f"{self.describe(name)}: not valid XML ({error})") from error
        return root if root.tag == tag else None

    def _add(self, name: str, path: Path, member: str | None) -> None:
        if not is_hidden(clean_name(name)):
            self._places[clean_name(name)] = (path, member)

    def _add_archive(self, archive: Path, folder: str) -> None:
        try:
            members = [info for info in _open(archive).infolist() if not info.is_dir()]
        except zipfile.BadZipFile as error:
            raise LqdmError(
                f"{archive} is truncated or is not a zip archive: download it again, or unpack it"
            ) from error
        sizes = [info.file_size for info in members]
        if max(sizes, default=0) > MAX_ARCHIVE_MEMBER_BYTES:
            raise LqdmError(f"{archive} holds a file over {MAX_ARCHIVE_MEMBER_BYTES >> 30} GiB")
        if sum(sizes) > max(MAX_ARCHIVE_EXPANSION * archive.stat().st_size, SMALL_ARCHIVE_BYTES):
            raise LqdmError(f"{archive} expands over {MAX_ARCHIVE_EXPANSION} times: refused")
        for info in members:
            self._add(f"{folder}/{info.filename}".lstrip("/"), archive, info.filename)


def clean_name(name: str) -> Name:
    """Returns one name whether Windows, macOS or Linux wrote it. Bytes not in UTF-8 are escaped."""
    text = name.replace("\\", "/").encode(errors="backslashreplace").decode()
    return Name(unicodedata.normalize("NFC", text))


def _walk(root: Path) -> Iterator[Path]:
    seen = set()
    for folder, children, files in os.walk(root, followlinks=True):
        children.sort()
        if os.path.realpath(folder) in seen:
            children.clear()
            continue
        seen.add(os.path.realpath(folder))
        yield from (Path(folder, name) for name in files)


def _open(archive: Path) -> zipfile.ZipFile:
    # Per process, because loader workers that shared one file offset would corrupt reads.
    return _open_for(archive, os.getpid(), archive.stat().st_mtime_ns)


@lru_cache(maxsize=16)
def _open_for(archive: Path, _process: int, _version: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(archive)
