"""After an exception or a cut, the next good frames are answered and the pose goes on."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from threading import Barrier, BrokenBarrierError
from unittest import mock

import numpy as np
import pytest
import torch
from driving import STREET, alone, filmed, play

from fov_extrapolation_ros.backends.backend import _per_size
from fov_extrapolation_ros.geometry import poses
from fov_extrapolation_ros.mapping.grid import FREE
from fov_extrapolation_ros.pipeline import Pipeline
from fov_extrapolation_ros.settings import Settings

PLACES = [
    "perception.prior.Networks.__call__",
    "perception.odometer.Odometer.renew",
    "perception.surveyor.Surveyor.keep",
    "perception.tracker.Tracker.update",
    "memory.keyframes.Memory.update",
    "rendering.wide.WideRenderer.render_alone",
    "rendering.prediction.Trajectory.extended",
    "stages.stereo_view.to_planes",
    "mapping.rolling_map.RollingMap._merged",
]


@pytest.fixture(scope="module")
def pipeline():
    return Pipeline(Settings(device="cpu"))


def ends_well(results, frame):
    found = results.depth_pose
    assert not found.percept.fault and found.depth_m.isfinite().float().mean() > 0.5 and found.memory
    assert poses.distance_m(found.world_from_camera - frame.pose.odom_from_camera) < 0.1
    assert (results.planner.grid == FREE).any() and (results.aggregator.source == 1).any()
    assert results.stereo_view.right_bgr.shape == frame.bgr.shape


@pytest.mark.parametrize("place", PLACES)
def test_the_frames_after_exceptions_are_answered(pipeline, place):
    frames, failures = filmed(STREET, 1.5), 0
    for frame in frames[:3]:
        pipeline(frame)
    with mock.patch(f"fov_extrapolation_ros.{place}", side_effect=torch.OutOfMemoryError):
        for frame in frames[3:9]:
            try:
                pipeline(frame)
            except torch.OutOfMemoryError:
                failures += 1
    assert failures > 1  # so the restart failed too
    ends_well([pipeline(frame) for frame in frames[9:]][-1], frames[-1])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda stages: setattr(stages["depth_pose"]._memory, "keyframes", (None,)),
        lambda stages: setattr(stages["aggregator"], "self_check", None),
        lambda stages: setattr(stages["planner"]._cameras[""], "map", None),
    ],
    ids=["depth_pose", "aggregator", "planner"],
)
def test_state_that_raises_is_dropped(pipeline, spoil):
    frames = filmed(STREET, 1.0)
    for frame in frames[:3]:
        pipeline(frame)
    spoil(pipeline._stages)
    with pytest.raises(AttributeError):
        pipeline(frames[3])
    ends_well([pipeline(frame) for frame in frames[4:]][-1], frames[-1])


@pytest.mark.parametrize("has_odometry", [False, True])
@pytest.mark.parametrize("gap", ["cut", "darkness"])
def test_the_pose_and_its_covariance_go_on_across_a_gap(gap, has_odometry):
    frames, elsewhere = filmed(STREET, 2.6), filmed(replace(STREET, seed=3), 2.6 if gap == "cut" else 0)
    for n in range(8, 27 if gap == "cut" else 23):
        frames[n] = replace(frames[n], bgr=elsewhere[n].bgr if gap == "cut" else 0 * frames[n].bgr)
    percepts = [each.percept for each in play(frames if has_odometry else alone(frames))]
    path = np.array([each.observation.world_from_camera for each in percepts])
    steps = np.linalg.inv(path[:-1]) @ path[1:]
    assert max(map(poses.distance_m, steps)) < 0.6 and max(map(poses.angle_rad, steps)) < 0.02
    assert path[-1, 0, 3] > path[7, 0, 3] + 1
    for part in (np.s_[:3, :3], np.s_[3:, 3:]):
        variances = [np.trace(each.pose_covariance[part]) for each in percepts]
        assert min(variances[8:]) >= variances[7] > 1e-7


def test_two_threads_compile_a_size_once():
    both, compiled = Barrier(2), []

    def compile_for(inputs):
        compiled.append(inputs)
        with suppress(BrokenBarrierError):
            both.wait(0.2)  # for the other thread, if it can get here
        return tuple

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(_per_size(compile_for), [3, 3])) == [3, 3]
    assert len(compiled) == 1
