"""A node's camera: its images, in order, and its latest calibration."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fov_extrapolation_ros.inputs.calibration import Calibration, from_camera_info
from fov_extrapolation_ros.inputs.frames import Frame, RawFrame, frame_id_of
from fov_extrapolation_ros.inputs.letterbox import Bars
from fov_extrapolation_ros.inputs.pixels import Decoder
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.inputs.timeline import Order, Timeline, time_of
from fov_extrapolation_ros.inputs.topics import IMAGE_TYPES, INFO_TYPE
from fov_extrapolation_ros.inputs.transforms import stamp_ns
from fov_extrapolation_ros.inputs.video_packets import NO_KEYFRAME, PacketDecoder
from fov_extrapolation_ros.nodes import qos
from fov_extrapolation_ros.nodes.conversion import unpack
from fov_extrapolation_ros.nodes.guarded_node import GuardedNode
from fov_extrapolation_ros.nodes.optical_frames import OpticalFrames
from fov_extrapolation_ros.nodes.subscriptions import MatchedSubscription

_JUDGED_FRAMES = 20
_REMINDER_S = 5.0


@dataclass(frozen=True)
class Arrival:
    image: Any
    time_ns: int
    follows_jump: bool
    projection: Callable[[], np.ndarray]  # the latest P, which may come after the image


class CameraInput:
    def __init__(
        self, node: GuardedNode, prepare: Preparation, frames: OpticalFrames, on_image: Callable[[Arrival], None]
    ) -> None:
        self._now_ns, self._prepare, self._frames, self._pass_on = node.now_ns, prepare, frames, on_image
        self._timeline, self._decode, self._bars = Timeline(), Decoder(unpack), Bars()
        self._packets, self._projection, self._log = PacketDecoder(), np.eye(3, 4), node.get_logger()
        self._calibrations: dict[tuple[int, int], Calibration] = {}  # by the image size that each is for
        self._info: tuple[Any, ...] = ()
        self._heard_images = self._heard_infos = 0
        self.late, self.lost_share = 0, 0.0
        self.images = MatchedSubscription(node, "image", IMAGE_TYPES, self._on_image, qos.STREAM_DEPTH)
        self.infos = MatchedSubscription(node, "camera_info", [INFO_TYPE], self._on_info, qos.STREAM_DEPTH)

    def _on_image(self, message: Any) -> None:
        self._heard_images += 1
        # Video is decoded here, before any frame is skipped.
        for arrived_ns, image in self._packets(message, self._now_ns()):
            time_ns = time_of(image, arrived_ns)
            if (order := self._timeline.place(time_ns)) is Order.LATE:
                self.late += 1
            else:
                self._pass_on(Arrival(image, time_ns, order is Order.JUMPED_BACK, lambda: self._projection))
        if self._packets.awaits_keyframe:
            text = f"the video on {self.images.topic} so far {NO_KEYFRAME}"
            self._log.warning(text, skip_first=True, throttle_duration_sec=_REMINDER_S)

    def _on_info(self, info: Any) -> None:
        numbers = (bytes(each) for each in (info.k, info.d, info.r, info.p))
        before, self._info = self._info, (info.width, info.height, info.distortion_model, info.roi, *numbers)
        if self._info != before and (calibration := from_camera_info(info, self.images.topic)):
            shape, self._projection = calibration.rectified.shape, np.reshape(info.p, (3, 4))
            # The one before is kept for images of the old size that are still on their way.
            older = [pair for pair in self._calibrations.items() if pair[0] != shape][-1:]
            self._calibrations = dict([*older, (shape, calibration)])
        # CameraInfo is small enough to arrive, so it tells how many images were sent.
        self._heard_infos += 1
        if self._heard_infos == _JUDGED_FRAMES:
            self.lost_share = max(0.0, 1 - (self._heard_images + 1) / self._heard_infos)
            self._heard_images = self._heard_infos = 0

    @property
    def is_calibrated(self) -> bool:
        return bool(self._calibrations) or not self._prepare.needs_camera_info

    def frame(self, arrival: Arrival, locate: Callable[[RawFrame], RawFrame] = lambda raw: raw) -> Frame:
        """`locate` adds what odometry and TF say."""
        image, known = arrival.image, self._calibrations
        bgr = self._decode(image)
        calibration = known.get((bgr.shape[0], bgr.shape[1])) or next(reversed(known.values()), None)
        raw = RawFrame(stamp_ns(image), frame_id_of(image), bgr, calibration, None, arrival.time_ns)
        return self._prepare(self._bars.cut(self._frames.with_axes(locate(raw))))
