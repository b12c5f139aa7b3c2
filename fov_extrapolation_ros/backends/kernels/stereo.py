"""`geometry.stereo` for the CPU."""

from typing import Any

import numpy as np
import torch
from numba import uint8, uint32, uint64
from torch import Tensor

from fov_extrapolation_ros.backends.kernels.compiling import (
    ONE,
    REAL,
    ZERO,
    array,
    clamped,
    filled,
    given,
    inlined,
    kernel,
)
from fov_extrapolation_ros.backends.kernels.resizing import read_line, widened, write_pixels


@inlined
def _read(row: Any, column: Any) -> Any:
    column = clamped(column, ZERO, REAL(len(row) - 1))
    left: Any = np.int32(column)
    value = row[uint64(left)]
    return value + (column - REAL(left)) * (row[uint64(min(left + 1, len(row) - 1))] - value)


@inlined
def _look_from_the_right(own: Any, nearest: Any, columns: Any, landed: Any, seen: Any) -> None:
    """One row. `nearest` has three columns more, of which two on the left collect what leaves the picture."""
    width = len(own)
    nearest[:] = -1
    for x in range(width):
        at = uint64(np.int32(clamped(REAL(x + 2) - own[x], ZERO, REAL(width + 1))))
        nearest[at] = max(nearest[at], own[x])
        nearest[at + uint64(1)] = max(nearest[at + uint64(1)], own[x])
    inner, beside = nearest[2:], width - 1
    while beside and inner[beside] < 0:
        beside -= 1
    for back in range(width):
        at = uint64(width - 1 - back)
        beside = width - 1 - back if inner[at] >= 0 else beside
        columns[at], landed[at] = beside, inner[uint64(beside)]
    for x in range(width):
        seen[x] = inner[x] >= 0
    for x in range(width):
        found = max(landed[x], ZERO)
        again = _read(own, columns[x] + found)
        landed[x] = again if abs(again - found) < ONE else found
    for x in range(width):
        columns[x] += columns[x] - REAL(x) + landed[x]


@kernel(given(3), given(2), filled(3), filled(2), filled(2))
def _warp(planes: np.ndarray, disparity: np.ndarray, warped: np.ndarray, landed: np.ndarray, seen: np.ndarray) -> None:
    rows, width = disparity.shape
    nearest, columns = np.empty(width + 3, np.float32), np.empty(width, np.float32)
    for y in range(rows):
        _look_from_the_right(disparity[y], nearest, columns, landed[y], seen[y])
        for plane in range(len(planes)):
            row, target = planes[plane, y], warped[plane, y]
            for x in range(width):
                target[x] = _read(row, columns[x])


def warp_rightward(image: Tensor, disparity_px: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    warped, (landed, seen) = torch.empty(image.shape), torch.empty(2, *disparity_px.shape)
    for n, planes in enumerate(array(image)):
        _warp(planes, array(disparity_px)[n, 0], warped.numpy()[n], landed.numpy()[n, 0], seen.numpy()[n, 0])
    return warped, landed, seen


@kernel(given(2, uint8), given(2), given(3), filled(2, uint8), filled(2))
def _refined_view(
    pixels: np.ndarray, disparity: np.ndarray, refinement: np.ndarray, right: np.ndarray, confidence: np.ndarray
) -> None:
    rows, width = disparity.shape
    nearest, line = np.empty(width + 3, np.float32), np.empty((5, width), np.float32)
    columns, landed, share = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    packed, before, after = np.zeros(width + 1, np.uint32), np.empty(width, np.uint32), np.empty(width, np.uint32)
    for y in range(rows):
        row, sure, fade, trusted = pixels[y], confidence[y], line[3], line[4]
        _look_from_the_right(disparity[y], nearest, columns, landed, sure)
        read_line(refinement, y, rows, line)
        for x in range(width):
            sure[x] *= trusted[x]
        for x in range(width):
            packed[x] = uint32(row[3 * x]) | uint32(row[3 * x + 1]) << 8 | uint32(row[3 * x + 2]) << 16
        for x in range(width):
            column = clamped(columns[x], ZERO, REAL(width - 1))
            left = uint32(np.int32(column))
            before[x], after[x], share[x] = packed[left], packed[left + uint32(1)], column - REAL(left)
        for channel in range(3):
            target, shift = line[channel], 8 * channel
            for x in range(width):
                a, b = REAL(np.int32(before[x] >> shift & 255)), REAL(np.int32(after[x] >> shift & 255))
                target[x] += (a + share[x] * (b - a)) * (ONE - fade[x]) * REAL(1 / 255)
        write_pixels(line, right[y])


def refined_right_view(pixels: Tensor, disparity_px: Tensor, refinement: Tensor) -> tuple[Tensor, Tensor]:
    right, confidence = torch.empty(pixels.shape, dtype=torch.uint8), torch.empty(disparity_px.shape)
    inputs = array(pixels.flatten(1)), array(disparity_px), widened(refinement, disparity_px.shape)
    _refined_view(*inputs, right.flatten(1).numpy(), confidence.numpy())
    return right, confidence
