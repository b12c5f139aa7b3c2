"""The scene network runs at the rate at which the scene changes."""

from dataclasses import replace

import numpy as np
import pytest
from driving import STREET, filmed, play, straight

from fov_extrapolation_ros.datasets.synthetic.solids import person
from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.perception.carried_prior import LastPrior
from fov_extrapolation_ros.perception.prior import Networks, Prior
from fov_extrapolation_ros.perception.survey import Survey


@pytest.fixture
def runs(monkeypatch):
    made, original = [], Networks.__call__
    monkeypatch.setattr(Networks, "__call__", lambda *given: made.append(1) or original(*given))
    return made


def test_a_steady_drive_needs_the_network_for_less_than_half_of_its_frames(runs):
    play(frames := filmed(STREET, 1.2))
    assert 2 < len(runs) < len(frames) / 2


def test_what_appears_is_labelled_in_that_very_frame(runs):
    stopped = replace(STREET, route=straight(0.0))
    last = play(filmed(stopped, 0.1) + filmed(replace(stopped, added=(person(7, 0),)), 0.2, start_s=0.2))[-1]
    assert len(runs) == 2 and (last.percept.observation.scene.labels == Label.PERSON).any()


def exact(drive, time_s):
    truth, pose = drive.view_at(time_s), drive.pose_at(time_s).odom_from_camera
    inverse_depth = 1 / truth.depth_m.clip(max=500).astype(np.float32)
    error, evidence = np.full_like(inverse_depth, 0.1), np.zeros_like(truth.labels)
    maps = inverse_depth, error, truth.labels, truth.moving, evidence
    survey = Survey(drive.camera, round(1e9 * time_s), pose, *maps, None, 0.0, "odometry", 20.0, 10.0)
    prior = Prior(np.log(inverse_depth), error, truth.labels, evidence > 0, 0.1)
    return LastPrior(prior, truth.bgr[..., 1].copy(), survey)


def test_a_carried_prior_follows_the_camera_and_what_moves():
    drive = replace(STREET, added=(person(9, -1, (0, 1.0)),))
    before, now = exact(drive, 0.0), exact(drive, 0.2)
    carried = before.carried_to(now.grey, now.survey.world_from_camera, now.survey.time_ns)
    assert np.quantile(np.abs(carried.log_inverse_depth - now.prior.log_inverse_depth), 0.75) < 0.03
    found, true = (each.labels == Label.PERSON for each in (carried, now.prior))
    assert (found & true).sum() > 0.45 * (found | true).sum()
    assert before.carried_to(before.grey, before.survey.world_from_camera, 10**9) is None
