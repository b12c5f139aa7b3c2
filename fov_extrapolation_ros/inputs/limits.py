"""The largest image that is taken. It is checked before any memory is spent on the pixels."""

import warnings
from pathlib import Path
from typing import IO

from PIL import Image

from fov_extrapolation_ros.errors import DamagedMessageError

MAX_PIXELS = 50_000_000
_ADVICE = f"give at most {MAX_PIXELS // 10**6} million pixels"


def refuse_huge(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise DamagedMessageError(f"an image has {width}×{height} pixels: {_ADVICE}")


def checked_format(file: Path | IO[bytes], name: str) -> str:
    """Pillow's name for it. Reads the header alone, and refuses a huge image."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(file) as picture:
                refuse_huge(*picture.size)
                return str(picture.format)
    except Image.DecompressionBombError as error:
        raise DamagedMessageError(f"{name} claims a huge size: {_ADVICE}") from error
    except OSError as error:
        raise DamagedMessageError(f"{name} is not a readable image: replace or remove it") from error
