"""The wide view by geometry alone: keyframes blended by their scores, and holes blurred shut."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.sampling import box_blur, fill_holes, normalised, pixel_grid, resize, sample
from fov_extrapolation_ros.labels import UNKNOWN_LABEL
from fov_extrapolation_ros.stages.propagation import Propagated, geometric_scores
from fov_extrapolation_ros.stages.scene import working

_IMAGINED_DEPTH_ERROR = 0.6
_NEGLIGIBLE_WEIGHT = 0.03


@dataclass(frozen=True)
class Present:
    """This frame on the wide working grid. Its border repeats over the sides."""

    observed: Tensor  # (W,) bool
    colour: Tensor
    inverse_depth: Tensor
    depth_error: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Blend:
    """The wide view on the working grid, and the recipe for its colour at any size."""

    positions: Tensor  # (N, 2, H, W) in the keyframes
    weights: Tensor  # (N, H, W)
    gain: Tensor  # (N, 3, 1, 1)
    rest: Tensor  # (3, H, W), added to the weighted keyframes
    remembered: Tensor
    uncertainty: Tensor
    inverse_depth: Tensor
    depth_error: Tensor
    labels: Tensor


def place_in_wide(smooth: Tensor, discrete: Tensor, narrow: Camera, wide: Camera) -> Present:
    shape = working(wide).shape
    positions = normalised(pixel_grid(shape, smooth.device), shape)
    positions[0] = (positions[0] - 0.5) * wide.width / narrow.width + 0.5
    values = sample(smooth[None], positions[None])[0]
    labels = sample(discrete[None, :1], positions[None], "nearest")[0, 0]
    return Present((positions[0, 0] - 0.5).abs() <= 0.5, values[:3], values[3], values[4], labels)


def blend(now: Present, past: Propagated | None) -> Blend:
    shape = now.inverse_depth.shape
    values = torch.cat([now.colour, now.inverse_depth.log()[None], now.depth_error[None]])
    if past is None:
        positions, weights, gain = (values.new_zeros(size) for size in ((0, 2, *shape), (0, *shape), (0, 3, 1, 1)))
        remembered = torch.zeros_like(now.labels, dtype=torch.bool)
        recalled, labels, doubt = values, now.labels, torch.zeros_like(now.labels)
    else:
        positions, gain, remembered = past.positions, past.gain, past.valid.any(0)
        weights = geometric_scores(past).softmax(0) * remembered
        layers = torch.cat([past.colour, past.inverse_depth.log()[:, None], past.depth_error[:, None]], 1)
        recalled = (weights[:, None] * layers).sum(0)
        labels = past.labels.gather(0, weights.max(0, keepdim=True).indices)[0]
        doubt = _recall_error(past, weights, recalled[:3])

    known = (remembered | now.observed).float()
    filled = fill_holes(values.where(now.observed, recalled)[None], known[None, None])[0]
    colour = filled[:3]
    rest = colour * ~remembered
    # The farther from anything seen, the less the blur has to go on.
    isolation = 1 - (box_blur(known, 4) + box_blur(known, 16)) / 2
    spread = fill_holes(_contrast(colour, 8)[None, None], known[None, None])[0, 0]
    uncertainty = doubt.where(remembered, 0.04 + 0.6 * spread + 0.1 * isolation)
    return Blend(
        positions, weights, gain, rest, remembered, box_blur(uncertainty, 1).clamp(0.005, 1),
        filled[3].exp(), filled[4].where(known > 0, _IMAGINED_DEPTH_ERROR),
        labels.where(remembered, UNKNOWN_LABEL).byte(),
    )  # fmt: skip


def _contrast(colour: Tensor, radius: int) -> Tensor:
    return box_blur((colour - box_blur(colour, radius)).abs().mean(0), radius)


def _recall_error(past: Propagated, weights: Tensor, colour: Tensor) -> Tensor:
    """A displaced pixel is wrong by about the contrast round it; sources that disagree are wrong too."""
    drift = (weights * past.drift_px.clamp(max=30)).sum(0)
    disagreement = (weights * (past.colour - colour).abs().mean(1)).sum(0)
    displaced = drift / (drift + 4)
    return 0.015 + 0.6 * _contrast(colour, 2) + displaced * (0.06 + 0.8 * _contrast(colour, 8)) + 0.5 * disagreement


def paint_sides(recipe: Blend, images: Sequence[Tensor], shape: tuple[int, int], margin: int) -> list[Tensor]:
    """The left and right `margin` columns at full size, sampled from the full-size keyframes."""
    height, width = shape
    columns = recipe.rest.shape[-1]
    painted = resize(recipe.rest, shape)
    weights = recipe.weights * (recipe.weights > _NEGLIGIBLE_WEIGHT)
    weights = weights * recipe.weights.sum(0) / weights.sum(0).clamp(min=1e-6)
    everywhere = normalised(pixel_grid(shape, painted.device), shape)
    used = (weights.amax(1) > 0).cpu()
    for start, end in ((0, margin), (width - margin, width)):
        offset = start * columns // width
        for n, image in enumerate(images):
            # A keyframe serves a band of columns; sampling only there saves most of the work.
            band = used[n, offset : -(-end * columns // width)].nonzero() + offset
            if len(band):
                first = max(start, (int(band[0]) - 1) * width // columns)
                last = min(end, (int(band[-1]) + 2) * width // columns + 1)
                small = torch.cat([recipe.positions[n], weights[n, None]])
                large = sample(small[None], everywhere[None, :, :, first:last])
                colour = (sample(image[None], large[:, :2])[0] * recipe.gain[n]).clamp(max=1)
                painted[:, :, first:last] += colour * large[0, 2]
    return [painted[:, :height, :margin], painted[:, :height, width - margin :]]
