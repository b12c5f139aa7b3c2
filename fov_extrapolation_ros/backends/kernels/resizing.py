"""`geometry.sampling.resize` for the CPU: whole, or line by line inside a kernel, which needs no full-size floats."""

from typing import Any

import cv2
import numpy as np
import torch
from numba import uint8
from torch import Tensor

from fov_extrapolation_ros.backends.kernels.compiling import HALF, ONE, REAL, ZERO, array, clamped, inlined
from fov_extrapolation_ros.geometry import sampling


def resize(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    if shape[0] < maps.shape[-2]:  # OpenCV would alias
        return sampling.resize(maps, shape)
    result = np.empty((*maps.shape[:-2], *shape), np.float32)
    for plane, target in zip(array(maps).reshape(-1, *maps.shape[-2:]), result.reshape(-1, *shape), strict=True):
        cv2.resize(plane, shape[::-1], target)
    return torch.from_numpy(result)


def widened(maps: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    """The first half of resizing to `shape`, of which `read_line` is the second."""
    return array(resize(maps, (min(maps.shape[-2], shape[0]), shape[1])))


@inlined
def read_line(maps: Any, y: int, rows: int, line: Any) -> None:
    """Row `y` of (C, h, W) maps that are stretched to `rows`."""
    count = maps.shape[1]
    place = clamped(REAL((y + 0.5) * count / rows - 0.5), ZERO, REAL(count - 1))
    top = int(place)
    for channel in range(len(maps)):
        upper, lower, target = maps[channel, top], maps[channel, min(top + 1, count - 1)], line[channel]
        for x in range(len(target)):
            target[x] = upper[x] + (place - REAL(top)) * (lower[x] - upper[x])


@inlined
def _byte(value: Any) -> Any:
    return uint8(np.int32(clamped(value, ZERO, ONE) * REAL(255) + HALF))


@inlined
def write_pixels(line: Any, row: Any) -> None:
    """The line's first three channels, from 0 to 1, as interleaved bytes."""
    blue, green, red = line[0], line[1], line[2]
    for x in range(len(blue)):
        row[3 * x], row[3 * x + 1], row[3 * x + 2] = _byte(blue[x]), _byte(green[x]), _byte(red[x])
