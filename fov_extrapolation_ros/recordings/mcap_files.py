"""MCAP files that rosbag2 did not write, such as Foxglove's, or those converted from ROS 1."""

from collections.abc import Collection, Iterator
from pathlib import Path

from mcap import records
from mcap.reader import make_reader

from fov_extrapolation_ros.recordings.schemas import Schema

Record = tuple[str, Schema, int, bytes]  # topic, type, time of recording, data


def schema_of(schema: records.Schema | None, channel: records.Channel) -> Schema:
    name = schema.name if schema else "no schema"
    kind = name.replace("/", "/msg/") if name.count("/") == 1 else name
    return Schema(kind, channel.message_encoding, schema.data if schema else b"")


def mcap_index(path: Path) -> list[tuple[str, Schema, int]] | None:
    """Each topic with its type and its number of messages, or None if the file has no index."""
    with path.open("rb") as file:
        summary = make_reader(file).get_summary()
    if not (summary and summary.statistics and summary.chunk_indexes):
        return None
    counts = summary.statistics.channel_message_counts
    return [
        (channel.topic, schema_of(summary.schemas.get(channel.schema_id), channel), counts.get(number, 0))
        for number, channel in summary.channels.items()
    ]


def mcap_records(path: Path, topics: Collection[str]) -> Iterator[Record]:
    with path.open("rb") as file:
        for schema, channel, message in make_reader(file).iter_messages(topics):
            yield channel.topic, schema_of(schema, channel), message.log_time, message.data


def is_whole_mcap(path: Path) -> bool:
    """It ends as it starts."""
    with path.open("rb") as file:
        magic = file.read(8)
        file.seek(-len(magic), 2)
        return magic.startswith(b"\x89MCAP") and file.tell() > 0 and file.read() == magic
