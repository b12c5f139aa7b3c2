"""One image file."""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from fov_extrapolation_ros.errors import DamagedMessageError, InputError
from fov_extrapolation_ros.inputs.bit_depth import BitDepth
from fov_extrapolation_ros.inputs.limits import checked_format
from fov_extrapolation_ros.inputs.media import open_media
from fov_extrapolation_ros.inputs.tone_mapping import needs_tone_mapping, tone_mapped

SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"),
    *(".heic", ".heif", ".hif", ".avif"),
}
FULL_DEPTH = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
_PHONE_FORMATS = ("HEIF", "AVIF")  # which OpenCV cannot read, and FFmpeg takes for a video of their tiles

pillow_heif.register_heif_opener()


def is_photo(path: Path) -> bool:
    """As opposed to a video, which an animation is too."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as picture:
        if picture.format in ("AVIF", "PNG") and getattr(picture, "is_animated", False):
            return False
        if picture.format in _PHONE_FORMATS:
            return True
    return path.suffix.lower() in SUFFIXES


def read_image(path: Path, flags: int | None = None) -> np.ndarray:
    """As 8-bit BGR, or as OpenCV's `flags` say."""
    if not path.is_file():
        raise InputError(f"there is no image file {path}: check the path")
    if checked_format(path, str(path)) in _PHONE_FORMATS:
        bgr = _phone_photo(path)
        return bgr if flags is None or flags & cv2.IMREAD_COLOR else cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    pixels = cv2.imread(str(path), FULL_DEPTH if flags is None else flags)
    if pixels is None or pixels.dtype.kind != "u":
        raise DamagedMessageError(f"{path} is not a readable 8-bit or 16-bit image: replace or remove it")
    if flags is not None:
        return pixels
    depth = BitDepth()
    depth.preview([pixels])
    return depth.to_8_bits(pixels)


def _phone_photo(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as picture:
            upright = ImageOps.exif_transpose(picture)
            # Pillow would clip deep grey instead of scaling it.
            upright = upright.point(lambda value: value / 257) if upright.mode == "I;16" else upright
            bgr = cv2.cvtColor(np.asarray(upright.convert("RGB")), cv2.COLOR_RGB2BGR)
        with open_media(path) as container:  # Pillow does not tell the curve
            tags = container.streams.video[0].codec_context
            return tone_mapped(bgr, tags) if needs_tone_mapping(tags) else bgr
    except (OSError, EOFError, RuntimeError, SyntaxError, ValueError) as error:
        raise DamagedMessageError(f"{path} is not a readable image: replace or remove it") from error
