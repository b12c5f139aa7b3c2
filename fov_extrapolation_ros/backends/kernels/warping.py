"""`geometry.splatting.splat` and `geometry.warping.warp` for the CPU. They skip the points that add nothing."""

from typing import Any

import numpy as np
import torch
from numba import boolean, int64, uint64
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
from fov_extrapolation_ros.geometry.splatting import BORDER
from fov_extrapolation_ros.geometry.views import LEAST_DEPTH_RATIO, OUTSIDE
from fov_extrapolation_ros.geometry.warping import NO_SCORE, SAME_SURFACE, SOURCES, Channel

_LEAST, _BEHIND, _BEYOND, _NO_SCORE = map(np.float32, (LEAST_DEPTH_RATIO, *OUTSIDE, NO_SCORE))
_DEPTH, _ERROR, _MOVING, _LABEL, _COLUMN, _ROW, _STRETCH, _DRIFT, _TRAVEL, _SCORE = map(int, list(Channel)[3:])


@inlined
def _project(pose: Any, lens: Any, x: Any, y: Any, z: Any, inverse_depth: Any, count: int, result: Any) -> None:
    """The first `count` points into a pinhole. `result` takes their column, row and depth."""
    a, b, c, d = pose[0, 0] * lens[0], pose[0, 1] * lens[0], pose[0, 2] * lens[0], pose[0, 3] * lens[0]
    e, f, g, h = pose[1, 0] * lens[1], pose[1, 1] * lens[1], pose[1, 2] * lens[1], pose[1, 3] * lens[1]
    i, j, k, m, cx, cy = pose[2, 0], pose[2, 1], pose[2, 2], pose[2, 3], lens[2], lens[3]
    columns, rows, depths = result
    for n in range(count):
        depths[n] = i * x[n] + j * y[n] + k * z[n] + m * inverse_depth[n]
    for n in range(count):
        value = (a * x[n] + b * y[n] + c * z[n] + d * inverse_depth[n]) / depths[n] + cx
        columns[n] = clamped(value, _BEHIND, _BEYOND if depths[n] >= _LEAST else _BEHIND)
    for n in range(count):
        value = (e * x[n] + f * y[n] + g * z[n] + h * inverse_depth[n]) / depths[n] + cy
        rows[n] = clamped(value, _BEHIND, _BEYOND if depths[n] >= _LEAST else _BEHIND)


@kernel(given(3), given(3), given(2), given(4), given(4), given(2), boolean, REAL, REAL, filled(4))
def _splat(
    inverse_depth: np.ndarray, errors: np.ndarray, lenses: np.ndarray, frames_from_frames: np.ndarray,
    views_from_frames: np.ndarray, view_lenses: np.ndarray, is_cylinder: bool, reach: float, most_growth: float,
    sums: np.ndarray,
) -> None:  # fmt: skip
    (frames, height, width), (rows, columns) = inverse_depth.shape, sums.shape[2:]
    x, y, z, near, error, u, v, depth, across = np.empty((9, width), np.float32)
    for n in range(frames):
        for at in range(width):
            across[at], z[at] = ((at + 0.5) / width - lenses[n, 2]) / lenses[n, 0], 1
        for row in range(height):
            own, count, down = inverse_depth[n, row], width, REAL(((row + 0.5) / height - lenses[n, 3]) / lenses[n, 1])
            for at in range(width):
                x[at], y[at], near[at], error[at] = across[at], down, own[at], errors[n, row, at]
            for newer in range(n + 1, frames):
                _project(frames_from_frames[newer, n], lenses[newer], x, y, z, near, count, (u, v, depth))
                left = uint64(0)
                for at in range(count):
                    if max(abs(u[at] - HALF), abs(v[at] - HALF)) > reach and near[at] > 0:
                        x[left], near[left], error[left] = x[at], near[at], error[at]
                        left += uint64(1)
                count = int64(left)
                if not count:
                    break
            for view in range(len(sums) if count else 0):
                pose, lens = views_from_frames[view, n], view_lenses[view]
                if is_cylinder:
                    for at in range(count):
                        right = pose[0, 0] * x[at] + pose[0, 1] * down + pose[0, 2] + pose[0, 3] * near[at]
                        below = pose[1, 0] * x[at] + pose[1, 1] * down + pose[1, 2] + pose[1, 3] * near[at]
                        ahead = pose[2, 0] * x[at] + pose[2, 1] * down + pose[2, 2] + pose[2, 3] * near[at]
                        depth[at] = max(np.sqrt(right * right + ahead * ahead), _LEAST)
                        u[at] = np.arctan2(right, ahead) * lens[0] + lens[2]
                        v[at] = below / depth[at] * lens[1] + lens[3]
                else:
                    _project(pose, lens, x, y, z, near, count, (u, v, depth))
                for at in range(count):
                    is_placed = error[at] * (ONE - depth[at]) <= most_growth * depth[at]
                    if (
                        abs(u[at] - HALF) <= HALF
                        and abs(v[at] - HALF) <= HALF
                        and is_placed
                        and ZERO < near[at] < np.inf
                    ):
                        top, left_cell = min(int(v[at] * rows), rows - 1), min(int(u[at] * columns), columns - 1)
                        landed = near[at] / depth[at]
                        weight = (landed * landed) * (landed * landed)
                        sums[view, 0, top, left_cell] += weight * landed
                        sums[view, 1, top, left_cell] += weight


