"""Folders of pictures."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.bit_depth import BitDepth
from fov_extrapolation_ros.inputs.calibration import Calibration
from fov_extrapolation_ros.inputs.frames import DEFAULT_CAMERA_FRAME, RawFrame
from fov_extrapolation_ros.inputs.image_file import FULL_DEPTH, SUFFIXES, read_image
from fov_extrapolation_ros.recordings.file_times import clock_times_ns, elapsed_times_ns
from fov_extrapolation_ros.recordings.losses import Losses
from fov_extrapolation_ros.recordings.recording import START_NS, Clock, Recording, period_ns

_DEPTH_SAMPLES = 16
_log = logging.getLogger(__name__)


def in_number_order(folder: Path) -> list[Path]:
    """So that frame10 follows frame9. Hidden files are left out."""

    def order(path: Path) -> list[int | str]:
        return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", path.name))]

    return sorted((each for each in folder.iterdir() if not each.name.startswith(".")), key=order)


def list_images(folder: Path) -> list[Path]:
    return [each for each in in_number_order(folder) if each.suffix.lower() in SUFFIXES] if folder.is_dir() else []


def open_images(files: list[Path], fps: float = 0.0) -> Recording:
    stamps_ns, clock = _stamps_ns(files, fps)
    return open_timed_images(sorted(zip(stamps_ns, files, strict=True)), clock)


def open_timed_images(timed: list[tuple[int, Path]], clock: Clock, calibration: Calibration | None = None) -> Recording:
    depth, losses = _bit_depth([path for _, path in timed]), Losses("picture")

    def read() -> Iterator[RawFrame]:
        for stamp_ns, path in timed:
            try:
                pixels = read_image(path, FULL_DEPTH)
            except InputError as error:
                losses.add(str(error), path)
            else:
                yield RawFrame(stamp_ns, DEFAULT_CAMERA_FRAME, depth.to_8_bits(pixels), calibration)
        losses.sum_up()

    return Recording(len(timed), read, clock, lambda: [stamp_ns for stamp_ns, _ in timed]).without_bars()


def _stamps_ns(files: list[Path], fps: float) -> tuple[list[int], Clock]:
    stems = [path.stem for path in files]
    if times := clock_times_ns(stems):
        if fps:
            _log.info("the pictures are named by their time, so `fps` is not used")
        return times, Clock.NAMED
    times = elapsed_times_ns(stems)
    if times and not fps:
        seconds = (max(times) - min(times)) / 1e9
        _log.info("taking the pictures' names as times, %.3g s in all: `fps` overrides that", seconds)
        return (times, Clock.NAMED) if min(times) else ([START_NS + each for each in times], Clock.ELAPSED)
    places = np.argsort(np.argsort(times)) if times else range(len(files))  # 0.25 comes before 0.3
    return [START_NS + round(int(n) * period_ns(fps)) for n in places], Clock.ELAPSED if fps else Clock.ASSUMED


def _bit_depth(files: list[Path]) -> BitDepth:
    """From pictures all through the folder, as the first may be dark. Refuses a folder in which none is readable."""
    pictures = _readable([*files[:: -(-len(files) // _DEPTH_SAMPLES)], files[-1]])
    first = next(pictures, None)
    depth = BitDepth()
    depth.preview(chain([read_image(files[0], FULL_DEPTH) if first is None else first], pictures))
    return depth


def _readable(files: list[Path]) -> Iterator[np.ndarray]:
    for path in files:
        with suppress(InputError):
            yield read_image(path, FULL_DEPTH)
