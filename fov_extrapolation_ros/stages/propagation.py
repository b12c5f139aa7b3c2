"""Keyframes carried onto the wide working grid by their coordinates, and how far each may be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.devices import to_planes
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.sampling import box_blur, dilate, resize, sample
from fov_extrapolation_ros.stages.scene import Keyframe, Scene, Warp

_MAX_GAIN = 1.6


@dataclass(frozen=True)
class Layers:
    """A keyframe as the aggregator holds it, made once."""

    keyframe: Keyframe
    image: Tensor  # (3, H, W) at full size
    smooth: Tensor  # (5, h, w): colour, inverse depth, depth error
    discrete: Tensor  # (2, h, w): label, moving

    @classmethod
    def of(cls, keyframe: Keyframe) -> "Layers":
        scene = keyframe.scene
        image = to_planes(keyframe.bgr, scene.inverse_depth.device)
        return cls(keyframe, image, *stack_scene(image, scene))


def stack_scene(image: Tensor, scene: Scene) -> tuple[Tensor, Tensor]:
    smooth = [resize(image, scene.inverse_depth.shape), scene.inverse_depth[None], scene.depth_error[None]]
    return torch.cat(smooth), torch.stack([scene.labels.float(), scene.moving.float()])


@dataclass(frozen=True)
class Propagated:
    """N keyframes on the wide working grid. Maps are (N, H, W) unless noted."""

    positions: Tensor  # (N, 2, H, W)
    valid: Tensor
    colour: Tensor  # (N, 3, H, W), at this frame's exposure
    gain: Tensor  # (N, 3, 1, 1), which made it so
    inverse_depth: Tensor
    depth_error: Tensor
    labels: Tensor
    moving: Tensor
    stretch: Tensor  # wide pixels that one keyframe pixel covers, along its longest side
    drift_px: Tensor  # how far the depth error may have displaced the pixel


def propagate(
    layers: Sequence[Layers], warps: Sequence[Warp], narrow: Camera, now: Tensor, observed: Tensor
) -> Propagated:
    """`narrow` is the working camera; `now` (3, H, W) is this frame's colour where `observed` (W,) holds."""
    positions = torch.stack([warp.positions for warp in warps])
    valid = torch.stack([warp.valid for warp in warps])
    smooth = sample(torch.stack([each.smooth for each in layers]), positions)
    labels, moving = sample(torch.stack([each.discrete for each in layers]), positions, "nearest").unbind(1)
    colour, inverse_depth, depth_error = smooth[:, :3], smooth[:, 3], smooth[:, 4]

    poses = positions.new_tensor(np.stack([warp.wide_from_source for warp in warps]))[..., None, None]
    x = (positions[:, 0] * narrow.width - 0.5 - narrow.cx) / narrow.fx
    y = (positions[:, 1] * narrow.height - 0.5 - narrow.cy) / narrow.fy
    turned = poses[:, :3, 0] * x[:, None] + poses[:, :3, 1] * y[:, None] + poses[:, :3, 2]
    shift = poses[:, :3, 3] * inverse_depth[:, None]
    points = turned + shift
    depth_ratio = points[:, 2].clamp(min=0.02)
    parallax = (shift[:, :2] - points[:, :2] * (shift[:, 2] / depth_ratio)[:, None]) / depth_ratio[:, None]
    drift_px = torch.hypot(parallax[:, 0], parallax[:, 1]) * narrow.fx * depth_error

    gain = _exposure_gain(colour, now, valid & observed & (moving == 0))
    stretch = _stretch(x * narrow.fx, y * narrow.fy)
    return Propagated(
        positions, valid, (colour * gain).clamp(max=1), gain, inverse_depth / depth_ratio,
        depth_error / depth_ratio.clamp(0.25, 1), labels, moving, stretch, drift_px,
    )  # fmt: skip


def _exposure_gain(colour: Tensor, now: Tensor, overlap: Tensor) -> Tensor:
    """From the pixels that both frames show and neither clips."""
    colour, now = colour[..., ::4, ::4], now[..., ::4, ::4]
    usable = overlap[:, None, ::4, ::4] & (colour < 0.95) & (now < 0.95)
    # The constant pulls the gain to 1 where there is little overlap.
    before, after = ((values * usable).sum((2, 3), keepdim=True) + 5 for values in (colour, now))
    return (after / before).clamp(1 / _MAX_GAIN, _MAX_GAIN)


def _stretch(columns: Tensor, rows: Tensor) -> Tensor:
    across = F.pad(torch.hypot(columns.diff(dim=2), rows.diff(dim=2)), (0, 1), value=1.0)
    down = F.pad(torch.hypot(columns.diff(dim=1), rows.diff(dim=1)), (0, 0, 0, 1), value=1.0)
    return 1 / torch.minimum(across, down).clamp(0.02, 1)


def geometric_scores(propagated: Propagated) -> Tensor:
    """(N, H, W) log weights for blending: sharp, well-placed and near surfaces lead."""
    p = propagated
    edge = dilate((~p.valid).float())
    nearest = (p.inverse_depth * p.valid).amax(0).clamp(min=1e-6)
    hidden = (nearest / p.inverse_depth).log().clamp(0, 1)
    scores = -2.0 * (1 + p.drift_px).log() - 2.0 * p.stretch.log() - 1.5 * edge - 2.0 * hidden - 3.0 * p.moving
    return box_blur(scores, 2).masked_fill(~p.valid, -1e4)
