"""ROS 1 and ROS 2 bags, read without ROS."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rosbags.highlevel import AnyReader, AnyReaderError
from rosbags.typesys import Stores, get_typestore

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.calibration import Calibration, from_camera_info
from fov_extrapolation_ros.inputs.frames import RawFrame
from fov_extrapolation_ros.inputs.pixels import DamagedImageError, decode
from fov_extrapolation_ros.inputs.pose_source import PoseSource
from fov_extrapolation_ros.inputs.topics import IMAGE_TYPES, INFO_TYPE, ODOMETRY_TYPE, info_topic_beside
from fov_extrapolation_ros.inputs.transforms import TransformTree, stamp_ns
from fov_extrapolation_ros.recordings.recording import Recording

SUFFIXES = {".bag", ".mcap", ".db3"}
_KITTI_LEFT_COLOUR = "/kitti/camera_color_left/"
_MAX_WAITING_IMAGES = 64
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Topics:
    """An empty name is found in the bag."""

    image: str = ""
    camera_info: str = ""
    odom: str = ""


@contextmanager
def _reading(path: Path) -> Iterator[AnyReader]:
    try:
        with AnyReader([path], default_typestore=get_typestore(Stores.ROS2_JAZZY)) as reader:
            yield reader
    except AnyReaderError as error:
        raise InputError(f"cannot read the bag {path} ({error}): check that it is whole, or reindex it") from error


def _choose(role: str, asked: str, candidates: list[str], path: Path) -> str:
    if asked:
        found = [topic for topic in candidates if topic.lstrip("/") == asked.lstrip("/")]
        if not found:
            choices = f"choose from {', '.join(candidates)}" if candidates else "it has none of that type"
            raise InputError(f"{path} has no {role} topic {asked}: {choices}")
        return found[0]
    if len(candidates) > 1:
        option = role.replace("_", "-")
        raise InputError(f"{path} has several {role} topics: choose one with --{option} from {', '.join(candidates)}")
    return candidates[0] if candidates else ""


def find_topics(types: dict[str, str], asked: Topics, path: Path) -> Topics:
    def of_type(*wanted: str) -> list[str]:
        return sorted(topic for topic, kind in types.items() if kind in wanted)

    images = of_type(*IMAGE_TYPES)
    # The launch file listens to this camera by default, too.
    kitti = [] if asked.image else [topic for topic in images if topic.startswith(_KITTI_LEFT_COLOUR)]
    image = _choose("image", asked.image, kitti or images, path)
    if not image:
        raise InputError(f"{path} has no image topic, only {', '.join(types) or 'none'}: record the camera too")
    infos = of_type(INFO_TYPE)
    if not asked.camera_info and (info_topic_beside(image) in infos or len(images) > 1):
        infos = [topic for topic in infos if topic == info_topic_beside(image)]
    info = _choose("camera_info", asked.camera_info, infos, path)
    return Topics(image, info, _choose("odom", asked.odom, of_type(ODOMETRY_TYPE), path))


def open_bag(path: Path, asked: Topics, pose_timeout_s: float) -> Recording:
    with _reading(path) as reader:
        topics = find_topics({c.topic: c.msgtype for c in reader.connections}, asked, path)
        length = sum(c.msgcount for c in reader.connections if c.topic == topics.image)
    return Recording(length, lambda: _frames(path, topics, round(pose_timeout_s * 1e9)))


def _messages(reader: AnyReader, *topics: str) -> Iterator[tuple[str, int, Any]]:
    if connections := [c for c in reader.connections if c.topic in topics]:
        for connection, recorded_ns, data in reader.messages(connections):
            yield connection.topic, recorded_ns, reader.deserialize(data, connection.msgtype)


def _frames(path: Path, topics: Topics, timeout_ns: int) -> Iterator[RawFrame]:
    """Replays the bag as the nodes would hear it: an image waits until its pose has come."""
    tree = TransformTree()
    poses = PoseSource(tree)
    waiting: deque[tuple[int, Any, Calibration | None]] = deque()
    told: set[str] = set()

    def answer() -> Iterator[RawFrame]:
        _, image, described = waiting.popleft()
        stamp, frame_id = stamp_ns(image), image.header.frame_id.lstrip("/")
        try:
            bgr = decode(image)
        except DamagedImageError as error:
            _log.warning("skipped the image at %.3f s: %s", stamp / 1e9, error)
            return
        pose = poses.at(stamp, frame_id)
        yield RawFrame(stamp, frame_id, bgr, described, pose)
        if poses.description not in told:
            told.add(poses.description)
            _log.info("pose source: %s", poses.description)

    with _reading(path) as reader:
        calibration = next(
            (from_camera_info(info, topics.image) for _, _, info in _messages(reader, topics.camera_info)), None
        )
        for topic, now_ns, message in _messages(reader, *vars(topics).values(), "/tf", "/tf_static"):
            while waiting and (now_ns - waiting[0][0] > timeout_ns or len(waiting) > _MAX_WAITING_IMAGES):
                yield from answer()
            if topic == topics.image:
                waiting.append((now_ns, message, calibration))
            elif topic == topics.camera_info:
                calibration = from_camera_info(message, topics.image)
            elif topic == topics.odom:
                poses.add_odometry(message)
            else:
                for link in message.transforms:
                    tree.add(link, static=topic == "/tf_static")
            while waiting and waiting[0][0] < now_ns and poses.has_reached(waiting[0][1]):
                yield from answer()
        while waiting:
            yield from answer()
