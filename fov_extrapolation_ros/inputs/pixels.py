"""Image messages as BGR pixels, whatever their encoding."""

import io
from collections.abc import Callable
from copy import copy
from typing import Any

import cv2
import numpy as np
from rosbags.image.image import ImageError, convert_color, to_cvtype

from fov_extrapolation_ros.errors import DamagedMessageError
from fov_extrapolation_ros.inputs.limits import refuse_huge, refuse_huge_file

# These name a layout and no colour order. OpenCV's own order is what their publishers mean.
_PLAIN = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8", "16UC1": "mono16", "16UC3": "bgr16", "16UC4": "bgra16"}


def unpack_without_ros(message: Any) -> np.ndarray | None:
    if hasattr(message, "format"):
        return cv2.imdecode(message.data, cv2.IMREAD_UNCHANGED)
    return np.asarray(message.data[: message.height * message.step].reshape(message.height, -1)[:, : message.width])


def decode(message: Any, unpack: Callable[[Any], np.ndarray | None] = unpack_without_ros) -> np.ndarray:
    """`unpack` gives a CompressedImage's own channels, or an 8UC1 Image's rows. The nodes pass cv_bridge's."""
    try:
        pixels, encoding = (_decompressed if hasattr(message, "format") else _unpacked)(message, unpack)
        encoding = _PLAIN.get(encoding, encoding)
        if pixels.dtype.kind != "u" or pixels.itemsize > 2:
            raise ValueError(f"{encoding} is not a picture")
        bgr = convert_color(pixels, encoding, "bgr16" if pixels.itemsize == 2 else "bgr8")
        return np.asarray(bgr if pixels.itemsize == 1 else cv2.convertScaleAbs(bgr, alpha=1 / 257))
    except (ImageError, cv2.error, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise DamagedMessageError(f"cannot read an image ({cause}): check the camera driver's encoding") from error


def _unpacked(message: Any, unpack: Callable[[Any], Any]) -> tuple[np.ndarray, str]:
    refuse_huge(message.width, message.height)
    _, _, element, channels = to_cvtype(message.encoding)
    stored = np.dtype(element).newbyteorder(">" if message.is_bigendian else "<")
    # Read as plain bytes, since cv_bridge shears rows whose padding is not a whole number of pixels.
    rows = copy(message)
    rows.encoding, rows.width, rows.is_bigendian = "8UC1", message.width * channels * stored.itemsize, 0
    if not 0 < rows.width <= message.step or not 0 < message.height * message.step <= len(message.data):
        raise ValueError(f"its {len(message.data)} bytes are not {message.width}×{message.height} {message.encoding}")
    pixels = np.ascontiguousarray(unpack(rows)).view(stored).astype(element, copy=False)
    return pixels.reshape(message.height, message.width, channels), message.encoding


def _decompressed(message: Any, unpack: Callable[[Any], Any]) -> tuple[np.ndarray, str]:
    refuse_huge_file(io.BytesIO(memoryview(message.data)), "a compressed image")
    pixels = unpack(message)
    if pixels is None or not pixels.ndim:
        raise ValueError("it does not decompress")
    # image_transport compresses a Bayer mosaic as grey, and everything else as OpenCV's own order.
    original = message.format.split(";")[0].strip()
    is_mosaic = original.startswith("bayer_") and pixels.ndim == 2
    return pixels, original if is_mosaic else f"{8 * pixels.itemsize}UC{np.atleast_3d(pixels).shape[2]}"
