"""Video files."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.bit_depth import BitDepth
from fov_extrapolation_ros.inputs.frames import DEFAULT_CAMERA_FRAME, RawFrame
from fov_extrapolation_ros.inputs.limits import refuse_huge
from fov_extrapolation_ros.inputs.media import open_media
from fov_extrapolation_ros.inputs.tone_mapping import needs_tone_mapping, tone_mapped
from fov_extrapolation_ros.recordings.losses import Losses
from fov_extrapolation_ros.recordings.recording import START_NS, Clock, Recording, period_ns

_MP4_SUFFIXES = (".mp4", ".mov", ".m4v")
_GAP_IN_FRAMES = 3.5
_log = logging.getLogger(__name__)


def open_video(path: Path, fps: float = 0.0) -> Recording:
    video = _Video(path, fps)
    return Recording(video.length, video.frames, video.clock, video.stamps_ns).without_bars()


def moving_picture(container: InputContainer) -> av.VideoStream:
    """The first that is not a cover."""
    return min(container.streams.video, key=lambda stream: stream.frames == 1)


class _Video:
    def __init__(self, path: Path, fps: float) -> None:
        self._path, self._fps = path, fps
        self._losses, self._depth = Losses("video frame"), BitDepth()
        self._told: set[str] = set()
        with self._open() as container:
            if not container.streams.video:
                raise self._unreadable("it has no picture")
            stream = moving_picture(container)
            self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
            refuse_huge(round(stream.width * max(1, self._pixel_aspect)), stream.height)
            self.length = stream.frames or None
            self.clock = Clock.ASSUMED if stream.start_time is None and not fps else Clock.ELAPSED
            if stream.format and stream.format.name.startswith("gray16"):
                self._depth.preview(each.to_ndarray(format="gray16le") for each in self._decoded(container))

    def _open(self) -> InputContainer:
        try:
            return open_media(self._path)
        except av.FFmpegError as error:
            if isinstance(error, av.InvalidDataError) and self._path.suffix.lower() in _MP4_SUFFIXES:
                raise InputError(
                    f"cannot read {self._path} as a video: it has no index, as when a recording or a copy is cut off. "
                    "Copy it again, or repair it with a tool such as untrunc"
                ) from error
            raise self._unreadable(error.strerror) from error

    def _unreadable(self, cause: object) -> InputError:
        return InputError(
            f"cannot read {self._path} as a video ({cause}): give a bag, a KITTI folder, a video or images"
        )

    def _warn(self, text: str, detail: str = "") -> None:
        if text not in self._told:
            self._told.add(text)
            _log.warning("%s %s%s", self._path.name, text, detail)

    def stamps_ns(self) -> list[int]:
        times: list[Fraction | None] = []
        with self._open() as container, suppress(av.FFmpegError):
            for packet in container.demux(moving_picture(container)):
                if packet.size and not packet.is_discard:
                    times.append(None if packet.pts is None else packet.pts * packet.time_base)
        if not times:
            raise self._unreadable("it has no picture")
        return sorted(START_NS + self._elapsed_ns(n, time) for n, time in enumerate(times))

    def _elapsed_ns(self, index: int, time_s: float | Fraction | None) -> int:
        return round(index * period_ns(self._fps) if time_s is None else time_s * 1e9)

    def frames(self) -> Iterator[RawFrame]:
        with self._open() as container:
            before_ns, step_ns, tags = None, math.inf, moving_picture(container).codec_context
            for n, picture in enumerate(self._decoded(container)):
                if picture.pts is not None and self._fps:
                    self._warn("has its own frame times, so `fps` is not used")
                elapsed_ns = self._elapsed_ns(n, None if picture.pts is None else picture.time)
                # Some containers skip a damaged stretch without any error.
                if before_ns is not None and elapsed_ns > before_ns:
                    if elapsed_ns - before_ns > _GAP_IN_FRAMES * step_ns:
                        self._warn("has gaps", f", the first from {before_ns / 1e9:.1f} s to {elapsed_ns / 1e9:.1f} s")
                    step_ns = elapsed_ns - before_ns
                before_ns = elapsed_ns
                turns = round(picture.rotation / 90)
                bgr = np.ascontiguousarray(np.rot90(self._square_pixels(picture, tags), turns))
                aspect = 1 / self._pixel_aspect if turns % 2 else self._pixel_aspect
                yield RawFrame(START_NS + elapsed_ns, DEFAULT_CAMERA_FRAME, bgr, None, pixel_aspect=aspect)

    def _square_pixels(self, picture: av.VideoFrame, tags: av.VideoCodecContext) -> np.ndarray:
        if picture.format.name.startswith("gray16"):
            grey = self._depth.to_8_bits(picture.to_ndarray(format="gray16le"))
            bgr = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
        elif needs_tone_mapping(tags):
            bgr = tone_mapped(picture.to_ndarray(format="rgb48le")[..., ::-1], tags)
        else:
            bgr = picture.to_ndarray(format="bgr24")
        width = max(1, round(picture.width * self._pixel_aspect))
        if width == picture.width:
            return bgr
        filter_ = cv2.INTER_AREA if width < picture.width else cv2.INTER_CUBIC
        return cv2.resize(bgr, (width, picture.height), interpolation=filter_)

    def _decoded(self, container: InputContainer) -> Iterator[av.VideoFrame]:
        """All that decodes, past any bad packet and up to any cut."""
        stream, reached_s = moving_picture(container), 0.0
        longest_s = 1 / float(stream.guessed_rate or 10)  # of any packet: sound may end one short of its stated length
        try:
            for n, packet in enumerate(container.demux()):
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None and packet.time_base:
                    duration_s = float((packet.duration or 0) * packet.time_base)
                    reached_s = max(reached_s, float(stamp * packet.time_base) + duration_s)
                    longest_s = max(longest_s, duration_s)
                if packet.stream is not stream or not packet.size:
                    continue
                try:
                    pictures = stream.decode(packet)
                except av.FFmpegError as error:
                    self._losses.add(f"{self._path.name} is damaged near {reached_s:.1f} s ({error.strerror})", n)
                    continue
                if packet.is_corrupt or any(each.is_corrupt for each in pictures):
                    self._warn("has damaged frames, which the decoder has patched up")
                yield from pictures
        except av.FFmpegError as error:
            self._warn(f"cannot be read past {reached_s:.1f} s ({error.strerror}): using the frames before that")
        else:
            # An AVI's duration is worked out from the file's size, but its frame count is not.
            counted_s = stream.frames * float(stream.time_base or 0) if container.format.name == "avi" else 0
            stated_s = max((container.duration or 0) / av.time_base, counted_s)
            if stated_s - reached_s > 1.5 * longest_s and reached_s:
                self._warn(f"was cut off at {reached_s:.1f} s of {stated_s:.1f} s: using the frames before that")
        try:
            yield from stream.decode(None)
        except av.FFmpegError as error:
            self._losses.add(f"{self._path.name} is damaged at its end ({error.strerror})", "end")
        self._losses.sum_up()
