"""A sliding window of keyframes, adjusted to their corners and to the odometry, with the calibration as a state."""

import math
from dataclasses import dataclass

import numpy as np

from fov_extrapolation_ros.geometry.poses import adjoint, cross_matrix, from_rotation_vector, invert, rigid, to_twist
from fov_extrapolation_ros.perception.calibration.mistakes import (
    COUNT,
    DELAY_S,
    DISTANCE,
    FOCAL,
    LEVER_M,
    MOUNT,
    SPREADS,
    TURN,
    Evidence,
)
from fov_extrapolation_ros.perception.calibration.reprojection import corner_equations

KEYFRAMES = 14
_OUTLIER_SIGMAS = (12.0, 4.0, 2.5)  # Cauchy's scale in each round; wide at first, for a keyframe that starts badly
_ODOMETRY_OUTLIER_SIGMAS = 3.0
_JITTER_RAD, _RELATIVE_ERROR = 0.002, 0.03  # of the odometry between two keyframes
_DELAYS_S, _RATE_SPAN_S = np.linspace(-1, 1, 41), 0.05
_HISTORY_S = 30.0
_OVERCONFIDENCE = 4.0  # the corners of a picture share errors of the lens and the shutter


@dataclass
class Keyframe:
    time_s: float
    ids: np.ndarray  # of its corners
    corners: np.ndarray  # (N, 3): x and y over the stated focal length, and a guess at inverse depth
    world_from_camera: np.ndarray
    has_odometry: bool  # that has worked since the keyframe before


