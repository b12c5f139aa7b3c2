"""The pose where the pictures mislead: traffic, a narrow lens, a lens that is slightly wrong, and lost corners."""

import math
from dataclasses import replace

import numpy as np
import pytest
from driving import NARROW, ROOM, STREET, alone, filmed, play

from fov_extrapolation_ros.geometry import poses, tracking
from fov_extrapolation_ros.perception.motion import Corners, Matches
from fov_extrapolation_ros.perception.prior import Networks
from fov_extrapolation_ros.perception.scale import ScaleEstimate

CAMERA = NARROW.with_rows(256)


def matches(motion, inverse_depth, **changes):
    random, count = np.random.default_rng(0), len(inverse_depth)
    pixels = random.uniform(0, 1, (count, 2)) * CAMERA.shape[::-1]
    no = np.zeros(count, bool)
    corners = Corners(pixels, inverse_depth, np.full(count, 0.1), no, no, inverse_depth, np.arange(count))
    found = tracking.predict(pixels, inverse_depth, CAMERA, motion) + random.normal(0, 0.2, (count, 2))
    return Matches(CAMERA, replace(corners, **changes), found)


def degrees_off(found, truth):
    return math.degrees(poses.angle_rad(found @ poses.invert(truth)))


def test_traffic_that_takes_the_same_bend_is_no_step_sideways():
    truth, is_traffic = poses.from_rotation_vector([0, 0.014, 0], [0, 0, -0.3]), np.arange(200) < 70
    seen = matches(truth, np.where(is_traffic, 0.1, np.linspace(0.02, 0.04, 200)), may_move=is_traffic)
    seen.found[is_traffic] = seen.corners.pixels[is_traffic]
    unlabelled = replace(seen, corners=replace(seen.corners, may_move=np.zeros(200, bool)))
    right, wrong = (degrees_off(each.alone(np.eye(4), 30).after_from_before, truth) for each in (seen, unlabelled))
    assert right < 0.2 and wrong > 0.4


def test_a_reversed_relief_does_not_confirm_itself():
    truth, inverse_depth = poses.from_rotation_vector([0, 0, 0], [0.05, 0, 0]), np.linspace(0.3, 0.7, 200)
    seen, mirrored = matches(truth, inverse_depth), poses.from_rotation_vector([0, 0.05, 0], [-0.05, 0, 0])
    misled = replace(seen.corners, inverse_depth=1 - inverse_depth, is_landmark=np.ones(200, bool))
    assert degrees_off(replace(seen, corners=misled).alone(mirrored, 2).after_from_before, truth) < 0.5


def test_the_covariance_covers_the_drift_that_a_wrong_focal_length_causes():
    drive, ends = replace(ROOM, route=lambda time_s: (0.0, 0.0, 0.7 * time_s), rate_hz=30.0), []
    for zoom in (1.0, 0.95):
        frames = filmed(drive, 1.0)
        camera = replace(frames[0].camera, fx=zoom * frames[0].camera.fx, fy=zoom * frames[0].camera.fy)
        ends.append(play([replace(each, camera=camera) for each in frames])[-1].percept)
    exact, wrong = (math.degrees(math.sqrt(each.turn_variance)) for each in ends)
    assert 1.5 * exact < wrong
    assert degrees_off(ends[1].observation.world_from_camera, frames[-1].pose.odom_from_camera) < 3.5 * wrong


@pytest.mark.parametrize(
    "drive",
    [
        replace(STREET, rate_hz=4.0, route=lambda time_s: (12 * time_s, 0.0, 0.0)),
        replace(ROOM, route=lambda time_s: (0.5 * time_s, 0.0, math.radians(160) * time_s)),
    ],
    ids=["3 m a frame", "16° a frame"],
)
def test_the_pose_network_starts_a_search_that_would_fail_without_it(drive, monkeypatch):
    before, after = filmed(drive, 1 / drive.rate_hz)
    helped = play(alone([before, after]))[-1].percept
    monkeypatch.setattr(Networks, "motion", lambda *given: None)
    unaided = play(alone([before, after]))[-1].percept
    right, wrong = (degrees_off(each.from_previous, after.pose.from_earlier(before.pose)) for each in (helped, unaided))
    assert right < 0.25 and wrong > 2 * right + 0.1


def driven(first_error, later_error, height_m):
    """How the lengths have been stretched after a while, and the estimate."""
    scale, stretch = ScaleEstimate(first_error, has_odometry=False), 1.0
    for _ in range(40):
        scale.drift(0.03)
        stretch *= scale.correct_by_network(later_error, stretch * height_m, 0.03)
    return stretch, scale


def test_a_cars_height_mends_the_networks_metres_and_their_dispute_is_stated():
    (kept, sure), (mended, doubtful) = driven(0.07, 0.07, 1.65), driven(0.07, 0.07, 2.3)
    assert kept == pytest.approx(1) and sure.error < 0.08
    assert 1.65 < 2.3 * mended < 1.9 and doubtful.error > 0.15 and doubtful.is_known


@pytest.mark.parametrize("case", [(0.07, 0.07, 3.5), (0.07, 1.2, 1.65)], ids=["too high for a car", "one picture"])
def test_what_only_passes_for_a_car_gives_no_metres(case):
    assert not driven(*case)[1].is_known


def test_a_unit_that_drifts_faster_than_it_is_mended_says_so():
    scale, stretch = ScaleEstimate(0.06, has_odometry=False), 1.0
    for _ in range(30):
        scale.drift(0.01)
        stretch *= 1.03 * scale.correct(-math.log(stretch), 0.06, 0.01, "camera height")
    assert 0.3 < math.log(stretch) < 2.5 * scale.error
