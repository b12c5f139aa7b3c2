"""Things that move on their own."""

import math
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Sprite:
    """A thing's last whole picture, and where it stood then."""

    bgr: np.ndarray  # cut from the camera's own pixels
    mask: np.ndarray  # bool, of the same size
    world_from_pixel: np.ndarray  # (3, 3), from column, row and 1 to the world: an upright plane through the thing
    position: np.ndarray  # the track's, then


@dataclass(frozen=True)
class Track:
    """At the time of the frame that it comes with, in the refined world's frame."""

    id: int
    label: int
    position: np.ndarray  # (3,), the middle of its footprint
    velocity: np.ndarray  # (3,)
    size: np.ndarray  # (3,): length along the velocity, width, height
    covariance: np.ndarray  # (6, 6), of position and velocity
    last_seen_ns: int
    sprite: Sprite | None = None

    @property
    def error_ellipse(self) -> tuple[float, float, float]:
        """The largest and the least standard deviation of its place on the ground, and the angle of the largest."""
        (a, b), (_, d) = self.covariance[:2, :2].tolist()
        mean, spread = (a + d) / 2, math.hypot((a - d) / 2, b)
        return math.sqrt(mean + spread), math.sqrt(max(mean - spread, 0)), math.atan2(2 * b, a - d) / 2

    @property
    def error_m(self) -> float:
        return self.error_ellipse[0]

    def moved(self, other_from_world: np.ndarray, seconds: float) -> "Track":
        """In another frame, that much later."""
        turn = np.zeros((6, 6))
        turn[:3, :3] = turn[3:, 3:] = rotation = other_from_world[:3, :3]
        position = rotation @ (self.position + seconds * self.velocity) + other_from_world[:3, 3]
        covariance = turn @ self.covariance @ turn.T
        return replace(self, position=position, velocity=rotation @ self.velocity, covariance=covariance, sprite=None)
