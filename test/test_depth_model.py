"""Choosing the scene network, and bringing one's own depth model."""

import shutil

import cv2
import numpy as np
import pytest
import torch
from support import SMALL, command, frames_of, run_stages, view

from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.backends.export import to_onnx
from fov_extrapolation_ros.backends.scene_model import uses_large
from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticRoom
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.networks.large_scene import LargeSceneNetwork
from fov_extrapolation_ros.networks.weights import SHIPPED, load_network
from fov_extrapolation_ros.settings import Settings

ROOM = SyntheticRoom(3, Camera.from_hfov(320, 240, 70), 1.2, 15)


class DepthAnything(torch.nn.Module):
    """Our large network in that convention: normalised RGB in, and inverse depth of any scale and shift out."""

    def __init__(self):
        super().__init__()
        self.network = load_network(LargeSceneNetwork, SHIPPED)

    def forward(self, pixel_values):
        rgb = pixel_values * torch.tensor([0.229, 0.224, 0.225])[:, None, None]
        rgb = rgb + torch.tensor([0.485, 0.456, 0.406])[:, None, None]
        return 7 * self.network(rgb.flip(1)).log_parallax[:, 0].exp() - 100


class Ramp(torch.nn.Module):
    def __init__(self, top, bottom):
        super().__init__()
        self.ends = top, bottom

    def forward(self, image):
        return 0 * image[:, 0] + torch.linspace(*self.ends, image.shape[2])[:, None]


def exported(folder, module, shape=(1, 3, 252, 336)):
    (folder / "model.onnx").write_bytes(to_onnx(module.eval(), [shape]))
    return str(folder / "model.onnx")


def log_depth(drive, **settings):
    (results,) = run_stages(frames_of([0], drive), ["depth_pose"], crop=1, **settings)
    inverse_depth = to_array(results.depth_pose.percept.observation.scene.inverse_depth)
    return -np.log(cv2.resize(inverse_depth, drive.camera.shape[::-1]))


def test_auto_is_large_for_photos_and_gpus_unless_the_weights_are_a_users_own(tmp_path):
    cpu, gpu, own = torch.device("cpu"), torch.device("cuda"), Settings(weights=str(tmp_path))
    shutil.copy(SHIPPED / "scene.safetensors", tmp_path)
    assert uses_large(Settings(), gpu) and uses_large(Settings(), cpu, is_photo=True)
    assert not uses_large(Settings(), cpu) and not uses_large(Settings(scene_network="small"), gpu)
    assert not uses_large(own, gpu) and uses_large(Settings(weights=str(tmp_path), scene_network="large"), cpu)


def test_an_export_of_the_large_network_gives_its_shape_at_the_small_ones_scale(tmp_path):
    small, large = (log_depth(ROOM, scene_network=each) for each in ("small", "large"))
    own = log_depth(ROOM, depth_model=exported(tmp_path, DepthAnything()))
    assert np.corrcoef(np.exp(-own).ravel(), np.exp(-large).ravel())[0, 1] > 0.99
    assert np.std(own - large) < 0.6 * np.std(small - large) and abs(np.median(own - small)) < 0.1


@pytest.mark.parametrize(
    ("module", "shape", "cause"),
    [
        (Ramp(9, 0), (1, 3, 28, 28), "less for what is nearer"),
        (Ramp(0, np.inf), (1, 3, 28, 28), "no finite map"),
        (torch.nn.Identity(), (1, 3, 28, 28), "no finite map"),
        (torch.nn.Identity(), (1, 9), "it must take one"),
        (torch.nn.Identity(), (1, 1, 28, 28), "failed"),
    ],
)
def test_a_model_of_another_convention_is_refused(tmp_path, module, shape, cause):
    with pytest.raises(InputError, match=cause):
        log_depth(SMALL, depth_model=exported(tmp_path, module, shape))


def test_stereo_takes_a_depth_model_and_names_a_file_that_is_none(tmp_path):
    cv2.imwrite(str(photo := tmp_path / "a.png"), view(SMALL, 40).bgr)
    words = "stereo", photo, "--scene-network", "small", "--output", tmp_path / "out", "--depth-model"
    assert "give an ONNX file" in command(*words, photo)
    assert not command(*words, exported(tmp_path, Ramp(0, 1), (1, 3, 28, 28)))
    assert np.ptp(np.load(tmp_path / "out/a_disparity.npy"), axis=1).max() < 0.01
