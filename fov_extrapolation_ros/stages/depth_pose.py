"""The first stage: pose, metric depth, rigid flow, the keyframe memory and coordinates into the wide frame."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.devices import choose_device, to_array, to_planes
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.ground import flat_world
from fov_extrapolation_ros.geometry.poses import (
    BODY_FROM_OPTICAL,
    distance_m,
    from_rotation_vector,
    invert,
    to_rotation_vector,
)
from fov_extrapolation_ros.geometry.projection import rigid_flow
from fov_extrapolation_ros.geometry.sampling import resize, resize_nearest
from fov_extrapolation_ros.geometry.sweep import texture
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.labels import UNKNOWN_LABEL
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages import depth_filter
from fov_extrapolation_ros.stages.coordinates import warps_into_wide
from fov_extrapolation_ros.stages.depth_filter import Evidence
from fov_extrapolation_ros.stages.memory import Memory, Remembered
from fov_extrapolation_ros.stages.motion import estimate_motion, loose_prior, odometry_prior, to_grey
from fov_extrapolation_ros.stages.scene import KNOWN_DEPTH_ERROR, Coordinates, Keyframe, Scene, working

_FLAT_WORLD_ERROR = 0.8
_LEAST_BASELINE = 0.01  # as a share of the typical depth


@dataclass(frozen=True)
class DepthPose:
    """One frame's result. What costs time is computed when it is first read."""

    frame: Frame
    wide: Camera
    world_from_camera: np.ndarray
    scene: Scene
    step: tuple[Scene, np.ndarray] | None  # the previous scene, and this camera from that one
    sources: tuple[Remembered, ...]  # the keyframes before this frame
    earlier_poses: tuple[tuple[int, np.ndarray], ...]
    memory: tuple[Keyframe, ...]  # the keyframes after it

    @property
    def velocity(self) -> np.ndarray:
        """Linear (m/s) then angular (rad/s), in the camera's frame."""
        seconds = (self.frame.stamp_ns - self.earlier_poses[-1][0]) / 1e9 if self.earlier_poses else 0
        if self.step is None or seconds <= 0:
            return np.zeros(6)
        return np.asarray(-np.r_[self.step[1][:3, 3], to_rotation_vector(self.step[1])] / seconds)

    @cached_property
    def depth_m(self) -> Tensor:
        return resize_nearest(self.scene.depth_m(), self.frame.camera.shape)

    @cached_property
    def rigid_flow_px(self) -> Tensor:
        """(2, H, W) on the previous frame's grid. NaN at the first frame and where it rests on a guess."""
        camera = self.frame.camera
        if self.step is None:
            return self.scene.inverse_depth.new_full((2, *camera.shape), torch.nan)
        before, motion = self.step
        flow = rigid_flow(resize(before.inverse_depth, camera.shape), camera, motion)
        guessed = resize_nearest(before.depth_error, camera.shape) > KNOWN_DEPTH_ERROR
        return flow.masked_fill(guessed, torch.nan) if distance_m(motion) else flow

    @cached_property
    def coordinates(self) -> Coordinates:
        warps = warps_into_wide(self.sources, self.earlier_poses, self.world_from_camera, self.frame.camera, self.wide)
        return Coordinates(self.frame.stamp_ns, self.frame.camera, self.wide, self.scene, *warps)


@dataclass(frozen=True)
class _Previous:
    result: DepthPose
    grey: np.ndarray
    texture: Tensor
    evidence: Evidence
    typical_depth_m: float


class DepthPoseStage:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.device = choose_device(settings.device)
        self._serials = count(1)
        self.reset()

    def reset(self) -> None:
        self._memory = Memory(self._settings.max_keyframes)
        self._previous: _Previous | None = None

    @torch.inference_mode()
    def __call__(self, frame: Frame) -> DepthPose:
        if self._previous and not _continues(self._previous.result.frame, frame):
            self.reset()
        previous, grid, grey = self._previous, working(frame.camera), to_grey(frame.bgr)
        detail = texture(resize(to_planes(frame.bgr, self.device), grid.shape))
        prior = flat_world(grid, self._settings.camera_height, self._settings.camera_pitch, self.device).log()
        prior_error = torch.full_like(prior, _FLAT_WORLD_ERROR)

        earlier_poses: tuple[tuple[int, np.ndarray], ...] = ()
        if previous is None:
            step, pose = None, self._first_pose(frame)
            evidence = Evidence(prior, torch.zeros_like(prior))
        else:
            before, motion = previous.result, self._motion(previous, frame, grey)
            step, pose = (before.scene, motion), before.world_from_camera @ invert(motion)
            earlier_poses = (*before.earlier_poses[-1:], (before.frame.stamp_ns, before.world_from_camera))
            textures = previous.texture, detail
            evidence = depth_filter.carry(previous.evidence, before.scene.inverse_depth, textures, grid, motion)
            if distance_m(motion) and (views := self._views(pose, previous.typical_depth_m)):
                evidence = evidence.joined(depth_filter.measure(detail, views, grid, prior, prior_error))

        inverse_depth, depth_error = depth_filter.fuse(prior, prior_error, evidence)
        labels = torch.full_like(prior, UNKNOWN_LABEL, dtype=torch.uint8)
        scene = Scene(inverse_depth, depth_error, labels, torch.zeros_like(prior, dtype=torch.bool))
        typical_depth_m = 1 / float(inverse_depth[::4, ::4].median())
        sources, wide = self._memory.entries, frame.camera.widened(self._settings.fov_scale)
        if self._memory.wants(pose, typical_depth_m):
            keyframe = Keyframe(next(self._serials), 0, frame.stamp_ns, frame.bgr, scene)
            self._memory.add(Remembered(keyframe, pose, detail), frame.camera, wide, typical_depth_m)
        memory = tuple(entry.keyframe for entry in self._memory.entries)
        result = DepthPose(frame, wide, pose, scene, step, sources, earlier_poses, memory)
        self._previous = _Previous(result, grey, detail, evidence, typical_depth_m)
        return result

    def _first_pose(self, frame: Frame) -> np.ndarray:
        if frame.pose:
            return frame.pose.odom_from_camera
        pitch = math.radians(self._settings.camera_pitch)
        return np.asarray(from_rotation_vector([0, pitch, 0], [0, 0, self._settings.camera_height]) @ BODY_FROM_OPTICAL)

    def _motion(self, previous: _Previous, frame: Frame, grey: np.ndarray) -> np.ndarray:
        before = previous.result
        if frame.pose and (measured := frame.pose.from_earlier(before.frame.pose)) is not None:
            prior = odometry_prior(measured)
        else:
            prior = loose_prior(before.step[1] if before.step else np.eye(4), previous.typical_depth_m)
        maps = to_array(before.scene.inverse_depth), to_array(before.scene.depth_error)
        return estimate_motion(previous.grey, grey, frame.camera, *maps, prior).after_from_before

    def _views(self, world_from_camera: np.ndarray, typical_depth_m: float) -> list[tuple[Tensor, np.ndarray]]:
        """The two newest keyframes that lie far enough away to triangulate against."""
        views = [(entry.texture, invert(entry.world_from_camera) @ world_from_camera) for entry in self._memory.entries]
        return [view for view in views[-3:] if distance_m(view[1]) > _LEAST_BASELINE * typical_depth_m][-2:]


def _continues(before: Frame, frame: Frame) -> bool:
    return frame.stamp_ns >= before.stamp_ns and frame.camera == before.camera
