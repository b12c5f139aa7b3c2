"""The first stage: pose, metric depth, rigid flow and the keyframe memory."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.backends.kernels.operations import COMPILED
from fov_extrapolation_ros.geometry.operations import Operations
from fov_extrapolation_ros.geometry.poses import distance_m
from fov_extrapolation_ros.geometry.projection import rigid_flow
from fov_extrapolation_ros.geometry.sampling import resize_nearest
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.memory.keyframes import Keyframe, Memory, Snapshot
from fov_extrapolation_ros.memory.scene import KNOWN_DEPTH_ERROR, Observation, Scene, working
from fov_extrapolation_ros.perception.percept import Percept
from fov_extrapolation_ros.perception.perception import Perception
from fov_extrapolation_ros.rendering.coordinates import Coordinates, coordinates_of
from fov_extrapolation_ros.rendering.slots import Slots, Steps
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.recovery import on_error


@dataclass(frozen=True)
class DepthPose:
    """One frame's result. What costs time is computed when it is first read."""

    percept: Percept
    snapshot: Snapshot
    memory: tuple[Keyframe, ...]  # the keyframes after this frame
    previous: tuple[Keyframe, ...]  # the last two frames
    capacity: int
    steps: Steps

    @property
    def frame(self) -> Frame:
        return self.snapshot.frame

    @property
    def observation(self) -> Observation:
        return self.percept.observation

    @property
    def scene(self) -> Scene:
        return self.observation.scene

    @property
    def world_from_camera(self) -> np.ndarray:
        return self.observation.world_from_camera

    @cached_property
    def depth_m(self) -> Tensor:
        return resize_nearest(self.scene.depth_m(), self.frame.camera.shape)

    @cached_property
    def rigid_flow_px(self) -> Tensor:
        """(2, H, W) on the previous frame's grid. NaN at the first frame and where it rests on a guess."""
        camera, before, motion = self.frame.camera, self.percept.previous_scene, self.percept.from_previous
        if before is None:
            return self.scene.inverse_depth.new_full((2, *camera.shape), torch.nan)
        grid = working(camera)
        flow = rigid_flow(before.inverse_depth, grid, motion)
        flow = torch.stack([flow[0] * (camera.width / grid.width), flow[1] * (camera.height / grid.height)])
        if distance_m(motion):
            flow.masked_fill_(before.depth_error > KNOWN_DEPTH_ERROR, torch.nan)
        return self.steps.resize(flow, camera.shape)

    @cached_property
    def coordinates(self) -> Coordinates:
        return coordinates_of(Slots.of(self.snapshot, self.capacity), self.previous, self.steps)


def snapshot_of(
    serial: int, frame: Frame, percept: Percept, keyframes: tuple[Keyframe, ...], fov_scale: float
) -> Snapshot:
    """Without a pose, nothing that is remembered can be placed."""
    seen = percept.observation
    present = Keyframe.of(serial, frame, seen.scene, seen.world_from_camera, percept.scale_error)
    return Snapshot(
        frame=frame,
        present=replace(present, turn_variance=percept.turn_variance),
        keyframes=() if percept.is_lost else keyframes,
        since_ns=seen.since_ns,
        typical_depth_m=percept.typical_depth_m,
        fov_scale=fov_scale,
        is_usable=percept.is_usable and not percept.is_lost,
        velocity=percept.velocity,
        down=percept.ground.down if percept.ground else None,
        tracks=percept.tracks,
    )


class DepthPoseStage:
    def __init__(self, settings: Settings, first_serial: int = 1) -> None:
        self._settings, backend = settings, Backend(settings)
        self.device, self._steps = backend.device, Steps.on(backend)
        self._perception, self._serials = Perception(settings, backend), count(first_serial)
        self._memory = Memory(settings.max_keyframes, backend.kernel(Operations(), COMPILED))
        self._previous: tuple[Keyframe, ...] = ()

    def reset(self) -> None:
        self._perception.reset()

    @torch.inference_mode()
    def __call__(self, frame: Frame) -> DepthPose:
        with on_error(self._perception.restart):  # which clears the memory too
            settings, percept = self._settings, self._perception(frame)
            frame = replace(frame, camera=percept.observation.camera)
            snapshot = snapshot_of(next(self._serials), frame, percept, self._memory.keyframes, settings.fov_scale)
            snapshot = self._memory.update(snapshot)
        previous = self._previous if snapshot.keyframes else ()
        self._previous = (*previous[-1:], snapshot.present)
        return DepthPose(percept, snapshot, self._memory.keyframes, previous, settings.max_keyframes, self._steps)
