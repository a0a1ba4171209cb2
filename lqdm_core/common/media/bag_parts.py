"""The parts of a recording: whole bags through rosbags, and what is intact in damaged files."""

import io
import re
import shutil
import sqlite3
import struct
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, suppress
from enum import IntEnum
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple

import lz4.frame
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.media.frames import VIDEO_TYPES
from lqdm_core.common.stamps import SECOND

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
BLOCK_BYTES = 1 << 16

MCAP_MAGIC = b"\x89MCAP0\r\n"
DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"zstd": zstd.open, b"lz4": lz4.frame.open}
# How each kind of MCAP record begins. A name's length comes last, and the name follows it.
RECORD_HEAD = struct.Struct("<BQ")  # opcode, length of the body
SCHEMA_HEAD = struct.Struct("<HI")  # id, length of the type's name
CHANNEL_HEAD = struct.Struct("<HHI")  # id, schema's id, length of the topic
MESSAGE_HEAD = struct.Struct("<H4xQ8x")  # channel's id, time of recording
CHUNK_HEAD = struct.Struct("<16xQ4xI")  # unpacked size, length of the compression's name
PACKED_SIZE_BYTES = 8  # between that name and a chunk's records

STORAGE_FILE = re.compile(r"(?!\.).*\.(mcap|db3)(\.zstd)?")
Raw = Iterator[tuple[str, int, bytes]]  # topic, time of recording, and the message as stored


# Salvaging one file


class Opcode(IntEnum):
    FOOTER = 2
    SCHEMA = 3
    CHANNEL = 4
    MESSAGE = 5
    CHUNK = 6
    DATA_END = 15


class Record(NamedTuple):
    topic: str
    type: str
    time: int
    data: bytes


def unpack(packed: Path, unpacked: Path) -> None:
    """Unpacks as much of a .zstd file as can be read."""
    with zstd.open(packed) as source, unpacked.open("wb") as target:
        target.writelines(_blocks(source))


