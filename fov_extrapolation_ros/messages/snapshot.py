"""The memory, put together again from `depth_pose`'s messages."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.views import View
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.inputs.transforms import nanoseconds, stamp_ns
from fov_extrapolation_ros.memory.keyframes import Keyframe, Picture, Snapshot
from fov_extrapolation_ros.messages.percept import read_percept
from fov_extrapolation_ros.messages.scene import KEYFRAME_HISTORY, SceneReader, pose_of
from fov_extrapolation_ros.stages.depth_pose import snapshot_of


class SnapshotReader:
    """One thread may file keyframes while another reads."""

    def __init__(self, unpack: Callable[[Any], np.ndarray], device: torch.device) -> None:
        self._scenes = SceneReader(unpack, device)
        self._messages: dict[tuple[int, int], Any] = {}  # by serial and revision
        self._read: dict[int, Keyframe] = {}

    def file(self, keyframe: Any) -> None:
        key = keyframe.serial, keyframe.revision
        others = [each for each in self._messages.items() if each[0] != key]
        self._messages = dict([*others, (key, keyframe)][-KEYFRAME_HISTORY:])

    def has_keyframes_of(self, percept: Any) -> bool:
        return all((view.serial, view.revision) in self._messages for view in percept.keyframes)

    def __call__(self, frame: Frame, odometry: Any, message: Any) -> Snapshot:
        """A keyframe that has not arrived is done without."""
        percept, pose = read_percept(self._scenes, message), odometry.pose.pose
        seen = percept.observation
        if frame.camera.shape != seen.camera.shape:
            raise InputError(
                f"the aggregator's image is {frame.camera.width} pixels wide and depth_pose's "
                f"{seen.camera.width}: give both nodes the same image, `crop` and `max_height`"
            )
        frame = replace(frame, camera=seen.camera, arrived_ns=seen.time_ns)
        seen = replace(seen, world_from_camera=pose_of(pose.position, pose.orientation))
        percept = replace(percept, observation=seen, pose_covariance=np.reshape(odometry.pose.covariance, (6, 6)))
        keyframes = tuple(filter(None, (self._keyframe(view, percept.turn_variance) for view in message.keyframes)))
        snapshot = snapshot_of(message.serial, frame, percept, keyframes, message.fov_scale)
        self._read = {each.serial: each for each in (*keyframes, snapshot.present)}
        return snapshot

    def _keyframe(self, view: Any, turn_variance: float) -> Keyframe | None:
        """One whose own frame was dropped takes the present `turn_variance`, which is nearly its own."""
        known, message = self._read.get(view.serial), self._messages.get((view.serial, view.revision))
        if message is None or (known and known.revision == view.revision):
            return known
        scene = self._scenes.scene(message.scene)
        picture = (
            known.picture
            if known
            else Picture(self._scenes.unpack(message.image), scene.labels.shape, scene.labels.device)
        )
        camera = Camera(message.image.width, message.image.height, *map(float, view.intrinsics))
        pose = pose_of(view.world_from_camera.translation, view.world_from_camera.rotation)
        taken = View(camera, pose, nanoseconds(view.time))
        errors = view.scale_error, known.turn_variance if known else turn_variance
        return Keyframe(view.serial, view.revision, stamp_ns(message), taken, picture, scene, *errors)
