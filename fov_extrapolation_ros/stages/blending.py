"""The sides by geometry alone: keyframes blended by their scores, and holes blurred shut. Maps are (B, H, S)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.sampling import box_blur, fill_holes, sample
from fov_extrapolation_ros.labels import UNKNOWN_LABEL
from fov_extrapolation_ros.stages.propagation import Past, Present

_IMAGINED_DEPTH_ERROR = 0.6
_NEGLIGIBLE_WEIGHT = 0.04
_SHARPNESS = 3.0  # averaging keyframes that are slightly out of line would blur them


@dataclass(frozen=True)
class Sides:
    """The result on the strips, and the recipe for its colour at any size."""

    weights: Tensor  # (B, N, H, S) of the keyframes
    rest: Tensor  # (B, 3, H, S), added to the weighted keyframes
    remembered: Tensor
    uncertainty: Tensor
    log_inverse_depth: Tensor
    depth_error: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Blend:
    weights: Tensor  # (B, N, H, S); they sum to 1 where something is remembered, else to 0
    remembered: Tensor
    values: Tensor  # (B, 5, H, S) as Present's: observed, else remembered, else filled in
    disagreement: Tensor  # (B, N, H, S) of each keyframe's colour with those

    def mean(self, maps: Tensor) -> Tensor:
        return (self.weights * maps).sum(1)


def weights_of(scores: Tensor, valid: Tensor) -> Tensor:
    return (_SHARPNESS * scores).masked_fill(~valid, -1e4).softmax(1) * valid


def blend(now: Present, past: Past, scores: Tensor) -> Blend:
    weights, remembered = weights_of(scores, past.valid), past.valid.any(1)
    recalled = (weights[:, :, None] * past.values).sum(1)
    recalled = torch.cat([recalled[:, :3], past.surface[:, None], recalled[:, 4:]], 1)
    values = now.values.where(now.observed[:, None], recalled)
    values = fill_holes(values, (remembered | now.observed)[:, None].float())
    return Blend(weights, remembered, values, (past.values[:, :, :3] - values[:, None, :3]).abs().mean(2))


def recalled_labels(past: Past, blended: Blend) -> Tensor:
    labels = past.labels.gather(1, blended.weights.max(1, keepdim=True).indices)[:, 0]
    return labels.where(blended.remembered, UNKNOWN_LABEL)


def geometric_sides(now: Present, past: Past, blended: Blend) -> Sides:
    colour, remembered = blended.values[:, :3], blended.remembered
    known = (remembered | now.observed).float()
    near, broad = (box_blur((colour - box_blur(colour, radius)).abs().mean(1), radius) for radius in (2, 8))
    # A displaced pixel is wrong by about the contrast round it, and keyframes that disagree are wrong too.
    drift = blended.mean(past.drift_px.clamp(max=30))
    recalled = 0.008 + 0.8 * near + drift / (drift + 4) * (0.06 + broad) + blended.mean(blended.disagreement)
    # The farther from anything seen, the less the blur has to go on.
    isolation = 1 - (box_blur(known, 4) + box_blur(known, 16)) / 2
    imagined = 0.04 + fill_holes(broad[:, None], known[:, None])[:, 0] + 0.14 * isolation
    return Sides(
        blended.weights,
        colour * ~remembered[:, None],
        remembered,
        box_blur(recalled.where(remembered, imagined), 1),
        blended.values[:, 3],
        blended.values[:, 4].where(known > 0, _IMAGINED_DEPTH_ERROR),
        recalled_labels(past, blended),
    )


def paint(sides: Sides, past: Past, grid: Tensor) -> Tensor:
    """(B, 3, H, W) colour at the (2, H, W) positions in the strips, sampled from the full-size keyframes."""
    grid = grid.expand(len(sides.rest), -1, -1, -1)
    painted = sample(sides.rest, grid, "bicubic")
    for n, layers in enumerate(past.layers):
        painted = painted + _contribution(
            layers.image, past.positions[:, n], sides.weights[:, n], past.gain[:, n], grid
        )
    return painted


def paint_sparsely(sides: Sides, past: Past, grid: Tensor) -> Tensor:
    """The same, several times faster: a keyframe is sampled only in the band of columns that it serves."""
    total = sides.weights.sum(1, keepdim=True)
    weights = sides.weights * (sides.weights.abs() >= _NEGLIGIBLE_WEIGHT * total.abs())
    weights = weights * (total / weights.sum(1, keepdim=True)).nan_to_num(0, 0, 0)
    painted = sample(sides.rest, grid.expand(len(total), -1, -1, -1), "bicubic")
    columns = (grid[0, 0] * weights.shape[-1] - 0.5).cpu()
    for strip, used in enumerate((weights != 0).any(2).cpu()):
        for n, layers in enumerate(past.layers):
            if len(served := used[n].nonzero()):
                band = slice(*torch.searchsorted(columns, torch.cat([served[0] - 1.0, served[-1] + 1.0])).tolist())
                one = slice(strip, strip + 1)
                painted[one, ..., band] += _contribution(
                    layers.image[one], past.positions[one, n], weights[one, n], past.gain[one, n], grid[None, ..., band]
                )
    return painted


def _contribution(image: Tensor, positions: Tensor, weight: Tensor, gain: Tensor, grid: Tensor) -> Tensor:
    large = sample(torch.cat([positions, weight[:, None]], 1), grid)
    return (sample(image, large[:, :2].detach()) * gain).clamp(max=1) * large[:, 2:]
