"""The stages without ROS: the tuned path beside eager PyTorch, and a long soak."""

import os
import resource
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from fov_extrapolation_ros.backends.devices import choose_device, share_cores
from fov_extrapolation_ros.benchmarks.frames import hardware, resident_mb, street, to_and_fro
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.messages.outputs import DEFAULT_TOPICS, OUTPUTS, OutputMaker
from fov_extrapolation_ros.pipeline import THREADS, Pipeline
from fov_extrapolation_ros.recordings.bag_writer import BagBuilder
from fov_extrapolation_ros.settings import Settings

Table = dict[str, dict[str, object]]


class _Timed:
    """Results are computed when they are read, so a stage's time includes making `run`'s default messages."""

    def __init__(self, settings: Settings) -> None:
        share_cores(len(THREADS))  # as `run` does
        self._pipeline, self._maker = Pipeline(settings), OutputMaker(BagBuilder(), settings.world_frame)
        self.milliseconds: dict[str, list[float]] = defaultdict(list)

    def _read(self, stage: str, result: Any) -> float:
        for topic in DEFAULT_TOPICS:
            if OUTPUTS[topic].stage == stage:
                self._maker(topic, result)
        return 1e3 * time.perf_counter()

    def __call__(self, frame: Frame) -> None:
        first = last = 1e3 * time.perf_counter()
        for stage, ended in self._pipeline.apply(self._read, frame).items():
            self.milliseconds[stage].append(ended - last)
            last = ended
        self.milliseconds["whole frame"].append(last - first)

    def overlapped(self, frames: Iterable[Frame]) -> list[float]:
        """The milliseconds from one frame to the next, with the stages side by side as in `run`."""
        return list(np.diff([max(ends.values()) for ends in self._pipeline.map(self._read, frames)]))


def compare_backends(settings: Settings, frames: int, rows: int) -> Table:
    """The two take turns on each frame, so that both meet the same load on the machine."""
    runs = {backend: _Timed(replace(settings, backend=backend)) for backend in ("auto", "eager")}
    prepare, warm_up, device = Preparation(settings), settings.max_keyframes + 3, choose_device(settings.device)
    pictures = street(rows)

    def drive() -> Iterator[Frame]:
        return map(prepare, islice(to_and_fro(pictures), warm_up + frames))

    for frame in tqdm(drive(), total=warm_up + frames, disable=None):
        for run in runs.values():
            run(frame)
    table: Table = defaultdict(dict)
    for backend, run in runs.items():
        for stage, times in run.milliseconds.items():
            median, worst = np.percentile(times[warm_up:], [50, 99]).round(1)
            # The sides are not rendered anew for every frame, so only the mean gives the frame rate.
            mean = round(float(np.mean(times[warm_up:])), 1)
            table[stage] |= {f"{backend}_mean_ms": mean, f"{backend}_median_ms": median, f"{backend}_p99_ms": worst}
    memory: dict[str, object] = {"peak_host_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}
    if device.type == "cuda":
        memory["peak_gpu_mb"] = torch.cuda.max_memory_allocated(device) // 2**20
    runs.clear()
    periods = _Timed(settings).overlapped(drive())[warm_up - 1 :]
    table["stages overlapped"] = {"auto_mean_ms": round(float(np.mean(periods)), 1)}
    return dict(table) | {"memory of both": memory, "hardware": hardware(device)}


def soak(settings: Settings, frames: int, rows: int) -> Table:
    """Memory and time for each tenth of a long drive."""
    run, prepare, drive = _Timed(settings), Preparation(settings), to_and_fro(street(rows))
    table: Table = {}
    for tenth in tqdm(range(1, 11), disable=None):
        for raw in islice(drive, max(1, frames // 10)):
            run(prepare(raw))
        mean, median = (round(float(f(run.milliseconds["whole frame"])), 1) for f in (np.mean, np.median))
        table[f"frame {tenth * max(1, frames // 10)}"] = {
            "resident_mb": resident_mb(os.getpid()),
            "mean_ms": mean,
            "median_ms": median,
        }
        run.milliseconds.clear()
    return table | {"hardware": hardware(choose_device(settings.device))}
