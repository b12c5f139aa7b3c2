"""Reading a bag file from its start, when a crash has left it without its index."""

import bz2
import io
import logging
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO

import lz4.frame
from mcap import records
from mcap.stream_reader import StreamReader

from fov_extrapolation_ros.recordings.mcap_files import Record, schema_of
from fov_extrapolation_ros.recordings.schemas import Schema

_LARGEST_RECORD = 2**30
_log = logging.getLogger(__name__)


def salvaged(path: Path) -> Iterator[Record]:
    """Up to the first record that cannot be read."""
    try:
        if path.suffix == ".db3":
            yield from _sqlite_records(path)
        else:
            with path.open("rb") as file:
                yield from _mcap_records(file) if path.suffix == ".mcap" else _ros1_records(file)
    except Exception as error:
        _log.debug("%s ends early: %r", path, error)


def _mcap_records(file: IO[bytes]) -> Iterator[Record]:
    schemas: dict[int, records.Schema] = {}
    channels: dict[int, tuple[str, Schema]] = {}
    for record in StreamReader(file, record_size_limit=_LARGEST_RECORD).records:
        if isinstance(record, records.Schema):
            schemas[record.id] = record
        elif isinstance(record, records.Channel):
            channels[record.id] = record.topic, schema_of(schemas.get(record.schema_id), record)
        elif isinstance(record, records.Message):
            yield *channels[record.channel_id], record.log_time, record.data


def _sqlite_records(path: Path) -> Iterator[Record]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
        # Lets SQLite read a file that is shorter than its header says.
        database.execute("PRAGMA writable_schema = ON")
        topics = database.execute("SELECT id, name, type FROM topics")
        names = {number: (topic, Schema(kind, "cdr")) for number, topic, kind in topics}
        for topic, time_ns, data in database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id"):
            yield *names[topic], time_ns, data


def _ros1_records(file: IO[bytes]) -> Iterator[Record]:
    connections: dict[bytes, tuple[str, Schema]] = {}
    file.readline(20)
    for header, data in _ros1_unchunked(file):
        if header["op"] == b"\x07":
            fields = _ros1_fields(data)
            schema = Schema(fields["type"].decode().replace("/", "/msg/"), "ros1", fields["message_definition"])
            connections[header["conn"]] = header["topic"].decode(), schema
        elif header["op"] == b"\x02":
            seconds, nanoseconds = struct.unpack("<II", header["time"])
            yield *connections[header["conn"]], seconds * 10**9 + nanoseconds, data


def _ros1_unchunked(file: IO[bytes]) -> Iterator[tuple[dict[str, bytes], bytes]]:
    while (block := _ros1_block(file)) is not None:
        header = _ros1_fields(block)
        if header["op"] == b"\x05" and header["compression"] == b"none":
            file.read(4)  # the chunk's records follow, whether or not it was closed
        elif (data := _ros1_block(file)) is None:
            return
        elif header["op"] == b"\x05":
            yield from _ros1_unchunked(
                io.BytesIO((bz2 if header["compression"] == b"bz2" else lz4.frame).decompress(data))
            )
        else:
            yield header, data


def _ros1_block(file: IO[bytes]) -> bytes | None:
    size = int.from_bytes(prefix := file.read(4), "little")
    return block if len(prefix) == 4 and size < _LARGEST_RECORD and len(block := file.read(size)) == size else None


def _ros1_fields(block: bytes) -> dict[str, bytes]:
    file = io.BytesIO(block)
    pairs = (field.split(b"=", 1) for field in iter(lambda: _ros1_block(file), None))
    return {name.decode(): value for name, value in pairs}
