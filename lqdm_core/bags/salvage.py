"""Reads what is intact in one file of a ROS 2 bag, with no need of its index or its end."""

import io
import shutil
import sqlite3
import struct
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, NamedTuple

import lz4.frame

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MCAP_MAGIC, ZSTD_MAGIC = b"\x89MCAP0\r\n", b"\x28\xb5\x2f\xfd"
FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK, DATA_END = 2, 3, 4, 5, 6, 15  # MCAP's opcodes
BLOCK = 1 << 16


class Record(NamedTuple):
    topic: str
    type: str
    time: int
    data: bytes


def unpack(packed: Path, unpacked: Path) -> None:
    """As much of a .zstd file as can be read."""
    with zstd.open(packed) as source, unpacked.open("wb") as target:
        target.writelines(_blocks(source))


def with_its_log(database: Path, folder: Path) -> Path:
    """A copy in `folder` that has taken in the messages which were still in its SQLite log."""
    for ending in ("", "-wal"):
        shutil.copyfile(f"{database}{ending}", folder / f"{database.name}{ending}")
    with closing(sqlite3.connect(folder / database.name)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return folder / database.name


def records(path: Path) -> Iterator[Record]:
    """In the order of recording. Where the damage begins, it raises."""
    return _sqlite(path) if path.suffix == ".db3" else _mcap(path)


def plain(message: bytes) -> bytes:
    """Only a bag's metadata tells that it was recorded with each message compressed."""
    return zstd.decompress(message) if message[:4] == ZSTD_MAGIC else message


def _sqlite(path: Path) -> Iterator[Record]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
        database.execute("PRAGMA writable_schema=ON")  # or a file that is too short is refused
        topics = {row[0]: row[1:] for row in database.execute("SELECT id, name, type FROM topics")}
        for topic, time, data in database.execute("SELECT topic_id, timestamp, data FROM messages"):
            yield Record(topics[topic][0], topics[topic][1], time, data)


def _mcap(path: Path) -> Iterator[Record]:
    types, channels = {0: ""}, {}
    with path.open("rb") as file:
        if file.read(len(MCAP_MAGIC)) != MCAP_MAGIC:
            raise ValueError("it is not an MCAP file")
        for opcode, body in _mcap_records(file, path.stat().st_size):
            if opcode == SCHEMA:
                number, length = struct.unpack_from("<HI", body)
                types[number] = body[6 : 6 + length].decode()
            elif opcode == CHANNEL:
                number, schema, length = struct.unpack_from("<HHI", body)
                channels[number] = (body[8 : 8 + length].decode(), types[schema])
            elif opcode == MESSAGE:
                number, _, time = struct.unpack_from("<HIQ", body)
                yield Record(*channels[number], time, body[22:])
            elif opcode in (DATA_END, FOOTER):
                return
    raise EOFError("it is cut short")


def _mcap_records(file: IO[bytes], end: int) -> Iterator[tuple[int, bytes]]:
    """Each opcode and body, with chunks opened up, even one that is cut."""
    while file.tell() < end:
        opcode, length = struct.unpack("<BQ", file.read(9).ljust(9, b"\xff"))
        body = file.read(min(length, end - file.tell()))
        if opcode == CHUNK and len(body) >= 40:
            (name_length,) = struct.unpack_from("<I", body, 28)
            stream = io.BytesIO(body[40 + name_length :])
            opener = {b"zstd": zstd.open, b"lz4": lz4.frame.open}.get(body[32 : 32 + name_length])
            content = b"".join(_blocks(opener(stream) if opener else stream))
            yield from _mcap_records(io.BytesIO(content), len(content))
            whole = len(content) == struct.unpack_from("<Q", body, 16)[0]
        else:
            whole = opcode > 0 and len(body) == length  # a power cut may leave zeros
        if not whole:
            raise EOFError("it is cut short")
        yield opcode, body


def _blocks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """Up to where it is cut or damaged."""
    try:
        while block := stream.read1(BLOCK):
            yield block
    except (EOFError, RuntimeError, zstd.ZstdError):
        return
