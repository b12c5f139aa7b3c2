"""`geometry.painting` for the CPU. Look-ups have a loop of their own, so that the arithmetic is vectorised."""

from typing import Any

import numpy as np
import torch
from numba import types, uint8, uint32, uint64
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
from fov_extrapolation_ros.backends.kernels.resizing import read_line, resize, widened, write_pixels

_PIXEL_PAIRS = types.Array(uint64, 1, "A", readonly=True, aligned=False)


def _pixel_pairs(bgr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views in which one look-up gives a pixel and its right neighbour, and the two below them.

    A pair has six bytes. The spare two follow the upper pair and precede the lower, and so lie in the picture.
    """
    count, row = bgr.size // 3 - bgr.shape[1] - 1, 3 * bgr.shape[1]
    return np.ndarray(count, "<u8", bgr, 0, (3,)), np.ndarray(count, "<u8", bgr, row - 2, (3,))


@inlined
def _add_channel(corners: Any, shift: int, right: Any, down: Any, weight: Any, gain: Any, row: Any) -> None:
    a, b, c, d = corners[0], corners[1], corners[2], corners[3]
    for x in range(len(row)):
        upper, lower = REAL(np.int32(a[x] >> shift & 255)), REAL(np.int32(c[x] >> shift & 255))
        upper += right[x] * (REAL(np.int32(b[x] >> shift & 255)) - upper)
        lower += right[x] * (REAL(np.int32(d[x] >> shift & 255)) - lower)
        row[x] += weight[x] * clamped(gain * (upper + down[x] * (lower - upper)), ZERO, ONE)


@inlined
def _first_pixel(gap: int, cells: int, size: int) -> int:
    """Of the gap between the centres of two cells. The outermost gaps reach the border."""
    return 0 if gap == 0 else size if gap == cells - 1 else int(np.ceil((gap + 0.5) * size / cells - 0.5))


@kernel(types.UniTuple(_PIXEL_PAIRS, 2), uint32, uint32, given(3), given(2), given(1), filled(3))
def _paint_frame(
    pairs: tuple[np.ndarray, np.ndarray], height: int, width: int, positions: np.ndarray, weights: np.ndarray,
    gain: np.ndarray, canvas: np.ndarray,
) -> None:  # fmt: skip
    """Adds the frame wherever its weight is not 0."""
    (rows, columns), (cells_down, cells_across), (uppers, lowers) = canvas.shape[1:], weights.shape, pairs
    size_x, size_y, last_x, last_y = REAL(width), REAL(height), REAL(width - 1.001), REAL(height - 1.001)
    edges, starts = np.empty((2, 3, columns), np.float32), np.empty(columns, np.uint32)
    right, down, weight = np.empty(columns, np.float32), np.empty(columns, np.float32), np.empty(columns, np.float32)
    corners, cells_per_px = np.empty((4, columns), np.uint32), REAL(cells_across / columns)
    u0, v0, w0, u1, v1, w1 = edges[0, 0], edges[0, 1], edges[0, 2], edges[1, 0], edges[1, 1], edges[1, 2]
    for top in range(cells_down - 1):
        first = last = -1
        for cell in range(cells_across + 1):
            if cell < cells_across and (weights[top, cell] != 0 or weights[top + 1, cell] != 0):
                first, last = cell if first < 0 else first, cell
            # A run of weighted cells is painted at once, across short gaps.
            if first < 0 or (cell < cells_across and cell - last < 4):
                continue
            start = _first_pixel(max(first - 1, 0), cells_across, columns)
            stop, first = _first_pixel(min(last + 1, cells_across - 1), cells_across, columns), -1
            for x in range(stop - start):
                place = (REAL(start + x) + HALF) * cells_per_px - HALF
                left = uint64(min(max(int(place), 0), cells_across - 2))
                share, beside = place - REAL(left), left + uint64(1)
                for edge in range(2):
                    for axis in range(2):
                        value = positions[axis, top + edge, left]
                        edges[edge, axis, x] = value + share * (positions[axis, top + edge, beside] - value)
                    value = weights[top + edge, left]
                    edges[edge, 2, x] = value + clamped(share, ZERO, ONE) * (weights[top + edge, beside] - value)
            for y in range(_first_pixel(top, cells_down, rows), _first_pixel(top + 1, cells_down, rows)):
                share = REAL((y + 0.5) * cells_down / rows - 0.5 - top)
                for x in range(stop - start):
                    weight[x] = w0[x] + clamped(share, ZERO, ONE) * (w1[x] - w0[x])
                for x in range(stop - start):
                    u = clamped((u0[x] + share * (u1[x] - u0[x])) * size_x - HALF, ZERO, last_x)
                    v = clamped((v0[x] + share * (v1[x] - v0[x])) * size_y - HALF, ZERO, last_y)
                    column, row = np.int32(u), np.int32(v)
                    starts[x], right[x], down[x] = row * np.int32(width) + column, u - REAL(column), v - REAL(row)
                for x in range(stop - start):
                    upper, lower = uppers[starts[x]], lowers[starts[x]]
                    corners[0, x], corners[1, x] = upper, upper >> uint64(24)
                    corners[2, x], corners[3, x] = lower >> uint64(16), lower >> uint64(40)
                _add_channel(corners, 0, right, down, weight, gain[0] / REAL(255), canvas[0, y, start:stop])
                _add_channel(corners, 8, right, down, weight, gain[1] / REAL(255), canvas[1, y, start:stop])
                _add_channel(corners, 16, right, down, weight, gain[2] / REAL(255), canvas[2, y, start:stop])


def paint(
    positions: Tensor, weights: Tensor, gains: Tensor, filling: Tensor, shape: tuple[int, int], *images: Tensor
) -> Tensor:
    canvas, places, weight, gain = map(array, (resize(filling, shape), positions, weights, gains))
    for view, n in np.argwhere(weight.any((2, 3))):
        bgr = array(images[n])
        _paint_frame(_pixel_pairs(bgr), *bgr.shape[:2], places[view, n], weight[view, n], gain[view, n], canvas[view])
    return torch.from_numpy(canvas)


@kernel(given(3), given(3), filled(2, uint8))
def _develop(canvas: np.ndarray, residual: np.ndarray, pixels: np.ndarray) -> None:
    """`residual` is as wide as the canvas already."""
    rows, columns = canvas.shape[1:]
    line = np.empty((4, columns), np.float32)
    for y in range(rows):
        read_line(residual, y, rows, line)
        for channel in range(3):
            target, own, kept = line[channel], canvas[channel, y], line[3]
            for x in range(columns):
                target[x] += own[x] * kept[x]
        write_pixels(line, pixels[y])


def develop(canvas: Tensor, residual: Tensor) -> Tensor:
    count, _, rows, columns = canvas.shape
    pixels = np.empty((count, rows, 3 * columns), np.uint8)
    for each in zip(array(canvas), widened(residual, (rows, columns)), pixels, strict=True):
        _develop(*each)
    return torch.from_numpy(pixels).view(count, rows, columns, 3)
