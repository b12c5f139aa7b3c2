"""The one type that data sets become: clips of samples, each with whatever truth is known of it.

A sample holds paths, so that data sets of any size fit.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from fov_extrapolation_ros.datasets.tracks import TrueTrack
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.calibration import Calibration
from fov_extrapolation_ros.inputs.frames import DEFAULT_CAMERA_FRAME, RawFrame, RobotPose
from fov_extrapolation_ros.inputs.image_file import read_image
from fov_extrapolation_ros.recordings.recording import START_NS, Recording

_DEPTH_STEPS_PER_M = 5000  # in TUM RGB-D's PNG files


@dataclass(frozen=True, eq=False)
class Sample:
    image: Path
    camera: Camera  # of any size with the image's field of view
    partner: Path | None = None  # the other view of a stereo pair
    baseline_m: float = 0.0  # to the partner; negative when that is on the left
    labels: Path | None = None
    depth: Path | None = None
    pose: RobotPose | None = None
    stamp_ns: int = START_NS
    lidar: tuple[Path, np.ndarray] | None = None  # the scan, and `camera_from_lidar`
    tracks: dict[int, TrueTrack] | None = None
    from_car: bool | None = None  # whether it shows a street from a car's height; None if nobody knows
    is_rendered: bool = False
    instances: Path | None = None  # a picture of the things' numbers, with 0 elsewhere
    is_wanted: bool = True  # a split file leaves some as neighbours only

    @cached_property
    def key(self) -> str:
        return key_of(self.image)

    @property
    def odom_from_camera(self) -> np.ndarray | None:
        return self.pose.odom_from_camera if self.pose else None

    def frame(self) -> RawFrame:
        bgr = read_image(self.image)
        calibration = Calibration(self.camera.resized(bgr.shape[1], bgr.shape[0]))
        return RawFrame(self.stamp_ns, DEFAULT_CAMERA_FRAME, bgr, calibration, self.pose)

    def depth_m(self) -> np.ndarray:
        """0 where unknown, and +Inf for sky."""
        assert self.depth
        if self.depth.suffix == ".npy":
            return np.asarray(np.load(self.depth), np.float32)
        steps = read_image(self.depth, cv2.IMREAD_UNCHANGED)
        if steps.dtype != np.uint16 or steps.ndim != 2:
            raise InputError(f"{self.depth} is no depth image: give 16-bit PNG, with {_DEPTH_STEPS_PER_M} to the metre")
        return steps.astype(np.float32) / _DEPTH_STEPS_PER_M


@dataclass(frozen=True)
class Clip:
    """Consecutive frames of one camera or, if not `is_video`, unrelated pictures."""

    samples: list[Sample]
    is_video: bool

    @property
    def is_rendered(self) -> bool:
        return self.samples[0].is_rendered

    def recording(self) -> Recording:
        def read() -> Iterator[RawFrame]:
            return map(Sample.frame, self.samples)

        return Recording(len(self.samples), read)


def key_of(path: Path) -> str:
    """Changes when the file does, so that nothing stale is read from a cache."""
    facts = path.stat()
    return hashlib.sha1(f"{path.resolve()} {facts.st_size} {facts.st_mtime_ns}".encode()).hexdigest()[:20]


def samples_of(clips: list[Clip]) -> list[Sample]:
    return [sample for clip in clips for sample in clip.samples]


def split(clips: list[Clip], held_out: float) -> tuple[list[Clip], list[Clip]]:
    """The end of each clip is held out, since frames from its middle would have near twins in training."""
    parts = [(clip, len(clip.samples) - round(held_out * len(clip.samples))) for clip in clips]
    training = [Clip(clip.samples[:cut], clip.is_video) for clip, cut in parts if cut]
    return training, [Clip(clip.samples[cut:], clip.is_video) for clip, cut in parts if cut < len(clip.samples)]
