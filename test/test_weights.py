import shutil
from dataclasses import fields, is_dataclass, replace

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import save_file
from support import SMALL, command, frames_of, psnr, run_stages

from fov_extrapolation_ros.commands.export import parts
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.networks import weights
from fov_extrapolation_ros.networks.pose import PoseNetwork
from fov_extrapolation_ros.networks.stereo import StereoNetwork
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.aggregator import AggregatorStage
from fov_extrapolation_ros.stages.stereo_view import StereoViewStage


def test_the_shipped_weights_are_small():
    assert sum(path.stat().st_size for path in weights.SHIPPED.glob("*.safetensors")) < 25e6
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


def test_the_tuned_path_agrees_with_eager(device):
    tuned, eager = (
        run_stages(frames_of(range(40, 45)), ["aggregator", "stereo_view"], backend=backend, device=device.type)[-1]
        for backend in ("auto", "eager")
    )
    sides = np.r_[0:120, 360:480]
    assert psnr(tuned.aggregator.bgr[:, sides], eager.aggregator.bgr[:, sides]) > 35
    assert psnr(tuned.stereo_view.right_bgr, eager.stereo_view.right_bgr) > 35


def test_no_network_leaves_a_tensor_on_the_host():
    for name, (module, shapes) in parts(SMALL.camera, Settings()).items():
        outputs = module.to("meta")(*(torch.zeros(shape, device="meta") for shape in shapes))
        assert all(each.is_meta for each in (outputs if isinstance(outputs, tuple) else [outputs])), name


def on_meta(value):
    if isinstance(value, tuple):
        return tuple(map(on_meta, value))
    if is_dataclass(value):
        return replace(value, **{each.name: on_meta(getattr(value, each.name)) for each in fields(value)})
    if isinstance(value, torch.device):
        return torch.device("meta")
    return value.to("meta") if isinstance(value, torch.Tensor) else value


def test_the_aggregator_and_the_stereo_view_never_wait_for_their_device(monkeypatch):
    """A meta tensor has no values, so reading one fails, as does mixing it with the host's."""
    results = run_stages(frames_of(range(40, 43)), ["depth_pose"])
    monkeypatch.setattr("fov_extrapolation_ros.backends.backend.proven_device", torch.device)
    settings = Settings(device="meta", backend="eager")
    stage = AggregatorStage(settings)
    for result in (each.depth_pose for each in results):
        wide = stage(on_meta(result.snapshot))
    stereo = StereoViewStage(settings)(result.frame)
    assert all(
        each.is_meta
        for each in (
            wide.rendering.canvas,
            wide.around.rendering.canvas,
            stereo.confidence,
        )
    )
