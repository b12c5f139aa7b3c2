"""A robot that is set up wrongly finds that out as it drives, says so, and is then right."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support import camera_records, command, frames_of, odometry_records, write_bag

from fov_extrapolation_ros.geometry.poses import from_rotation_vector
from fov_extrapolation_ros.perception.calibration import mistakes
from fov_extrapolation_ros.perception.calibration.findings import described
from fov_extrapolation_ros.perception.calibration.mistakes import DELAY_S, DISTANCE, FOCAL, PITCH, Evidence, Posterior
from fov_extrapolation_ros.perception.calibration.reprojection import corner_equations
from fov_extrapolation_ros.pipeline import Pipeline
from scripts import suite
from scripts.situations import Situation


@cache
def driven(seed):
    """The suite's scores, and the calibration that was in use at the end."""
    situation = Situation(seed, duration_s=7.1)
    pipeline = Pipeline(replace(situation.settings, device="cpu"), ["planner"])
    return suite.score(situation, pipeline), pipeline._stages["depth_pose"]._perception._calibrator.values


@pytest.mark.parametrize(
    ("seed", "which", "per_size", "tolerance"),
    [(2, DISTANCE, 1, 0.05), (14, DISTANCE, 1, 0.05), (22, DELAY_S, 1, 0.02), (11, PITCH, -math.pi / 180, 0.015),
     (12, FOCAL, -1, 0.04)],
    ids=["wheels", "units", "late", "tilt", "lens"],
)  # fmt: skip
def test_each_mistake_is_found_and_then_does_no_harm(seed, which, per_size, tolerance):
    (scores, values), situation = driven(seed), Situation(seed)
    assert values[which] == pytest.approx(per_size * situation.size(situation.mistake), abs=tolerance)
    assert set(np.flatnonzero(values)) <= {which, mistakes.TURN}
    assert scores["depth_error"] < 0.13 and scores["confidently_wrong"] < 0.08


@pytest.mark.parametrize("seed", [0, 4], ids=["noisy", "slipping"])
def test_a_robot_that_is_set_up_rightly_is_left_as_it_is(seed):
    scores, values = driven(seed)
    assert not values.any() and not scores["collisions"] and scores["floor_free"] > 0.15
    assert scores["depth_error"] < 0.1 and scores["confidently_wrong"] < 0.05


def test_run_ends_with_the_mistake_and_the_value_to_set(tmp_path, caplog):
    def tilted(pose):
        return replace(pose, base_from_camera=pose.base_from_camera @ from_rotation_vector([math.radians(5), 0, 0]))

    frames = [replace(raw, pose=tilted(raw.pose)) for raw in frames_of(range(20, 46))]
    bag = write_bag(tmp_path / "in", [*camera_records(frames), *odometry_records(frames)])
    assert not command("run", bag, "--output", tmp_path / "out", "--topics", "odometry", "--device", "cpu")
    degrees, _, rest = caplog.records[-1].message.removeprefix("the camera is turned ").partition("°")
    assert float(degrees) == pytest.approx(5, abs=0.6) and rest.startswith(" further down than its mount says")


def test_findings_give_the_factor_that_undoes_them():
    values = np.zeros(mistakes.COUNT)
    values[[DISTANCE, DELAY_S]] = math.log(1.25), 0.31
    far, late = described(values).values()
    assert "25 % too far" in far and "by 0.80" in far and "0.31 s late" in late and "-0.31 s" in late


def test_what_the_motion_cannot_tell_apart_stays_in_the_error():
    def saying(states, value):
        causes = np.isin(range(mistakes.COUNT), states) / 0.02
        return Evidence(np.outer(causes, causes), causes * value / 0.02)

    floor, nothing = saying([DISTANCE, FOCAL], 0.26), np.zeros(mistakes.COUNT)
    straight, after_a_bend = Posterior(floor), Posterior(floor.plus(saying([FOCAL], 0)))
    assert straight.wrongness.max() < 0.9 and straight.misses(nothing)[DISTANCE] > 0.12
    assert after_a_bend.wrongness[DISTANCE] > 0.99 and after_a_bend.mean[DISTANCE] == pytest.approx(0.26, abs=0.01)
    assert not Posterior(Evidence.none()).misses(nothing).any()


def test_the_corners_alone_give_the_focal_length_and_the_turns():
    random = np.random.default_rng(0)
    points = np.c_[random.uniform(-2, 2, (80, 2)), random.uniform(4, 9, 80), np.ones(80)]
    true = np.array([from_rotation_vector([0, 0.06 * n, 0], [0.1 * n, 0, 0.3 * n]) for n in range(4)])
    seen = np.einsum("cij,pj->pci", np.linalg.inv(true), points)
    tracks = np.dstack([1.1 * seen[..., :2] / seen[..., 2:3], 1 / seen[..., 2]]).copy()
    poses, log_zoom = np.array([true[0], *(each @ from_rotation_vector([0.004, 0.004, 0]) for each in true[1:])]), 0
    for _ in range(8):
        system = corner_equations(tracks, poses, math.exp(log_zoom), 300.0, 20.0)[6:, 6:]
        step = -np.linalg.solve(system[:, :-1], system[:, -1])
        poses[1:] = poses[1:] @ [from_rotation_vector(*each) for each in step[:-1].reshape(-1, 2, 3)]
        log_zoom += step[-1]
    assert math.exp(log_zoom) == pytest.approx(1.1, abs=0.002) and poses == pytest.approx(true, abs=0.003)
