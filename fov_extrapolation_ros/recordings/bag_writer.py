"""Writing a rosbag2 (MCAP) without ROS."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import zstandard
from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.rosbag2.storage_mcap import McapWriter
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from fov_extrapolation_ros.messages.builder import Builder
from fov_extrapolation_ros.staging import new_folder

# Most bytes are floats and camera pixels, which hardly shrink. Level 3 takes ten times as long to save a quarter.
_ZSTD_LEVEL = -20
_LATCHED_DEPTH = 100  # more than the memory ever has keyframes
_FOREVER = QosTime(0, 0)
_LATCHED = Qos(
    QosHistory.KEEP_LAST, _LATCHED_DEPTH, QosReliability.RELIABLE, QosDurability.TRANSIENT_LOCAL,
    _FOREVER, _FOREVER, QosLiveliness.AUTOMATIC, _FOREVER, avoid_ros_namespace_conventions=False,
)  # fmt: skip


@cache
def typestore() -> Typestore:
    store = get_typestore(Stores.ROS2_JAZZY)
    for definition in files("fov_extrapolation_ros.messages").joinpath("definitions").iterdir():
        name = f"fov_extrapolation_msgs/msg/{definition.name.removesuffix('.msg')}"
        store.register(get_types_from_msg(definition.read_text("utf-8"), name))
    return store


class BagBuilder(Builder):
    def make(self, kind: str, /, **fields: Any) -> Any:
        return typestore().types[kind.replace("/", "/msg/")](**fields)


class BagWriter:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._connections: dict[str, Connection] = {}
        self._offset_ns = self._latest_ns = 0

    def write_all(self, stamp_ns: int, messages: Iterable[tuple[str, Any]]) -> None:
        for topic, message in messages:
            self.write(topic, stamp_ns, message)

    def write(self, topic: str, stamp_ns: int, message: Any) -> None:
        kind = message.__msgtype__
        if topic not in self._connections:
            qos = [_LATCHED] if topic.endswith(("/tf_static", "/keyframes")) else []
            connection = self._writer.add_connection(topic, kind, typestore=typestore(), offered_qos_profiles=qos)
            self._connections[topic] = connection
        # A bag is read in the order of these times, so they go on rising when the stamps jump back.
        self._offset_ns = max(self._offset_ns, self._latest_ns - stamp_ns)
        self._latest_ns = stamp_ns + self._offset_ns
        self._writer.write(self._connections[topic], self._latest_ns, typestore().serialize_cdr(message, kind))


@contextmanager
def new_bag(folder: Path) -> Iterator[BagWriter]:
    with new_folder(folder) as staged:
        writer = Writer(staged, version=8, storage_plugin=StoragePlugin.MCAP)
        writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
        with writer:
            # rosbags has no option for the level.
            cast(McapWriter, writer.storage).compressor = zstandard.ZstdCompressor(_ZSTD_LEVEL).compress
            yield BagWriter(writer)
