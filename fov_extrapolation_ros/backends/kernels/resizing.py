"""`geometry.sampling.resize` for the CPU: whole, or line by line inside a kernel, which needs no full-size floats."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import torch
from numba import uint8, uint32
from torch import Tensor

from fov_extrapolation_ros.backends.kernels.compiling import (
    HALF,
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


def _planes(maps: np.ndarray) -> np.ndarray:
    return maps.reshape(-1, *maps.shape[-2:])


@lru_cache(maxsize=32)
def _triangle_filter(before: int, after: int) -> tuple[np.ndarray, np.ndarray]:
    """(taps, after) indices and weights."""
    centres, reach = (np.arange(after) + 0.5) * before / after - 0.5, max(1, before / after)
    indices = np.floor(centres - reach) + np.arange(1, np.ceil(2 * reach) + 1)[:, None]
    weights = (1 - np.abs(indices - centres) / reach).clip(min=0) * ((indices >= 0) & (indices < before))
    return indices.clip(0, before - 1).astype(np.uint32), (weights / weights.sum(0)).astype(np.float32)


@kernel(given(3), given(2, uint32), given(2), given(2, uint32), given(2), filled(3))
def _filter(
    planes: np.ndarray, rows: np.ndarray, down: np.ndarray, columns: np.ndarray, across: np.ndarray, result: np.ndarray
) -> None:
    line = np.empty(planes.shape[2], np.float32)
    for plane in range(len(planes)):
        for y in range(result.shape[1]):
            line[:], target = 0, result[plane, y]
            for tap in range(len(rows)):
                source, weight = planes[plane, rows[tap, y]], down[tap, y]
                for x in range(len(line)):
                    line[x] += weight * source[x]
            for tap in range(len(columns)):
                places, weights = columns[tap], across[tap]
                for x in range(len(target)):
                    target[x] += weights[x] * line[places[x]]


def resize(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    planes, size = _planes(array(maps)), (*maps.shape[:-2], *shape)
    if shape[0] < maps.shape[-2]:  # OpenCV would alias
        result = np.zeros(size, np.float32)
        down, across = map(_triangle_filter, maps.shape[-2:], shape)
        _filter(planes, *down, *across, _planes(result))
    else:
        result = np.empty(size, np.float32)
        for plane, target in zip(planes, _planes(result), strict=True):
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
