"""Reads what is intact in one file of a ROS 2 bag, with no need of its index or its end."""

import io
import shutil
import sqlite3
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from enum import IntEnum
from pathlib import Path
from typing import IO, Any, NamedTuple

import lz4.frame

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
    """Yields the messages in the order of recording, and raises where the damage begins."""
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
