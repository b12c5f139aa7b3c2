import shutil

import pytest
import torch
from support import SMALL, command, view
from training_support import QUICK, write_kitti

from fov_extrapolation_ros.backends.devices import to_planes
from fov_extrapolation_ros.networks.aggregator import AggregatorNetwork
from fov_extrapolation_ros.networks.pose import PoseNetwork
from fov_extrapolation_ros.networks.scene import SceneNetwork
from fov_extrapolation_ros.networks.stereo import StereoNetwork
from fov_extrapolation_ros.networks.weights import SHIPPED, load_network, read_tensors, save_network, write_tensors
from fov_extrapolation_ros.training.data.targets import Targets
from fov_extrapolation_ros.training.loop import Loop, start_accelerator
from fov_extrapolation_ros.training.options import TrainOptions
from fov_extrapolation_ros.training.tasks.motion import MotionTask
from fov_extrapolation_ros.training.teacher import Teacher


def test_scene_weights_without_the_scale_head_load_whole_and_state_a_constant_error(tmp_path):
    tensors, facts = read_tensors(SHIPPED / "scene.safetensors")
    old = {name: values for name, values in tensors.items() if not name.startswith(("familiarity", "borders"))}
    write_tensors(tmp_path / "scene.safetensors", old, facts)
    network, image = load_network(SceneNetwork, tmp_path), to_planes(view(SMALL, 40).bgr, torch.device("cpu"))[None]
    with torch.no_grad():
        *maps, scale_error, borders = network(image)
        torch.testing.assert_close(maps, list(network.heads(network.decoder(network.encoder(image)))))
    assert float(scale_error) == pytest.approx(0.1) and (borders < -2).all()
    assert all(torch.equal(values.float(), network.state_dict()[name].float()) for name, values in old.items())


def test_a_teacher_that_names_no_backbone_stands_on_the_small_one(tmp_path):
    write_tensors(tmp_path / "teacher.safetensors", Teacher().state_dict(), {"network": "teacher", "architecture": {}})
    assert load_network(Teacher, tmp_path).architecture["backbone"] == "small"


def test_a_checkpoint_without_the_scale_head_resumes_with_its_optimiser(tmp_path):
    def loop_of(task):
        options = TrainOptions([], tmp_path, device="cpu")
        return Loop(task, "depth", options, start_accelerator(options))

    old, new = (MotionTask(SceneNetwork(), PoseNetwork(), ([], []), Targets(tmp_path), {}, True) for _ in range(2))
    del old.network.familiarity, old.network.borders
    before = loop_of(old)
    for parameter in old.parameters():
        parameter.grad = torch.randn_like(parameter)
    before._optimiser.step()
    before._save()
    after, parameters = loop_of(new), dict(new.named_parameters())
    for name, parameter in old.named_parameters():
        assert torch.equal(parameters[name], parameter)
        moments = after._optimiser.state[parameters[name]]["exp_avg"]
        assert torch.equal(moments, before._optimiser.state[parameter]["exp_avg"])


def test_stereo_weights_with_a_merger_and_a_refiner_of_their_own_load_whole_and_answer_at_full_size(tmp_path):
    tensors = StereoNetwork().state_dict()
    facts = {"network": "stereo", "architecture": {"widths": [16, 32, 64, 128, 192], "mender_width": 12}}
    write_tensors(tmp_path / "stereo.safetensors", tensors, facts)
    network = load_network(StereoNetwork, tmp_path)
    assert {"mender.merger.up.1.weight", "mender.refiner.up.1.weight"} < tensors.keys()
    torch.testing.assert_close(network.state_dict(), tensors)
    doubt, addition, fade = network.mender(*(torch.rand(1, channels, 32, 64) for channels in (3, 1, 1)))
    assert doubt.shape == (1, 1, 32, 64) and addition.shape == (1, 3, 32, 64) and not fade.any()


def test_a_stereo_predictor_that_stated_no_errors_gives_its_disparity_as_before(tmp_path):
    tensors, facts = read_tensors(SHIPPED / "stereo.safetensors")
    old = {name: values for name, values in tensors.items() if not name.startswith(StereoNetwork.added)}
    assert len(old) < len(tensors)
    write_tensors(tmp_path / "stereo.safetensors", old, facts)
    image = to_planes(view(SMALL, 40).bgr, torch.device("cpu"))[None]
    with torch.no_grad():
        loaded, shipped = (load_network(StereoNetwork, folder).predictor(image) for folder in (tmp_path, SHIPPED))
    assert torch.equal(loaded[0], shipped[0]) and float(loaded[2]) == pytest.approx(0.1)


def test_aggregator_weights_with_no_blocks_and_one_ratio_of_colour_load_whole(tmp_path):
    tensors = {name: values for name, values in AggregatorNetwork().state_dict().items() if ".deep." not in name}
    facts = {"network": "aggregator", "architecture": {"widths": [24, 40, 64, 96]}}
    write_tensors(tmp_path / "aggregator.safetensors", tensors | {"calibration": torch.tensor([1.2, 0.9])}, facts)
    wanted = tensors | {"calibration": torch.tensor([1.2, 0.9, 1.2])}
    torch.testing.assert_close(load_network(AggregatorNetwork, tmp_path).state_dict(), wanted)


@pytest.mark.parametrize(("kind", "recipe"), [(StereoNetwork, "phases=1"), (AggregatorNetwork, "episodes=1")])
def test_a_released_run_resumes_in_its_own_architecture(tmp_path, kind, recipe):
    old = kind(widths=(16, 16, 32, 32, 32)[: len(kind().architecture["widths"])])
    assert old.architecture != load_network(kind, SHIPPED).architecture
    save_network(old, shutil.copytree(SHIPPED, tmp_path / "old"))
    words = ["--data", write_kitti(tmp_path), "--output", tmp_path / "out", "--held-out", 0, *QUICK, "--set", recipe]
    assert not command("train", kind.name, "--steps", 1, "--weights", tmp_path / "old", *words)
    tensors, facts = read_tensors(path := tmp_path / f"out/{kind.name}.checkpoint")
    as_released = {
        name.replace("_discriminator.", "_judge."): values[:2] if name.endswith("calibration") else values
        for name, values in tensors.items()
    }
    write_tensors(path, as_released, facts)
    assert not command("train", kind.name, "--steps", 2, *words)
    assert [row["step"] for row in read_tensors(path)[1]["history"]] == [1, 2]
    assert load_network(kind, tmp_path / "out").architecture == old.architecture