def with_its_log(database: Path, folder: Path) -> Path:
    """Returns a copy in `folder` that also holds the messages which were still in SQLite's log."""
    for ending in ("", "-wal"):
        shutil.copyfile(f"{database}{ending}", folder / f"{database.name}{ending}")
    with closing(sqlite3.connect(folder / database.name)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return folder / database.name


def records(path: Path) -> Iterator[Record]:
    """Yields the messages in the order of recording, and raises where the damage begins.

    It reads one file of a ROS 2 bag, and needs neither its index nor its end.
    """
    return _sqlite(path) if path.suffix == ".db3" else _mcap(path)


def decompressed(message: bytes) -> bytes:
    """Returns it unpacked if need be. The metadata, which would tell, may be lost."""
    return zstd.decompress(message) if message[:4] == ZSTD_MAGIC else message


def _sqlite(path: Path) -> Iterator[Record]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
        database.execute("PRAGMA writable_schema=ON")  # or a file that is too short is refused
        rows = database.execute("SELECT id, name, type FROM topics")
        topics = {topic_id: (name, type_name) for topic_id, name, type_name in rows}
        rows = database.execute("SELECT topic_id, timestamp, data FROM messages")
        for topic_id, time, data in rows:
            yield Record(*topics[topic_id], time, data)


def _mcap(path: Path) -> Iterator[Record]:
    type_names = {0: ""}  # by schema; 0 is none
    channels = {}  # by id: the topic and its type
    with path.open("rb") as file:
        if file.read(len(MCAP_MAGIC)) != MCAP_MAGIC:
            raise ValueError("it is not an MCAP file")
        for opcode, body in _mcap_records(file, path.stat().st_size):
            if opcode == Opcode.SCHEMA:
                schema, length = SCHEMA_HEAD.unpack_from(body)
                type_names[schema] = body[SCHEMA_HEAD.size :][:length].decode()
            elif opcode == Opcode.CHANNEL:
                channel, schema, length = CHANNEL_HEAD.unpack_from(body)
                topic = body[CHANNEL_HEAD.size :][:length].decode()
                channels[channel] = topic, type_names[schema]
            elif opcode == Opcode.MESSAGE:
                channel, time = MESSAGE_HEAD.unpack_from(body)
                yield Record(*channels[channel], time, body[MESSAGE_HEAD.size :])
            elif opcode in (Opcode.DATA_END, Opcode.FOOTER):
                return
    raise EOFError("it is cut short")


def _mcap_records(file: IO[bytes], end: int) -> Iterator[tuple[int, bytes]]:
    """Yields each opcode and body, with chunks opened up, even one that is cut."""
    while file.tell() < end:
        # A head that is cut gets a length that no body reaches.
        head = file.read(RECORD_HEAD.size).ljust(RECORD_HEAD.size, b"\xff")
        opcode, length = RECORD_HEAD.unpack(head)
        body = file.read(min(length, end - file.tell()))
        if opcode == Opcode.CHUNK and len(body) >= CHUNK_HEAD.size + PACKED_SIZE_BYTES:
            content, is_whole = _open_chunk(body)
            yield from _mcap_records(io.BytesIO(content), len(content))
        else:
            is_whole = opcode > 0 and len(body) == length  # a power cut may leave zeros
        if not is_whole:
            raise EOFError("it is cut short")
        yield opcode, body


def _open_chunk(body: bytes) -> tuple[bytes, bool]:
    """Returns as much of its records as can be unpacked, and whether that is all."""
    unpacked_size, name_length = CHUNK_HEAD.unpack_from(body)
    name_end = CHUNK_HEAD.size + name_length
    stream = io.BytesIO(body[name_end + PACKED_SIZE_BYTES :])
    if decompressor := DECOMPRESSORS.get(body[CHUNK_HEAD.size : name_end]):
        stream = decompressor(stream)
    content = b"".join(_blocks(stream))
    return content, len(content) == unpacked_size


def _blocks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """Yields its content, up to where it is cut or damaged."""
    try:
        while block := stream.read1(BLOCK_BYTES):
            yield block
    except (EOFError, RuntimeError, zstd.ZstdError):
        return


# The parts of a recording


class WholePart:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        reader = stack.enter_context(AnyReader([path], default_typestore=_typestore()))
        self._reader = reader
        self.types = {_rooted(c.topic): c.msgtype for c in reader.connections if c.msgcount}
        self.counts: Counter[str] = Counter()
        for connection in reader.connections:
            self.counts[_rooted(connection.topic)] += connection.msgcount
        self.duration = max(reader.duration, 0)

    def raw(self, topics: Collection[str]) -> Raw:
        connections = [c for c in self._reader.connections if _rooted(c.topic) in topics]
        if not connections:  # rosbags would take that for all of them
            return
        for connection, time, data in self._reader.messages(connections):
            yield _rooted(connection.topic), time, data

    def decode(self, topic: str, data: bytes) -> Any:
        return self._reader.deserialize(decompressed(data), self.types[topic])


class SalvagedPart:
    """Its messages are taken to have their usual definitions."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._store = _typestore()
        self.types: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        self.duration = 0
        self.damage = ""
        start = None
        try:
            for record in records(path):
                if start is None:
                    start = record.time
                self.duration = max(self.duration, record.time - start)
                self.types[record.topic] = record.type
                self.counts[record.topic] += 1
        except Exception as error:  # each storage and codec has errors of its own
            self.damage = str(error)

    def raw(self, topics: Collection[str]) -> Raw:
        for record in islice(records(self._path), self.counts.total()):  # up to the damage
            if record.topic in topics:
                yield record.topic, record.time, record.data

    def decode(self, topic: str, data: bytes) -> Any:
        return self._store.deserialize_cdr(decompressed(data), self.types[topic])


Part = WholePart | SalvagedPart


def open_parts(path: Path, stack: ExitStack, losses: list[str]) -> list[Part]:
    """Returns the parts in the order of recording. What is missing is added to `losses`."""
    is_ros1 = path.name.endswith(".bag.active") or (path.suffix == ".bag" and path.is_file())
    if is_ros1:
        try:
            return [WholePart(path, stack)]
        except Exception as error:  # each storage and codec has errors of its own
            raise LqdmError(
                f"{path} cannot be read as a ROS 1 bag ({error}). If its recording was cut short, "
                "mend it with ROS 1's rosbag reindex, and give it a name that ends in .bag"
            ) from error
    files = [path] if path.is_file() else sorted(path.iterdir(), key=_by_number)
    files = [file for file in files if STORAGE_FILE.fullmatch(file.name) and file.is_file()]
    # A recorder that dies while it compresses a file leaves both.
    files = [file for file in files if file.with_suffix("") not in files]
    if not files:
        raise LqdmError(f"{path} is not a bag: give its folder, or an .mcap, .db3 or .bag file")
    if path.is_dir():
        with suppress(Exception):  # then its files are tried one by one
            if not any(map(_has_log, files)):
                return [WholePart(path, stack)]
        losses.append(f"{path} was not closed properly, or has lost a file: its end may be missing")
    return [_open_file(file, stack, losses) for file in files]


def _open_file(file: Path, stack: ExitStack, losses: list[str]) -> Part:
    plain = file
    if file.suffix == ".zstd":
        plain = Path(stack.enter_context(TemporaryDirectory()), file.stem)
        unpack(file, plain)
    elif _has_log(file):
        with suppress(sqlite3.DatabaseError):  # then the file itself is damaged, and says so below
            plain = with_its_log(file, Path(stack.enter_context(TemporaryDirectory())))
    with suppress(Exception):  # then it is salvaged
        return WholePart(plain, stack)
    part = SalvagedPart(plain)
    if part.damage:
        losses.append(
            f"{file} is damaged ({part.damage}): {part.counts.total()} messages, "
            f"{part.duration / SECOND:.1f} s, are intact, and all after them is lost"
        )
    else:
        losses.append(
            f"{file} has no usable index, but its {part.counts.total()} messages are intact"
        )
    return part


def _typestore() -> Any:
    store = get_typestore(Stores.ROS2_HUMBLE)
    for name, definition in VIDEO_TYPES.items():
        store.register(get_types_from_msg(definition, name))
    return store


def _rooted(topic: str) -> str:
    """Returns it with a leading slash. ROS 1 records a topic as it was typed."""
    return "/" + topic.lstrip("/")


def _has_log(file: Path) -> bool:
    log = Path(f"{file}-wal")
    return log.is_file() and log.stat().st_size > 0


def _by_number(file: Path) -> list[str]:
    """Returns a sort key by which bag_10 follows bag_9."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", file.name)]
