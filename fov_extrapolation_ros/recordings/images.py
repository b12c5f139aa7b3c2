"""Image files, and folders of them."""

import re
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.frames import DEFAULT_CAMERA_FRAME, RawFrame
from fov_extrapolation_ros.inputs.limits import refuse_huge_file
from fov_extrapolation_ros.recordings.recording import PERIOD_NS, START_NS, Recording

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}


def in_number_order(folder: Path) -> list[Path]:
    """So that frame10 follows frame9. Hidden files are left out."""

    def order(path: Path) -> list[int | str]:
        return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", path.name))]

    return sorted((each for each in folder.iterdir() if not each.name.startswith(".")), key=order)


def list_images(folder: Path) -> list[Path]:
    return [each for each in in_number_order(folder) if each.suffix.lower() in SUFFIXES] if folder.is_dir() else []


def read_image(path: Path, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
    if not path.is_file():
        raise InputError(f"there is no image file {path}: check the path")
    refuse_huge_file(path, str(path))
    pixels = cv2.imread(str(path), flags)
    if pixels is None:
        raise InputError(f"{path} is not a readable image: replace or remove it")
    return pixels


def open_images(files: list[Path]) -> Recording:
    def read() -> Iterator[RawFrame]:
        for n, path in enumerate(files):
            yield RawFrame(START_NS + n * PERIOD_NS, DEFAULT_CAMERA_FRAME, read_image(path), None)

    return Recording(len(files), read).without_bars()
