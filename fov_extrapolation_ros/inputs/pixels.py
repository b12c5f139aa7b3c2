"""Image messages as BGR pixels, whatever their encoding."""

import io
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import zstandard
from rosbags.image.image import ImageError, convert_color, to_cvtype

from fov_extrapolation_ros.errors import DamagedMessageError
from fov_extrapolation_ros.inputs import yuv
from fov_extrapolation_ros.inputs.bit_depth import BitDepth
from fov_extrapolation_ros.inputs.limits import checked_format, refuse_huge
from fov_extrapolation_ros.inputs.video_packets import VideoPicture

Unpack = Callable[[Any], np.ndarray | None]
_Stored = tuple[np.ndarray, str, int]  # the pixels, their encoding, and their bits if that names fewer than it stores
# These name a layout and no colour order. OpenCV's own order is what their publishers mean.
_PLAIN = {"8uc1": "mono8", "8uc3": "bgr8", "8uc4": "bgra8", "16uc1": "mono16", "16uc3": "bgr16", "16uc4": "bgra16"}
_ZSTD_HEADER = struct.Struct("<IIBII")  # height, width, is_bigendian, step, and the length of the encoding's name
_MOST_BYTES_PER_PIXEL = 16  # with any padding


def unpack_without_ros(message: Any) -> np.ndarray | None:
    if hasattr(message, "format"):
        return cv2.imdecode(message.data, cv2.IMREAD_UNCHANGED)
    return np.asarray(message.data[: message.height * message.step].reshape(message.height, -1)[:, : message.width])


class Decoder:
    """For one stream, whose bit depth it learns.

    `unpack` gives a CompressedImage's own channels, or an 8UC1 Image's rows. The nodes pass cv_bridge's.
    """

    def __init__(self, unpack: Unpack = unpack_without_ros) -> None:
        self._unpack, self._depth = unpack, BitDepth()
        self.is_guessing_depth = False  # a brighter image may yet show that the stream has more bits

    def __call__(self, message: Any) -> np.ndarray:
        if isinstance(message, VideoPicture):
            return message.bgr()
        with _as_damage():
            pixels, encoding, stated_bits = self._stored(message)
            if pixels.itemsize == 2:
                pixels, encoding = self._depth.to_8_bits(pixels, stated_bits), re.sub(r"a?16$", "8", encoding)
                self.is_guessing_depth = not (stated_bits or self._depth.is_previewed)
            return np.asarray(convert_color(pixels, encoding, "bgr8"))

    def preview(self, messages: Iterable[Any]) -> None:
        """Learns the bit depth from a recording, before it is played."""

        def pictures() -> Iterator[np.ndarray]:
            for message in messages:
                with suppress(DamagedMessageError), _as_damage():
                    yield self._stored(message)[0]

        self._depth.preview(pictures())

    def _stored(self, message: Any) -> _Stored:
        if not hasattr(message, "format"):
            pixels, encoding, stated_bits = _from_image(message, self._unpack)
        elif message.format == "zstd":
            pixels, encoding, stated_bits = _from_image(_inflated(message), unpack_without_ros)
        else:
            pixels, encoding, stated_bits = *_decompressed(message, self._unpack), 0
        if pixels.dtype.kind != "u" or pixels.itemsize > 2:
            raise ValueError(f"{encoding} is not a picture")
        # Alpha says nothing about the bit depth.
        return pixels[..., :3] if pixels.itemsize == 2 and pixels.ndim == 3 else pixels, encoding, stated_bits


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except (ImageError, cv2.error, TypeError, ValueError, struct.error, zlib.error, zstandard.ZstdError) as error:
        cause = " ".join(str(error).split())
        raise DamagedMessageError(f"cannot read an image ({cause}): check the camera driver's encoding") from error


def _from_image(message: Any, unpack: Unpack) -> _Stored:
    refuse_huge(message.width, message.height)
    encoding = message.encoding.lower()
    if encoding in yuv.PLANAR:
        return yuv.planar_to_bgr(message), "bgr8", 0
    if encoding in yuv.PACKED:
        return cv2.cvtColor(_unpacked(message, "8UC2", unpack), yuv.PACKED[encoding]), "bgr8", 0
    if stated := re.fullmatch(r"(mono|rgba?|bgra?|bayer_[rgb]{4})(10|12|14)", encoding):
        return _unpacked(message, f"{stated[1]}16", unpack), f"{stated[1]}16", int(stated[2])
    encoding = _PLAIN.get(encoding, encoding.upper() if encoding[:1].isdigit() else encoding)
    return _unpacked(message, encoding, unpack), encoding, 0


def _unpacked(message: Any, encoding: str, unpack: Callable[[Any], Any]) -> np.ndarray:
    _, _, element, channels = to_cvtype(encoding)
    stored = np.dtype(element).newbyteorder(">" if message.is_bigendian else "<")
    # Read as plain bytes, since cv_bridge shears rows whose padding is not a whole number of pixels.
    rows = copy(message)
    rows.encoding, rows.width, rows.is_bigendian = "8UC1", message.width * channels * stored.itemsize, 0
    if not 0 < rows.width <= message.step or not 0 < message.height * message.step <= len(message.data):
        raise ValueError(f"its {len(message.data)} bytes are not {message.width}×{message.height} {message.encoding}")
    pixels = np.ascontiguousarray(unpack(rows)).view(stored).astype(element, copy=False)
    return pixels.reshape(message.height, message.width, channels)


def _decompressed(message: Any, unpack: Unpack) -> tuple[np.ndarray, str]:
    if "compressedDepth" in message.format:
        raise ValueError("it is a depth map")
    checked_format(io.BytesIO(memoryview(message.data)), "a compressed image")
    pixels = unpack(message)
    if pixels is None or not pixels.ndim:
        raise ValueError("it does not decompress")
    # image_transport compresses a Bayer mosaic as grey, and everything else as OpenCV's own order.
    original, bits = message.format.split(";")[0].strip(), 8 * pixels.itemsize
    if original.startswith("bayer_") and pixels.ndim == 2:
        return pixels, f"{original.rstrip('0123456789')}{bits}"
    layout = f"{bits}uc{np.atleast_3d(pixels).shape[2]}"
    return pixels, _PLAIN.get(layout, layout)


def _inflated(message: Any) -> SimpleNamespace:
    """The Image in a message of image_transport's `zstd` plugin, whose releases up to Jazzy really use zlib."""
    data = memoryview(message.data)
    height, width, is_bigendian, step, length = _ZSTD_HEADER.unpack_from(data)
    refuse_huge(width, height)
    name, body = bytes(data[_ZSTD_HEADER.size :][:length]), data[_ZSTD_HEADER.size + length :]
    most = max(1, width * height) * _MOST_BYTES_PER_PIXEL
    if body[:4] == zstandard.FRAME_HEADER:
        plain = zstandard.ZstdDecompressor().stream_reader(body).read(most)
    else:
        plain = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, most)
    pixels = np.frombuffer(bytearray(plain), np.uint8)
    return SimpleNamespace(
        height=height, width=width, is_bigendian=is_bigendian, step=step, encoding=name.decode(), data=pixels
    )
