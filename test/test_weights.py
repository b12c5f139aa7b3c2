import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import save_file
from support import command, run_stages

from fov_extrapolation_ros.commands.export import parts
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.networks import weights
from fov_extrapolation_ros.networks.pose import PoseNetwork
from fov_extrapolation_ros.networks.stereo import StereoNetwork
from fov_extrapolation_ros.settings import Settings


def test_the_shipped_weights_are_small():
    assert sum(path.stat().st_size for path in weights.SHIPPED.glob("*.safetensors")) < 45e6
    assert sum(each.numel() for each in weights.load_network(StereoNetwork, weights.SHIPPED).parameters()) < 6.5e6


def test_a_network_comes_back_with_its_architecture(tmp_path):
    network = PoseNetwork(widths=(4, 4, 8, 8, 8))
    weights.save_network(network, tmp_path)
    loaded = weights.load_network(PoseNetwork, tmp_path)
    assert loaded.architecture == {"widths": [4, 4, 8, 8, 8]} and not loaded.training
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), atol=1e-3, rtol=1e-3)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-5000] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "there is no"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged"),
        (flip_a_bit, "checksum"),
        (lambda path: shutil.copy(weights.SHIPPED / "scene.safetensors", path), "holds the scene network, not pose"),
        (lambda path: save_file({"a": torch.zeros(1)}, path, {"format": "2"}), "has format 2"),
        (lambda path: weights.write_tensors(path, {}, {"network": "pose", "architecture": {}}), "does not fit"),
    ],
)
def test_bad_weights_are_refused_and_never_run(tmp_path, spoil, cause):
    for name in ("scene", "pose"):
        shutil.copy(weights.file_of(weights.SHIPPED, name), tmp_path)
    spoil(tmp_path / "pose.safetensors")
    with pytest.raises(InputError, match=cause):
        run_stages([], ["depth_pose"], weights=str(tmp_path))


def test_exported_networks_agree_with_pytorch(tmp_path):
    assert not command("export", "--output", tmp_path, "--width", 240, "--height", 144, "--hfov", 47)
    for name, (module, shapes) in parts(Camera.from_hfov(240, 144, 47), Settings()).items():
        inputs = [torch.rand(shape, generator=torch.Generator().manual_seed(0)) for shape in shapes]
        session = onnxruntime.InferenceSession(tmp_path / f"{name}.onnx")
        got = session.run(
            None, {port.name: each.numpy() for port, each in zip(session.get_inputs(), inputs, strict=True)}
        )
        with torch.no_grad():
            expected = module(*inputs)
        for ours, theirs in zip(got, expected if isinstance(expected, tuple) else [expected], strict=True):
            np.testing.assert_allclose(ours, theirs, atol=2e-3, rtol=2e-3, err_msg=name)