def splat(
    inverse_depth: Tensor, errors: Tensor, lenses: Tensor, frames_from_frames: Tensor, views_from_frames: Tensor,
    view_lenses: Tensor, shape: tuple[int, int], is_cylinder: bool, most_growth: float,
) -> Tensor:  # fmt: skip
    sums = np.zeros((len(view_lenses), 2, *shape), np.float32)
    arrays = map(array, (inverse_depth, errors, lenses, frames_from_frames, views_from_frames, view_lenses))
    _splat(*arrays, is_cylinder, 0.5 - BORDER, most_growth, sums)
    return torch.from_numpy(sums)


@inlined
def _centre(pose: Any, axis: int) -> Any:
    return -(pose[0, axis] * pose[0, 3] + pose[1, axis] * pose[1, 3] + pose[2, axis] * pose[2, 3])


@inlined
def _corner(u: Any, v: Any, height: int, width: int) -> Any:
    """The flat index of the upper left of four pixels, and the shares of the right and the lower ones."""
    column = clamped(u * REAL(width) - HALF, ZERO, REAL(width - 1.001))
    row = clamped(v * REAL(height) - HALF, ZERO, REAL(height - 1.001))
    left, top = np.int32(column), np.int32(row)
    return uint64(top * width + left), uint64(width), column - REAL(left), row - REAL(top)


@inlined
def _read(maps: Any, frame: int, channel: int, corner: Any) -> Any:
    at, below, right, down = corner
    a, b = maps[frame, channel, at], maps[frame, channel, at + uint64(1)]
    c, d = maps[frame, channel, at + below], maps[frame, channel, at + below + uint64(1)]
    upper = a + right * (b - a)
    return upper + down * (c + right * (d - c) - upper)


@inlined
def _over_neighbours(values: Any, spare: Any, columns: int, result: Any) -> None:
    """Sums over three by three cells of a flat map, whose border repeats."""
    count = len(values)
    before, here, after, target = values[: count - 2], values[1:], values[2:], spare[columns + 1 :]
    for at in range(count - 2):
        target[at] = before[at] + here[at] + after[at]
    for at in range(0, count, columns):
        last = at + columns - 1
        spare[columns + at], spare[columns + last] = (
            2 * values[at] + values[at + 1],
            2 * values[last] + values[last - 1],
        )
    for at in range(columns):
        spare[at], spare[columns + count + at] = spare[columns + at], spare[count + at]
    middle, lower = spare[columns:], spare[2 * columns :]
    for at in range(count):
        result[at] = spare[at] + middle[at] + lower[at]


