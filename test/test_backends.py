"""The forms of a step agree, and what a GPU would run as graphs can be captured. Only `device` tests need a GPU."""

from collections import Counter
from dataclasses import fields, is_dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import SMALL, frames_of, psnr, run_stages

from fov_extrapolation_ros.backends import backend
from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.commands.export import parts
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.messages.outputs import DEFAULT_TOPICS, OUTPUTS, OutputMaker
from fov_extrapolation_ros.networks.aggregator import AggregatorNetwork
from fov_extrapolation_ros.networks.weights import SHIPPED, load_network
from fov_extrapolation_ros.pipeline import Pipeline
from fov_extrapolation_ros.recordings.bag_writer import BagBuilder
from fov_extrapolation_ros.rendering.synthesis import Synthesiser
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.aggregator import AggregatorStage
from fov_extrapolation_ros.stages.stereo_view import StereoViewStage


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


@pytest.fixture(scope="module")
def as_on_a_gpu():
    """A drive whose steps are split into graphs as on CUDA. Gives those and their waits by frame, and the last view."""
    seen = SimpleNamespace(frame=0, captures=[], waits=Counter())

    def capture(function, example):
        seen.captures.append((seen.frame, function, example))
        return lambda inputs: backend._as_tuple(function(*inputs))

    def download(values):
        seen.waits[seen.frame] += 1
        return values

    settings = Settings(device="cpu", crop=0.5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Backend, "step", lambda _, step, kernel=None: backend._per_size(lambda x: capture(step, x)))
        patch.setattr(Backend, "large_step", lambda own, make: backend._taking_tuples(make(lambda x: x), own.step))
        patch.setattr(torch.Tensor, "cpu", download)
        prepare, pipeline, maker = Preparation(settings), Pipeline(settings), OutputMaker(BagBuilder(), "odom")

        def publish(stage, result):
            return result, [maker(topic, result) for topic in DEFAULT_TOPICS if OUTPUTS[topic].stage == stage]

        for seen.frame, raw in enumerate(frames_of(range(36, 46))):
            seen.wide = pipeline.apply(publish, prepare(raw))["aggregator"][0]
    return seen


def test_every_graph_is_captured_with_the_first_frame(as_on_a_gpu):
    assert not [function for frame, function, _ in as_on_a_gpu.captures if frame] and len(as_on_a_gpu.captures) > 8


def test_no_graph_waits_for_the_host(as_on_a_gpu):
    for _, function, example in as_on_a_gpu.captures:
        if isinstance(example[0], tuple):  # the large step, whose network must move too
            step = Synthesiser(load_network(AggregatorNetwork, SHIPPED).to("meta")).dense_step
            outputs = step(*backend._refilled(example[0], map(on_meta, example[1:])))
        else:
            outputs = function(*on_meta(example))
        assert all(each.is_meta for each in backend._as_tuple(outputs))


def test_a_frame_waits_for_few_downloads(as_on_a_gpu):
    assert 13 < np.mean([as_on_a_gpu.waits[frame] for frame in range(1, 10)]) < 30


def test_the_large_step_gives_what_its_parts_do(as_on_a_gpu):
    parted = run_stages(frames_of(range(36, 46)))[-1].aggregator
    sides = np.r_[0:120, 360:480]
    assert psnr(as_on_a_gpu.wide.bgr[:, sides], parted.bgr[:, sides]) > 32
    torch.testing.assert_close(as_on_a_gpu.wide.uncertainty.mean(), parted.uncertainty.mean(), rtol=0.03, atol=0)


def test_a_view_that_is_first_read_in_mid_stream_is_the_same(device):
    settings = Settings(device=device.type, crop=0.5)
    frames = list(map(Preparation(settings), frames_of(range(40, 48))))
    streamed = [each.aggregator.around.bgr for n, each in enumerate(Pipeline(settings).stream(frames)) if n > 2]
    assert psnr(streamed[-1], list(map(Pipeline(settings), frames))[-1].aggregator.around.bgr) > 35
