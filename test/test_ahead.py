"""The view ahead and the pose that it is drawn from, on exact depth."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from render_support import STREET, played, snapshots, truth_of
from support import psnr

from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.geometry.poses import BODY_FROM_OPTICAL, angle_rad, distance_m, from_rotation_vector, invert
from fov_extrapolation_ros.geometry.poses import to_rotation_vector as turn_of
from fov_extrapolation_ros.geometry.views import View
from fov_extrapolation_ros.labels import Source
from fov_extrapolation_ros.memory.keyframes import Snapshot
from fov_extrapolation_ros.rendering.prediction import Trajectory

TIMES = np.arange(0, 2.7, 0.2)


def predicted(route, rate_hz=10, end_s=3.0):
    """The last prediction, and the step from it to the truth. `route` gives the rotation vector and the place."""
    past, before = Trajectory(0.5), None
    for seconds in np.arange(0, end_s + 1e-6, 1 / rate_hz):
        pose = from_rotation_vector(*route(seconds)) @ BODY_FROM_OPTICAL
        step, before = invert(pose if before is None else before) @ pose, pose
        present = SimpleNamespace(view=View(STREET.camera, pose, 10**9 + round(1e9 * seconds)))
        shot = Snapshot(None, present, (), 1, 15.0, 2.0, velocity=rate_hz * np.r_[step[:3, 3], turn_of(step)])
        past = past.extended(shot)
    last = past.predicted(shot)
    return last, invert(last.world_from_camera) @ from_rotation_vector(*route(end_s + 0.5)) @ BODY_FROM_OPTICAL


@pytest.mark.parametrize("rate_hz", [5, 30])
def test_a_robot_that_speeds_up_or_steers_in_goes_on_doing_so(rate_hz):
    # Keeping the last velocity would miss by 0.25 m and 0.025 rad, or more.
    assert distance_m(predicted(lambda t: ([0, 0, 0], [t * t, 0, 0]), rate_hz)[1]) < 0.1
    assert angle_rad(predicted(lambda t: ([0, 0, 0.1 * t * t], [0, 0, 0]), rate_hz)[1]) < 0.01


def test_a_robot_that_brakes_does_not_reverse():
    prediction, _ = predicted(lambda t: ([0, 0, 0], [6 * t - t * t, 0, 0]))
    assert prediction.world_from_camera[0, 3] == pytest.approx(9, abs=0.01)


def test_rocking_is_not_carried_on_and_a_steady_tilt_is():
    rocking, miss = predicted(lambda t: ([0, 0.01 * math.sin(math.tau * t), 0], [5 * t, 0, 0]))
    assert angle_rad(miss) < 0.003
    steady, miss = predicted(lambda t: ([0, 0.1 * t, 0], [0, 0, 0]))
    assert angle_rad(miss) < 0.003 and steady.miss[3] < 0.003 < rocking.miss[3]


def test_it_beats_holding_the_present_view_and_knows_its_error():
    wide, truth = played(snapshots(STREET, TIMES[:12]), look_ahead=0.4)[-1], truth_of(STREET, TIMES[13])
    ahead = wide.ahead
    assert psnr(ahead.bgr, truth.bgr) > psnr(wide.bgr, truth.bgr) + 3 and (ahead.source != Source.OBSERVED).all()
    assert 0.7 < ahead.uncertainty.mean() / np.abs(ahead.bgr / 255 - truth.bgr / 255).mean() < 2
    assert np.median(np.abs(to_array(ahead.depth_m) / truth.depth_m.clip(max=500) - 1)[truth.depth_m < 30]) < 0.05


def test_what_a_turn_brings_into_view_is_imagined():
    turning = replace(STREET, route=lambda seconds: (10.0, 0.0, 0.6 * seconds))
    source = played(snapshots(turning, TIMES[:4]), wide_network=False)[-1].ahead.source
    assert (source[:, :200] == Source.IMAGINED).all() and (source[50:100, 260:400] == Source.REMEMBERED).all()
