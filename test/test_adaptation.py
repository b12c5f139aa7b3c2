import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import camera_records, command, frames_of, odometry_records, write_bag
from training_support import QUICK, changed_networks

from fov_extrapolation_ros.backends.devices import to_planes
from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticRoom
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.networks.scene import SceneNetwork
from fov_extrapolation_ros.networks.weights import SHIPPED, load_network, read_tensors

ROOM = SyntheticRoom(3, Camera.from_hfov(256, 160, 70), 0.5, 12, speed_m_s=0.3, traffic=False)


@pytest.fixture(scope="module")
def slow_bag(tmp_path_factory):
    """Its odometry counts a third of the true travel, so this camera's metres are not those that the network knows."""
    frames = []
    for raw in frames_of(range(30), ROOM):
        pose = raw.pose.odom_from_base.copy()
        pose[:3, 3] /= 3
        frames.append(replace(raw, pose=replace(raw.pose, odom_from_base=pose)))
    return write_bag(tmp_path_factory.mktemp("bag"), [*camera_records(frames), *odometry_records(frames)])


@pytest.fixture
def adapt(slow_bag, tmp_path_factory, monkeypatch, capsys):
    monkeypatch.setattr("fov_extrapolation_ros.training.loop._REPORTS", 1)
    monkeypatch.setattr("fov_extrapolation_ros.training.tasks.motion.MotionTask.held_out_batches", 1)

    def run(output, *options):
        cache = tmp_path_factory.getbasetemp() / "adaptation"
        assert not command("train", "depth", "--data", slow_bag, "--output", output, "--cache", cache, *QUICK, *options)
        return capsys.readouterr().out

    return run


@torch.no_grad()
def scale_errors(weights):
    """The true and the stated one, on a frame beyond the bag's end."""
    truth = ROOM.view(35)
    log_parallax, _, _, stated, _ = load_network(SceneNetwork, weights)(to_planes(truth.bgr, torch.device("cpu"))[None])
    return abs(np.median(log_parallax.numpy() - np.log(3 * ROOM.camera.fx / truth.depth_m[::2, ::2]))), float(stated)


def test_adapting_to_a_slow_indoor_bag_corrects_the_metres_and_says_so(adapt, tmp_path):
    said = adapt(tmp_path, "--steps", 30)
    before, after = map(float, re.findall(r"([\d.]+) with the", said))
    assert after < 0.5 * before and "set `weights`" in said and changed_networks(tmp_path) == {"scene", "pose"}
    old, new = scale_errors(SHIPPED), scale_errors(tmp_path)
    assert min(old) > 0.5 and max(new) < 0.35


def test_worse_weights_are_neither_recommended_nor_left_in_place(adapt, tmp_path):
    said = adapt(tmp_path, "--steps", 3, "--learning-rate", 0.01)
    assert "keep the old ones" in said and "set `weights`" not in said
    assert not changed_networks(tmp_path) and (tmp_path / "rejected/scene.safetensors").is_file()


def test_adapting_is_seeded_and_unchecked_weights_are_not_recommended(adapt, tmp_path):
    assert all("unchecked" in adapt(tmp_path / name, "--steps", 2, "--held-out", 0) for name in "ab")
    assert len({read_tensors(tmp_path / name / "scene.safetensors")[1]["sha256"] for name in "ab"}) == 1


def test_a_camera_that_stands_still_teaches_nothing(tmp_path):
    frames = frames_of(range(5), replace(ROOM, speed_m_s=0))
    bag = write_bag(tmp_path / "bag", [*camera_records(frames), *odometry_records(frames)])
    assert "while the camera travels" in command("train", "depth", "--data", bag, "--output", tmp_path / "out", *QUICK)
