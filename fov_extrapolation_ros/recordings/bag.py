"""ROS 1 and ROS 2 bags as frames, read without ROS."""

import logging
from collections import deque
from collections.abc import Iterator
from dataclasses import astuple
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fov_extrapolation_ros.errors import DamagedMessageError, InputError
from fov_extrapolation_ros.inputs.calibration import Calibration, from_camera_info
from fov_extrapolation_ros.inputs.frames import RawFrame, frame_id_of
from fov_extrapolation_ros.inputs.kitti_tf import missing_links
from fov_extrapolation_ros.inputs.pixels import Decoder
from fov_extrapolation_ros.inputs.pose_source import PoseSource
from fov_extrapolation_ros.inputs.timeline import Order, Timeline, time_of
from fov_extrapolation_ros.inputs.transforms import TransformTree, stamp_ns
from fov_extrapolation_ros.inputs.video_packets import NO_KEYFRAME, PacketDecoder
from fov_extrapolation_ros.recordings.bag_files import Bag
from fov_extrapolation_ros.recordings.bag_topics import Topics, find_tf, find_topics
from fov_extrapolation_ros.recordings.losses import Losses
from fov_extrapolation_ros.recordings.recording import Recording
from fov_extrapolation_ros.settings import Settings

_MAX_WAITING_IMAGES = 64
_log = logging.getLogger(__name__)


def open_bag(path: Path, asked: Topics, settings: Settings) -> Recording:
    bag = Bag(path)
    topics = find_topics(bag.types, asked, path)
    return Recording(bag.counts[topics.image], lambda: _Listener(bag, topics, settings).frames())


class _Listener:
    """Hears the bag as the nodes would: an image waits until its pose has come."""

    def __init__(self, bag: Bag, topics: Topics, settings: Settings) -> None:
        self._bag, self._topics, self._timeout_ns = bag, topics, round(settings.pose_timeout * 1e9)
        self._tf, self._tf_static = (find_tf(bag.types, name, topics) for name in ("tf", "tf_static"))
        self._tree, self._timeline = TransformTree(), Timeline()
        self._poses = PoseSource(self._tree, settings.odom_frame, settings.base_frame)
        self._waiting: deque[tuple[int, Any, Calibration | None]] = deque()
        self._told: set[str] = set()
        self._packets, self._decode = PacketDecoder(), Decoder()
        self._losses = Losses("message")
        self._projection = np.eye(3, 4)

    def frames(self) -> Iterator[RawFrame]:
        topics, waiting = self._topics, self._waiting
        # What is sent once may be recorded late, though it held from the start.
        infos = (self._calibration(info) for _, _, info in self._bag.messages([topics.camera_info]))
        calibration = next(filter(None, infos), None)
        for _, _, message in islice(self._bag.messages([self._tf_static]), _MAX_WAITING_IMAGES):
            self._tree.add_missing(message.transforms)

        wanted = [*astuple(topics), self._tf, self._tf_static]
        for topic, now_ns, message in self._bag.messages(wanted, self._losses.add):
            while waiting and (now_ns - waiting[0][0] > self._timeout_ns or len(waiting) > _MAX_WAITING_IMAGES):
                yield from self._answer()
            if topic == topics.image:
                for arrived_ns, image in self._images_in(message, now_ns):
                    yield from self._file(arrived_ns, image, calibration)
            elif topic == topics.camera_info:
                calibration = self._calibration(message) or calibration
            elif topic == topics.odom:
                self._poses.add_odometry(message, now_ns)
            else:
                for link in message.transforms:
                    self._tree.add(link, static=topic == self._tf_static)
            while waiting and self._poses.has_reached(
                time_of(waiting[0][1], waiting[0][0]), frame_id_of(waiting[0][1])
            ):
                yield from self._answer()
        for arrived_ns, image in self._packets.flush():
            yield from self._file(arrived_ns, image, calibration)
        while waiting:
            yield from self._answer()
        self._losses.sum_up(self._poses.damaged)
        if self._packets.awaits_keyframe:
            raise InputError(f"the video on {topics.image} {NO_KEYFRAME}")

    def _images_in(self, message: Any, arrived_ns: int) -> list[tuple[int, Any]]:
        try:
            return self._packets(message, arrived_ns)
        except DamagedMessageError as error:
            self._losses.add(str(error))
            return []

    def _calibration(self, info: Any) -> Calibration | None:
        self._projection = np.reshape(info.p if hasattr(info, "p") else info.P, (3, 4))
        return from_camera_info(info, self._topics.image)

    def _file(self, arrived_ns: int, image: Any, calibration: Calibration | None) -> Iterator[RawFrame]:
        order = self._timeline.place(time_of(image, arrived_ns))
        if order is Order.JUMPED_BACK:
            while self._waiting:
                yield from self._answer()
            self._poses.jump_back(time_of(image, arrived_ns), frame_id_of(image))
        if order is Order.LATE:
            self._losses.add("an image came after a newer one")
        else:
            self._waiting.append((arrived_ns, image, calibration))

    def _answer(self) -> Iterator[RawFrame]:
        arrived_ns, image, calibration = self._waiting.popleft()
        try:
            bgr = self._pixels(image)
        except DamagedMessageError as error:
            self._losses.add(str(error))
            return
        for link in missing_links(self._tree.parents(), frame_id_of(image), self._projection):
            self._tree.fix(*link)
        yield self._poses.located(RawFrame(stamp_ns(image), frame_id_of(image), bgr, calibration, None, arrived_ns))
        if self._poses.description not in self._told:
            self._told.add(self._poses.description)
            _log.info("pose source: %s", self._poses.description)

    def _pixels(self, image: Any) -> np.ndarray:
        bgr = self._decode(image)
        if not self._decode.is_guessing_depth:
            return bgr
        self._decode.preview(later for _, _, later in self._bag.messages([self._topics.image]))
        return self._decode(image)
