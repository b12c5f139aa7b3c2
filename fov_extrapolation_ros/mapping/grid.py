"""The published grid: the cameras' maps and tracks, laid together."""

import math

import cv2
import numpy as np
from numba import float64, int8

from fov_extrapolation_ros.backends.kernels.compiling import filled, given, kernel
from fov_extrapolation_ros.mapping.points import COLUMNS, ERROR_M, LABEL, WEIGHT, Points, X, Y, Z
from fov_extrapolation_ros.memory.tracks import Track

FREE, OCCUPIED, UNKNOWN = 0, 100, -1
_MARGIN_CELLS = 3
_WIDEST_MARGIN_CELLS = 3 * _MARGIN_CELLS  # along a beam, with the error of the obstacle's range
_OWN_CELLS = 2.0  # the robot stands on these, and free space behind it ends somewhere in them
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


def ranges_m(grid: np.ndarray, cell_m: float, grid_from_laser: np.ndarray, end_m: float) -> np.ndarray:
    """A laser's view of the grid, from -π to π. A reader clears a beam's whole length, so that crosses only free cells.

    A beam is +Inf if it is free to the end, stops where the margin before an obstacle begins, and is NaN otherwise.
    """
    heading = math.atan2(grid_from_laser[1, 0], grid_from_laser[0, 0])
    ranges, angles = np.empty(BEAMS, np.float32), heading + np.linspace(-np.pi, np.pi, BEAMS, endpoint=False)
    _trace(grid, grid_from_laser[:2, 3] / cell_m, angles, end_m / cell_m, ranges)
    return np.asarray(ranges * np.float32(cell_m))


@kernel(given(2, int8), given(1, float64), given(1, float64), float64, filled(1))
def _trace(grid: np.ndarray, start: np.ndarray, angles: np.ndarray, end: float, ranges: np.ndarray) -> None:
    """Steps from border to border, so that no corner of a cell is missed. Lengths count cells."""
    for beam in range(len(angles)):
        cos, sin = math.cos(angles[beam]), math.sin(angles[beam])
        column, row = math.floor(start[0]), math.floor(start[1])
        entered, free_until, is_cut = 0.0, 0.0, False
        ranges[beam] = np.nan
        while entered < min(end, free_until + _WIDEST_MARGIN_CELLS):
            across = (column + (cos > 0) - start[0]) / cos if cos else np.inf
            along = (row + (sin > 0) - start[1]) / sin if sin else np.inf
            left = min(across, along)
            value = grid[row, column] if 0 <= row < len(grid) and 0 <= column < len(grid) else UNKNOWN
            if value == OCCUPIED:
                if free_until or not is_cut:
                    ranges[beam] = free_until or entered
                break
            is_cut |= value == UNKNOWN and left > _OWN_CELLS
            if value == FREE and not is_cut:
                free_until = left
            column, row = column + (across <= along) * (2 * (cos > 0) - 1), row + (across > along) * (2 * (sin > 0) - 1)
            entered = left
        else:
            if free_until >= end:
                ranges[beam] = np.inf
