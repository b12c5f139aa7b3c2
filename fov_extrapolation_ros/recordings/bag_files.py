"""A bag's files as one stream of messages: whole ones by their index, and cut-off ones from their start."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.recordings.images import in_number_order
from fov_extrapolation_ros.recordings.salvage import salvaged

SUFFIXES = (".bag", ".bag.active", ".mcap", ".db3")
_log = logging.getLogger(__name__)


def bag_files(path: Path) -> list[Path]:
    return [each for each in (in_number_order(path) if path.is_dir() else [path]) if each.name.endswith(SUFFIXES)]


class Bag:
    types: dict[str, str]
    counts: Counter[str]

    def __init__(self, path: Path) -> None:
        files = bag_files(path)
        self._is_ros1 = any(".bag" in each.suffixes[-2:] for each in files)
        self._store = get_typestore(Stores.ROS1_NOETIC if self._is_ros1 else Stores.ROS2_JAZZY)
        if "tf2_msgs/msg/TFMessage" not in self._store.types:
            self._store.register(
                get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
            )
        parts = [path] if (path / "metadata.yaml").is_file() and _opens(path) else files
        self._whole = {part: _opens(part) for part in parts}
        self.types, self.counts = {}, Counter()
        for part, is_whole in self._whole.items():
            if is_whole:
                with _reader(part) as reader:
                    found = [(each.topic, each.msgtype, each.msgcount) for each in reader.connections]
            else:
                found = [(*names, count) for names, count in Counter(each[:2] for each in salvaged(part)).items()]
            for topic, kind, count in found:
                self.types[topic], self.counts[topic] = kind, self.counts[topic] + count
        if not self.counts.total():
            raise InputError(f"the bag {path} holds no readable message: check that it is a bag, and copied whole")
        if cut := [part.name for part, is_whole in self._whole.items() if not is_whole]:
            _log.warning("%s was cut off, as by a crash: using the messages that can be read", ", ".join(cut))

    def messages(
        self, topics: Collection[str], on_damage: Callable[[str], None] = _log.debug
    ) -> Iterator[tuple[str, int, Any]]:
        for part, is_whole in self._whole.items():
            try:
                for topic, kind, time_ns, data, deserialize in self._records(part, is_whole, topics):
                    try:
                        message = deserialize(data, kind)
                    except Exception as error:  # bad bytes surface as almost any error
                        on_damage(f"a message on {topic} is damaged ({error})")
                    else:
                        yield topic, time_ns, message
            except Exception as error:
                _log.warning("%s is damaged (%s): using the messages before that place", part.name, error)

    def _records(
        self, part: Path, is_whole: bool, topics: Collection[str]
    ) -> Iterator[tuple[str, str, int, bytes, Any]]:
        if not is_whole:
            deserialize = self._store.deserialize_ros1 if self._is_ros1 else self._store.deserialize_cdr
            yield from ((*record, deserialize) for record in salvaged(part) if record[0] in topics)
            return
        with _reader(part) as reader:
            if wanted := [each for each in reader.connections if each.topic in topics]:
                for connection, time_ns, data in reader.messages(wanted):
                    yield connection.topic, connection.msgtype, time_ns, data, reader.deserialize


@contextmanager
def _reader(path: Path) -> Iterator[AnyReader]:
    with AnyReader([path], default_typestore=get_typestore(Stores.ROS2_JAZZY)) as reader:
        yield reader


def _opens(path: Path) -> bool:
    try:
        with _reader(path):
            return True
    except PermissionError:
        raise
    except Exception:
        return False
