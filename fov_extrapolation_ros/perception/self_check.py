"""Checking the stated error of depth on this very camera."""

import numpy as np

from fov_extrapolation_ros.perception.medians import median

_FEWEST, _FOLLOWING, _MOST = 20, 0.15, 3.0
_USUAL_MEDIAN = 1.0  # a normal error's is 0.675, but corners crowd on outlines, where depth is at its worst


class SelfCheck:
    """A corner starts with the published depth, and is later triangulated by other means: free truth."""

    def __init__(self) -> None:
        self.factor = 1.0  # on the error. It is never below 1, since corners say nothing of plain surfaces

    def compare(self, surprises: np.ndarray) -> None:
        """`surprises` are differences in standard deviations, of errors that had the factor applied."""
        if len(surprises) >= _FEWEST:
            ratio = median(np.abs(surprises)) / _USUAL_MEDIAN
            self.factor = min(max(self.factor * min(max(ratio, 0.5), 3) ** _FOLLOWING, 1.0), _MOST)
