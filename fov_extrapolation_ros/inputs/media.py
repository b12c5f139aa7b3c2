"""Opening a file with FFmpeg."""

from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


def open_media(path: Path) -> InputContainer:
    return av.open(str(path.absolute()), "r", **_ANY_TAGS)  # an absolute path cannot be mistaken for a URL
