"""A video's sound, carried over into a video that is made from it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import av
from av.container import InputContainer, OutputContainer

_PLAYED_EVERYWHERE = ("aac", "mp3", "mp3float")


class Sound:
    """Every track that can be decoded. It is copied if ordinary players take it in an MP4, else encoded as AAC."""

    def __init__(self, source: InputContainer, output: OutputContainer) -> None:
        self._source, self._output = source, output
        self._tracks: dict[int, Any] = {}
        for track in source.streams.audio:
            if not (track.codec_context and track.codec_context.sample_rate):
                continue
            if track.codec_context.name in _PLAYED_EVERYWHERE:
                self._tracks[track.index] = output.add_stream_from_template(track)
            else:
                layout = "mono" if track.codec_context.channels == 1 else "stereo"
                self._tracks[track.index] = output.add_stream("aac", 48_000, layout=layout)
        self._packets = self._read()
        self._reached_s = float("-inf")
        self._latest_dts: dict[int, int] = {}

    def write(self, until_s: float, start_s: float) -> None:
        """`start_s` is the source's time at which the new video starts, and from which `until_s` counts."""
        while self._reached_s < until_s and (packet := next(self._packets, None)) is not None:
            shift = round(start_s / packet.time_base)
            packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            if packet.dts > self._latest_dts.get(packet.stream.index, packet.dts - 1):  # as an MP4 demands
                self._latest_dts[packet.stream.index] = packet.dts
                self._reached_s = float(packet.dts * packet.time_base)
                self._output.mux(packet)

    def _read(self) -> Iterator[Any]:
        if not self._tracks:
            return
        # The picture's reader reports a damaged file.
        with suppress(av.FFmpegError):
            for packet in self._source.demux([self._source.streams[index] for index in self._tracks]):
                stream: Any = packet.stream
                track = self._tracks[stream.index]
                if stream.codec_context.name not in _PLAYED_EVERYWHERE:
                    yield from _encoded(packet, track)
                elif packet.pts is not None and packet.dts is not None:
                    packet.stream = track
                    yield packet


def _encoded(packet: Any, track: Any) -> Iterator[Any]:
    """The empty packet at a track's end flushes both coders."""
    with suppress(av.InvalidDataError):
        for samples in packet.decode():
            yield from track.encode(samples)
    if not packet.size:
        yield from track.encode()
