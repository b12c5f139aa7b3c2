"""What the benchmarks count, on a clock that only the test moves."""

import json
from itertools import count
from types import SimpleNamespace

import pytest
from support import command

from fov_extrapolation_ros.benchmarks import stages
from fov_extrapolation_ros.messages.outputs import DEFAULT_TOPICS, OUTPUTS, OutputMaker
from fov_extrapolation_ros.settings import PIPELINE_NODES

TOPICS = {stage: sum(OUTPUTS[topic].stage == stage for topic in DEFAULT_TOPICS) for stage in PIPELINE_NODES}


@pytest.fixture
def bench(monkeypatch, tmp_path):
    """A message takes 1 ms to make, but 100 ms in the first frame and 11 ms for every second wide image."""
    clock, make, frames = SimpleNamespace(ms=0), OutputMaker.__call__, {}

    def timed(maker, topic, result):
        number = next(frames.setdefault((maker, topic), count()))
        clock.ms += 100 if number == 0 else 11 if topic == "wide/image" and number % 2 else 1
        return make(maker, topic, result)

    def run(*words):
        config = tmp_path / "config.yaml"
        config.write_text("/**:\n  ros__parameters:\n    max_keyframes: 3\n    networks: false\n")
        assert not command("bench", *words, "--rows", 64, "--config", config, "--json", tmp_path / "bench.json")
        return json.loads((tmp_path / "bench.json").read_text())

    monkeypatch.setattr(OutputMaker, "__call__", timed)
    monkeypatch.setattr(stages, "time", SimpleNamespace(perf_counter=lambda: clock.ms / 1e3))
    return run


def test_each_stage_is_charged_for_its_own_topics_after_the_warm_up(bench):
    table = bench("--frames", 10)
    for backend in ("auto", "eager"):
        for stage, topics in (TOPICS | {"whole frame": len(DEFAULT_TOPICS)}).items():
            dearer = 10 * (stage in ("aggregator", "whole frame"))
            assert table[stage][f"{backend}_mean_ms"] == topics + dearer / 2
            assert table[stage][f"{backend}_p99_ms"] == topics + dearer
    assert 0 < table["stages overlapped"]["auto_mean_ms"] < 2 * len(DEFAULT_TOPICS)


def test_the_soak_reports_each_tenth_by_itself(bench):
    table = bench("soak", "--frames", 20)
    assert table["frame 2"]["mean_ms"] > 500
    for frame in range(4, 21, 2):
        row = table[f"frame {frame}"]
        assert row["mean_ms"] == row["median_ms"] == len(DEFAULT_TOPICS) + 5 and 100 < row["resident_mb"] < 50_000
