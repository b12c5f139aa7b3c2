"""One frame's observed depth, sorted into ground and obstacles in the level frame.

That frame stands on the ground under the camera, with x forward and z up.
"""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numba import boolean, float64, int64, types, uint8

from fov_extrapolation_ros.backends.kernels.compiling import filled, given, inlined, kernel
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import invert
from fov_extrapolation_ros.labels import Label, Support, is_person
from fov_extrapolation_ros.mapping.points import COLUMNS, ERROR_M, LABEL, WEIGHT, Points, X, Y, Z
from fov_extrapolation_ros.perception.patches import patches
from fov_extrapolation_ros.settings import Settings

NEVER = -np.inf
_TRUSTED_ERROR, _CREDIBLE_ERROR = 0.27, 0.5
_BEARINGS = 720  # all round
_STRETCHED = 1.1  # ratio of depths across a pixel
_SLOPE = 0.015  # by which the ground may rise with range
_AIR = 0.2  # of the camera's height
_SMALLEST_PX = 3
_LEAST_PATCH = 0.004  # of the picture
_CLEAR, _EXPLAINED = range(2)  # the ranges that are kept for each bearing
_STILL, _OUTLINE, _MOVING = range(3)
_SKY, _MEASURED, _MASKED = Label.SKY.value, Support.MEASURED.value, Support.MASKED.value
_PROJECTION = types.UniTuple(types.UniTuple(float64, 4), 3)  # an array would be counted at each call
_THREE, _FIVE, _NINE = (np.ones((size, size), np.uint8) for size in (3, 5, 9))


@dataclass(frozen=True)
class Maps:
    """A frame's (H, W) maps, on the host."""

    camera: Camera
    inverse_depth: np.ndarray
    error: np.ndarray
    labels: np.ndarray
    moving: np.ndarray
    evidence: np.ndarray


def reach_m(grid: Camera, settings: Settings) -> float:
    """Nothing is free beyond the range at which the lowest obstacle would be too small to measure."""
    return settings.obstacle_min_height * grid.fy / _SMALLEST_PX


class Scan:
    def __init__(self, maps: Maps, level_from_camera: np.ndarray, settings: Settings) -> None:
        camera, near, self._camera_m = maps.camera, maps.inverse_depth, float(level_from_camera[2, 3])
        self._projection = tuple(map(tuple, (camera.matrix @ invert(level_from_camera)[:3]).tolist()))
        doubted = np.zeros(camera.shape, bool)
        for patch in patches(maps.evidence == Support.CONTRADICTED.value, _LEAST_PATCH):
            patch.paint(doubted, True)
        # Such a pixel hangs between a thing and its background, or is a speck. A post's own pixels lie at an edge too,
        # but have nothing nearer beside them, and their like above and below.
        farthest = cv2.erode(near, _THREE[:, :1], borderValue=(0,))
        is_stretched = cv2.dilate(near, _THREE) > np.float32(_STRETCHED) * farthest
        # The depth of a moving thing's outline runs into the background's.
        motion = cv2.dilate(maps.moving.view(np.uint8), _NINE) + maps.moving.view(np.uint8)
        # A camera at rest sees through nothing, so the mark of a person who walks on would never be cleared.
        motion[is_person(maps.labels) & (maps.evidence != _MEASURED)] = _MOVING

        self._is_ground, self._measured_m = np.empty(camera.shape, bool), np.empty(camera.shape, np.float32)
        limits_m, points = np.full((2, _BEARINGS), np.inf), np.empty((2, near.size, COLUMNS))
        counts = np.zeros(2, np.int64)
        _sort(
            near, maps.error, maps.labels, maps.evidence, doubted, is_stretched, motion,
            level_from_camera[:3, :3] @ np.linalg.inv(camera.matrix), self._camera_m, camera.fx,
            settings.obstacle_min_height, settings.obstacle_max_height,
            self._is_ground, self._measured_m, limits_m, points, counts,
        )  # fmt: skip
        self._limits_m = cv2.erode(limits_m, _FIVE[:1])
        self._limits_m[_CLEAR] = self._limits_m[_CLEAR].clip(max=reach_m(camera, settings))
        self.still, self.moving = (Points(each[:count]) for each, count in zip(points, counts, strict=True))

    def date_free_ground(self, free_at: np.ndarray, level_from_cell: np.ndarray, time_s: float) -> None:
        """Dates the cells that are seen to be free. `level_from_cell` is (2, 3), from a cell's column, row and 1."""
        maps = self._is_ground, self._measured_m, self._limits_m[_CLEAR]
        _date_free_ground(free_at, level_from_cell, time_s, self._projection, *maps, _AIR * self._camera_m)

    def withdraw_unexplained(self, free_at: np.ndarray, level_from_cell: np.ndarray) -> None:
        """Withdraws the free cells that may now hold something unexplained."""
        if np.isfinite(self._limits_m[_EXPLAINED]).any():
            _withdraw_beyond(free_at, level_from_cell, self._limits_m[_EXPLAINED])

    def sees_through(self, marks: Points) -> np.ndarray:
        """Which marks have a measured surface behind them."""
        is_seen_through = np.empty(len(marks.table), bool)
        _see_through(marks.table, self._projection, cv2.erode(self._measured_m, _FIVE), is_seen_through)
        return is_seen_through


