"""The aggregator is trained through the renderer that runs it."""

from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from training_support import write_kitti

from fov_extrapolation_ros.datasets import layouts
from fov_extrapolation_ros.geometry.painting import develop
from fov_extrapolation_ros.networks.aggregator import AggregatorNetwork
from fov_extrapolation_ros.networks.weights import SHIPPED, load_network
from fov_extrapolation_ros.pipeline import Pipeline
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.training.data import episodes
from fov_extrapolation_ros.training.data.jitter import ColourJitter
from fov_extrapolation_ros.training.data.matching import match_pairs
from fov_extrapolation_ros.training.data.playback import joined, play
from fov_extrapolation_ros.training.data.targets import Targets
from fov_extrapolation_ros.training.losses.discriminator import Discriminators
from fov_extrapolation_ros.training.tasks.aggregator import AggregatorRecipe, AggregatorTask


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("episodes")
    clip, targets = next(layouts.clips_under(write_kitti(folder))), Targets(folder / "cache")
    match_pairs(targets, clip.samples, 0)
    drive = episodes.draw_episodes([clip], 1, 0, folder, varied=False)[:1]
    episodes.record(drive, SHIPPED, targets, 0)
    return [drive, drive], targets


def task_of(data, **recipe):
    return AggregatorTask(load_network(AggregatorNetwork, SHIPPED), *data, AggregatorRecipe(**recipe), Discriminators())


def test_training_renders_what_the_stage_does_in_every_place_of_a_batch(data):
    task, (episode,), settings = task_of(data, streams=1), data[0][0], Settings(device="cpu", wide_network_rate=1000)
    pipeline, batches = Pipeline(settings, ["aggregator"]), task.batches(True, 2, np.random.default_rng(0))
    for index, (trained, compared) in enumerate(
        each for batch in islice(batches, 2) for each in task.play(task.resumed(batch))
    ):
        run = pipeline(episode.frame(index, episode.wide(index, data[1]))).aggregator.rendering
        apart = develop(trained.canvas, trained.residual).float() - develop(run.canvas, run.residual).repeat(2, 1, 1, 1)
        assert apart.abs().mean() < 0.5  # the cache holds depth in half precision
        assert compared["has_earlier"].any() == bool(index)
    assert index == 3 and trained.blend.remembered.any()


def test_the_memories_of_a_batch_do_not_mix(data):
    task, jitter = task_of(data), ColourJitter.draw(1, torch.device("cpu"), True)
    frames = list(play(data[0][0][0], data[1], jitter, [True] * 6))[1::4]

    def rendered(frames):
        return next(task.play(task.resumed({"stream": 0, "turn": 0, "margin": 160, "frames": [joined(frames)]})))[1][
            "made"
        ]

    torch.testing.assert_close(rendered(frames), torch.cat([rendered([each]) for each in frames]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("unroll", [1, 3])
def test_every_parameter_gets_a_gradient_and_the_hidden_state_needs_unrolling_for_it(data, unroll):
    task = task_of(data, unroll=unroll, streams=1)
    for batch in islice(task.batches(True, 1, np.random.default_rng(0)), 4 - unroll):
        task.zero_grad()
        sum(value for name, value in task(task.resumed(batch), 0)[0].items() if not name.endswith("_score")).backward()
    trainable = {name: each for name, each in task.named_parameters() if each.requires_grad}
    idle = {name for name, each in trainable.items() if each.grad is None or not each.grad.any()}
    assert idle == ({f"network.generator.remember.{part}" for part in ("weight", "bias")} if unroll == 1 else set())
    assert all(torch.isfinite(each.grad).all() for name, each in trainable.items() if name not in idle)


def test_dropped_frames_still_reach_the_memory(data):
    jitter = ColourJitter.draw(1, torch.device("cpu"), False)
    every, some = (list(play(data[0][0][0], data[1], jitter, [True, n, n, True])) for n in (True, False))
    assert len(some) == 2 and torch.equal(some[-1]["sources"], every[-1]["sources"])


def test_a_change_to_perception_makes_the_episodes_anew(tmp_path, monkeypatch):
    before, read = episodes.episode_folder(tmp_path, "a"), Path.read_bytes
    assert before == episodes.episode_folder(tmp_path, "a") != episodes.episode_folder(tmp_path, "b")
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b" " * (path.name == "perception.py"))
    assert episodes.episode_folder(tmp_path, "a") != before


def test_with_nothing_held_out_there_is_nothing_to_score(data, tmp_path):
    held_out = episodes.draw_episodes([], 2, 0, tmp_path, varied=False)
    assert not list(task_of(([data[0][0], held_out], data[1])).batches(True, 1, np.random.default_rng(0)))
