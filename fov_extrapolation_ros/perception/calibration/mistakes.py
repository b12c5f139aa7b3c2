"""What may be wrong with a robot's set-up, and how likely each mistake is, given the evidence.

Each value is either right to within a tolerance, or wrong by any amount (a spike-and-slab prior). So a discrepancy is
put down to one mistake and not spread over all, and it stays undecided while the motion cannot tell two apart.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

# All are 0 for a robot that is as it was described. Gains are logarithms: of what the odometry reads over the truth,
# and of the true over the stated focal length. The mount turns about the camera's x, y and z.
DISTANCE, TURN, DELAY_S, PITCH, YAW, ROLL, FOCAL, LEVER_M = range(COUNT := 8)
MOUNT = slice(PITCH, ROLL + 1)
# The camera's offset along its axis is always left open, as it also stands for a skid.
TOLERANCES = np.array([0.025, 0.03, 0.02, *[math.radians(0.6)] * 3, 0.025, 0.5])
SPREADS = np.array([0.7, 0.3, 0.4, *[math.radians(8)] * 3, 0.25, 0.5])  # of a value that is wrong
_ODDS = 0.05
_HYPOTHESES = np.array([(*each, False) for each in product((False, True), repeat=COUNT - 1)])
_VARIANCES = np.where(_HYPOTHESES, SPREADS, TOLERANCES) ** 2


class Evidence(NamedTuple):
    """A Gaussian likelihood of the values, in information form."""

    matrix: np.ndarray
    vector: np.ndarray

    @classmethod
    def none(cls) -> "Evidence":
        return cls(np.zeros((COUNT, COUNT)), np.zeros(COUNT))

    def plus(self, other: "Evidence", weight: float = 1.0) -> "Evidence":
        return Evidence(self.matrix + weight * other.matrix, self.vector + weight * other.vector)


class Posterior:
    def __init__(self, evidence: Evidence) -> None:
        information = evidence.matrix + np.eye(COUNT) / _VARIANCES[:, None]
        self._means = np.linalg.inv(information) @ evidence.vector
        log_volumes = np.linalg.slogdet(information)[1] + np.log(_VARIANCES).sum(1)
        logs = (self._means @ evidence.vector - log_volumes) / 2 + math.log(_ODDS) * _HYPOTHESES.sum(1)
        self._weights = np.exp(logs - np.logaddexp.reduce(logs))
        self.mean, self.wrongness = self._weights @ self._means, self._weights @ _HYPOTHESES

    def misses(self, values: np.ndarray) -> np.ndarray:
        """How far the evidence puts the truth from these values, as a root mean square. Without any it is 0."""
        return np.asarray(np.sqrt(self._weights @ (self._means - values) ** 2))
