"""People as single things, and as a camera at rest sees them."""

from dataclasses import replace

import numpy as np
import pytest
from driving import ROOM, STREET, alone, filmed, near, play, straight

from fov_extrapolation_ros.datasets.synthetic.solids import person
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.mapping.grid import FREE, OCCUPIED
from fov_extrapolation_ros.perception.patches import instances

RESTING = replace(ROOM, route=straight(0), camera_height_m=1.0, pitch_degrees=10)
TOLD = {"camera_height": 1.0, "camera_pitch": 10.0}


def test_a_border_cuts_a_patch_in_two_but_a_sliver_is_no_thing():
    mask, borders = np.zeros((2, 40, 60), bool)
    mask[5:35, 10:50] = borders[:, 29:32] = borders[7] = True
    left, right = sorted(instances(mask, borders, 0.001), key=lambda each: each.window[1].start)
    assert left.mask.sum() + right.mask.sum() == mask.sum() and abs(right.window[1].start - 30) <= 1


@pytest.mark.parametrize("has_odometry", [True, False])
def test_a_person_who_stands_is_an_obstacle_at_once(has_odometry):
    frames = filmed(replace(RESTING, added=(person(2.5, 0.3, seed=9),)), 0.4)
    first, *_, last = play(frames) if has_odometry else play(alone(frames), **TOLD)
    assert all((near(each.around, 2.5, 0.3, 0.5) == OCCUPIED).any() for each in (first, last))
    (track,) = last.around.tracks
    assert track.label == Label.PERSON and np.hypot(*(track.position[:2] - (2.5, 0.3))) < 0.4
    assert np.hypot(*track.velocity[:2]) < 0.2 and FREE not in last.around.grid


def test_a_person_who_walks_past_is_followed_and_leaves_no_trail():
    moments = play(alone(filmed(replace(RESTING, added=(person(2.8, 1.0, (0, -1.0), seed=9),)), 1.8)), **TOLD)
    (track,) = moments[-1].around.tracks
    assert {each.id for moment in moments for each in moment.around.tracks} == {track.id}
    assert np.hypot(*(track.position[:2] - (2.8, -0.8))) < 0.4 and abs(track.velocity[1] + 1) < 0.3
    assert not (near(moments[-1].around, 2.8, 0.8, 0.5) == OCCUPIED).any()


def test_without_odometry_or_a_height_nobody_is_given_a_place():
    moments = play(alone(filmed(replace(RESTING, added=(person(2.5, 0.3, seed=9),)), 0.4)))
    assert not any(each.around.tracks or OCCUPIED in each.around.grid for each in moments)


def test_a_high_camera_ranges_far_walkers_by_their_feet():
    walkers = person(20, -3, (0, 1.2), seed=9), person(26, 3, (0, -1.2), seed=4)
    camera = Camera.from_hfov(512, 384, 40)
    high = replace(STREET, camera=camera, route=straight(0), camera_height_m=7.0, pitch_degrees=16, added=walkers)
    frames = [Frame((10 + n) * 10**8, "camera", high.view(n).bgr, camera) for n in range(11)]
    tracks = play(frames, camera_height=7.0, camera_pitch=16.0)[-1].around.tracks
    for place in ((20, -1.8), (26, 1.8)):
        assert min(np.hypot(*(each.position[:2] - place)) for each in tracks if each.label == Label.PERSON) < 2.5
