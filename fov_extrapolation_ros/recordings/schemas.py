"""From a message's bytes to its fields."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, message_factory
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from fov_extrapolation_ros.inputs.topics import FFMPEG_TYPE, FOXGLOVE_VIDEO_TYPE, TF_TYPES

# Humble's SQLite bags hold no definitions.
_ROS2_VIDEO = {
    FFMPEG_TYPE: (
        "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\nuint8 flags\n"
        "bool is_bigendian\nuint8[] data"
    ),
    FOXGLOVE_VIDEO_TYPE: "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
}


class Schema(NamedTuple):
    kind: str
    encoding: str
    definition: bytes = b""


@cache
def standard_types(is_ros1: bool) -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    extra = dict.fromkeys(TF_TYPES, "geometry_msgs/TransformStamped[] transforms") | ({} if is_ros1 else _ROS2_VIDEO)
    for kind in extra.keys() - store.types.keys():
        store.register(get_types_from_msg(extra[kind], kind))
    return store


@cache
def deserializer(schema: Schema) -> Callable[[bytes], Any]:
    if schema.encoding == "protobuf":
        files = descriptor_pb2.FileDescriptorSet.FromString(schema.definition).file
        return message_factory.GetMessages(files)[schema.kind].FromString
    store = standard_types(schema.encoding == "ros1")
    if schema.kind not in store.types:
        store = get_typestore(Stores.EMPTY)
        store.register(get_types_from_msg(schema.definition.decode(), schema.kind))
    return store_deserializer(store, schema)


def store_deserializer(store: Typestore, schema: Schema) -> Callable[[bytes], Any]:
    if schema.encoding == "cdr":
        return partial(store.deserialize_cdr, typename=schema.kind)
    # Bytes after the last field are passed over, as ROS 1 does. RealSense's images have four.
    definition = store.get_msgdef(schema.kind)
    return lambda data: definition.deserialize_ros1(data, 0, definition.cls, store)[0]