@kernel(
    given(1), given(2), given(3), given(2), given(3), given(1), int64, int64, REAL, REAL, REAL,
    filled(3), filled(2, boolean), filled(2, int64), filled(3),
)  # fmt: skip
def _warp(
    surface: np.ndarray, rays: np.ndarray, poses: np.ndarray, lenses: np.ndarray, maps: np.ndarray, offsets: np.ndarray,
    columns: int, width: int, half_width: float, same_surface: float, most_drift_rad: float,
    positions: np.ndarray, valid: np.ndarray, chosen: np.ndarray, sources: np.ndarray,
) -> None:  # fmt: skip
    """One view. All maps are flat: the view's have `columns` to a row, and the frames' `width`."""
    count, height, last, (x, y, z) = len(surface), maps.shape[2] // width, len(chosen) - 1, rays
    ratio, own, is_valid, sums, shares, holes = np.empty((6, count), np.float32)
    spare, along_scale = np.empty(count + 2 * columns, np.float32), np.empty(count, np.float32)
    kept, distances = np.empty((len(maps), count, 5), np.float32), np.empty(len(maps), np.float32)
    best, order = np.empty((count, len(chosen)), np.float32), np.empty((count, len(chosen)), np.int32)
    for cell in range(count):
        along_scale[cell] = surface[cell] / (x[cell] * x[cell] + y[cell] * y[cell] + z[cell] * z[cell])
        for rank in range(len(chosen)):
            best[cell, rank], order[cell, rank] = _NO_SCORE, 0
    for n in range(len(maps)):
        pose, u, v, focal_px = poses[n], positions[n, 0], positions[n, 1], REAL(2 * width) * lenses[n, 0]
        _project(pose, lenses[n], x, y, z, surface, count, (u, v, ratio))
        cx, cy, cz = _centre(pose, 0), _centre(pose, 1), _centre(pose, 2)
        distances[n] = np.sqrt(cx * cx + cy * cy + cz * cz)
        two_pixels = REAL(2) / max(focal_px * distances[n], REAL(1e-6))
        own[:], is_valid[:] = 0, 0
        for row in range(count // columns):
            for column in range(columns):
                at = uint64(row * columns + column)
                if not (abs(u[at] - HALF) <= half_width and abs(v[at] - HALF) <= HALF):
                    continue
                corner = _corner(u[at], v[at], height, width)
                found, expected = _read(maps, n, _DEPTH, corner), surface[at] / ratio[at]
                if not (found > 0 and abs(found - expected) <= max(same_surface * found, two_pixels)):
                    continue
                error, moving = _read(maps, n, _ERROR, corner), _read(maps, n, _MOVING, corner)
                a, b, c = cy * z[at] - cz * y[at], cz * x[at] - cx * z[at], cx * y[at] - cy * x[at]
                drift, least = np.sqrt(a * a + b * b + c * c) * surface[at] * focal_px * error, ONE
                if not (moving < HALF and drift <= most_drift_rad * focal_px):
                    continue
                valid[n, at], is_valid[at] = True, 1
                farther, along = expected / found, (cx * x[at] + cy * y[at] + cz * z[at]) * along_scale[at]
                depth_ratio = clamped(farther + (ONE - farther) * along, REAL(0.05), REAL(20))
                if column + 1 < columns:
                    a, b = (u[at + uint64(1)] - u[at]) * REAL(width), (v[at + uint64(1)] - v[at]) * REAL(height)
                    least = min(least, a * a + b * b)
                if (row + 1) * columns < count:
                    below = at + uint64(columns)
                    a, b = (u[below] - u[at]) * REAL(width), (v[below] - v[at]) * REAL(height)
                    least = min(least, a * a + b * b)
                stretch = ONE / max(np.sqrt(least), REAL(0.02))
                misfit = min(max(depth_ratio, ONE / depth_ratio), REAL(np.e))
                own[at] = max(REAL(-2) * np.log((ONE + drift) * stretch * misfit) - REAL(3) * moving, REAL(-30))
                kept[n, at, 0], kept[n, at, 1] = surface[at] / depth_ratio, error * clamped(ratio[at], ONE, REAL(4))
                kept[n, at, 2], kept[n, at, 3], kept[n, at, 4] = moving, stretch, drift
        if offsets[n] <= _NO_SCORE:
            continue
        _over_neighbours(own, spare, columns, sums)
        _over_neighbours(is_valid, spare, columns, shares)
        for cell in range(count):
            own[cell] = shares[cell] < REAL(8.5)
        _over_neighbours(own, spare, columns, holes)
        for cell in range(count):
            own[cell] = sums[cell] / max(shares[cell], ONE) - REAL(1.5 / 9) * holes[cell] + offsets[n]
        for cell in range(count):
            if is_valid[cell] and own[cell] > best[cell, last]:
                rank = last
                while rank and own[cell] > best[cell, rank - 1]:
                    best[cell, rank], order[cell, rank] = best[cell, rank - 1], order[cell, rank - 1]
                    rank -= 1
                best[cell, rank], order[cell, rank] = own[cell], n
    for rank in range(len(chosen)):
        for cell in range(count):
            sources[rank, _SCORE, cell], n = best[cell, rank], order[cell, rank]
            if best[cell, rank] > _NO_SCORE:
                a, b, chosen[rank, cell] = positions[n, 0, cell], positions[n, 1, cell], n
                corner = _corner(a, b, height, width)
                for channel in range(3):
                    sources[rank, channel, cell] = _read(maps, n, channel, corner)
                nearest = corner[0] + uint64(corner[2] > HALF) + corner[1] * uint64(corner[3] > HALF)
                sources[rank, _LABEL, cell] = maps[n, _LABEL, nearest]
                sources[rank, _DEPTH, cell], sources[rank, _ERROR, cell] = kept[n, cell, 0], kept[n, cell, 1]
                sources[rank, _MOVING, cell], sources[rank, _STRETCH, cell] = kept[n, cell, 2], kept[n, cell, 3]
                sources[rank, _DRIFT, cell], sources[rank, _TRAVEL, cell] = (
                    kept[n, cell, 4],
                    distances[n] * surface[cell],
                )
                sources[rank, _COLUMN, cell], sources[rank, _ROW, cell] = a, b


def warp(
    surface: Tensor, rays: Tensor, frames_from_views: Tensor, lenses: Tensor, maps: Tensor, offsets: Tensor,
    half_width: float, most_drift_rad: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    (views, rows, columns), frames = surface.shape, len(maps)
    results = (
        torch.empty(views, frames, 2, rows, columns),
        torch.zeros(views, frames, rows, columns, dtype=torch.bool),
        torch.zeros(views, SOURCES, rows, columns, dtype=torch.int64),
        torch.zeros(views, SOURCES, len(Channel), rows, columns),
    )
    shared = array(lenses), array(maps.flatten(-2)), array(offsets), columns, maps.shape[-1], half_width
    for view in range(views):
        own = array(surface[view].flatten()), array(rays[view].flatten(1)), array(frames_from_views[view])
        _warp(*own, *shared, SAME_SURFACE, most_drift_rad, *(each[view].flatten(-2).numpy() for each in results))
    return results
