"""A bag's files as one stream of messages: whole ones by their index, and cut-off ones from their start."""

import logging
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import zstandard
from rosbags.highlevel import AnyReader

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.recordings.foxglove import as_ros, ros_type
from fov_extrapolation_ros.recordings.images import in_number_order
from fov_extrapolation_ros.recordings.mcap_files import is_whole_mcap, mcap_index, mcap_records
from fov_extrapolation_ros.recordings.salvage import salvaged
from fov_extrapolation_ros.recordings.schemas import Schema, deserializer, standard_types, store_deserializer

_Index = list[tuple[str, Schema, int]]  # each topic with its type and its number of messages
# Topic, type, time of recording, data, and what turns the data into a message.
_Records = Iterator[tuple[str, Schema, int, bytes, Callable[[bytes], Any]]]
SUFFIXES = (".bag", ".bag.active", ".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
_LARGEST_MESSAGE = 2**29
_log = logging.getLogger(__name__)


def bag_files(path: Path) -> list[Path]:
    """A recorder that was stopped while compressing leaves both files, and the plain one is whole."""
    files = [each for each in (in_number_order(path) if path.is_dir() else [path]) if each.name.endswith(SUFFIXES)]
    return [each for each in files if not (each.suffix == ".zstd" and each.with_suffix("") in files)]


class Bag:
    """Topic names start with a slash, which ROS 1 bags may leave out."""

    types: dict[str, str]
    counts: Counter[str]

    def __init__(self, path: Path) -> None:
        files = bag_files(path)
        self._readers: dict[Path, Callable[[Path, Collection[str]], _Records]] = {}
        self.types, self.counts = {}, Counter()
        # Through its metadata a compressed bag would be unpacked again for every pass over it.
        is_compressed = any(each.suffix == ".zstd" for each in files)
        if (path / "metadata.yaml").is_file() and not is_compressed and (index := _index(path, _rosbag_index)):
            self._add(path, index, _rosbag_records)
        else:
            for part in map(self._unpacked, files):
                self._add_file(part)
        if not self.counts.total():
            raise InputError(f"the bag {path} holds no readable message: check that it is a bag, and copied whole")

    def _add_file(self, part: Path) -> None:
        if (index := _index(part, _rosbag_index)) is not None:
            self._add(part, index, _rosbag_records)
        elif (index := _index(part, mcap_index)) is not None:
            self._add(part, index, _mcap_records)
        else:
            index = [(*names, count) for names, count in Counter(each[:2] for each in salvaged(part)).items()]
            self._add(part, index, _salvaged_records)
            if not is_whole_mcap(part):
                _log.warning("%s was cut off, as by a crash: using the messages that can be read", part.name)

    def _add(self, part: Path, index: _Index, reader: Callable[[Path, Collection[str]], _Records]) -> None:
        self._readers[part] = reader
        for topic, (kind, encoding, _), count in index:
            if count:
                is_readable = encoding in ("cdr", "ros1") or (encoding == "protobuf" and ros_type(kind) != kind)
                self.types[_absolute(topic)] = ros_type(kind) if is_readable else f"{kind} in {encoding}"
                self.counts[_absolute(topic)] += count

    def _unpacked(self, file: Path) -> Path:
        if file.suffix != ".zstd":
            return file
        folder = tempfile.mkdtemp(prefix="fov-bag-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        plain = Path(folder, file.stem)
        # What a damaged file gave up to that place is salvaged.
        with file.open("rb") as source, plain.open("wb") as target, suppress(zstandard.ZstdError):
            zstandard.ZstdDecompressor().copy_stream(source, target)
        return plain

    def messages(
        self, topics: Collection[str], on_damage: Callable[[str], None] = _log.debug
    ) -> Iterator[tuple[str, int, Any]]:
        if not any(self.counts[topic] for topic in topics):
            return
        for part, reader in self._readers.items():
            try:
                for topic, schema, time_ns, data, deserialize in reader(part, topics):
                    try:
                        # Only the metadata says that each message is compressed. No CDR message starts like this.
                        if schema.encoding == "cdr" and data[:4] == zstandard.FRAME_HEADER:
                            data = zstandard.ZstdDecompressor().stream_reader(data).read(_LARGEST_MESSAGE)
                        message = as_ros(schema.kind, deserialize(data))
                    except Exception as error:  # bad bytes surface as almost any error
                        on_damage(f"a message on {topic} is damaged ({error})")
                    else:
                        yield _absolute(topic), time_ns, message
            except Exception as error:
                _log.warning("%s is damaged (%s): using the messages before that place", part.name, error)


def _absolute(topic: str) -> str:
    return f"/{topic.lstrip('/')}"


def _index(path: Path, read: Callable[[Path], _Index | None]) -> _Index | None:
    """None if the file has none that `read` understands."""
    try:
        return read(path)
    except PermissionError:
        raise
    except Exception:
        return None


@contextmanager
def _rosbag(path: Path) -> Iterator[tuple[AnyReader, dict[int, Schema]]]:
    """With the type of each connection, by its id."""
    with AnyReader([path], default_typestore=standard_types(is_ros1=False)) as reader:
        yield reader, {each.id: Schema(each.msgtype, "cdr" if reader.is2 else "ros1") for each in reader.connections}


def _rosbag_index(path: Path) -> _Index:
    with _rosbag(path) as (reader, schemas):
        return [(each.topic, schemas[each.id], each.msgcount) for each in reader.connections]


def _rosbag_records(path: Path, topics: Collection[str]) -> _Records:
    with _rosbag(path) as (reader, schemas):
        if wanted := [each for each in reader.connections if _absolute(each.topic) in topics]:
            for connection, time_ns, data in reader.messages(wanted):
                schema = schemas[connection.id]
                yield connection.topic, schema, time_ns, data, store_deserializer(reader.typestore, schema)


def _mcap_records(path: Path, topics: Collection[str]) -> _Records:
    names = [name for topic in topics for name in (topic, topic.lstrip("/"))]
    return ((*record, deserializer(record[1])) for record in mcap_records(path, names))


def _salvaged_records(path: Path, topics: Collection[str]) -> _Records:
    return ((*record, deserializer(record[1])) for record in salvaged(path) if _absolute(record[0]) in topics)
