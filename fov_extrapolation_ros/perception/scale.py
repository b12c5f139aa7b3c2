"""How long a metre is, and whether that is known."""

import math

import numpy as np

from fov_extrapolation_ros.memory.scene import WORST_ERROR
from fov_extrapolation_ros.perception.medians import median
from fov_extrapolation_ros.settings import CAR_CAMERA_HEIGHT_M

KNOWN_SCALE_ERROR = 0.3
_DRIFT = 0.06  # of the pictures' own scale, over a path as long as the scene is deep
_FEWEST_CORNERS = 15
_FOLLOWING = 0.3  # share of each keyframe's measurement
_MAD_TO_SIGMA = 1.48
_SAY_OF_HEIGHT = 0.7
_STEADY_TRAVEL, _VERDICT_TRAVEL = 0.3, 3.0  # over which measurements of the scale, and of its error, are averaged


class ScaleEstimate:
    """Poses and triangulated depth share one unit of length. Errors are standard deviations of a logarithm.

    With odometry that unit is the metre. Without, it starts as the prior's and drifts, unless a recognised scene or
    the camera's height holds it. Until a camera of known height first travels, its unit too is the metre.
    """

    def __init__(self, prior_error: float, has_odometry: bool, knows_height: bool = False) -> None:
        self._is_posted = knows_height and not has_odometry and prior_error >= KNOWN_SCALE_ERROR
        self.source = "odometry" if has_odometry else "network"
        self.error = 0.0 if self.is_metric else prior_error  # of the unit
        self.offset = 0.0  # brings the prior's log inverse depth into that unit
        self.offset_variance = prior_error**2 * self.is_metric
        self.doubt = 1.0  # the prior's actual over its stated error, in shape
        self._metric_offset, self._has_measured, self._has_had_metres = 0.0, False, False
        self._network_error, self._car_height_m, self._travel = prior_error, CAR_CAMERA_HEIGHT_M, 0.02

    @property
    def is_known(self) -> bool:
        return self.error < KNOWN_SCALE_ERROR

    @property
    def has_odometry(self) -> bool:
        return self.source == "odometry"

    @property
    def is_metric(self) -> bool:
        """Whether the unit is the metre by definition, whatever the pictures show."""
        return self.has_odometry or self._is_posted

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
            self._has_had_metres = True
            self._metric_offset += _FOLLOWING * (self.offset - self._metric_offset)

    def follow(self, basis: str, travels: bool) -> None:
        """Whichever is not the unit, the metre or the prior's, takes over the doubt between them."""
        if basis == "odometry":
            self.offset_variance, self.error, self.source = self.offset_variance + self.error**2, 0.0, basis
        elif (self.has_odometry or (self._is_posted and travels)) and not self._has_measured:
            self.offset_variance, self.error, self.source = 0.0, math.sqrt(self.offset_variance), "network"
        self._is_posted &= not (travels or self.has_odometry)

    def drift(self, travel: float) -> None:
        """`travel` is a share of the scene's depth."""
        self._travel += travel
        self.error = min(math.sqrt(self.error**2 + _DRIFT**2 * travel), max(self.error, WORST_ERROR))

    def learn_height(self, height_m: float) -> None:
        """The ground's, while odometry gives metres. It holds the scale if the odometry should fail."""
        self._car_height_m += 0.1 * (height_m - self._car_height_m)

    def correct_by_network(self, prior_error: float, height_m: float | None, travel: float) -> float:
        """`height_m` is the camera's above the ground in view, in the present unit.

        The network's metres count only for a street seen from a car, and then a car's height is a second opinion.
        """
        # One picture that passes for a street proves nothing, so the network's verdicts are averaged.
        self._network_error *= (prior_error / self._network_error) ** max(self._share(travel, _VERDICT_TRAVEL), 0.02)
        shortfall, error = self.offset - self._metric_offset, self._network_error
        if height_m and prior_error < KNOWN_SCALE_ERROR:
            dispute = math.log(self._car_height_m / height_m) - shortfall
            shortfall, error = shortfall + _SAY_OF_HEIGHT * dispute, math.hypot(error, dispute / 2)
        if self.source == "network" and not self._has_had_metres:  # nothing else vouches for the unit
            self.error = max(self.error, self.error + _FOLLOWING * (error - self.error))
        return self.correct(shortfall, max(error, prior_error), travel, "network")

    def correct(self, log_shortfall: float, error: float, travel: float, source: str) -> float:
        """Takes a measurement of how much too short all lengths are. Returns the factor to stretch them by."""
        if error >= KNOWN_SCALE_ERROR:
            return 1.0
        # A shortfall that lasts shows that the unit drifts faster than it is mended.
        self.error += _FOLLOWING * max(min(abs(log_shortfall) / 2, 0.9 * KNOWN_SCALE_ERROR) - self.error, 0)
        worth = 2 * self.error**2 / (self.error**2 + error**2)  # 1 for a measurement as good as the estimate
        gain = min(1.0, worth * self._share(travel, _STEADY_TRAVEL)) if self.is_known else 1.0
        self.error = max(self.error * math.sqrt(1 - gain), min(self.error, error))
        self.offset, self.source = self.offset - gain * log_shortfall, source
        return math.exp(gain * log_shortfall)

    def _share(self, travel: float, horizon: float) -> float:
        """Measurements from nearly the same place repeat each other, so they count by the travel between them."""
        return min(1.0, travel / min(self._travel, horizon))


def _middle_and_scatter(values: np.ndarray) -> tuple[float, np.ndarray]:
    middle = median(values)
    return middle, _MAD_TO_SIGMA * np.abs(values - middle)
