"""A sensor that fails is named within half a second, and creates nothing."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from driving import STREET, alone, cells, filmed, path_error, play, surprises

from fov_extrapolation_ros.geometry import poses
from fov_extrapolation_ros.mapping.grid import FREE
from fov_extrapolation_ros.perception.health import Fault

FAILS = 8  # the first frame of the fault
NOISE = np.random.default_rng(0).integers(0, 4, (99, 192, 318, 3), np.uint8)
PICTURES = {
    "frozen": (Fault.FROZEN, lambda n, frames: frames[FAILS - 1].bgr),
    "frozen behind a noisy encoder": (Fault.FROZEN, lambda n, frames: cv2.add(frames[FAILS - 1].bgr, NOISE[n])),
    "dark": (Fault.DARK, lambda n, frames: frames[n].bgr // 80 + NOISE[n]),
    "blinded": (Fault.BLANK, lambda n, frames: 250 + NOISE[n]),
    "covered": (Fault.BLANK, lambda n, frames: cv2.blur(frames[0].bgr // 2, (151, 151)) + NOISE[n]),
}


def odometry_at(frame, x_m):
    return replace(frame, pose=replace(frame.pose, odom_from_base=poses.rigid(np.eye(3), [x_m, 0, 0])))


@pytest.mark.parametrize("kind", PICTURES)
def test_a_failed_camera_creates_nothing_and_recovers(kind):
    (fault, spoil), frames = PICTURES[kind], filmed(STREET, 2.2)
    given = [replace(each, bgr=spoil(n, frames)) if FAILS <= n < 16 else each for n, each in enumerate(frames)]
    moments = play(given)
    assert (moments[FAILS - 1].around.grid == FREE).any()
    for each in moments[FAILS + 3 : 16]:
        assert each.percept.fault == each.around.warning == fault.value and not each.percept.is_usable
        assert not (each.around.grid == FREE).any() and each.percept.observation.scene.depth_m().isnan().all()
    assert not moments[-1].percept.fault and (moments[-1].around.grid == FREE).any()
    assert path_error(STREET, moments) < 0.03 and surprises(STREET, moments[-1]) < 0.1


def repeated(frames, places_m):
    """The last picture again and again, while the odometry is that far beyond it."""
    last = frames[-1]
    bases = (last.pose.odom_from_base @ poses.rigid(np.eye(3), [place_m, 0, 0]) for place_m in places_m)
    return [
        replace(last, stamp_ns=last.stamp_ns + n * 10**8, pose=replace(last.pose, odom_from_base=base))
        for n, base in enumerate(bases, 1)
    ]


def test_a_camera_without_noise_keeps_its_free_space_while_the_robot_stands():
    frames = filmed(STREET, 0.7)
    moments = play(frames + repeated(frames, np.random.default_rng(0).normal(0, 1e-4, 45)))
    assert not any(each.percept.fault for each in moments)
    ahead = [(cells(each.around, (11, 18), (-3, 3)) == FREE).sum() for each in moments[len(frames) - 1 :]]
    assert min(ahead) > 0.9 * ahead[0] > 0


def test_a_camera_that_froze_while_the_robot_stood_is_noticed_within_centimetres():
    frames = filmed(STREET, 0.7)
    moments = play(frames + repeated(frames, [0] * 5 + [0.01, 0.03, 0.03, 0.03]))
    assert not moments[-4].percept.fault and (moments[-4].around.grid == FREE).any()
    for each in moments[-3:]:
        assert each.percept.fault == Fault.FROZEN.value and not (each.around.grid == FREE).any()
        assert each.percept.observation.scene.depth_m().isnan().all()


def test_without_odometry_nothing_vouches_for_a_repeated_picture():
    frames = filmed(STREET, 0.7)
    moments = play(alone(frames + repeated(frames, [0] * 5)))
    assert (moments[len(frames) - 1].around.grid == FREE).any()
    assert moments[-1].percept.fault == Fault.FROZEN.value and not (moments[-1].around.grid == FREE).any()


@pytest.mark.parametrize("rate_hz", [10.0, 30.0])
def test_odometry_that_stops_is_not_believed(rate_hz):
    drive = replace(STREET, rate_hz=rate_hz)
    frames = filmed(drive, 1.8)
    moments = play([replace(each, pose=drive.pose_at(min(each.stamp_ns / 1e9 - 1, 0.8))) for each in frames])
    assert {each.percept.fault for each in moments if each.time_s > 1.2} == {Fault.ODOMETRY_STOPPED.value}
    assert path_error(drive, moments) < 0.08 and not (moments[-1].around.grid == FREE).any()


def test_wheels_that_slip_are_not_believed():
    frames = filmed(STREET, 1.4)
    moments = play([odometry_at(each, 0.4 * n + 0.6 * max(n - FAILS, 0)) for n, each in enumerate(frames)])
    assert moments[-1].percept.fault == Fault.ODOMETRY_SLIPS.value and path_error(STREET, moments) < 0.08


def test_odometry_of_a_camera_that_faces_the_other_way_is_not_believed():
    moments = play([odometry_at(each, -0.4 * n) for n, each in enumerate(filmed(STREET, 1.0))])
    assert moments[-1].percept.fault == Fault.ODOMETRY_CONTRADICTED.value and surprises(STREET, moments[-1]) < 0.1
    assert moments[-1].percept.velocity[2] > 2


@pytest.mark.parametrize("has_odometry", [True, False])
@pytest.mark.parametrize("kind", ["black", "noise", "smeared"])
def test_one_bad_frame_costs_only_itself(kind, has_odometry):
    frames = filmed(STREET, 1.2) if has_odometry else alone(filmed(STREET, 1.2))
    good = frames[FAILS].bgr
    bad = {"black": 0 * good, "noise": 80 * NOISE[0], "smeared": cv2.blur(good, (61, 1))}[kind]
    clean, moments = play(frames), play([*frames[:FAILS], replace(frames[FAILS], bgr=bad), *frames[FAILS + 1 :]])
    assert {each.percept.observation.since_ns for each in moments} == {frames[0].stamp_ns}
    assert not any(each.percept.fault for each in moments[FAILS + 1 :])
    ends = (each[-1].percept.observation.world_from_camera for each in (clean, moments))
    assert poses.distance_m(np.subtract(*ends)) < 0.15


@pytest.mark.parametrize("has_odometry", [True, False])
def test_a_cut_is_lost_at_once_and_then_starts_afresh(has_odometry):
    elsewhere = filmed(replace(STREET, seed=3), 5.2, start_s=5.0)
    frames = filmed(STREET, 0.4)
    frames += [replace(each, stamp_ns=frames[-1].stamp_ns + n * 10**8) for n, each in enumerate(elsewhere, 1)]
    moments = play(frames if has_odometry else alone(frames))
    assert moments[5].percept.is_lost and not (moments[5].around.grid == FREE).any()
    assert moments[-1].percept.observation.since_ns == frames[6].stamp_ns and not moments[-1].percept.is_lost
