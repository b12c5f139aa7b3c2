"""FoV-Net's coordinate generation: where each wide pixel lies in each remembered frame."""

from collections.abc import Sequence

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


def warps_into_wide(
    memory: Sequence[Remembered],
    earlier_poses: Sequence[tuple[int, np.ndarray]],
    world_from_camera: np.ndarray,
    narrow: Camera,
    wide: Camera,
) -> tuple[tuple[Warp, ...], tuple[Warp, ...]]:
    """The warps from the keyframes, and from the wide frames with the given stamps and `world_from_camera`."""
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
    for stamp, world_from_earlier in earlier_poses:
        pose = camera_from_world @ world_from_earlier
        there = reproject(surface, grid, grid, invert(pose))[0][0]
        previous.append(Warp(0, 0, stamp, pose, there, inside(there)))
    return keyframes, tuple(previous)


def _newest_surface(inverse_depth: Tensor, valid: Tensor) -> Tensor:
    surface = inverse_depth[0]
    for newer, seen in zip(inverse_depth[1:], valid[1:], strict=True):
        surface = newer.where(seen, surface)
    return fill_holes(surface[None, None], valid.any(0).float()[None, None])[0, 0]
