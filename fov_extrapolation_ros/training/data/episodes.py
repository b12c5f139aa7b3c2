"""The aggregator's training data: short drives through the real perception, worked out once and kept on disk."""

import functools
import hashlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros import backends, geometry, inputs, memory, networks, perception
from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.backends.devices import to_array, uploaded
from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.frames import Frame, RobotPose
from fov_extrapolation_ros.memory.scene import Observation, Scene
from fov_extrapolation_ros.perception.percept import Percept
from fov_extrapolation_ros.perception.perception import Perception
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.staging import new_file
from fov_extrapolation_ros.training import data
from fov_extrapolation_ros.training.data import cache
from fov_extrapolation_ros.training.data.crops import Crop, Sampler
from fov_extrapolation_ros.training.data.targets import Targets
from fov_extrapolation_ros.training.losses.common import parallax_target

LONGEST, _PAN_FRAMES = 40, 8
_PERIOD_NS = 10**8
_MIRROR = np.diag([-1.0, 1, 1, 1])
_SCENE_MAPS = ("inverse_depth", "depth_error", "labels", "moving")
_FACTS = ("typical_depth_m", "scale_error", "is_usable", "is_lost")


class Layout(NamedTuple):
    """The wide picture's size, and the columns on each side of it that the camera does not see."""

    rows: int
    columns: int
    margin: int

    @property
    def fov_scale(self) -> float:
        return self.columns / (self.columns - 2 * self.margin)


# With their shares: for pictures as wide as KITTI's, and for those of 4:3 or 16:9.
_LONG_LAYOUTS = {Layout(192, 640, 160): 0.76, Layout(192, 640, 104): 0.12, Layout(192, 640, 208): 0.12}
_SHORT_LAYOUTS = {Layout(192, 288, 72): 1.0}


@dataclass(frozen=True)
class Episode:
    samples: list[Sample]
    crops: list[Crop]
    layout: Layout
    file: Path

    def wide(self, index: int, targets: Targets) -> np.ndarray:
        return self.crops[index].image(targets.image(self.samples[index]))

    def pose(self, index: int) -> np.ndarray | None:
        pose, crop = self.samples[index].odom_from_camera, self.crops[index]
        if self.samples[0] is self.samples[-1]:
            return crop.unturned_from_turned
        return _MIRROR @ pose @ _MIRROR if pose is not None and crop.affine[0, 0] < 0 else pose

    def frame(self, index: int, wide: np.ndarray) -> Frame:
        """The middle of that wide picture, as a camera would give it."""
        margin = self.layout.margin
        pose, narrow = self.pose(index), np.ascontiguousarray(wide[:, margin:-margin])
        robot = None if pose is None else RobotPose("odom", "camera", pose, np.eye(4))
        is_timed = self.samples[-1].stamp_ns > self.samples[0].stamp_ns
        stamp_ns = self.samples[index].stamp_ns if is_timed else (1 + index) * _PERIOD_NS
        return Frame(stamp_ns, "camera", narrow, self.crops[index].camera.padded(-margin), robot)

    def truth(self, index: int, targets: Targets) -> tuple[Tensor, Tensor]:
        """The wide picture's inverse depth, which is 0 where it is unknown, and its labels."""
        sample, crop = self.samples[index], self.crops[index]
        maps = (crop.parallax(targets.measured_parallax(sample)), crop.parallax(targets.taught_parallax(sample)))
        measured, taught, labels = (torch.tensor(each)[None] for each in (*maps, crop.labels(targets.labels(sample))))
        return parallax_target(measured, taught, labels)[0, 0] / crop.camera.fx, labels[0]


