"""`geometry.sweep.sweep`, compiled for the CPU: its cost volume is most of the work of triangulating."""

from typing import Any

import numpy as np
import torch
from numba import uint32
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
from fov_extrapolation_ros.geometry.sweep import STRONGEST_TEXTURE, TEMPERATURE, WINDOW_RADIUS, WORST_COST

_LEVELS = np.float32(127.5 / STRONGEST_TEXTURE)  # of a byte, for each unit of texture
_MIDDLE, _WORST = np.float32(127.5), np.float32(WORST_COST * _LEVELS)
_NEAREST = np.float32(1e-3)
_SIZE = 2 * WINDOW_RADIUS + 1
_TO_COST, _SHARPNESS = np.float32(1 / _LEVELS / _SIZE**2), np.float32(1 / TEMPERATURE)


def sweep(
    reference: Tensor, views: Tensor, mappings: Tensor, weights: Tensor, guess: Tensor, sigma: Tensor, steps: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    first, ratio = torch.addcmul(guess, steps[0], sigma).exp(), ((steps[1] - steps[0]) * sigma).exp()
    arrays = (array(each) for each in (views, reference, mappings, weights, first, ratio, steps))
    result = np.empty((3, *guess.shape), np.float32)
    _sweep(*arrays, result)
    mean, variance, cost = torch.from_numpy(result)
    return mean, variance, cost


@inlined
def _packed(views: Any) -> Any:
    """Four bytes hold a pixel and the three beyond it, so that one look-up serves a bilinear sample."""
    count, height, width = views.shape
    quads, levels = np.empty(views.shape, np.uint32), np.empty(width + 1, np.uint32)
    for view in range(count):
        for y in range(height - 1, -1, -1):
            source, row, below = views[view, y], quads[view, y], quads[view, min(y + 1, height - 1)]
            for x in range(width):
                levels[x] = np.int32(clamped(source[x] * _LEVELS + REAL(128), ZERO, REAL(255)))
            levels[width] = levels[width - 1]
            for x in range(width):
                row[x] = levels[x] | levels[x + 1] << uint32(8)
            for x in range(width):
                row[x] |= below[x] << uint32(16)
    return quads


@inlined
def _add_view(quads: Any, mapping: Any, y: int, depth: Any, own: Any, weight: Any, cost: Any, scratch: Any) -> None:
    (height, width), flat, (cells, right, down) = quads.shape, quads.ravel(), scratch
    ux, vx, zx = mapping[0, 0] * REAL(width), mapping[1, 0] * REAL(height), mapping[2, 0]
    ud, vd, zd = mapping[0, 3] * REAL(width), mapping[1, 3] * REAL(height), mapping[2, 3]
    u0 = (mapping[0, 1] * REAL(y) + mapping[0, 2]) * REAL(width)
    v0, z0 = (mapping[1, 1] * REAL(y) + mapping[1, 2]) * REAL(height), mapping[2, 1] * REAL(y) + mapping[2, 2]
    last_u, last_v = REAL(width - 1), REAL(height - 1)
    for x in range(width):
        column = REAL(np.int32(x))
        z = zx * column + zd * depth[x] + z0
        scale = ONE / (z if z > _NEAREST else _NEAREST)
        u = clamped((ux * column + ud * depth[x] + u0) * scale - HALF, ZERO, last_u)
        v = clamped((vx * column + vd * depth[x] + v0) * scale - HALF, ZERO, last_v)
        left, top = np.int32(u), np.int32(v)
        cells[x], right[x], down[x] = np.int32(top * np.int32(width)) + left, u - REAL(left), v - REAL(top)
    # Look-ups have a loop of their own, so that the arithmetic is vectorised.
    for x in range(width):
        cells[x] = flat[cells[x]]
    for x in range(width):
        a, b = REAL(np.int32(cells[x] & 255)), REAL(np.int32(cells[x] >> 8 & 255))
        c, d = REAL(np.int32(cells[x] >> 16 & 255)), REAL(np.int32(cells[x] >> 24))
        upper, lower = a + right[x] * (b - a), c + right[x] * (d - c)
        cost[x] += weight[x] * clamped(abs(upper + down[x] * (lower - upper) - own[x]), ZERO, _WORST)


@inlined
def _exp(value: Any) -> Any:
    """For values up to 0. Unlike the library's, it is vectorised."""
    value = clamped(value, REAL(-40), ZERO) / REAL(256)
    value = ONE + value + HALF * value * value
    for _ in range(8):
        value *= value
    return value


@inlined
def _believe(rows: Any, steps: Any, costs: Any, mean: Any, variance: Any, best: Any) -> None:
    """`rows` are the costs of the window's rows, each summed along the row already."""
    width = len(mean)
    lead, total = np.full(width, -np.inf, np.float32), np.zeros(width, np.float32)
    mean[:], variance[:], best[:] = 0, 0, np.inf
    for n in range(len(steps)):
        cost, log_prior = costs[n], -HALF * steps[n] * steps[n]
        cost[:] = 0
        for row in range(_SIZE):
            part = rows[row, n]
            for x in range(width):
                cost[x] += part[x] * _TO_COST
        for x in range(width):
            best[x] = cost[x] if cost[x] < best[x] else best[x]
            cost[x] = log_prior - _SHARPNESS * cost[x]
            lead[x] = cost[x] if cost[x] > lead[x] else lead[x]
    for n in range(len(steps)):
        cost, step = costs[n], steps[n]
        for x in range(width):
            belief = _exp(cost[x] - lead[x])
            total[x], mean[x], variance[x] = (
                total[x] + belief,
                mean[x] + belief * step,
                variance[x] + belief * step * step,
            )
    for x in range(width):
        mean[x] /= total[x]
        variance[x] = variance[x] / total[x] - mean[x] * mean[x]


@kernel(given(3), given(2), given(3), given(3), given(2), given(2), given(1), filled(3))
def _sweep(
    views: np.ndarray, reference: np.ndarray, mappings: np.ndarray, weights: np.ndarray, first: np.ndarray,
    ratio: np.ndarray, steps: np.ndarray, result: np.ndarray,
) -> None:  # fmt: skip
    """Only the window's rows of the volume are held, so that it stays in the cache."""
    (height, width), quads = reference.shape, _packed(views)
    rows, costs = np.empty((_SIZE, len(steps), width), np.float32), np.empty((len(steps), width), np.float32)
    scratch = np.empty(width, np.uint32), np.empty(width, np.float32), np.empty(width, np.float32)
    padded, depth, own = (
        np.empty(width + _SIZE - 1, np.float32),
        np.empty(width, np.float32),
        np.empty(width, np.float32),
    )
    cost = padded[WINDOW_RADIUS : WINDOW_RADIUS + width]
    for row in range(height + _SIZE - 1):
        y = min(max(row - WINDOW_RADIUS, 0), height - 1)
        for x in range(width):
            depth[x], own[x] = first[y, x], reference[y, x] * _LEVELS + _MIDDLE
        for n in range(len(steps)):
            cost[:] = 0
            for view in range(len(quads)):
                _add_view(quads[view], mappings[view], y, depth, own, weights[view, y], cost, scratch)
            padded[:WINDOW_RADIUS], padded[WINDOW_RADIUS + width :] = cost[0], cost[-1]
            sums, step = rows[row % _SIZE, n], ratio[y]
            for x in range(width):
                total = ZERO
                for beside in range(_SIZE):
                    total += padded[x + beside]
                sums[x], depth[x] = total, depth[x] * step[x]
        done = row - _SIZE + 1
        if done >= 0:
            _believe(rows, steps, costs, result[0, done], result[1, done], result[2, done])