class Window:
    """Lengths are in the odometry's own unit, since corners say nothing of it."""

    def __init__(self, base_from_camera: np.ndarray, focal_px: float) -> None:
        self._base_from_camera, self._focal_px = base_from_camera, focal_px
        self.keyframes: list[Keyframe] = []
        self.values = np.zeros(COUNT)
        self._travel = np.zeros((0, 7))  # times, and the sum of the base's twists until each
        self._past, self._present, self._slid = Evidence.none(), Evidence.none(), 0

    def add_odometry(self, time_s: float, before_from_base: np.ndarray) -> None:
        total = self._travel[-1, 1:] + to_twist(before_from_base) if len(self._travel) else np.zeros(6)
        self._travel = np.vstack(
            [self._travel[self._travel[:, 0].searchsorted(time_s - _HISTORY_S) :], [time_s, *total]]
        )

    def add_keyframe(self, keyframe: Keyframe) -> None:
        self._slid += len(self.keyframes) == KEYFRAMES
        self.keyframes = [*self.keyframes[1 - KEYFRAMES :], keyframe]

    def adjusted(self, distance_gain: float) -> Evidence:
        """All that the window and the keyframes before it say of the calibration."""
        # Each keyframe that has left takes its share of the window's evidence along, and that fades slowly.
        share, self._slid = self._slid / KEYFRAMES, 0
        self._past = Evidence.none().plus(self._past, math.exp(-share / 8)).plus(self._present, share)
        self.values[DISTANCE], tracks, size = distance_gain, self._tracks(), 6 * len(self.keyframes)
        corner_states = np.r_[:size, size + FOCAL, size + COUNT]
        for outlier_sigmas in _OUTLIER_SIGMAS:
            poses = np.array([each.world_from_camera for each in self.keyframes])
            steps = np.linalg.inv(poses[:-1]) @ poses[1:]
            seen = np.array([to_twist(step) for step in steps])
            if outlier_sigmas == _OUTLIER_SIGMAS[-1]:
                self._search_delay(seen)
            system = self._odometry_equations(steps, seen)
            by_corners = corner_equations(tracks, poses, math.exp(self.values[FOCAL]), self._focal_px, outlier_sigmas)
            system[np.ix_(corner_states[:-1], corner_states)] += by_corners / _OVERCONFIDENCE
            self._step(system[6:, 6:])  # the first keyframe stays where it is
        return self._past.plus(self._present)

    def _step(self, system: np.ndarray) -> None:
        """One of Gauss-Newton. The poses are eliminated, which leaves the evidence on the calibration."""
        size = len(system) - COUNT
        by_values = np.linalg.solve(system[:size, :size] + np.eye(size), system[:size, size:])
        reduced = system[size:, size:] - system[size:, :size] @ by_values
        self._present = Evidence(reduced[:, :-1], reduced[:, :-1] @ self.values - reduced[:, -1])
        evidence = self._past.plus(self._present)
        change = np.linalg.solve(evidence.matrix + np.diag(SPREADS**-2), evidence.vector) - self.values
        change = change.clip(-SPREADS / 2, SPREADS / 2) * (np.arange(COUNT) != DISTANCE)
        self.values = (self.values + change).clip(-4 * SPREADS, 4 * SPREADS)
        for keyframe, step in zip(self.keyframes[1:], -(by_values @ np.r_[change, 1]).reshape(-1, 6), strict=True):
            keyframe.world_from_camera = keyframe.world_from_camera @ from_rotation_vector(step[:3], step[3:])

    def _tracks(self) -> np.ndarray:
        ids = np.concatenate([each.ids for each in self.keyframes])
        cameras = np.repeat(np.arange(len(self.keyframes)), [len(each.ids) for each in self.keyframes])
        _, numbers, counts = np.unique(ids, return_inverse=True, return_counts=True)
        tracks = np.full((len(counts), len(self.keyframes), 3), np.nan)
        tracks[numbers, cameras] = np.concatenate([each.corners for each in self.keyframes])
        return tracks[counts > 1]

    def _odometry(self, delays_s: np.ndarray) -> np.ndarray:
        """(delays, steps, 6): the base's twists between the keyframes, or NaN where the odometry does not reach."""
        times_s = np.array([each.time_s for each in self.keyframes]) - delays_s[:, None]
        sums = [np.interp(times_s, self._travel[:, 0], each, np.nan, np.nan) for each in self._travel[:, 1:].T]
        twists = np.diff(np.stack(sums, -1), axis=1)
        twists[:, [not each.has_odometry for each in self.keyframes[1:]]] = np.nan
        return twists

    def _camera_from_odometry(self) -> np.ndarray:
        """(6, 6), for twists."""
        mount, values = self._base_from_camera, self.values
        mount = rigid(mount[:3, :3], math.exp(values[DISTANCE]) * mount[:3, 3]) @ from_rotation_vector(values[MOUNT])
        return np.asarray(adjoint(invert(mount @ rigid(np.eye(3), [0, 0, values[LEVER_M]]))) * self._gains)

    @property
    def _gains(self) -> np.ndarray:
        return np.repeat([math.exp(-self.values[TURN]), 1], 3)

    def _search_delay(self, seen: np.ndarray) -> None:
        """A delay shows only where the turning changes, and from afar those steps look like outliers.

        Speeds are left out: wheels that spin on as the robot stops would pass for late ones.
        """
        delays_s = np.r_[self.values[DELAY_S], _DELAYS_S]
        costs = np.log1p(_misfits(seen - self._odometry(delays_s) @ self._camera_from_odometry().T, seen)[..., 0])
        gains = np.nansum(costs[0] - costs, 1)
        if gains.max() > 2:
            self.values[DELAY_S] = delays_s[gains.argmax()]

    def _odometry_equations(self, steps: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """The Hessian beside the gradient, for the keyframes' poses and then the calibration."""
        to_camera, size = self._camera_from_odometry(), 6 * len(self.keyframes)
        earlier, read, later = self._odometry(self.values[DELAY_S] + _RATE_SPAN_S * np.array([1, 0, -1]))
        expected, rows = read @ to_camera.T, np.zeros((len(steps), 6, size + COUNT + 1))
        rows[..., -1] = seen - expected
        rows[..., size + TURN] = read[:, :3] @ to_camera[:, :3].T
        rows[:, :3, size + DELAY_S] = (later - earlier) @ to_camera[:3].T / (2 * _RATE_SPAN_S)
        for n, (step, (turn, shift)) in enumerate(zip(steps, expected.reshape(-1, 2, 3), strict=True)):
            rows[n, :, 6 * n : 6 * n + 6], rows[n, :, 6 * n + 6 : 6 * n + 12] = -adjoint(invert(step)), np.eye(6)
            rows[n, :, size:][:, MOUNT] = -np.vstack([cross_matrix(turn), cross_matrix(shift)])
            rows[n, 3:, size + LEVER_M] = -turn[1], turn[0], 0
        weights = 1 / _errors(seen) / np.sqrt(1 + _misfits(rows[..., -1], seen))
        rows *= weights.repeat(3, 1)[..., None]
        known = rows[np.isfinite(rows).all((1, 2))].reshape(-1, rows.shape[2])
        return np.asarray(known[:, :-1].T @ known)


def _errors(twists: np.ndarray) -> np.ndarray:
    """(steps, 2): of the odometry's turn and of its shift."""
    turn, shift = np.linalg.norm(twists.reshape(-1, 2, 3), axis=2).T
    # A sum of twists forgets their order, which matters in a step that both turns and travels.
    shift_error = _RELATIVE_ERROR * (shift + shift.mean() / 4 + 0.02) + turn * shift / 8
    return np.c_[_JITTER_RAD + _RELATIVE_ERROR * turn, shift_error]


def _misfits(residuals: np.ndarray, twists: np.ndarray) -> np.ndarray:
    """(…, steps, 2), of the turn and the shift: 1 where either begins to count as an outlier, such as a slip."""
    squares = (residuals.reshape(*residuals.shape[:-1], 2, 3) ** 2).sum(-1)
    return np.asarray(squares / (_ODOMETRY_OUTLIER_SIGMAS * _errors(twists)) ** 2)
