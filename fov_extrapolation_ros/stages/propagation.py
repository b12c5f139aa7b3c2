"""Frames carried onto the strips by their coordinates, and how far each may be trusted.

Maps are (B, N, H, S) for B strips and N keyframes, with channels before H where there are any.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.geometry.sampling import box_blur, dilate, resize, sample
from fov_extrapolation_ros.stages.scene import Scene

_MAX_GAIN = 1.6


@dataclass(frozen=True)
class Layers:
    """One narrow frame as the aggregator holds it, once for each strip."""

    image: Tensor  # (B, 3, H, W) at full size
    smooth: Tensor  # (B, 5, h, w): colour, inverse depth, depth error
    discrete: Tensor  # (B, 2, h, w): label, moving
    features: tuple[Tensor, ...] = ()

    @classmethod
    def of(cls, image: Tensor, scene: Scene) -> "Layers":
        depth = torch.stack([scene.inverse_depth, scene.depth_error], -3)
        smooth = torch.cat([resize(image, depth.shape[-2:]), depth], -3)
        return cls(image, smooth, torch.stack([scene.labels.float(), scene.moving.float()], -3))


@dataclass(frozen=True)
class Present:
    """This frame on the strips, (B, H, S). Its border repeats over the sides."""

    layers: Layers
    positions: Tensor  # (B, 2, H, S) in it
    observed: Tensor
    values: Tensor  # (B, 5, H, S): colour, log inverse depth, depth error
    labels: Tensor

    @classmethod
    def of(cls, layers: Layers, positions: Tensor) -> "Present":
        values = sample(layers.smooth, positions)
        values = torch.cat([values[:, :3], values[:, 3:4].log(), values[:, 4:]], 1)
        labels = sample(layers.discrete[:, :1], positions, "nearest")[:, 0]
        return cls(layers, positions, (positions[:, 0] - 0.5).abs() <= 0.5, values, labels)


@dataclass(frozen=True)
class Past:
    layers: Sequence[Layers]
    surface: Tensor  # (B, H, S) log inverse depth, by which the positions were found
    positions: Tensor
    valid: Tensor
    values: Tensor  # as Present's, in this frame's camera and at its exposure
    gain: Tensor  # (B, N, 3, 1, 1), which made the exposure so
    labels: Tensor
    moving: Tensor
    stretch: Tensor  # strip pixels that one keyframe pixel covers, along its longest side
    drift_px: Tensor  # how far the depth error may have displaced the pixel
    age: Tensor  # the camera's travel since, over the pixel's depth


def read(maps: Sequence[Tensor], positions: Tensor, mode: str = "bilinear") -> Tensor:
    """N maps of (B, C, h, w) at their (B, N, 2, H, S) positions."""
    return torch.stack([sample(each, positions[:, n], mode) for n, each in enumerate(maps)], 1)


def propagate(
    layers: Sequence[Layers],
    surface: Tensor,
    positions: Tensor,
    valid: Tensor,
    poses: Tensor,
    intrinsics: Tensor,
    now: Present,
) -> Past:
    """`poses` (B, N, 4, 4) are `wide_from_source`; `intrinsics` (B, 4) the narrow working camera's fx, fy, cx, cy."""
    smooth = read([each.smooth for each in layers], positions)
    labels, moving = read([each.discrete for each in layers], positions, "nearest").unbind(2)
    colour, inverse_depth, depth_error = smooth[:, :, :3], smooth[:, :, 3], smooth[:, :, 4]

    fx, fy, cx, cy = intrinsics.T[..., None, None, None]
    rows, columns = now.layers.smooth.shape[-2:]
    x, y = (positions[:, :, 0] * columns - (0.5 + cx)) / fx, (positions[:, :, 1] * rows - (0.5 + cy)) / fy
    pose = poses[..., :3, :].movedim((2, 3), (0, 1))[..., None, None]
    across, down, ahead = (row[0] * x + row[1] * y + row[2] + row[3] * inverse_depth for row in pose)
    ratio = 1 / ahead.clamp(min=0.05)  # of the depth then to the depth now
    inverse_depth, (right_m, down_m, ahead_m) = inverse_depth * ratio, pose[:, 3]
    nearness = surface.exp()[:, None]
    parallax = _length(right_m - across * ratio * ahead_m, down_m - down * ratio * ahead_m) * nearness

    gain = _exposure_gain(colour, now, valid & (moving == 0))
    depth = torch.stack([inverse_depth.log(), depth_error * ratio.clamp(1, 4)], 2)
    values = torch.cat([(colour * gain).clamp(max=1), depth], 2)
    age = pose[:, 3].square().sum(0).sqrt() * nearness
    stretch = _stretch(x * fx, y * fy)
    return Past(
        layers, surface, positions, valid, values, gain, labels, moving, stretch, parallax * fx * depth_error, age
    )


def _length(a: Tensor, b: Tensor) -> Tensor:
    return (a * a + b * b).sqrt()  # several times faster than torch.hypot


def _exposure_gain(colour: Tensor, now: Present, usable: Tensor) -> Tensor:
    """From the pixels that both frames show and neither clips."""
    before, after = colour[..., ::2, ::2], now.values[:, None, :3, ::2, ::2]
    usable = (usable & now.observed[:, None])[:, :, None, ::2, ::2] & (torch.maximum(before, after) < 0.95)
    # The constant pulls the gain to 1 where there is little overlap.
    before, after = ((values * usable).sum((3, 4), keepdim=True) + 20 for values in (before, after))
    return (after / before).clamp(1 / _MAX_GAIN, _MAX_GAIN)


def _stretch(columns: Tensor, rows: Tensor) -> Tensor:
    across = F.pad(_length(columns.diff(dim=-1), rows.diff(dim=-1)), (0, 1), value=1.0)
    down = F.pad(_length(columns.diff(dim=-2), rows.diff(dim=-2)), (0, 0, 0, 1), value=1.0)
    return 1 / torch.minimum(across, down).clamp(0.02, 1)


def geometric_scores(past: Past) -> Tensor:
    """Log weights for blending: sharp, well-placed and unmoving views of the surface lead."""
    misfit = (past.values[:, :, 3] - past.surface[:, None]).abs().clamp(max=1)
    blurriness = ((1 + past.drift_px) * past.stretch).log()
    return box_blur(-2 * (blurriness + misfit) - 1.5 * dilate((~past.valid).float()) - 3 * past.moving, 2)
