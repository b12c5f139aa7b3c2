"""FoV-Net's coordinates: a forward warp with a depth test, reversed so that it can be sampled."""

import numpy as np
from torch import Tensor

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.projection import reproject
from fov_extrapolation_ros.geometry.sampling import box_blur, dilate, fill_holes, inside, resize, sample

_REFINEMENTS = 2
_SAME_SURFACE = 0.12  # relative difference in depth


def splat_nearest(positions: Tensor, inverse_depth: Tensor, shape: tuple[int, int]) -> Tensor:
    """(N, H, W): the inverse depth of the nearest point that lands in each cell, and 0 where none does."""
    height, width = shape
    columns = (positions[:, 0] * width).clamp(0, width - 1).long()
    rows = (positions[:, 1] * height).clamp(0, height - 1).long()
    nearest = inverse_depth.new_zeros(len(positions), height * width)
    landed = inverse_depth * inside(positions)
    nearest.scatter_reduce_(1, (rows * width + columns).flatten(1), landed.flatten(1), "amax")
    return nearest.view(-1, height, width)


def reversed_warp(
    inverse_depth: Tensor, source: Camera, target: Camera, target_from_source: np.ndarray
) -> tuple[Tensor, Tensor, Tensor]:
    """Where each target pixel lies in each of N sources, whose (N, h, w) inverse depth is known.

    Returns normalised positions (N, 2, H, W), whether the source really saw that pixel (N, H, W), and the
    inverse depth in the target (N, H, W).
    """
    # Approaching a surface spreads its points, so they are splatted coarsely and the cracks closed.
    coarse = splat_nearest(
        *reproject(inverse_depth, source, target, target_from_source), (-(-target.height // 2), -(-target.width // 2))
    )
    closed = -dilate(-dilate(coarse, 2), 2)[:, None]
    rough = box_blur(fill_holes(closed, (closed > 0).float())[:, 0], 1).clamp(min=1e-4)

    def look_back(depths: Tensor, grid: Camera) -> tuple[Tensor, Tensor, Tensor]:
        positions, expected = reproject(depths, grid, source, np.linalg.inv(target_from_source))
        return positions, expected, sample(inverse_depth[:, None], positions)[:, 0]

    # Each ray then slides onto the source's surface. The step is Newton's for ground and walls along the way.
    for _ in range(_REFINEMENTS):
        positions, expected, found = look_back(rough, target.resized(rough.shape[2], rough.shape[1]))
        rough = rough * (found / expected).clamp(0.7, 1.4).where(inside(positions), 1.0)
    in_target = resize(rough, target.shape)
    positions, expected, found = look_back(in_target, target)
    # A filled hole is a disocclusion if the source shows another surface at that place.
    baseline_m = inverse_depth.new_tensor(np.linalg.norm(target_from_source[:, :3, 3], axis=1))[:, None, None]
    mismatch = (found - expected).abs()
    agrees = (mismatch <= _SAME_SURFACE * found) | (mismatch * baseline_m * source.fx < 2)
    return positions, inside(positions) & agrees, in_target
