"""Cameras that send a video stream, such as H.264, with one packet in each message."""

import re
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import av
import numpy as np
from rosbags.image.image import convert_color

from fov_extrapolation_ros.errors import DamagedMessageError
from fov_extrapolation_ros.inputs.limits import MAX_PIXELS
from fov_extrapolation_ros.inputs.timeline import time_of

# Messages name the codec, or the encoder that wrote them, such as `libx264` or `hevc_nvenc`.
_DECODERS = {"264|avc": "h264", "265|hevc": "hevc", "av1": "libdav1d", "vp9": "vp9", "vp8|vpx": "vp8"}
NO_KEYFRAME = (
    "has no keyframe that can be decoded: start before the camera does, or have its encoder repeat its keyframes and "
    "parameter sets, in Annex B form"
)
_H264_SLICE = re.compile(rb"\x00\x00\x01[\x01\x21\x41\x61\x25\x45\x65]")  # a start code, and a NAL unit of type 1 or 5
_MOST_PENDING = 64  # packets; no codec holds a picture back for that long


@dataclass(frozen=True)
class VideoPicture:
    """Stands for an image message. Its colours are converted only if it is used."""

    header: Any
    frame: av.VideoFrame
    mosaic: str  # the Bayer encoding, if the picture is one

    @property
    def data(self) -> memoryview:
        return memoryview(self.frame.planes[0])

    def bgr(self) -> np.ndarray:
        if self.mosaic:
            return np.asarray(convert_color(self.frame.to_ndarray(format="gray"), self.mosaic, "bgr8"))
        return np.ascontiguousarray(self.frame.to_ndarray(format="bgr24"))


class PacketDecoder:
    """For one stream. It must hear every message, as each packet builds on those before it."""

    def __init__(self) -> None:
        self._decoder: Any = None
        self._name = self._mosaic = ""
        self._pending: dict[int, tuple[int, Any]] = {}  # each packet's time of arrival and header, by its serial
        self._serial = 0
        self.awaits_keyframe = False

    def __call__(self, message: Any, arrived_ns: int) -> list[tuple[int, Any]]:
        """The images that this message completes, each with its time of arrival. An ordinary image is itself."""
        described = message.format if hasattr(message, "format") else message.encoding
        name = _decoder_name(described, is_packet=hasattr(message, "pts"))
        if not name:
            return [(arrived_ns, message)]
        if name != self._name:
            self._start(name)
        # ffmpeg_image_transport's third entry is what the encoder was fed.
        self._mosaic = "".join(re.findall(r"^[^;]*;[^;]*;(bayer_[rgb]{4}8)", described))
        if not len(message.data):  # which would tell the decoder that the stream has ended
            return []
        packet = av.Packet(bytes(message.data))
        packet.pts = self._serial = self._serial + 1
        self._pending[self._serial] = arrived_ns, _header(message)
        self._pending.pop(self._serial - _MOST_PENDING, None)
        return self._pictures(packet)

    def flush(self) -> list[tuple[int, Any]]:
        """What the decoder still holds at the stream's end."""
        return self._pictures(None) if self._decoder else []

    def _start(self, name: str) -> None:
        try:
            self._decoder = av.CodecContext.create(name, "r")
        except ValueError as error:
            raise DamagedMessageError(f"the codec `{name}` is unknown: send H.264, H.265, AV1 or VP9") from error
        self._decoder.options = {"max_pixels": str(MAX_PIXELS)}
        self._decoder.thread_count = 1  # more would hold pictures back
        self._name, self._pending, self.awaits_keyframe = name, {}, True

    def _pictures(self, packet: Any) -> list[tuple[int, Any]]:
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError as error:
            # H.264's decoder also objects to a packet that has parameters and no picture.
            if self.awaits_keyframe or (self._name == "h264" and not _H264_SLICE.search(bytes(packet or b""))):
                return []
            raise DamagedMessageError(f"a video packet is damaged ({error.strerror}): check the link") from error
        pictures = []
        for frame in (each for each in frames if each.pts in self._pending):
            arrived_ns, header = self._origin(frame)
            # Before a keyframe, other decoders paint on grey. H.264's waits itself, also for a gradual refresh.
            self.awaits_keyframe &= not (frame.key_frame or self._name == "h264")
            if not (self.awaits_keyframe or frame.is_corrupt):
                pictures.append((arrived_ns, VideoPicture(header, frame, self._mosaic)))
        return pictures

    def _origin(self, frame: Any) -> tuple[int, Any]:
        """A B-frame is sent after a later picture. If they were stamped as they were sent, they trade stamps."""
        pending, serial = self._pending, frame.pts
        earlier = [each for each in pending if each <= serial]
        if frame.pict_type == av.video.frame.PictureType.B and self._decoder.has_b_frames:
            first = min(earlier, key=lambda each: time_of(SimpleNamespace(header=pending[each][1]), pending[each][0]))
            pending[first], pending[serial] = pending[serial], pending[first]
            return pending.pop(serial)
        return [pending.pop(each) for each in earlier][-1]  # the others gave no picture


def _decoder_name(described: str, is_packet: bool) -> str:
    """Empty for an ordinary image."""
    known = (name for pattern, name in _DECODERS.items() if re.search(pattern, described.lower()))
    return next(known, re.split("[;_]", described)[0] or "none" if is_packet else "")


def _header(message: Any) -> Any:
    """Foxglove's messages have its two fields loose."""
    return getattr(message, "header", None) or SimpleNamespace(stamp=message.timestamp, frame_id=message.frame_id)
