"""The stages in a row, for programs without ROS."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from fov_extrapolation_ros.background import read_ahead
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.calibration import Calibration
from fov_extrapolation_ros.inputs.frames import DEFAULT_CAMERA_FRAME, Frame, RawFrame, RobotPose
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.settings import PIPELINE_NODES, Settings
from fov_extrapolation_ros.stages.aggregator import AggregatorStage, Views
from fov_extrapolation_ros.stages.depth_pose import DepthPose, DepthPoseStage
from fov_extrapolation_ros.stages.planner import PlannerStage, Surroundings
from fov_extrapolation_ros.stages.stereo_view import StereoView, StereoViewStage

Used = TypeVar("Used")
# The stages of each thread in a stream. They are about equal halves, and a third thread would only wait for the GIL.
THREADS = ("depth_pose", "stereo_view", "planner"), ("aggregator",)


@dataclass(frozen=True)
class Results:
    """None for a stage that was not asked for."""

    depth_pose: DepthPose | None = None
    aggregator: Views | None = None
    stereo_view: StereoView | None = None
    planner: Surroundings | None = None


@dataclass
class _Work:
    """One frame on its way through the stages."""

    frame: Frame
    depth_pose: DepthPose | None = None
    used: dict[str, Any] = field(default_factory=dict)


class Pipeline:
    def __init__(self, settings: Settings, stages: Collection[str] = PIPELINE_NODES) -> None:
        self._prepare = Preparation(settings)
        wanted = {*stages, "depth_pose"} if {"aggregator", "planner"} & set(stages) else stages
        kinds = DepthPoseStage, AggregatorStage, StereoViewStage, PlannerStage
        self._stages: dict[str, Any] = {
            name: kind(settings) for name, kind in zip(PIPELINE_NODES, kinds, strict=True) if name in wanted
        }

    def process(
        self, bgr: np.ndarray, seconds: float, camera: Camera | None = None, odom_from_camera: np.ndarray | None = None
    ) -> Results:
        """One picture as the camera gives it. docs/python.md describes the arguments."""
        if bgr.dtype != np.uint8 or bgr.shape[2:] != (3,):
            raise InputError(f"the picture is {bgr.dtype} of shape {bgr.shape}: give (rows, columns, 3) uint8")
        pose = None
        if odom_from_camera is not None:
            if np.shape(odom_from_camera) != (4, 4) or not np.isfinite(odom_from_camera).all():
                raise InputError("`odom_from_camera` is not a pose: give a 4×4 matrix of finite numbers, or None")
            pose = RobotPose("odom", DEFAULT_CAMERA_FRAME, np.array(odom_from_camera, float), np.eye(4))
        calibration = Calibration(camera) if camera else None
        return self(self._prepare(RawFrame(round(seconds * 1e9), DEFAULT_CAMERA_FRAME, bgr.copy(), calibration, pose)))

    def __call__(self, frame: Frame) -> Results:
        """A frame that is rectified, scaled and cropped already."""
        return Results(**self.apply(_itself, frame))

    def stream(self, frames: Iterable[Frame]) -> Generator[Results, None, None]:
        """The same results, faster: the stages work ahead on threads while the caller uses the frame before."""
        with closing(self.map(_itself, frames)) as stream:
            yield from (Results(**each) for each in stream)

    def apply(self, use: Callable[[str, Any], Used], frame: Frame) -> dict[str, Used]:
        """By stage, what `use(stage, result)` returns. It is called as soon as that stage has finished."""
        return self._advanced(self._stages, use, _Work(frame)).used

    def map(self, use: Callable[[str, Any], Used], frames: Iterable[Frame]) -> Generator[dict[str, Used], None, None]:
        """`apply`, with the stages side by side. The outputs that `use` reads are computed on their stage's thread."""
        frames = iter(frames)
        # The first frame compiles most steps, so it runs alone. Others are compiled when their output is first read.
        yield from (self.apply(use, frame) for frame in islice(frames, 1))
        with ExitStack() as threads:
            work: Iterator[_Work] = map(_Work, frames)
            for names in THREADS:
                if own := [name for name in names if name in self._stages]:
                    work = threads.enter_context(read_ahead(self._advancing(own, use, work)))
            yield from (each.used for each in work)

    def _advancing(
        self, names: Iterable[str], use: Callable[[str, Any], Any], work: Iterator[_Work]
    ) -> Generator[_Work, None, None]:
        return (self._advanced(names, use, each) for each in work)

    def _advanced(self, names: Iterable[str], use: Callable[[str, Any], Any], work: _Work) -> _Work:
        for name in names:
            stage, found = self._stages[name], work.depth_pose
            if name == "stereo_view":
                result = stage(found.frame, found.scene) if found else stage(work.frame)
            elif found:
                result = stage(found.snapshot if name == "aggregator" else found.percept)
            else:
                result = work.depth_pose = stage(work.frame)
            work.used[name] = use(name, result)
        return work


def _itself(_stage: str, result: Any) -> Any:
    return result
