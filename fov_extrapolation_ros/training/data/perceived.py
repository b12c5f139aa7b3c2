"""Supervision from video: the depth that the run-time perception triangulates, and the poses that it finds."""

import hashlib
import json
import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from fov_extrapolation_ros import geometry, perception
from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.geometry.poses import angle_rad, distance_m, invert
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.labels import Support
from fov_extrapolation_ros.networks.pose import PoseNetwork
from fov_extrapolation_ros.networks.scene import SceneNetwork
from fov_extrapolation_ros.networks.weights import file_of, identity, load_network
from fov_extrapolation_ros.perception.perception import Perception
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.staging import new_file
from fov_extrapolation_ros.training.data import cache

_WANTED_BASELINE = 0.04  # as a share of the scene's depth
_WIDEST_TURN_RAD, _LONGEST_NS = math.radians(10), 3 * 10**9
_KNOWN_SCALE_ERROR, _LEAST_MEASURED = 0.2, 0.02


@dataclass(frozen=True)
class Viewpoint:
    world_from_camera: np.ndarray
    since_ns: int  # poses are comparable while this stays the same
    typical_depth_m: float
    is_metric: bool


Viewpoints = dict[Path, Viewpoint]  # by image, for the frames whose pose was found


def perceive(clips: list[Clip], weights: Path, folder: Path, workers: int) -> tuple[list[Clip], Viewpoints]:
    """The clips, in which frames with no other source of depth have gained the triangulated one."""
    folder /= f"perceived-{identity(load_network(SceneNetwork, weights))}-{cache.code_key(perception, geometry)}"
    missing = [clip for clip in clips if clip.is_video and not _index(folder, clip).is_file()]
    list(cache.in_parallel(partial(_perceive, weights, folder), missing, workers, "triangulating"))

    def with_depth(sample: Sample) -> Sample:
        path = folder / f"{sample.key}.npy"
        return replace(sample, depth=path) if not (sample.depth or sample.partner) and path.is_file() else sample

    viewpoints = {
        sample.image: Viewpoint(np.array(row[0]), *row[1:])
        for clip in clips
        if clip.is_video
        for sample, row in zip(clip.samples, json.loads(_index(folder, clip).read_bytes()), strict=True)
        if row
    }
    return [Clip([with_depth(sample) for sample in clip.samples], clip.is_video) for clip in clips], viewpoints


def _index(folder: Path, clip: Clip) -> Path:
    return folder / f"{hashlib.sha1(''.join(sample.key for sample in clip.samples).encode()).hexdigest()[:20]}.json"


def _perceive(weights: Path, folder: Path, clip: Clip) -> None:
    # A run from scratch has no pose network yet, and geometry alone finds its first targets.
    settings = Settings(device="cpu", weights=str(weights), networks=file_of(weights, PoseNetwork.name).is_file())
    prepare, perceiver, rows = Preparation(settings), Perception(settings, Backend(settings)), []
    for sample in clip.samples:
        percept = perceiver(prepare(sample.frame()))
        seen, is_sound = percept.observation, not (percept.is_lost or percept.fault)
        is_metric = percept.scale_source != "nothing" and percept.scale_error < _KNOWN_SCALE_ERROR
        row = [seen.world_from_camera.tolist(), seen.since_ns, float(percept.typical_depth_m), bool(is_metric)]
        rows.append(row if is_sound else [])
        if is_sound and (is_measured := np.asarray(percept.evidence == Support.MEASURED)).mean() > _LEAST_MEASURED:
            depth_m = is_measured / to_array(seen.scene.inverse_depth)
            cache.write_array(folder / f"{sample.key}.npy", depth_m.astype(np.float16))
    with new_file(_index(folder, clip), replace=True) as staged:
        staged.write_text(json.dumps(rows))


def neighbour(
    clip: Clip, place: int, direction: int, viewpoints: Viewpoints, reach: float = 1.0
) -> tuple[Sample, np.ndarray] | None:
    """The nearest frame in that direction that shows enough parallax, and `its_camera_from_this_one`.

    A slow robot's next frame shows none. If the view turns away or time runs out first, it is the farthest one.
    `reach` multiplies the parallax that is wanted.
    """
    sample, found = clip.samples[place], None
    own = viewpoints.get(sample.image)
    for index in range(place + direction, len(clip.samples) if direction > 0 else -1, direction):
        other = clip.samples[index]
        theirs = viewpoints.get(other.image)
        if not own or not theirs or theirs.since_ns != own.since_ns:
            break
        motion = invert(theirs.world_from_camera) @ own.world_from_camera
        if found and (angle_rad(motion) > _WIDEST_TURN_RAD or abs(other.stamp_ns - sample.stamp_ns) > _LONGEST_NS):
            break
        found = other, motion
        if distance_m(motion) >= reach * _WANTED_BASELINE * own.typical_depth_m:
            break
    return found
