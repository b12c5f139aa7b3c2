"""A square of cells that follows the robot. Its size is fixed, so its cost does not grow with the drive."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numba import float64, int64

from fov_extrapolation_ros.backends.kernels.compiling import filled, given, kernel
from fov_extrapolation_ros.geometry.poses import invert
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, is_movable, is_vehicle
from fov_extrapolation_ros.mapping.points import FIRST_S, LAST_S, WEIGHT, Points, X, Y
from fov_extrapolation_ros.mapping.scan import NEVER, Scan
from fov_extrapolation_ros.memory.tracks import Track
from fov_extrapolation_ros.settings import Settings

# Things beside the robot were last in view far ahead of it, so more is kept than is published.
_KEPT_SIZES = 1.8
_WORST_ERROR_CELLS = 16.0
_LOOK_S = 0.1  # a picture counts as a whole look at the scene when this long has passed since the last
_ENOUGH, _MOST = 0.15, 4.0  # looks at a cell's worth of surface
_FAINT = _ENOUGH / 2  # such a mark is not reported, but nothing near it is free
_KEPT_WHEN_SEEN_THROUGH = 0.5
_STANDING_M_S = 0.1
_TRAIL_S = 2.0  # how far back a track's velocity tells where it was


class RollingMap:
    """Marks, each the mean of the surface that was seen in a cell, and the time at which each cell was seen free."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._cell_m = settings, settings.cell_size
        self._cells = 2 * round(_KEPT_SIZES * settings.map_size / self._cell_m / 2)
        self._corner = np.full(2, -self._cells // 2)  # in cells of the map's frame
        self._free_at = np.full((self._cells, self._cells), NEVER)
        self._marks = Points.none()  # their weights count looks
        self.passing = Points.none()  # what moves is reported only while it is seen

    def follow(self, place_m: np.ndarray, rear_m: np.ndarray, velocity: np.ndarray) -> None:
        """Centres the map on the camera's place. `rear_m` is the hindmost point that is known of the robot."""
        corner, before = np.floor(place_m / self._cell_m).astype(int) - self._cells // 2, self._free_at
        right, up = (corner - self._corner).clip(-self._cells, self._cells)
        # A robot that moves on never sees what follows it, so the space that it has passed is not free.
        way = velocity * (math.hypot(*velocity) > _STANDING_M_S)
        self._corner, self._free_at = corner, np.empty_like(before)
        _shift(before, right, up, np.array([*way, way @ (corner + 0.5 - rear_m / self._cell_m)]), self._free_at)

    def update(self, scan: Scan, map_from_level: np.ndarray, time_s: float, elapsed_s: float) -> None:
        level_from_map = invert(map_from_level)
        scan.date_free_ground(self._free_at, self._level_from_cell(map_from_level), time_s)
        self.withdraw_unexplained(scan, map_from_level)

        share, marks = min(elapsed_s / _LOOK_S, 1.0), self._marks
        marks.weights[scan.sees_through(marks.moved(level_from_map))] *= _KEPT_WHEN_SEEN_THROUGH**share
        marks = self._merged(marks + self._looks(scan.still.moved(map_from_level), share, time_s))
        np.minimum(marks.weights, _MOST, out=marks.weights)
        self._marks = marks[marks.weights > _ENOUGH / 50]
        passing = self._looks(scan.moving.moved(map_from_level), 1.0, time_s)
        self.passing = passing[passing.weights > _ENOUGH / 2]

    def withdraw_unexplained(self, scan: Scan, map_from_level: np.ndarray) -> None:
        """The scan may be another camera's: its doubt is newer than what this one saw."""
        scan.withdraw_unexplained(self._free_at, self._level_from_cell(map_from_level))

    def _level_from_cell(self, map_from_level: np.ndarray) -> np.ndarray:
        first_m = (self._corner + 0.5) * self._cell_m
        map_from_cell = np.array([[self._cell_m, 0, first_m[0]], [0, self._cell_m, first_m[1]], [0, 0, 0], [0, 0, 1]])
        return np.asarray(invert(map_from_level)[:2] @ map_from_cell)

    def forget_trails(self, tracks: Sequence[Track], time_s: float) -> None:
        """Fades the marks that a thing left before it was known to move. The tracks are in the map's frame.

        Those are of its kind, and it was there both when they were first and when they were last seen.
        """
        table = self._marks.table
        recent = np.flatnonzero((table[:, FIRST_S] > time_s - _TRAIL_S) & (table[:, WEIGHT] > _FAINT))
        marks = Points(table[recent])
        ages_s, labels = time_s - marks.table[:, [FIRST_S, LAST_S]], marks.labels
        for track in tracks:
            if (speed := math.hypot(*track.velocity[:2])) < _STANDING_M_S:
                continue
            (x, y), (cos, sin) = (
                (marks.table[:, axis] - track.position[axis] for axis in (X, Y)),
                track.velocity[:2] / speed,
            )
            margin_m = track.error_m + self._cell_m
            is_trail = np.abs(y * cos - x * sin) < track.size[1] / 2 + margin_m
            is_trail &= (np.abs((x * cos + y * sin)[:, None] + speed * ages_s) < track.size[0] / 2 + margin_m).all(1)
            if track.label != UNKNOWN_LABEL:
                is_trail &= is_movable(labels) & (is_vehicle(labels) == is_vehicle(track.label))
            table[recent[is_trail], WEIGHT] = _FAINT

    def forget_free_space(self) -> None:
        self._free_at[:], self.passing = NEVER, Points.none()

    def _merged(self, points: Points) -> Points:
        return points.merged(self._cell_m, self._corner, self._cells)

    def _looks(self, points: Points, share: float, time_s: float) -> Points:
        """A cell gains by the surface that stands in it, and less the more that may be misplaced."""
        points.weights[points.error_m >= _WORST_ERROR_CELLS * self._cell_m] = 0
        cells = self._merged(points)
        misplaced = 1 + (cells.error_m / (4 * self._cell_m)) ** 2
        cells.weights[:] = share * np.minimum(cells.weights / self._cell_m**2, 1) / misplaced
        cells.table[:, FIRST_S] = cells.table[:, LAST_S] = time_s
        return cells

    def obstacles(self) -> Points:
        return self._marks[self._marks.weights >= _ENOUGH] + self.passing

    def suspects(self) -> Points:
        """Also the marks that are too faint to report."""
        return self._marks[self._marks.weights >= _ENOUGH / 3] + self.passing

    def free_cells(self, map_from_grid: np.ndarray, cells: int, time_s: float) -> np.ndarray:
        """(cells, cells) of a grid whose frame has its origin at the grid's corner."""
        free = self._free_at >= time_s - self._settings.free_timeout
        rotation = map_from_grid[:2, :2]
        shift = map_from_grid[:2, 3] / self._cell_m - self._corner + rotation @ [0.5, 0.5] - 0.5
        flags, matrix = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP, np.column_stack([rotation, shift])
        return np.asarray(cv2.warpAffine(free.view(np.uint8), matrix, (cells, cells), flags=flags) > 0)


@kernel(given(2, float64), int64, int64, given(1, float64), filled(2, float64))
def _shift(before: np.ndarray, right: int, up: int, ahead: np.ndarray, after: np.ndarray) -> None:
    """Keeps the cells whose column, row and 1 have no negative product with `ahead`."""
    for row in range(len(after)):
        after[row].fill(NEVER)
        if 0 <= row + up < len(after):
            source, target = before[row + up, max(right, 0) :], after[row, max(-right, 0) :]
            first = ahead[0] * max(-right, 0) + ahead[1] * row + ahead[2]
            for n in range(len(after) - abs(right)):
                target[n] = source[n] if first + ahead[0] * n >= 0 else NEVER
