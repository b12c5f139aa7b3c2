import csv
import os
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest
import torch
from support import SMALL, camera_records, command, frames_of, odometry_records, psnr, run_stages, view, write_bag
from training_support import FRAMES, QUICK, changed_networks, write_kitti

from fov_extrapolation_ros.networks.aggregator import AggregatorNetwork
from fov_extrapolation_ros.networks.large_scene import LargeSceneNetwork
from fov_extrapolation_ros.networks.scene import SceneNetwork
from fov_extrapolation_ros.networks.weights import SHIPPED, identity, load_network, read_tensors, save_network
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.aggregator import AggregatorStage
from fov_extrapolation_ros.training.loop import Loop
from fov_extrapolation_ros.training.tasks.scene import SupervisedTask


@pytest.fixture(scope="module")
def kitti_like(tmp_path_factory):
    return write_kitti(tmp_path_factory.mktemp("kitti"))


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    frames = frames_of(FRAMES)
    return write_bag(tmp_path_factory.mktemp("bag"), [*camera_records(frames), *odometry_records(frames)])


def test_with_its_learned_part_at_zero_the_aggregator_gives_the_geometric_result(tmp_path):
    save_network(AggregatorNetwork(), tmp_path)
    results = run_stages(frames_of(FRAMES), networks=False)
    last, stage = (
        results[-1].depth_pose,
        AggregatorStage(Settings(weights=str(tmp_path), device="cpu", backend="eager")),
    )
    wide = stage(last.snapshot)
    assert psnr(wide.bgr, results[-1].aggregator.bgr) > 40


@pytest.mark.parametrize("words", ["labels --set distil=false", "depth", "stereo --set end_to_end=true perceptual=0"])
def test_every_parameter_gets_a_gradient_and_the_loss_falls(kitti_like, tmp_path, monkeypatch, words):
    tasks = []
    monkeypatch.setattr(Loop, "run", lambda loop: tasks.append(loop._task))
    assert not command("train", *words.split(), "--data", kitti_like, "--output", tmp_path, "--held-out", 0, *QUICK)
    (task,), losses = tasks, []
    batches = task.train().batches(False, 2, np.random.default_rng(1))
    batch = next(each for each in batches if "labels" not in each or (each["labels"] != 255).any())
    optimiser, idle = torch.optim.Adam(task.parameters(), 1e-4), {name for name, _ in task.named_parameters()}
    for _ in range(4):
        torch.manual_seed(0)
        losses.append(sum(value for name, value in task(batch, 0)[0].items() if not name.endswith("_score")))
        optimiser.zero_grad()
        losses[-1].backward()
        idle -= {name for name, each in task.named_parameters() if each.grad is not None and each.grad.any()}
        optimiser.step()
    # One squeeze layer of the ImageNet encoder came with a ReLU that never fires.
    idle = {name for name in idle if "encoder.blocks.2.0.se." not in name}
    # Without a teacher, only COCO's outlines teach borders.
    assert all("distil=false" in words and ".borders." in name for name in idle)
    assert losses[-1] < losses[0] - 0.005


def test_weights_without_a_pose_network_get_a_new_one(bag, tmp_path):
    save_network(load_network(SceneNetwork, SHIPPED), tmp_path / "start")
    options = ["--weights", tmp_path / "start", "--output", tmp_path / "out", "--steps", 1, "--held-out", 0]
    assert not command("train", "depth", "--data", bag, *options, *QUICK)
    assert "pose" in changed_networks(tmp_path / "out")


def test_an_output_folder_serves_one_network(bag, tmp_path):
    command("train", "labels", "--data", bag, "--output", tmp_path, "--set", "distil=false", *QUICK)
    assert "already holds something" in command("train", "stereo", "--data", bag, "--output", tmp_path)


