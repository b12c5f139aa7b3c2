"""Motion that goes wrong, and cameras that the networks never saw."""

import math
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from support import SMALL, command, frames_of, run_stages, view

from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticDrive
from fov_extrapolation_ros.datasets.synthetic.render import render
from fov_extrapolation_ros.geometry import poses
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.labels import Label


def in_order(frames):
    return [replace(raw, stamp_ns=(n + 1) * 10**8) for n, raw in enumerate(frames)]


def step_errors(results, frames):
    """In metres and degrees."""
    steps = zip(results[1:], frames, frames[1:], strict=False)
    misses = [
        result.depth_pose.percept.from_previous @ poses.invert(b.pose.from_earlier(a.pose)) for result, a, b in steps
    ]
    return np.array([(poses.distance_m(miss), math.degrees(poses.angle_rad(miss))) for miss in misses]).T


@pytest.mark.parametrize(
    "drive",
    [
        SyntheticDrive(7, Camera.from_hfov(320, 240, 70), 0.5, 10),
        SyntheticDrive(7, Camera.from_hfov(360, 160, 40), 2.6, 4),
    ],
    ids=["low and wide", "high and narrow"],
)
def test_scale_follows_the_odometry_for_another_camera(drive):
    depth, truth = (
        run_stages(frames_of(range(54, 66), drive), ["depth_pose"], crop=1)[-1].depth_pose.depth_m,
        view(drive, 65).depth_m,
    )
    ratio = to_array(depth)[truth < 30] / truth[truth < 30]
    assert np.nanmedian(ratio) == pytest.approx(1, abs=0.05) and np.nanmedian(np.abs(ratio - 1)) < 0.1


def test_scale_follows_the_odometry_in_a_world_half_the_size():
    halved = [
        replace(raw, pose=replace(raw.pose, odom_from_base=poses.rigid(np.eye(3), raw.pose.odom_from_base[:3, 3] / 2)))
        for raw in frames_of(range(36, 44))
    ]
    depth, truth = run_stages(halved, ["depth_pose"])[-1].depth_pose.depth_m, view(SMALL, 43).depth_m[:, 120:360]
    ratio = to_array(depth)[truth < 30] / truth[truth < 30]
    assert np.isfinite(ratio).mean() > 0.95 and np.nanmedian(ratio) == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize(
    "indices", [range(36, 44), range(106, 114), range(43, 35, -1)], ids=["ahead", "turning", "reversing"]
)
def test_without_odometry_the_images_give_the_pose(indices):
    frames = in_order(frames_of(indices))
    results = run_stages([replace(raw, pose=None) for raw in frames], ["depth_pose"])
    metres, degrees = step_errors(results, frames)
    assert np.median(metres) < 0.15 * 0.6 and np.median(degrees) < 0.15
    assert {result.depth_pose.percept.basis for result in results[1:]} == {"images"}


def test_odometry_that_jumps_stops_and_comes_back():
    frames, given = frames_of(range(32, 46)), []
    for n, raw in enumerate(frames):
        jump = poses.from_rotation_vector([0, 0, 0.3 * (n >= 8)], [4 * (n >= 5), 0, 0])
        given.append(
            replace(
                raw, pose=None if n in (10, 11) else replace(raw.pose, odom_from_base=jump @ raw.pose.odom_from_base)
            )
        )
    results = run_stages(given, ["depth_pose"])
    metres, degrees = step_errors(results, frames)
    assert metres.max() < 0.12 and degrees.max() < 0.2
    assert (
        results[-1].depth_pose.percept.basis == "odometry"
        and results[-1].depth_pose.observation.since_ns == frames[0].stamp_ns
    )


def test_turning_on_the_spot_remembers_what_has_left_the_view():
    start, frames = frames_of([40])[0], []
    for n in range(8):
        turned = start.pose.odom_from_camera @ poses.from_rotation_vector([0, 0.05 * n, 0])
        pose = replace(start.pose, odom_from_base=turned @ poses.invert(start.pose.base_from_camera))
        frames.append(replace(start, bgr=render(SMALL.solids, SMALL.camera, turned, 0).bgr, pose=pose))
    wide = run_stages(in_order(frames))[-1].aggregator
    remembered = to_array(wide.source) == 1
    assert remembered[:, :120].mean() > 0.7 and not remembered[:, 360:].any()
    assert np.abs(wide.bgr / 255 - frames[-1].bgr / 255)[remembered].mean() < 0.04


@pytest.mark.parametrize("with_pose", [True, False])
def test_after_a_cut_no_pixel_of_the_old_scene_is_shown(with_pose):
    frames = in_order(frames_of(range(38, 43)) + frames_of(range(130, 133), replace(SMALL, seed=3)))
    frames = frames if with_pose else [replace(raw, pose=None) for raw in frames]
    results = run_stages(frames)
    assert (results[4].aggregator.source == 1).any() and not (results[5].aggregator.source == 1).any()
    assert np.array_equal(results[-1].aggregator.bgr, run_stages(frames[-2:])[-1].aggregator.bgr)


def test_a_change_of_size_starts_afresh():
    frames = frames_of(range(40, 43)) + frames_of([43], replace(SMALL, camera=Camera.from_hfov(321, 241, 70)))
    wide = run_stages(frames, ["aggregator", "planner"])[-1].aggregator
    assert wide.bgr.shape == (241, 321, 3) and not (wide.source == 1).any()


def test_blank_frames_poison_nothing():
    frames = frames_of(range(38, 46))
    frames[3:5] = [
        replace(raw, bgr=np.full_like(raw.bgr, shade)) for raw, shade in zip(frames[3:5], (0, 255), strict=True)
    ]
    for result in run_stages(frames, ["aggregator", "planner"]):
        assert result.aggregator.uncertainty.isfinite().all() and not result.aggregator.depth_m.isnan().any()
    assert (result.aggregator.source == 1).any()


def test_a_moving_car_is_marked_and_parked_ones_are_not():
    for indices in (range(20, 27), range(74, 77)):
        scene, truth = run_stages(frames_of(indices), ["depth_pose"])[-1].depth_pose.scene, view(SMALL, indices[-1])
        rows, columns = np.ix_(
            *((np.arange(n) + 0.5) * size // n for n, size in zip(scene.moving.shape, (144, 240), strict=True))
        )
        moves, labels = (each[rows.astype(int), columns.astype(int) + 120] for each in (truth.moving, truth.labels))
        marked = to_array(scene.moving)
        assert marked[moves].mean() > 0.5 and marked[~moves].mean() < 0.03
        assert (to_array(scene.labels) == labels).mean() > 0.8 and (labels == Label.CAR).any()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_nothing_and_no_traceback(tmp_path, number):
    words = [
        sys.executable,
        "-m",
        "fov_extrapolation_ros.cli",
        "run",
        "synthetic",
        "--output",
        tmp_path / "out",
        "--video",
        tmp_path / "out.mp4",
    ]
    # A background job ignores Ctrl-C, and its children would inherit that.
    process = subprocess.Popen(
        words, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while process.poll() is None and not any(tmp_path.rglob("*.mcap")):
        time.sleep(0.1)
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode
    assert not any(tmp_path.iterdir())


def test_a_full_disk_leaves_nothing(tmp_path, monkeypatch):
    def write(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("rosbags.rosbag2.Writer.write", write)
    assert "No space left" in command("run", "synthetic", "--output", tmp_path / "out", "--topics", "stereo/left/image")
    assert not any(tmp_path.iterdir())