def draw_episodes(clips: list[Clip], count: int, seed: int, folder: Path, varied: bool) -> list[Episode]:
    """`count` from video. Single pictures show more streets, so they teach what was never seen: alone, and as pans."""
    random = np.random.default_rng(seed)
    episodes: list[Episode] = []
    videos, anything = Sampler([clip for clip in clips if clip.is_video and len(clip.samples) > 1]), Sampler(clips)
    if not anything:
        return []
    for _ in range(count if videos else 0):
        clip, place = videos.draw(random)
        stride = int(random.choice([1, 2, 3], p=[0.58, 0.35, 0.07])) if varied else 1
        start = int(np.clip(place - stride * LONGEST // 2, 0, max(0, len(clip.samples) - stride * LONGEST)))
        samples = clip.samples[start + random.integers(stride) :: stride][:LONGEST]
        # Held-out clips are short, and one place that is drawn often would decide the calibration.
        if varied or all(samples != each.samples for each in episodes):
            episodes.append(_episode(samples, random, folder, varied))
    frames = sum(len(each.samples) for each in episodes) if varied else count * LONGEST // 2
    for _ in range(frames // 8):
        clip, place = anything.draw(random)
        episodes.append(_episode(clip.samples[place : place + 1], random, folder, varied))
    for _ in range(frames // (2 * _PAN_FRAMES)):
        clip, place = anything.draw(random)
        episodes.append(_pan(clip.samples[place], random, folder, varied))
    return [each for each in episodes if each.samples]


def _layout(whole: Camera, random: np.random.Generator, varied: bool) -> Layout:
    shares = _LONG_LAYOUTS if whole.width > 2.5 * whole.height else _SHORT_LAYOUTS
    return list(shares)[random.choice(len(shares), p=list(shares.values())) if varied else 0]


def _episode(samples: list[Sample], random: np.random.Generator, folder: Path, varied: bool) -> Episode:
    whole = cache.canonical(samples[0].camera)
    layout = _layout(whole, random, varied)
    zoom = _least_zoom(whole, layout) * (np.exp(random.uniform(0, 0.35)) if varied and random.random() < 0.6 else 1)
    crop = Crop.placed(whole, layout[:2], zoom, zoom, random.random(), random.random())
    crop = crop.mirrored() if random.random() < 0.5 else crop
    file = _file(folder, f"{[sample.key for sample in samples]}{crop.affine}{layout}")
    return Episode(samples, [crop] * len(samples), layout, file)


def _pan(sample: Sample, random: np.random.Generator, folder: Path, varied: bool) -> Episode:
    """The camera stands, or turns on the spot.

    On a straight road, what stays unseen is mostly sky. From drives alone the recurrence learns to fade to white.
    """
    whole, stands = cache.canonical(sample.camera), random.random() < 0.3
    layout = _layout(whole, random, varied)
    zoom = _least_zoom(whole, layout) * (1 if stands else random.uniform(1.15, 1.4))
    crop = Crop.placed(whole, layout[:2], zoom, zoom, 0.5, random.uniform(0.3, 0.7))
    crop = crop.mirrored() if random.random() < 0.5 else crop
    room = 0 if stands else np.arctan(whole.width / 2 / whole.fx) - np.arctan(layout.columns / 2 / crop.camera.fx)
    crops = [replace(crop, yaw_rad=yaw) for yaw in np.linspace(-room, room, _PAN_FRAMES)]
    return Episode([sample] * _PAN_FRAMES, crops, layout, _file(folder, f"pan{sample.key}{crop.affine}{layout}"))


def _least_zoom(whole: Camera, layout: Layout) -> float:
    return max(layout.rows / whole.height, layout.columns / whole.width)


def _file(folder: Path, description: str) -> Path:
    return folder / f"{hashlib.sha1(description.encode()).hexdigest()[:20]}.npy"


def episode_folder(cache_folder: Path, weights_identity: str) -> Path:
    """Named after the weights and the code that make episodes, so that a change to either makes them anew."""
    code = cache.code_key(geometry, inputs, backends, networks, memory, perception, data)
    return cache_folder / f"episodes-{weights_identity}-{code}"


def record(episodes: list[Episode], weights: Path, targets: Targets, workers: int) -> None:
    missing = [each for each in episodes if not each.file.is_file()]
    list(cache.in_parallel(partial(_record, weights, targets), missing, workers, "running perception"))


@functools.cache
def _perception(weights: Path) -> Perception:
    settings = Settings(device="cpu", weights=str(weights))
    return Perception(settings, Backend(settings))


@torch.inference_mode()
def _record(weights: Path, targets: Targets, episode: Episode) -> None:
    perceive = _perception(weights)
    perceive.reset()
    rows = [packed(perceive(episode.frame(n, episode.wide(n, targets)))) for n in range(len(episode.samples))]
    with new_file(episode.file, replace=True) as staged:
        np.save(staged, np.stack(rows))


def packed(percept: Percept) -> np.ndarray:
    """One record, with what the memory and the renderer read."""
    seen = percept.observation
    values = {name: to_array(each) for name, each in vars(seen.scene).items() if name in _SCENE_MAPS}
    values |= {name: np.asarray(getattr(percept, name)) for name in _FACTS}
    values |= {"world_from_camera": seen.world_from_camera, "since_ns": np.asarray(seen.since_ns)}
    kinds = [
        (name, np.float16 if each.dtype == np.float32 else each.dtype, each.shape) for name, each in values.items()
    ]
    return np.array(tuple(values.values()), kinds)


def unpacked(record: np.ndarray, frame: Frame, device: torch.device) -> Percept:
    maps = {name: uploaded(record[name], device) for name in _SCENE_MAPS}
    scene = Scene(**{name: each.float() if each.is_floating_point() else each for name, each in maps.items()})
    since_ns, pose = int(record["since_ns"]), np.array(record["world_from_camera"])
    seen = Observation(frame.stamp_ns, frame.frame_id, frame.time_ns, since_ns, frame.camera, scene, pose, frame.pose)
    return Percept(seen, **{name: record[name].item() for name in _FACTS})