@pytest.mark.parametrize(
    ("network", "options", "changed"),
    [
        ("labels", ["--set", "distil=false"], "scene"),
        ("labels", ["--set", "pictures=1"], "scene"),
        ("stereo", ["--set", "phases=23"], "stereo"),
        ("aggregator", ["--set", "episodes=1", "streams=1"], "aggregator discriminators"),
    ],
)
def test_each_network_trains_and_reports(kitti_like, tmp_path, monkeypatch, network, options, changed):
    monkeypatch.setattr("fov_extrapolation_ros.training.loop._REPORTS", 1)
    monkeypatch.setattr("fov_extrapolation_ros.training.tasks.task.Task.held_out_batches", 1)
    monkeypatch.setattr(SupervisedTask, "held_out_batches", 1)
    (tmp_path / "split.txt").write_text("".join(f"drive_sync {n} l\n" for n in range(6)))
    data = ["--data", kitti_like, "--split", tmp_path / "split.txt", "--held-out", 0.3]
    assert not command("train", network, *data, "--output", tmp_path / "out", "--steps", 2, *QUICK, *options)
    assert changed_networks(tmp_path / "out") == set(changed.split())
    (row,) = csv.DictReader((tmp_path / f"out/{network}-curves.csv").read_text().splitlines())
    assert any(name.startswith("held_out") for name in row) and np.isfinite(list(map(float, row.values()))).all()
    assert cv2.imread(str(tmp_path / f"out/{network}-held-out.jpg")).std() > 10
    if network == "aggregator":
        settings = {"weights": str(tmp_path / "out")}
        tuned, eager = (
            run_stages(frames_of(FRAMES), backend=each, **settings)[-1].aggregator for each in ("auto", "eager")
        )
        assert psnr(tuned.bgr, eager.bgr) > 35 and (tuned.labels != 255).all()
        assert np.array_equal(tuned.bgr[:, 120:360], view(SMALL, FRAMES[-1]).bgr[:, 120:360])


@pytest.mark.parametrize("tuned", [False, True])
def test_the_large_network_trains_with_its_dinov2_frozen_or_tuned(kitti_like, tmp_path, monkeypatch, tuned):
    monkeypatch.setattr("fov_extrapolation_ros.training.loop._REPORTS", 1)
    recipe = ["--set", f"tuned={tuned}", "pictures=1", "--learning-rate", 0.01]
    assert not command(
        "train", "teacher", "--data", kitti_like, "--output", tmp_path, "--steps", 2, "--held-out", 0, *QUICK, *recipe
    )
    assert changed_networks(tmp_path) == {"scene_large"}
    own, shipped = (load_network(LargeSceneNetwork, folder) for folder in (tmp_path, SHIPPED))
    assert (identity(own.dino) != identity(shipped.dino)) == tuned and identity(own.decoder) != identity(
        shipped.decoder
    )


def test_two_processes_train_and_a_killed_run_resumes(kitti_like, tmp_path):
    words = [
        "-m",
        "fov_extrapolation_ros.cli",
        "train",
        "stereo",
        "--data",
        kitti_like,
        "--output",
        tmp_path,
        "--steps",
        6,
    ]
    words = [*map(str, [*words, "--set", "phases=1", "--held-out", 0, *QUICK])]
    process = subprocess.Popen([sys.executable, *words])
    while process.poll() is None and not (tmp_path / "stereo.checkpoint").exists():
        time.sleep(0.05)
    process.kill()
    process.wait()
    reached = read_tensors(tmp_path / "stereo.checkpoint")[1]["step"]
    two = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    done = subprocess.run(
        [sys.executable, *two, *words],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert done.returncode == 0 and done.stderr.count(f"resuming at step {reached}") == 2, done.stderr
    assert [row["step"] for row in read_tensors(tmp_path / "stereo.checkpoint")[1]["history"]] == [
        1,
        2,
        3,
        4,
        5,
        6,
    ] and reached < 6


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("stereo --set gama=1", "did you mean `gamma`"),
        ("stereo", "no stereo pairs"),
        ("labels --set distil=false", "no labelled pictures"),
        ("teacher", "neither depth nor stereo pairs"),
        ("depth --from-scratch", "train labels --from-scratch"),
    ],
)
def test_training_that_cannot_work_says_why(bag, tmp_path, words, cause):
    assert cause in command("train", *words.split(), "--data", bag, "--output", tmp_path, *QUICK)
