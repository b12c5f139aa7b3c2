"""Image messages as BGR pixels."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from rosbags.image import ImageError, message_to_cvimage
from rosbags.image.image import convert_color

from fov_extrapolation_ros.errors import InputError

# These name a layout and no colour order. OpenCV's own order is what their publishers mean.
_PLAIN = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8", "16UC1": "mono16"}


class DamagedImageError(InputError):
    """One message cannot be read; the next may be fine."""


def decode(message: Any, unpack: Callable[[Any], np.ndarray] = message_to_cvimage) -> np.ndarray:
    """`unpack` gives an Image's or a CompressedImage's own channels; the nodes pass cv_bridge's."""
    encoding = getattr(message, "encoding", None)
    try:
        pixels = unpack(message)
        if encoding is None:
            encoding = "mono8" if pixels.ndim == 2 else "bgr8"
        if not pixels.size:
            raise ValueError("it is empty")
        return np.asarray(convert_color(pixels, _PLAIN.get(encoding, encoding), "bgr8"))
    except (ImageError, cv2.error, AssertionError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split()) or "it does not decompress"
        raise DamagedImageError(f"cannot read an image ({cause}): check the camera driver's encoding") from error
