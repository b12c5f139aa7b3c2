"""The camera's measured height over its stated one, which is the only ruler that the odometry's metre has."""

import math
from collections import deque

import numpy as np

from fov_extrapolation_ros.geometry.ground import rays_of
from fov_extrapolation_ros.labels import Support
from fov_extrapolation_ros.perception.calibration.mistakes import COUNT, DISTANCE, FOCAL, Evidence
from fov_extrapolation_ros.perception.ground import find_ground
from fov_extrapolation_ros.perception.survey import Survey

_SIGHTINGS, _FEWEST = 30, 4
_ERROR = 0.025  # that all sightings share
_LANE_HEIGHTS = 1.5  # to either side
# Travel that reads long makes all things larger, and so does a lens that is longer than stated, across its axis.
_CAUSES = np.isin(np.arange(COUNT), (DISTANCE, FOCAL)).astype(float)


class FloorCheck:
    """A table is level too. So only the lane ahead counts, and only once the robot has reached what it saw there."""

    def __init__(self) -> None:
        self._log_ratios: deque[float] = deque(maxlen=_SIGHTINGS)
        self._ahead: deque[float] = deque(maxlen=_SIGHTINGS)  # camera heights still to go to each sighting

    def add(self, survey: Survey, down: np.ndarray, travel_m: np.ndarray, height_m: float, used: np.ndarray) -> None:
        """`travel_m` is since the last survey, in the camera's frame. `used` is its calibration."""
        rays, left = rays_of(survey.grid), np.cross(travel_m, down)
        slopes, lefts = np.tensordot(np.array([down, left], np.float32), rays, 1)
        is_lane = (np.abs(lefts) < _LANE_HEIGHTS * np.linalg.norm(left) * slopes) & (
            survey.evidence == Support.MEASURED
        )
        if ground := find_ground(survey.grid, survey.inverse_depth, is_lane, down):
            travelled = float(np.linalg.norm(left)) / ground.height_m
            self._ahead = deque((each - travelled for each in self._ahead), _SIGHTINGS)
            self._ahead.append(1 / float(slopes[is_lane].max()))
            self._log_ratios.append(math.log(ground.height_m / height_m) + _CAUSES @ used)

    def evidence(self) -> Evidence:
        count = len(self._log_ratios)
        # Once the history is full, the sightings that were reached may have left it.
        if count < _FEWEST or (count < _SIGHTINGS and min(self._ahead) > 0):
            return Evidence.none()
        low, middle, high = np.quantile(self._log_ratios, [0.2, 0.5, 0.8])
        information = 1 / (_ERROR**2 + (high - low) ** 2 / 4)
        return Evidence(information * np.outer(_CAUSES, _CAUSES), information * middle * _CAUSES)
