"""FoV-Net's coordinates: a forward warp with a depth test, reversed so that it can be sampled."""

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.projection import reproject
from fov_extrapolation_ros.geometry.sampling import box_blur, dilate, fill_holes, inside, resize, sample

_SAME_SURFACE = 0.15  # relative difference in depth


def splat_nearest(positions: Tensor, inverse_depth: Tensor, shape: tuple[int, int]) -> Tensor:
    """(H, W): the inverse depth of the nearest of all points that land in each cell, and 0 where none does."""
    height, width = shape
    columns = (positions[:, 0] * width).clamp(0, width - 1).int()
    rows = (positions[:, 1] * height).clamp(0, height - 1).int()
    cells, landed = (rows * width + columns).flatten().long(), (inverse_depth * inside(positions)).flatten()
    return landed.new_zeros(height * width).scatter_reduce_(0, cells, landed, "amax").view(shape)


def forward_warp(inverse_depth: Tensor, source: Camera, target: Camera, target_from_source: np.ndarray) -> Tensor:
    """One (H, W) surface in the target, from N sources' (N, h, w) inverse depth. Points of 0 are left out."""
    # Approaching a surface spreads its points, so they are splatted coarsely and the cracks closed.
    coarse = splat_nearest(
        *reproject(inverse_depth, source, target, target_from_source), (-(-target.height // 2), -(-target.width // 2))
    )
    closed = -dilate(-dilate(coarse, 2), 2)[None, None]
    return resize(box_blur(fill_holes(closed, (closed > 0).float())[0, 0], 1), target.shape).clamp(min=1e-3)


def reverse(
    surface: Tensor, inverse_depth: Tensor, source: Camera, target: Camera, target_from_source: np.ndarray
) -> tuple[Tensor, Tensor]:
    """Where the target's surface lies in each source, (N, 2, H, W), and whether that source really saw it."""
    positions, expected = reproject(surface, target, source, np.linalg.inv(target_from_source))
    found = sample(inverse_depth[:, None], positions)[:, 0]
    # Where the source shows another surface, this one was hidden from it, or is a filled hole.
    two_pixels = surface.new_tensor(2 / source.fx / np.linalg.norm(target_from_source[:, :3, 3], axis=1).clip(1e-6))
    return positions, inside(positions) & (
        (found - expected).abs() <= torch.maximum(_SAME_SURFACE * found, two_pixels[:, None, None])
    )