@inlined
def _bearing(x: float, y: float) -> int:
    return int((math.atan2(y, x) + math.pi) * (_BEARINGS / math.tau)) % _BEARINGS


@inlined
def _times(row: tuple[float, ...], x: float, y: float, z: float) -> float:
    return row[0] * x + row[1] * y + row[2] * z + row[3]


@inlined
def _pixel(projection: Any, shape: tuple[int, ...], x: float, y: float, z: float) -> tuple[int, int, float]:
    """A place's row, column and depth. The depth is +Inf if it is out of view."""
    depth = _times(projection[2], x, y, z)
    u, v = _times(projection[0], x, y, z) + depth / 2, _times(projection[1], x, y, z) + depth / 2
    if 0 <= u < (shape[1] - 1e-6) * depth and 0 <= v < (shape[0] - 1e-6) * depth:
        return int(v / depth), int(u / depth), depth
    return 0, 0, np.inf


@kernel(
    given(2), given(2), given(2, uint8), given(2, uint8), given(2, boolean), given(2, boolean), given(2, uint8),
    given(2, float64), float64, float64, float64, float64,
    filled(2, boolean), filled(2), filled(2, float64), filled(3, float64), filled(1, int64),
)  # fmt: skip
def _sort(
    inverse_depth: np.ndarray, errors: np.ndarray, labels: np.ndarray, evidence: np.ndarray, doubted: np.ndarray,
    is_stretched: np.ndarray, motion: np.ndarray, rays: np.ndarray, camera_m: float, focal_px: float,
    least_m: float, most_m: float,
    is_ground: np.ndarray, measured_m: np.ndarray, limits_m: np.ndarray, points: np.ndarray, counts: np.ndarray,
) -> None:  # fmt: skip
    (rows, columns), step = inverse_depth.shape, -3 / max(math.hypot(rays[2, 0], rays[2, 1]), 1e-12)
    right, down = round(step * rays[2, 0]), round(step * rays[2, 1])  # three pixels lower, whichever way is up
    for v in range(rows):
        for u in range(columns):
            x, y = rays[0, 0] * u + rays[0, 1] * v + rays[0, 2], rays[1, 0] * u + rays[1, 1] * v + rays[1, 2]
            z, spread = rays[2, 0] * u + rays[2, 1] * v + rays[2, 2], math.sqrt(x * x + y * y)
            depth, error, is_measured = 1 / inverse_depth[v, u], errors[v, u], evidence[v, u] == _MEASURED
            height, range_m = z * depth + camera_m, spread * depth
            is_level = abs(height) < min(least_m / 2 + _SLOPE * range_m, camera_m / 4)
            is_ground[v, u] = is_measured and is_level and error < _TRUSTED_ERROR
            measured_m[v, u] = depth * (1 - error) * is_measured
            # What cannot be explained may be as near as the ground at its foot or, if that is out of view, anywhere.
            if doubted[v, u] and z < 0:
                has_foot = 0 <= v + down < rows and 0 <= u + right < columns
                has_foot, at = has_foot and evidence[v + down, u + right] != _MASKED, _bearing(x, y)
                limits_m[_EXPLAINED, at] = min(limits_m[_EXPLAINED, at], 0.9 * spread * camera_m / -z * has_foot)
            # A wrong depth lifts the ground, so that is allowed for.
            lowest_m = max(least_m, _SLOPE * range_m + 2 * error * (camera_m - height))
            if not (lowest_m < height < most_m and labels[v, u] != _SKY and error < _CREDIBLE_ERROR):
                continue
            # Whatever may stand ends the free space before it.
            at = _bearing(x, y)
            limits_m[_CLEAR, at] = min(limits_m[_CLEAR, at], range_m * math.exp(-2 * min(error, _TRUSTED_ERROR)))
            if error < _TRUSTED_ERROR and not is_stretched[v, u] and motion[v, u] != _OUTLINE:
                kind = int(motion[v, u] == _MOVING)
                point = points[kind, counts[kind]]
                point.fill(0)
                point[X], point[Y], point[Z], point[LABEL] = x * depth, y * depth, height, labels[v, u]
                point[ERROR_M], point[WEIGHT] = range_m * error, (depth / focal_px) ** 2
                counts[kind] += 1


