"""The published grid: the cameras' maps and tracks, laid together."""

import math

import cv2
import numpy as np

from fov_extrapolation_ros.mapping.points import COLUMNS, ERROR_M, LABEL, WEIGHT, Points, X, Y, Z
from fov_extrapolation_ros.memory.tracks import Track

FREE, OCCUPIED, UNKNOWN = 0, 100, -1
_MARGIN_CELLS = 3
BEAMS = 360
_MOST_GROWTH = 0.8  # of a footprint, in the thing's heights


def footprint(track: Track, cell_m: float) -> Points:
    """Points that cover the ground under a thing, and a little more while its place is uncertain."""
    length, width, height = track.size
    heading, (most_m, least_m, angle) = math.atan2(track.velocity[1], track.velocity[0]), track.error_ellipse
    cos, sin = math.cos(angle - heading), math.sin(angle - heading)
    length += min(2 * math.hypot(most_m * cos, least_m * sin), _MOST_GROWTH * height)
    width += min(2 * math.hypot(most_m * sin, least_m * cos), _MOST_GROWTH * height)
    along, across = (
        side * (np.arange(n + 1) / n - 0.5) for side in (length, width) for n in [1 + int(1.5 * side / cell_m)]
    )
    offsets = ((along + 1j * across[:, None]) * complex(math.cos(heading), math.sin(heading))).ravel()
    table, (x, y, z) = np.zeros((len(offsets), COLUMNS)), track.position
    table[:, X], table[:, Y] = x + offsets.real, y + offsets.imag
    table[:, [Z, ERROR_M, WEIGHT, LABEL]] = z + height / 2, track.error_m, 1, track.label
    return Points(table)


class Grid:
    """Points are in the grid's own frame, whose origin is its corner. Rows run along y."""

    def __init__(self, cells: int, cell_m: float) -> None:
        self._cells, self._cell_m = cells, cell_m
        self.free = np.zeros((cells, cells), bool)
        self._suspect = np.zeros((cells, cells), np.uint8)
        self._points = Points.none()

    def _one_a_cell(self, points: Points) -> Points:
        return points.merged(self._cell_m, np.zeros(2, np.int64), self._cells)

    def _where(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        columns, rows = points.cells(self._cell_m).clip(0, self._cells - 1)
        return rows, columns

    def occupy(self, points: Points) -> None:
        self._points += points

    def suspect(self, points: Points) -> None:
        self._suspect[self._where(self._one_a_cell(points))] = 1

    def suspect_around(self, track: Track) -> None:
        """Wherever it may be, to two standard deviations."""
        column, row = np.clip(track.position[:2] / self._cell_m, -1e6, 1e6).astype(int).tolist()
        *errors_m, angle_rad = track.error_ellipse
        axes = [math.ceil((track.size[0] / 2 + 2 * each) / self._cell_m) for each in errors_m]
        cv2.ellipse(self._suspect, (column, row), axes, math.degrees(angle_rad), 0, 360, (1,), -1)

    def finished(self) -> tuple[np.ndarray, Points]:
        """The int8 cells, and one point for each occupied one. Free keeps clear of anything suspect."""
        near = cv2.dilate(self._suspect, np.ones((2 * _MARGIN_CELLS + 1,) * 2, np.uint8))
        values, points = (self.free & (near == 0)).view(np.int8) + np.int8(UNKNOWN), self._one_a_cell(self._points)
        values[self._where(points)] = OCCUPIED
        return values, points


def ranges_m(grid: np.ndarray, cell_m: float, grid_from_laser: np.ndarray, span_m: tuple[float, float]) -> np.ndarray:
    """A laser's view of the grid, from -π to π: +Inf where all is free, and NaN where unknown space comes first.

    No camera sees the ground at the robot's own feet, so unknown cells before the span's start are passed over.
    """
    steps_m = np.arange(0, span_m[1], cell_m / 2)
    angles = math.atan2(grid_from_laser[1, 0], grid_from_laser[0, 0]) + np.linspace(
        -np.pi, np.pi, BEAMS, endpoint=False
    )
    columns, rows = (
        ((start + np.outer(way, steps_m)) / cell_m).astype(int).clip(0, len(grid) - 1)
        for start, way in zip(grid_from_laser[:2, 3], (np.cos(angles), np.sin(angles)), strict=True)
    )
    values = grid[rows, columns]
    is_occupied, is_unknown = values == OCCUPIED, (values == UNKNOWN) & (steps_m > span_m[0])
    hit_m, unknown_m = (np.where(each.any(1), steps_m[each.argmax(1)], np.inf) for each in (is_occupied, is_unknown))
    # The margin that is kept round each obstacle is unknown too, and must not hide it.
    is_hidden = unknown_m + 3 * _MARGIN_CELLS * cell_m < hit_m
    return np.where(is_hidden, np.nan, hit_m).astype(np.float32)
