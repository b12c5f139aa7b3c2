"""The pinhole camera of a rectified image."""

import math
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Camera:
    """Pixel centres lie on whole coordinates; x points right, y down and z forward."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    def __post_init__(self) -> None:
        # A NumPy scalar here would turn float32 maps into float64, which the compiled networks refuse.
        given = self.width, self.height, self.fx, self.fy, self.cx, self.cy
        if tuple(map(type, given)) != (int, int, float, float, float, float):
            for (name, kind), value in zip(Camera.__annotations__.items(), given, strict=True):
                object.__setattr__(self, name, kind(value))

    @classmethod
    def from_matrix(cls, width: int, height: int, matrix: np.ndarray) -> "Camera":
        """From K or P."""
        return cls(width, height, matrix[0, 0], matrix[1, 1], matrix[0, 2], matrix[1, 2])

    @classmethod
    def from_hfov(cls, width: int, height: int, hfov_degrees: float) -> "Camera":
        focal = width / 2 / math.tan(math.radians(hfov_degrees) / 2)
        return cls(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def least_field_rad(self) -> float:
        return 2 * math.atan(min(self.width / abs(self.fx), self.height / self.fy) / 2)

    def resized(self, width: int, height: int) -> "Camera":
        """The same field of view on another grid."""
        if (height, width) == self.shape:
            return self
        across, down = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * across - 0.5, (self.cy + 0.5) * down - 0.5
        return Camera(width, height, self.fx * across, self.fy * down, cx, cy)

    def with_rows(self, rows: int) -> "Camera":
        return self.resized(max(1, round(self.width * rows / self.height)), rows)

    def padded(self, columns: int) -> "Camera":
        """With `columns` more on each side; a negative number crops."""
        return replace(self, width=self.width + 2 * columns, cx=self.cx + columns)

    def mirrored(self) -> "Camera":
        """The camera whose picture is this one's, flipped left to right. Its fx is negative."""
        return replace(self, fx=-self.fx, cx=self.width - 1 - self.cx)

    def widened(self, scale: float) -> "Camera":
        return self.padded(round(self.width * (scale - 1) / 2))
