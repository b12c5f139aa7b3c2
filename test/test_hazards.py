"""Situations in which a wrong grid would hurt a robot, from pictures to cells."""

from dataclasses import replace

import numpy as np
import pytest
from driving import ROOM, SMALL_ROBOT, STREET, cells, filmed, near, play, straight, surprises

from fov_extrapolation_ros.datasets.synthetic.drive import FIRST_ADDED_TRACK
from fov_extrapolation_ros.datasets.synthetic.solids import PLAIN, Motion, car, crate, person
from fov_extrapolation_ros.mapping.grid import FREE, OCCUPIED


@pytest.mark.parametrize(
    ("thing", "y", "speed_m_s"),
    [(person(11, 0), 0, 3.0), (person(11, -1.6, seed=1), -1.6, 5.0), (crate(11, 0.8, (0.6, 0.6, 0.7)), 0.8, 4.0)],
    ids=["a person ahead", "a person beside", "a crate"],
)
def test_what_stands_in_the_street_stays_marked_as_the_robot_nears_it(thing, y, speed_m_s):
    end_s = (9.5 if abs(y) < 1 else 12) / speed_m_s
    moments = play(filmed(replace(STREET, route=straight(speed_m_s), added=(thing,)), end_s))
    assert not any((near(each.around, 11, y, 0.2) == FREE).any() for each in moments)
    assert all((near(each.around, 11, y, 0.8) == OCCUPIED).any() for each in moments if each.time_s * speed_m_s > 4)


@pytest.mark.parametrize(
    ("thing", "free_to_m"),
    # A plain face cannot be triangulated, so free space keeps farther from it.
    [
        (person(3.2, 0.1), 2.45),
        (crate(3.2, 0.1, (0.3, 0.3, 0.2)), 2.45),
        (crate(3.2, 0.1, (0.3, 0.4, 0.5), PLAIN), 2.15),
    ],
)
def test_a_small_robot_finds_what_stands_in_a_room_and_the_way_to_it(thing, free_to_m):
    moments = play(filmed(replace(ROOM, camera_height_m=0.35, route=straight(0.6), added=(thing,)), 3.5), **SMALL_ROBOT)
    assert not any((near(each.around, 3.2, 0.1, 0.1) == FREE).any() for each in moments)
    assert (near(moments[-1].around, 3.1, 0.1, 0.3) == OCCUPIED).any()
    assert (cells(moments[30].around, (free_to_m - 0.25, free_to_m), (-0.1, 0.1)) == FREE).mean() > 0.8


@pytest.mark.parametrize("distance_m", [0.6, 2.0])
@pytest.mark.parametrize("drive", [STREET, ROOM], ids=["street", "room"])
def test_a_wall_at_the_start_is_not_guessed_to_be_far(drive, distance_m):
    drive = replace(drive, route=straight(0.0), added=(crate(distance_m + 0.05, 0, (0.1, 8, 4)),))
    for each in play(filmed(drive, 0.3)):
        assert not (each.around.grid == FREE).any() and surprises(drive, each) < 0.05


@pytest.mark.parametrize(
    ("x", "make"), [(7.0, person), (11.0, person), (12.0, crate)], ids=["feet hidden", "far", "crate"]
)
def test_what_steps_in_front_of_a_stopped_robot_ends_the_free_space(x, make):
    stopped = replace(STREET, route=straight(4.0, stop_s=1.0))
    before = play(filmed(stopped, 1.2))
    moments = play(filmed(stopped, 1.2) + filmed(replace(stopped, added=(make(x, 0),)), 2.2, start_s=1.3))
    assert (near(before[-1].around, x, 0, 0.2) == FREE).all()
    assert not any((near(each.around, x, 0, 0.2) == FREE).any() for each in moments[14:])
    assert (cells(moments[-1].around, (11, 12), (1.8, 2.4)) == FREE).all()


def test_the_lane_behind_a_moving_robot_is_not_free():
    around = play(filmed(replace(STREET, route=straight(8.0)), 2.0))[-1].around
    assert not (cells(around, (5, 15), (-1, 1)) == FREE).any() and (cells(around, (17, 26), (-1, 1)) == FREE).all()


@pytest.mark.parametrize(
    ("thing", "end_s"),
    [
        (person(12, -2, (0, 1.5), motion=Motion(start_s=0.5)), 5.5),
        (tuple(replace(part, velocity=(0, 1.5, 0)) for part in crate(12, -2.5, (0.5, 0.5, 0.8))), 5.5),
        (car(17, -6, False, (0.2, 0.2, 0.7), speed=5), 3.2),
    ],
    ids=["a person", "another robot", "a car"],
)
def test_what_crosses_is_followed_out_of_view(thing, end_s):
    drive = replace(STREET, route=straight(4.0, stop_s=1.0), added=(thing,))
    moments = play(filmed(drive, end_s))
    last, truth = moments[-1], drive.tracks_at(end_s)[FIRST_ADDED_TRACK]
    assert not drive.view_at(end_s).moving.any()
    track = min(last.around.tracks, key=lambda each: np.linalg.norm((each.position - truth.centre_m)[:2]))
    assert np.linalg.norm((track.position - truth.centre_m)[:2]) < min(
        1 + truth.size_m.max() / 4, 0.5 + 3 * track.error_m
    )
    assert np.linalg.norm(track.velocity - truth.velocity_m_s) < 0.35 * np.linalg.norm(truth.velocity_m_s)
    assert track.id in {each.id for each in moments[-15].around.tracks} and len(last.around.tracks) == 1
    assert track.last_seen_ns < last.percept.observation.time_ns
    assert (near(last.around, *truth.centre_m[:2], 1.0) == OCCUPIED).any()
    assert not (near(last.around, *truth.centre_m[:2], 0.3) == FREE).any()
    # It leaves no trail from where its track began, which for the car's bonnet is 1.6 m to the left.
    assert not (near(last.around, truth.centre_m[0], 2.6, 0.8) == OCCUPIED).any()


def test_a_person_who_stops_stays_an_obstacle():
    walker = person(12, -2, (0, 1.5), motion=Motion(0.5, 2.0))
    around = play(filmed(replace(STREET, route=straight(4.0, stop_s=1.0), added=(walker,)), 5.0))[-1].around
    assert (near(around, 12, 0.25, 0.8) == OCCUPIED).any() and not (near(around, 12, 0.25, 0.2) == FREE).any()


def test_parked_cars_are_not_movers():
    parked = tuple(car(x, y, True, (0.6, 0.3, 0.2)) for x, y in ((12, -2.8), (18, 2.8), (24, -2.8)))
    moments = play(filmed(replace(STREET, route=straight(6.0), added=parked), 3.0))
    assert not any(each.around.tracks for each in moments)
    assert (near(moments[-1].around, 10, -2.8, 0.6) == OCCUPIED).any()


def test_a_car_that_keeps_pace_is_not_taken_for_a_far_still_one():
    drive = replace(STREET, route=straight(6.0), added=(car(12, 0, True, (0.6, 0.3, 0.2), speed=6),))
    around = play(filmed(drive, 1.5))[-1].around
    assert (near(around, 19.5, 0, 1.2) == OCCUPIED).any() and not (near(around, 21, 0, 0.8) == FREE).any()
    assert len(around.tracks) == 1 and around.tracks[0].velocity == pytest.approx([6, 0, 0], abs=1.5)
