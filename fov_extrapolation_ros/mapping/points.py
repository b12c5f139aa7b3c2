"""Points of obstacles, and their merging into one for each cell."""

from dataclasses import dataclass

import numpy as np
from numba import float64, int64

from fov_extrapolation_ros.backends.kernels.compiling import filled, given, kernel

# The columns. A weight is an area or a number of looks, and the times are those of the first and the last.
X, Y, Z, ERROR_M, WEIGHT, LABEL, FIRST_S, LAST_S = range(COLUMNS := 8)


@dataclass(frozen=True)
class Points:
    table: np.ndarray  # (N, COLUMNS)

    @classmethod
    def none(cls) -> "Points":
        return cls(np.zeros((0, COLUMNS)))

    @property
    def xyz(self) -> np.ndarray:
        return self.table[:, : Z + 1]

    @property
    def error_m(self) -> np.ndarray:
        return self.table[:, ERROR_M]

    @property
    def weights(self) -> np.ndarray:
        return self.table[:, WEIGHT]

    @property
    def labels(self) -> np.ndarray:
        return self.table[:, LABEL].astype(np.uint8)

    def __getitem__(self, chosen: np.ndarray) -> "Points":
        return Points(self.table.compress(chosen, 0))

    def __add__(self, other: "Points") -> "Points":
        return Points(np.concatenate([self.table, other.table]))

    def moved(self, after_from_before: np.ndarray) -> "Points":
        table = self.table.copy()
        _move(table, np.ascontiguousarray(after_from_before))
        return Points(table)

    def cells(self, cell_m: float) -> np.ndarray:
        """(2, N) columns and rows."""
        return np.floor(self.table[:, :Z].T / cell_m).astype(int)

    def merged(self, cell_m: float, corner: np.ndarray, cells: int) -> "Points":
        """Their weighted mean in each cell of a square, with the sum of the weights and the label of the heaviest.

        `corner` counts cells. Points outside the square are dropped.
        """
        result, count = np.zeros_like(self.table), np.zeros(1, np.int64)
        _merge(self.table, cell_m, corner, cells, result, count)
        return Points(result[: count[0]])


@kernel(filled(2, float64), given(2, float64))
def _move(table: np.ndarray, pose: np.ndarray) -> None:
    for n in range(len(table)):
        x, y, z = table[n, X], table[n, Y], table[n, Z]
        for axis in range(3):
            table[n, axis] = pose[axis, 0] * x + pose[axis, 1] * y + pose[axis, 2] * z + pose[axis, 3]


@kernel(given(2, float64), float64, given(1, int64), int64, filled(2, float64), filled(1, int64))
def _merge(
    table: np.ndarray, cell_m: float, corner: np.ndarray, cells: int, result: np.ndarray, count: np.ndarray
) -> None:
    owners, heaviest = np.zeros((cells, cells), np.int32), np.zeros(len(table))
    for n in range(len(table)):
        column, row, weight = table[n, X] / cell_m - corner[0], table[n, Y] / cell_m - corner[1], table[n, WEIGHT]
        if not (0 <= column < cells and 0 <= row < cells and weight > 0):
            continue
        if not owners[int(row), int(column)]:
            result[count[0], FIRST_S], result[count[0], LAST_S] = np.inf, -np.inf
            owners[int(row), int(column)] = count[0] = count[0] + 1
        own = owners[int(row), int(column)] - 1
        for mean in range(WEIGHT):
            result[own, mean] += weight * table[n, mean]
        result[own, WEIGHT] += weight
        result[own, FIRST_S] = min(result[own, FIRST_S], table[n, FIRST_S])
        result[own, LAST_S] = max(result[own, LAST_S], table[n, LAST_S])
        if weight >= heaviest[own]:
            heaviest[own], result[own, LABEL] = weight, table[n, LABEL]
    for own in range(count[0]):
        for mean in range(WEIGHT):
            result[own, mean] /= result[own, WEIGHT]