@inlined
def _place(level_from_cell: np.ndarray, column: int, row: int) -> tuple[float, float]:
    x = level_from_cell[0, 0] * column + level_from_cell[0, 1] * row + level_from_cell[0, 2]
    return x, level_from_cell[1, 0] * column + level_from_cell[1, 1] * row + level_from_cell[1, 2]


@kernel(
    filled(2, float64), given(2, float64), float64, _PROJECTION, given(2, boolean), given(2), given(1, float64),
    float64,
)  # fmt: skip
def _date_free_ground(
    free_at: np.ndarray, level_from_cell: np.ndarray, time_s: float, projection: Any, is_ground: np.ndarray,
    measured_m: np.ndarray, clear_m: np.ndarray, air_m: float,
) -> None:  # fmt: skip
    for row in range(free_at.shape[0]):
        for column in range(free_at.shape[1]):
            x, y = _place(level_from_cell, column, row)
            v, u, depth_m = _pixel(projection, is_ground.shape, x, y, 0.0)
            if depth_m < np.inf and is_ground[v, u] and math.sqrt(x * x + y * y) < clear_m[_bearing(x, y)]:
                # The foot of a plain thing looks like ground, so the camera must also see through the air just above.
                v, u, depth_m = _pixel(projection, is_ground.shape, x, y, air_m)
                if measured_m[v, u] > depth_m:
                    free_at[row, column] = time_s


@kernel(filled(2, float64), given(2, float64), given(1, float64))
def _withdraw_beyond(free_at: np.ndarray, level_from_cell: np.ndarray, limits_m: np.ndarray) -> None:
    for row in range(free_at.shape[0]):
        for column in range(free_at.shape[1]):
            if free_at[row, column] != NEVER:
                x, y = _place(level_from_cell, column, row)
                if math.sqrt(x * x + y * y) >= limits_m[_bearing(x, y)]:
                    free_at[row, column] = NEVER


@kernel(given(2, float64), _PROJECTION, given(2), filled(1, boolean))
def _see_through(marks: np.ndarray, projection: Any, nearest_m: np.ndarray, result: np.ndarray) -> None:
    for n in range(len(marks)):
        v, u, depth_m = _pixel(projection, nearest_m.shape, marks[n, X], marks[n, Y], marks[n, Z])
        result[n] = nearest_m[v, u] > depth_m
