"""Where the camera will be in a moment, and how far such predictions have lately missed."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fov_extrapolation_ros.geometry.poses import from_rotation_vector, invert, to_rotation_vector
from fov_extrapolation_ros.memory.keyframes import Snapshot

_STEADY_S, _SMOOTHING_S = 1.0, 0.1
_ACCELERATION_LASTS_S = 0.45
_CHECKED_S = (0.0, 0.4, 0.8, 1.2)  # ago, predictions fell due
_FIRST_MISS = np.repeat([0.007, 0.02], 3)  # for each second of look-ahead: typical depths, then radians


class _Moment(NamedTuple):
    time_s: float
    world_from_camera: np.ndarray
    velocity: np.ndarray  # over the step that led here
    down: np.ndarray


@dataclass(frozen=True)
class Prediction:
    world_from_camera: np.ndarray
    time_ns: int
    miss: np.ndarray  # (6,) root mean square, in the camera's frame: metres, then radians


@dataclass(frozen=True)
class Trajectory:
    """The camera's last few seconds. Nothing is worked out until a prediction is asked for."""

    look_ahead_s: float
    since_ns: int | None = None
    moments: tuple[_Moment, ...] = ()

    def extended(self, snapshot: Snapshot) -> "Trajectory":
        pose, time_s = (
            snapshot.present.view.world_from_camera,
            (snapshot.present.view.time_ns - snapshot.since_ns) / 1e9,
        )
        start_s, kept = time_s - _CHECKED_S[-1] - self.look_ahead_s - _STEADY_S, self.moments
        kept = () if snapshot.starts_anew(self.since_ns) else tuple(m for m in kept if start_s < m.time_s < time_s)
        now = _Moment(time_s, pose, snapshot.velocity, snapshot.assumed_down)
        return Trajectory(self.look_ahead_s, snapshot.since_ns, (*kept, now))

    def predicted(self, snapshot: Snapshot) -> Prediction:
        """`snapshot` is the last that extended it."""
        moments, seconds, misses = self.moments, self.look_ahead_s, []
        times_s = np.array([each.time_s for each in moments])
        for ago_s in _CHECKED_S:
            due = moments[np.abs(times_s - times_s[-1] + ago_s).argmin()]
            # The first frame has no velocity to predict from.
            if (count := np.searchsorted(times_s, due.time_s - seconds + 1e-3)) > 1:
                pose = _pose_after(moments[:count], due.time_s - moments[count - 1].time_s)
                step = invert(pose) @ due.world_from_camera
                misses.append(np.r_[step[:3, 3], to_rotation_vector(step)])
        if len(misses) < len(_CHECKED_S):
            misses.append(_FIRST_MISS * seconds * np.repeat([snapshot.typical_depth_m, 1], 3))
        later_ns = snapshot.present.view.time_ns + round(seconds * 1e9)
        return Prediction(_pose_after(moments, seconds), later_ns, np.sqrt(np.square(misses).mean(0)))


def _pose_after(moments: tuple[_Moment, ...], seconds: float) -> np.ndarray:
    travel, turn = np.split(seconds * _mean_velocity(moments, seconds), 2)
    half = from_rotation_vector(turn / 2)
    chord = from_rotation_vector([0, 0, 0], travel * np.sinc(np.linalg.norm(turn) / math.tau))
    return np.asarray(moments[-1].world_from_camera @ half @ chord @ half)


def _mean_velocity(moments: tuple[_Moment, ...], seconds: float) -> np.ndarray:
    """Speed and rate of turn keep their trend for a while. A robot's body rocks, so only a steady tilt goes on."""
    now = moments[-1]
    if len(moments) == 1:
        return now.velocity
    times_s = np.array([each.time_s for each in moments]) - now.time_s
    times_s, velocities = (times_s[1:] + times_s[:-1]) / 2, np.array([each.velocity for each in moments[1:]])
    weights = np.exp((times_s - times_s[-1]) / _SMOOTHING_S)
    middle_s, recent = (weights @ each / weights.sum() for each in (times_s, velocities))
    lever = weights * (times_s - middle_s)
    acceleration, spans = lever @ velocities / (lever @ times_s + 1e-4), seconds / _ACCELERATION_LASTS_S
    ahead = recent + acceleration * (_ACCELERATION_LASTS_S * (1 + math.expm1(-spans) / spans) - middle_s)

    # Only the speed changes, and a robot that brakes stops instead of reversing.
    travel = recent[:3] * max(ahead[:3] @ recent[:3], 0) / max(recent[:3] @ recent[:3], 1e-12)
    turns = velocities[times_s > times_s[-1] - _STEADY_S + 1e-3, 3:]
    tilts = turns - np.outer(turns @ now.down, now.down)
    tilt = tilts.mean(0)
    steadiness = tilt @ tilt / max(tilt @ tilt + 4 * tilts.var(0).sum(), 1e-12)
    return np.concatenate([travel, now.down * (ahead[3:] @ now.down) + steadiness * tilt])
