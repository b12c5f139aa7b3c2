"""`geometry.operations` for the CPU. OpenCV filters a small map five to twenty times faster than PyTorch."""

from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.kernels.compiling import ONE, REAL, array, clamped, filled, given, kernel
from fov_extrapolation_ros.backends.kernels.pointwise import pointwise
from fov_extrapolation_ros.backends.kernels.resizing import resize
from fov_extrapolation_ros.backends.kernels.sweep import sweep
from fov_extrapolation_ros.geometry.operations import Operations
from fov_extrapolation_ros.geometry.views import LEAST_DEPTH_RATIO, OUTSIDE

_NEAREST, _BEHIND, _BEYOND = map(np.float32, (LEAST_DEPTH_RATIO, *OUTSIDE))


@cache
def _taps(radius: int) -> np.ndarray:
    return np.full((2 * radius + 1, 1), 1 / (2 * radius + 1), np.float32)


def box_blur(maps: Tensor, radius: int) -> Tensor:
    given = array(maps)
    result, planes = np.empty_like(given), (-1, *given.shape[-2:])
    for plane, target in zip(given.reshape(planes), result.reshape(planes), strict=True):
        cv2.sepFilter2D(plane, -1, _taps(radius), _taps(radius), target, borderType=cv2.BORDER_REPLICATE)
    return torch.from_numpy(result)


def reduced(maps: Tensor, factor: int) -> Tensor:
    rows, columns = (size // factor for size in maps.shape[-2:])
    stacked = array(maps)[..., : rows * factor, : columns * factor].reshape(-1, columns * factor)
    result = cv2.resize(stacked, (columns, len(stacked) // factor), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(result.reshape(*maps.shape[:-2], rows, columns))


def project(inverse_depth: Tensor, mappings: Tensor) -> tuple[Tensor, Tensor]:
    """For one (H, W) map."""
    positions = np.empty((len(mappings), 2, *inverse_depth.shape), np.float32)
    there = np.empty((len(mappings), *inverse_depth.shape), np.float32)
    _project(array(inverse_depth), array(mappings), positions, there)
    return torch.from_numpy(positions), torch.from_numpy(there)


@kernel(given(2), given(3), filled(4), filled(3))
def _project(inverse_depth: np.ndarray, mappings: np.ndarray, positions: np.ndarray, there: np.ndarray) -> None:
    for view in range(len(mappings)):
        (ux, uy, u0, ud), (vx, vy, v0, vd), (zx, zy, z0, zd) = mappings[view, 0], mappings[view, 1], mappings[view, 2]
        for y in range(len(inverse_depth)):
            own, us, vs, theirs = inverse_depth[y], positions[view, 0, y], positions[view, 1, y], there[view, y]
            for x in range(len(own)):
                column, row = REAL(np.int32(x)), REAL(y)
                z = zx * column + zd * own[x] + (zy * row + z0)
                scale = ONE / (z if z > _NEAREST else _NEAREST)
                u = clamped((ux * column + ud * own[x] + (uy * row + u0)) * scale, _BEHIND, _BEYOND)
                v = clamped((vx * column + vd * own[x] + (vy * row + v0)) * scale, _BEHIND, _BEYOND)
                us[x], vs[x], theirs[x] = u if z > _NEAREST else _BEHIND, v if z > _NEAREST else _BEHIND, own[x] * scale


COMPILED = Operations(pointwise, box_blur, reduced, resize, project, sweep)
