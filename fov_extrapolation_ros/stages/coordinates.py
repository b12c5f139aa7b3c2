"""FoV-Net's coordinate generation: where each wide pixel lies in each remembered frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import invert
from fov_extrapolation_ros.geometry.projection import reproject
from fov_extrapolation_ros.geometry.sampling import fill_holes, inside
from fov_extrapolation_ros.geometry.splatting import reversed_warp
from fov_extrapolation_ros.stages.memory import Remembered
from fov_extrapolation_ros.stages.scene import Warp, working


@dataclass(frozen=True)
class Place:
    """When and where a frame was taken."""

    serial: int
    stamp_ns: int
    time_ns: int
    world_from_camera: np.ndarray


def warps_into_wide(
    memory: Sequence[Remembered],
    earlier: Sequence[Place],
    world_from_camera: np.ndarray,
    narrow: Camera,
    wide: Camera,
) -> tuple[tuple[Warp, ...], tuple[Warp, ...]]:
    """The warps from the keyframes, and from the wide frames at the earlier places."""
    if not memory:
        return (), ()
    grid, camera_from_world = working(wide), invert(world_from_camera)
    poses = camera_from_world @ np.stack([entry.world_from_camera for entry in memory])
    maps = torch.stack([entry.keyframe.scene.inverse_depth for entry in memory])
    positions, valid, in_wide = reversed_warp(maps, working(narrow), grid, poses)
    keyframes = tuple(
        Warp(entry.keyframe.serial, entry.keyframe.revision, entry.keyframe.stamp_ns, poses[n], positions[n], valid[n])
        for n, entry in enumerate(memory)
    )
    surface = _newest_surface(in_wide, valid)
    previous = []
    for place in earlier:
        pose = camera_from_world @ place.world_from_camera
        there = reproject(surface, grid, grid, invert(pose))[0][0]
        previous.append(Warp(place.serial, 0, place.stamp_ns, pose, there, inside(there)))
    return keyframes, tuple(previous)


def _newest_surface(inverse_depth: Tensor, valid: Tensor) -> Tensor:
    surface = inverse_depth[0]
    for newer, seen in zip(inverse_depth[1:], valid[1:], strict=True):
        surface = newer.where(seen, surface)
    return fill_holes(surface[None, None], valid.any(0).float()[None, None])[0, 0]
