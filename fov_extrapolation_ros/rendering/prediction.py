"""Where the camera will be in a moment, and how far such predictions have lately missed."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm

from fov_extrapolation_ros.geometry.poses import invert, to_rotation_vector
from fov_extrapolation_ros.memory.keyframes import Snapshot

_PAST_S, _SMOOTHING_S = 1.0, 0.1
_ACCELERATION_LASTS_S = 0.45
_MISS_LASTS_S = 2.0
_FIRST_MISS = 0.02  # for each second of look-ahead: radians, and typical depths


@dataclass(frozen=True)
class Prediction:
    world_from_camera: np.ndarray
    time_ns: int
    miss: np.ndarray  # (6,) root mean square, in the camera's frame: metres, then radians


class Predictor:
    """Speed and rate of turn keep their trend for a while. A robot's body rocks, so only a steady tilt goes on."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._time_ns = seconds, 0
        self._since_ns: int | None = None

    def __call__(self, snapshot: Snapshot) -> Prediction:
        now = snapshot.present.view
        if snapshot.starts_anew(self._since_ns) or now.time_ns < self._time_ns:
            self._since_ns, self._time_ns = snapshot.since_ns, now.time_ns
            self._steps: deque[tuple[int, np.ndarray]] = deque()
            self._waiting: deque[Prediction] = deque()
            self._squared_miss = (_FIRST_MISS * self._seconds * np.repeat([snapshot.typical_depth_m / 3, 1], 3)) ** 2
        self._check(snapshot)
        if self._steps or snapshot.velocity.any():  # the first frame has no velocity, which is not a standstill
            self._steps.append(((self._time_ns + now.time_ns) // 2, snapshot.velocity))
        while len(self._steps) > 1 and now.time_ns - self._steps[0][0] > _PAST_S * 1e9:
            self._steps.popleft()
        self._time_ns, velocity, twist = now.time_ns, self._mean_velocity(snapshot), np.zeros((4, 4))
        twist[:3, :3], twist[:3, 3] = np.cross(np.eye(3), velocity[3:]), velocity[:3]
        pose, later_ns = now.world_from_camera @ expm(self._seconds * twist), now.time_ns + round(self._seconds * 1e9)
        self._waiting.append(Prediction(pose, later_ns, np.sqrt(self._squared_miss)))
        return self._waiting[-1]

    def _check(self, snapshot: Snapshot) -> None:
        now, due = snapshot.present.view, None
        while self._waiting and self._waiting[0].time_ns <= now.time_ns:
            due = self._waiting.popleft()
        if due and snapshot.is_usable:
            step = invert(due.world_from_camera) @ now.world_from_camera
            miss = np.r_[step[:3, 3], to_rotation_vector(step)] - snapshot.velocity * (now.time_ns - due.time_ns) / 1e9
            kept = math.exp((self._time_ns - now.time_ns) / 1e9 / _MISS_LASTS_S)
            self._squared_miss = kept * self._squared_miss + (1 - kept) * miss**2

    def _mean_velocity(self, snapshot: Snapshot) -> np.ndarray:
        """From now until then."""
        if not self._steps:
            return np.zeros(6)
        now = snapshot.present.view
        times_s = np.array([time_ns - now.time_ns for time_ns, _ in self._steps]) / 1e9
        velocities = np.array([velocity for _, velocity in self._steps])
        weights = np.exp((times_s - times_s[-1]) / _SMOOTHING_S)
        middle_s, recent = (weights @ each / weights.sum() for each in (times_s, velocities))
        lever = weights * (times_s - middle_s)
        acceleration = lever @ velocities / (lever @ times_s + 1e-4)
        lasts = self._seconds / _ACCELERATION_LASTS_S
        ahead = recent + acceleration * (_ACCELERATION_LASTS_S * (1 + math.expm1(-lasts) / lasts) - middle_s)

        # Only the speed changes, and a robot that brakes stops instead of reversing.
        travel = recent[:3] * max(ahead[:3] @ recent[:3], 0) / max(recent[:3] @ recent[:3], 1e-12)
        down = -now.world_from_camera[2, :3] if snapshot.down is None else snapshot.down
        tilts = velocities[:, 3:] - np.outer(velocities[:, 3:] @ down, down)
        tilt = tilts.mean(0)
        steadiness = tilt @ tilt / max(tilt @ tilt + 4 * tilts.var(0).sum(), 1e-12)
        return np.r_[travel, down * (ahead[3:] @ down) + steadiness * tilt]
