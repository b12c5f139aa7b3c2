import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import SMALL, camera_records, command, frames_of, odometry_records, view, write_bag
from training_support import write_tum

from fov_extrapolation_ros.datasets.clips import Sample
from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticRoom
from fov_extrapolation_ros.datasets.tracks import TrueTrack
from fov_extrapolation_ros.evaluation import measures
from fov_extrapolation_ros.evaluation.realism import clip_realism
from fov_extrapolation_ros.evaluation.tracks import TrackScorer
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.memory.tracks import Track


def test_scores_have_their_known_values():
    grey, lighter = np.full((16, 16, 3), 100, np.uint8), np.full((16, 16, 3), 151, np.uint8)
    assert measures.psnr(grey, lighter) == pytest.approx(20 * np.log10(5))
    assert measures.ssim(grey, lighter) == pytest.approx((2 * 100 * 151 + 6.5025) / (100**2 + 151**2 + 6.5025))
    assert measures.depth_error(np.array([11, np.nan, np.inf]), np.array([10, 10, 40])) == pytest.approx(2.1 / 3)
    counts = measures.confusion(np.array([0, 0, 1, 255, 5]), np.array([0, 1, 1, 1, 255]))
    assert measures.label_scores(counts) == pytest.approx({"miou": (1 / 2 + 1 / 3) / 2, "accuracy": 0.5, "classes": 2})


def test_uncertainty_scores_tell_a_good_estimate_from_a_bad_one():
    error = np.random.default_rng(1).random(4000)
    assert measures.sparsification(error, error)[[0, 10]] == pytest.approx([0.5, 0.25], abs=0.02)
    assert measures.sparsification(0 * error, error)[10] == pytest.approx(0.5, abs=0.02)
    assert (measures.calibration(error, error)[1], measures.calibration(error / 2, error)[1]) == pytest.approx((0, 0.5))


def test_flicker_sees_a_change_of_brightness_and_not_motion():
    truth, everywhere = [view(SMALL, index).bgr for index in (40, 41)], np.ones(SMALL.camera.shape, bool)
    assert (
        measures.flicker(truth, truth, everywhere)
        < 0.015
        < 0.08
        < measures.flicker([truth[0] // 2, truth[1]], truth, everywhere)
    )


def test_tracks_are_scored_in_view_and_for_a_while_after(tmp_path):
    pose, tally = SMALL.pose(0), measures.Tally()
    scorer, seen = TrackScorer(tally), SimpleNamespace(camera=SMALL.camera, world_from_camera=pose.odom_from_camera)
    for seconds, y, reported_y in ((0, 0, 0.5), (1, 20, 20), (2, 20, -20), (5, 20, 20)):
        truth = TrueTrack(Label.CAR, np.array([11, y, 0.7]), np.ones(3), np.array([0, 5, 0]))
        track = Track(1, Label.CAR, np.array([11, reported_y, 0]), np.array([0, 4, 0]), np.ones(3), np.eye(6), 0)
        sample = Sample(tmp_path, SMALL.camera, pose=pose, stamp_ns=seconds * 10**9, tracks={7: truth})
        scorer.add(sample, SimpleNamespace(observation=seen, tracks=[track]))
    expected = {"in_view_recall": 1, "in_view_error_m": 0.5, "out_of_view_recall": 0.5, "out_of_view_error_m_s": 1}
    assert {name: tally.means()[name] for name in expected} == pytest.approx(expected)
    assert tally.means()["precision"] == 0.75


class MeanColours(torch.nn.Module):
    def forward(self, clip: torch.Tensor, rescale: bool, resize: bool, return_features: bool):
        return torch.nn.functional.pad(clip.mean((2, 3, 4)), (0, 397))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_fvd_is_the_frechet_distance_of_the_given_networks_features(tmp_path):
    torch.jit.script(MeanColours()).save(tmp_path / "i3d.pt")
    realism = clip_realism(tmp_path / "i3d.pt", torch.device("cpu"))
    for shade in (0, 50, 100):
        realism.add(*([np.full((8, 8, 3), shade + more, np.uint8)] * 2 for more in (0, 51)))
    assert (realism.distance(), realism.samples) == pytest.approx((3 * 0.4**2, 3), abs=1e-3)


def test_evaluate_scores_real_frames(kitti, tmp_path):
    drive, day = "2011_09_26_drive_0001_sync", kitti / "val/raw/2011_09_26"
    short = tmp_path / "data" / drive
    (short / "image_02/data").mkdir(parents=True)
    for path in [*day.glob("*.txt"), day / drive / "oxts", day / drive / "velodyne_points"]:
        (short / path.name).symlink_to(path)
    (short / "image_02/timestamps.txt").symlink_to(day / drive / "image_02/timestamps.txt")
    for path in sorted((day / drive / "image_02/data").iterdir())[10:46]:
        (short / "image_02/data" / path.name).symlink_to(path)
    data = [short, kitti / "val/semantic"]
    assert not command("evaluate", "--data", *data, "--only", "stream", "labels", "--output", tmp_path / "out")
    scores = json.loads((tmp_path / "out/scores.json").read_text())
    assert scores["wide view"]["ssim"] > 0.7 and scores["depth"]["centre"] < 0.11 and scores["labels"]["accuracy"] > 0.8
    assert scores["planner"]["free_recall"] > 0.15 and scores["uncertainty"]["gap_closed"] > 0.5
    assert scores["view ahead"]["psnr"] > scores["view ahead"]["held_psnr"] + 2.5
    assert scores["view all round"]["remembered_share"] > 0.3 and scores["view all round"]["remembered_depth"] < 0.3
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "scores.json",
        "side-by-side.mp4",
        "uncertainty.png",
    }


def test_evaluate_scores_a_room_against_its_depth_and_a_bag_by_cropping(tmp_path):
    room = SyntheticRoom(1, Camera.from_hfov(256, 128, 90), rate_hz=5, traffic=False)
    frames = frames_of(range(16), room)
    bag = write_bag(tmp_path / "bag", [*camera_records(frames), *odometry_records(frames)])
    scores = []
    for data in (write_tum(tmp_path / "room", room, range(16)), bag):
        assert not command("evaluate", "--data", data, "--only", "stream", "depth", "--output", f"{data}-scores")
        scores.append(json.loads(Path(f"{data}-scores/scores.json").read_text()))
    assert scores[0]["depth"]["centre"] < 0.25 and scores[0]["depth from one picture"]["shape_error"] < 0.3
    assert "depth" not in scores[1] and scores[1]["wide view"]["ssim"] > 0.7
    assert scores[1]["wide view"]["side_psnr"] == pytest.approx(scores[0]["wide view"]["side_psnr"], abs=1)
