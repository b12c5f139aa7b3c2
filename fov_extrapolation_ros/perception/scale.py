"""How long a metre is, and whether that is known."""

import math

import numpy as np

from fov_extrapolation_ros.memory.scene import WORST_ERROR
from fov_extrapolation_ros.perception.medians import median

KNOWN_SCALE_ERROR = 0.3
_DRIFT = 0.06  # of the pictures' own scale, over a path as long as the scene is deep
_FEWEST_CORNERS = 15
_FOLLOWING = 0.3  # share of each keyframe's measurement
_MAD_TO_SIGMA = 1.48


class ScaleEstimate:
    """Poses and triangulated depth share one unit of length. Errors are standard deviations of a logarithm.

    With odometry that unit is the metre. Without, it starts as the prior's and drifts, unless a recognised scene or
    the camera's height holds it.
    """

    def __init__(self, prior_error: float, has_odometry: bool) -> None:
        self.error = 0.0 if has_odometry else prior_error  # of the unit
        self.source = "odometry" if has_odometry else "network"
        self.offset = 0.0  # brings the prior's log inverse depth into that unit
        self.offset_variance = prior_error**2 * has_odometry
        self.doubt = 1.0  # the prior's actual over its stated error, in shape
        self._metric_offset, self._has_measured = 0.0, False

    @property
    def is_known(self) -> bool:
        return self.error < KNOWN_SCALE_ERROR

    @property
    def has_odometry(self) -> bool:
        return self.source == "odometry"

    def gives_metres(self, is_familiar: bool) -> bool:
        return self.is_known and (is_familiar or self._has_measured)

    def look_on(self, prior_error: float, new_share: float) -> None:
        """The prior's scale may differ for the share of the view that is new."""
        grown = self.offset_variance + prior_error**2 * new_share
        self.offset_variance = min(grown, max(self.offset_variance, prior_error**2))

    def fit_corners(self, departures: np.ndarray) -> None:
        """Centres the sweep. `departures` are of triangulated from guessed log inverse depth."""
        if len(departures) >= _FEWEST_CORNERS:
            middle, scatter = _middle_and_scatter(departures)
            variance = median(scatter) ** 2 * (0.2 + 4 / len(departures)) + 0.05**2
            before = max(self.offset_variance, (middle - self.offset) ** 2 / 4)
            # Only the sweep can make it surer: the same corners come again in every frame.
            self.offset += (middle - self.offset) * before / (before + variance)

    def fit_pixels(self, departures: np.ndarray, stated_errors: np.ndarray) -> None:
        self.offset, scatter = _middle_and_scatter(departures)
        self.offset_variance, self._has_measured = (0.4 * median(scatter)) ** 2, True
        self.doubt += _FOLLOWING * (min(max(median(scatter / stated_errors), 1.0), 5.0) - self.doubt)
        if not self.error:
            self._metric_offset += _FOLLOWING * (self.offset - self._metric_offset)

    def follow(self, basis: str) -> None:
        """Whichever is not the unit, the odometry's metre or the prior's, takes over the doubt between them."""
        if basis == "odometry":
            self.offset_variance, self.error, self.source = self.offset_variance + self.error**2, 0.0, basis
        elif self.has_odometry and not self._has_measured:
            self.offset_variance, self.error, self.source = 0.0, math.sqrt(self.offset_variance), "network"

    def drift(self, travel: float) -> None:
        """`travel` is a share of the scene's depth."""
        self.error = min(math.sqrt(self.error**2 + _DRIFT**2 * travel), max(self.error, WORST_ERROR))

    def correct_by_network(self, prior_error: float, travel: float) -> float:
        return self.correct(self.offset - self._metric_offset, prior_error, travel, "network")

    def correct(self, log_shortfall: float, error: float, travel: float, source: str) -> float:
        """Takes a measurement of how much too short all lengths are. Returns the factor to stretch them by.

        Measurements from nearly the same place repeat each other, so they count by the travel between them.
        """
        if error >= KNOWN_SCALE_ERROR:
            return 1.0
        gain = self.error**2 / (self.error**2 + error**2) * min(1.0, 10 * travel) if self.is_known else 1.0
        self.error = max(self.error * math.sqrt(1 - gain), min(self.error, error))
        self.offset, self.source = self.offset - gain * log_shortfall, source
        return math.exp(gain * log_shortfall)


def _middle_and_scatter(values: np.ndarray) -> tuple[float, np.ndarray]:
    middle = median(values)
    return middle, _MAD_TO_SIGMA * np.abs(values - middle)
