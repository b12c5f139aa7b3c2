"""Episodes played through the run time's memory and warp, up to where the aggregator's network takes over.

None of this depends on that network. So the loader's processes do it, and the network takes a batch in one pass.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.backends.kernels.operations import COMPILED
from fov_extrapolation_ros.geometry.sampling import resize_nearest
from fov_extrapolation_ros.geometry.views import View
from fov_extrapolation_ros.labels import UNKNOWN_LABEL
from fov_extrapolation_ros.memory.keyframes import Memory, Snapshot
from fov_extrapolation_ros.perception.scale import KNOWN_SCALE_ERROR
from fov_extrapolation_ros.rendering.propagation import DenseWarp, lenses_of, propagate
from fov_extrapolation_ros.rendering.slots import Slots, Steps
from fov_extrapolation_ros.rendering.synthesis import pyramid_input
from fov_extrapolation_ros.rendering.wide import Earlier, Strips
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.depth_pose import snapshot_of
from fov_extrapolation_ros.training.data.episodes import Episode, unpacked
from fov_extrapolation_ros.training.data.jitter import ColourJitter
from fov_extrapolation_ros.training.data.targets import Targets

Played = dict[str, Tensor]  # of one frame. Frames are joined along the first axis, which is of views, slots or frames.
_HOST = torch.device("cpu")
_WRONG_DEPTH_SHARE = 0.15  # of the frames
_OF_WARP = DenseWarp._fields[:-2]


@cache
def _steps() -> Steps:
    return Steps.on(Backend(Settings(device="cpu")))


def play(
    episode: Episode,
    targets: Targets,
    jitter: ColourJitter,
    is_shown: Sequence[bool],
    faults: np.random.Generator | None = None,
) -> Iterator[Played]:
    """Frames that are not shown still reach the memory. `faults` give the attention something to decide."""
    memory, earlier = Memory(Settings.max_keyframes, COMPILED), Earlier[Sequence[View]]()
    exposure = 1.0
    for index, (record, shown) in enumerate(zip(np.load(episode.file), is_shown, strict=False)):
        bgr = jitter.coloured_pixels(episode.wide(index, targets))
        if faults:
            exposure *= np.exp(faults.normal(0, 0.04))
            bgr = cv2.convertScaleAbs(bgr, alpha=exposure)
            if faults.random() < _WRONG_DEPTH_SHARE:
                depth = record["inverse_depth"]
                depth *= np.exp(cv2.resize(faults.normal(0, 0.12, (3, 5)), depth.shape[::-1]))
        frame = episode.frame(index, bgr)
        percept = unpacked(record, frame, _HOST)
        snapshot = memory.update(snapshot_of(0, frame, percept, memory.keyframes, episode.layout.fov_scale))
        if shown:
            played = _inputs(snapshot, earlier)
            yield played | _truth(snapshot, played["observed"], bgr, *episode.truth(index, targets))


def _inputs(snapshot: Snapshot, earlier: Earlier[Sequence[View]]) -> Played:
    strips, slots = Strips.of(snapshot), Slots.of(snapshot, Settings.max_keyframes)
    views = strips.views(snapshot.present.view)
    warped, before = propagate(slots, views, strips.grid, _steps()), earlier.at(snapshot)
    missing = 2 - len(before)
    return {name: getattr(warped, name) for name in _OF_WARP} | {
        "images": torch.stack(warped.images)[None],
        "frames": pyramid_input(torch.stack([each.maps for each in slots.frames])).half(),
        "colour": snapshot.present.picture.colour[None],
        "maps": snapshot.present.maps[None],
        "view_lenses": lenses_of(views, _HOST),
        "lenses": slots.lenses[-1].repeat(2, 1),
        "earlier_positions": torch.stack([warped.positions_in(each) for each in [*[views] * missing, *before]], 1),
        "has_earlier": (torch.arange(2) >= missing).repeat(2, 1),
        "is_kept": torch.full((2,), earlier.offer(snapshot, views)),
    }


def _truth(snapshot: Snapshot, observed: Tensor, bgr: np.ndarray, inverse_depth: Tensor, labels: Tensor) -> Played:
    strips = Strips.of(snapshot)
    inverse_depth, labels = (resize_nearest(strips.cut(each), strips.grid) for each in (inverse_depth, labels))
    return {
        "true_pixels": strips.cut(torch.from_numpy(bgr).permute(2, 0, 1)),
        # Where the scale is unknown, the truth's metres say nothing of the network.
        "true_inverse_depth": inverse_depth * ~observed * (snapshot.present.scale_error < KNOWN_SCALE_ERROR),
        "true_labels": labels.where(~observed, UNKNOWN_LABEL),
    }


def joined(frames: Sequence[Played]) -> Played:
    return {name: torch.cat([each[name] for each in frames]) for name in frames[0]}


def warp_of(played: Played) -> DenseWarp:
    rows, columns = played["true_pixels"].shape[2:]
    return DenseWarp._make([*(played[name] for name in _OF_WARP), played["images"].unbind(1), (rows, columns)])
