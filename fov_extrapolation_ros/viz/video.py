"""Writing an H.264 MP4 that ordinary players and browsers show."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer, OutputContainer

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.media import open_media
from fov_extrapolation_ros.recordings.recording import PERIOD_NS, START_NS
from fov_extrapolation_ros.recordings.video import moving_picture
from fov_extrapolation_ros.staging import new_file
from fov_extrapolation_ros.viz.sound import Sound

_TICK = Fraction(1, 90_000)
_LONGEST_PAUSE_NS = 3600 * 10**9  # a longer one is a clock that was set
_BT601 = 6  # the matrix that FFmpeg converts with; players would assume another for a large picture


class VideoWriter:
    def __init__(self, container: OutputContainer, source: InputContainer | None) -> None:
        self._container = container
        # Without B-frames, whose order of decoding would move a pause in the file's index.
        self._stream = container.add_stream("libx264", 10, {"crf": "22", "preset": "superfast", "bf": "0"})
        self._stream.pix_fmt = "yuv420p"
        self._stream.codec_context.time_base, self._stream.codec_context.colorspace = _TICK, _BT601
        self._sound = Sound(source, container) if source else None
        self._source_end_s = _end_s(source) if source else 0.0
        self._stamp_ns: int | None = None
        self._elapsed_ns, self._step_ns, self._start_s = 0, PERIOD_NS, 0.0

    def write(self, bgr: np.ndarray, stamp_ns: int) -> None:
        """Frames keep their own timing, except across a jump in time. All take the first one's size."""
        stream = self._stream
        if self._stamp_ns is None:
            stream.height, stream.width = (side + side % 2 for side in bgr.shape[:2])
            self._start_s = (stamp_ns - START_NS) / 1e9
        else:
            if _TICK * 10**9 < stamp_ns - self._stamp_ns <= _LONGEST_PAUSE_NS:
                self._step_ns = stamp_ns - self._stamp_ns
            else:
                self._step_ns = min(self._step_ns, PERIOD_NS)
            self._elapsed_ns += self._step_ns
        self._stamp_ns = stamp_ns
        if bgr.shape[:2] != (stream.height, stream.width):
            bgr = cv2.resize(bgr, (stream.width, stream.height))
        frame = av.VideoFrame.from_ndarray(np.asarray(bgr, np.uint8), "bgr24")
        frame.pts, frame.time_base = round(self._elapsed_ns / 1e9 / _TICK), _TICK
        self._container.mux(stream.encode(frame))
        if self._sound:
            self._sound.write(self._elapsed_ns / 1e9, self._start_s)

    def finish(self) -> None:
        if self._stamp_ns is None:
            raise InputError("no frame was answered, so there is no video: check the source and the messages above")
        packets = self._stream.encode()
        held_s = self._source_end_s - (self._stamp_ns - START_NS) / 1e9
        for last in packets[-1:]:
            last.duration = round((held_s if held_s > 0 else self._step_ns / 1e9) / _TICK)
        self._container.mux(packets)
        if self._sound:
            self._sound.write(math.inf, self._start_s)


def _end_s(source: InputContainer) -> float:
    """0 if the file does not say."""
    stream = moving_picture(source)
    return float(((stream.start_time or 0) + stream.duration) * (stream.time_base or 0)) if stream.duration else 0.0


@contextmanager
def new_video(path: Path, source: Path | None = None) -> Iterator[VideoWriter]:
    """With the `source` video whose frames it answers, it has that one's sound and length."""
    with (
        new_file(path) as staged,
        open_media(source) if source else nullcontext() as original,
        av.open(str(staged.absolute()), "w", "mp4", {"movflags": "faststart"}) as container,
    ):
        writer = VideoWriter(container, original)
        yield writer
        writer.finish()
