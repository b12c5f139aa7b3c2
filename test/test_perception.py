"""Pose, scale and depth on any robot: right, or known not to be."""

import math
from dataclasses import replace

import numpy as np
import pytest
from driving import ROOM, STREET, alone, depth_errors, filmed, path_error, play, surprises

from fov_extrapolation_ros.geometry import poses
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Support
from fov_extrapolation_ros.mapping.grid import UNKNOWN
from fov_extrapolation_ros.perception.self_check import SelfCheck


@pytest.mark.parametrize(
    ("drive", "end_s"),
    [
        (STREET, 1.0),
        (replace(STREET, speed_m_s=14.0), 0.8),
        (replace(STREET, camera_height_m=0.3, speed_m_s=1.0, rate_hz=20.0), 1.2),
        (replace(STREET, camera_height_m=3.0, pitch_degrees=12.0), 1.0),
        (ROOM, 2.0),
        (replace(ROOM, seed=12, camera_height_m=1.4, pitch_degrees=20.0), 2.0),
        (replace(ROOM, camera_height_m=0.25, speed_m_s=0.15, rate_hz=30.0), 2.5),
    ],
    ids=["car", "fast", "low", "high", "room", "tall in a room", "5 mm a frame"],
)
def test_with_odometry_depth_is_right_and_its_error_honest(drive, end_s):
    moments = play(filmed(drive, end_s))
    actual, stated = depth_errors(drive, moments[-1])
    assert np.median(actual) < 0.08 and (stated < 0.25).mean() > 0.7 and path_error(drive, moments) < 0.03
    assert max(surprises(drive, each) for each in moments[:: len(moments) // 5]) < 0.1
    assert moments[-1].percept.ground.height_m == pytest.approx(drive.camera_height_m, rel=0.08)
    assert not any(each.percept.fault for each in moments) and moments[-1].percept.scale_source == "odometry"


@pytest.mark.parametrize("has_odometry", [True, False])
def test_the_same_path_gives_the_same_depth_and_pose_at_any_rate(has_odometry):
    ends = []
    for rate_hz in (10.0, 30.0, 60.0):
        frames = filmed(replace(STREET, rate_hz=rate_hz), 0.8)
        ends.append(play(frames if has_odometry else alone(frames))[-1].percept.observation)
    for end in ends[1:]:
        apart = poses.invert(ends[0].world_from_camera) @ end.world_from_camera
        assert poses.distance_m(apart) < 3.2 * (0.01 if has_odometry else 0.05) and poses.angle_rad(apart) < 0.003
        assert (end.scene.inverse_depth / ends[0].scene.inverse_depth).log().abs().median() < 0.05


@pytest.mark.parametrize("roll_degrees", [180.0, 90.0, -35.0])
def test_any_roll_works(roll_degrees):
    drive = replace(STREET, roll_degrees=roll_degrees)
    last = play(filmed(drive, 0.8))[-1]
    labels, truth = last.percept.observation.scene.labels.numpy(), drive.view_at(0.8).labels
    assert np.median(depth_errors(drive, last)[0]) < 0.06 and surprises(drive, last) < 0.1
    assert ((labels == truth) | (labels == UNKNOWN_LABEL)).mean() > 0.75
    assert last.percept.ground.height_m == pytest.approx(1.65, rel=0.05)


def test_a_street_from_a_car_needs_no_odometry():
    moments = play(alone(filmed(STREET, 1.2)))
    assert moments[-1].percept.scale_source == "network" and path_error(STREET, moments) < 0.15
    assert np.median(depth_errors(STREET, moments[-1])[0]) < 0.15 and surprises(STREET, moments[-1]) < 0.1


def test_a_room_without_odometry_has_no_scale_and_says_so():
    for each in play(alone(filmed(ROOM, 1.5))):
        scene = each.percept.observation.scene
        assert each.percept.scale_source == "nothing" and "scale is not known" in each.around.warning
        assert scene.depth_m().isnan().all() and (scene.mean_depth_error() >= 0.5).all()
        assert (each.around.grid == UNKNOWN).all()
    assert (scene.labels == UNKNOWN_LABEL).float().mean() > 0.5


@pytest.mark.parametrize("told_by", ["setting", "mount"])
def test_the_cameras_height_gives_the_scale(told_by):
    frames = [replace(frame, pose=None) for frame in filmed(ROOM, 3.0)]
    last = (play(frames) if told_by == "mount" else play(alone(frames), camera_height=0.6))[-1]
    assert last.percept.scale_source == "camera height" and surprises(ROOM, last) < 0.1
    assert np.median(depth_errors(ROOM, last)[0]) < 0.15


def test_a_cars_height_gives_the_scale_like_any_other():
    last = play(alone(filmed(replace(ROOM, camera_height_m=1.65, pitch_degrees=25.0), 3.0)), camera_height=1.65)[-1]
    assert last.percept.scale_source == "camera height"
    assert last.percept.ground.height_m == pytest.approx(1.65, rel=0.1)


def test_turning_on_the_spot_measures_nothing_even_with_shaky_odometry():
    drive, random = replace(ROOM, route=lambda time_s: (0.0, 0.0, 0.7 * time_s), rate_hz=30.0), np.random.default_rng(0)
    frames = [
        replace(each, pose=replace(each.pose, odom_from_base=each.pose.odom_from_base @ shake))
        for each in filmed(drive, 1.0)
        for shake in [poses.from_rotation_vector(random.normal(0, 0.002, 3), random.normal(0, 0.002, 3))]
    ]
    assert max(surprises(drive, each) for each in play(frames)[::5]) < 0.05


def test_the_pose_covariance_grows_and_covers_the_error():
    moments = play(alone(filmed(STREET, 1.2)))
    spreads = [np.trace(each.percept.pose_covariance[:3, :3]) for each in moments[1:]]
    assert spreads == sorted(spreads) and np.linalg.eigvalsh(moments[-1].percept.pose_covariance).min() > 0
    assert 4.8 * path_error(STREET, moments) < 3 * math.sqrt(spreads[-1]) < 4.8
    assert 0 < np.trace(moments[-1].percept.twist_covariance) < 4


def test_the_mask_hides_a_bonnet():
    mask, frames = np.arange(192)[:, None].repeat(318, 1) < 150, filmed(STREET, 0.8)
    bonnet = frames[0].bgr[::-1]
    frames = [replace(each, bgr=np.where(mask[..., None], each.bgr, bonnet), mask=mask) for each in frames]
    moments = play(alone(frames))
    percept = moments[-1].percept
    assert (percept.evidence[100:] == Support.MASKED).all() and percept.observation.scene.depth_m()[100:].isnan().all()
    assert path_error(STREET, moments) < 0.2 and not percept.tracks


def test_the_self_check_raises_an_error_that_is_too_small_and_lowers_it_again():
    check, random = SelfCheck(), np.random.default_rng(0)
    for _ in range(40):
        check.compare(random.normal(0, 3.5 / check.factor, 100))
    assert 2 < check.factor <= 3
    for _ in range(40):
        check.compare(random.normal(0, 0.8 / check.factor, 100))
    assert check.factor == 1


def test_a_world_without_networks_is_measured_too():
    last = play(filmed(STREET, 1.0), networks=False)[-1]
    assert np.median(depth_errors(STREET, last)[0]) < 0.08 and surprises(STREET, last) < 0.1
