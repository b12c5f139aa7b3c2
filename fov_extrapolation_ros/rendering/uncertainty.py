"""From a rendering's own estimates of its errors to what is published."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.devices import uploaded
from fov_extrapolation_ros.geometry.sampling import reduced, resize, resize_nearest
from fov_extrapolation_ros.geometry.views import View
from fov_extrapolation_ros.geometry.warping import Channel
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Source
from fov_extrapolation_ros.memory.scene import MEAN_TO_SIGMA
from fov_extrapolation_ros.rendering.drift import colour_error_of_drift
from fov_extrapolation_ros.rendering.propagation import Warped
from fov_extrapolation_ros.rendering.render import Rendering

# A place that is not looked at may change. After this long, most of the trust in its memory is gone.
_STALE_S = 120.0
_STALE_COLOUR_ERROR, _STALE_DEPTH_ERROR = 0.2, 0.3
GUESS_COLOUR_ERROR = 0.14
LEVELS, _LOWEST_LEVEL, _LEVEL_STEP = 4, 0.015, 2.5
_LEAST_COLOUR_ERROR = 0.002  # 0 is kept for what is observed


@dataclass(frozen=True)
class Calibration:
    """Actual over expected errors. Each holds that of what is remembered, then that of what is imagined."""

    colour: Tensor  # (2, LEVELS)
    depth: Tensor  # (2,)


def level_of(colour_error: Tensor) -> Tensor:
    """From 0 to LEVELS - 1. Noise adds to small errors and hardly to large ones, so each level has its own ratio."""
    return ((colour_error / _LOWEST_LEVEL).log() / math.log(_LEVEL_STEP)).nan_to_num().clamp(0, LEVELS - 1)


@dataclass(frozen=True)
class Qualified:
    """A `Rendering` as it is published."""

    views: Sequence[View]
    surface: Tensor  # the inverse depth by which the picture was warped
    canvas: Tensor
    residual: Tensor
    colour_error: Tensor
    log_inverse_depth: Tensor
    depth_error: Tensor
    labels: Tensor
    source: Tensor  # of each cell's centre
    is_vouched: Tensor  # remembered, and expected to be nearer to the truth than a guess


def _without_invented(sides: Qualified, warped: Warped) -> Qualified:
    """The border that rectifying repeats is a guess, though it lies in the camera's picture."""
    if (invented := warped.invented()) is None:
        return sides
    least_error = GUESS_COLOUR_ERROR * resize_nearest(invented.float(), sides.colour_error.shape[1:])
    return replace(
        sides,
        colour_error=sides.colour_error.maximum(least_error),
        source=sides.source.masked_fill(invented, Source.IMAGINED),
        is_vouched=sides.is_vouched & ~invented,
    )


def expected_depth_error(rendering: Rendering) -> Tensor:
    """Remembered depth is as good as its keyframes', and imagined depth no better than what it is guessed from."""
    blended = rendering.blend
    carried = blended.depth_error / MEAN_TO_SIGMA
    return torch.hypot(carried, blended.mean(blended.misfit.abs())).where(
        blended.remembered, rendering.depth_error.maximum(carried)
    )


def expected_colour_error(rendering: Rendering) -> tuple[Tensor, Tensor]:
    """On the cells, and the factor by which it exceeds the rendering's own.

    A keyframe whose pose has drifted is no better outside the camera's view than in it.
    """
    blended, warped = rendering.blend, rendering.blend.warped
    colour_error = reduced(rendering.colour_error, rendering.colour_error.shape[1] // warped.surface.shape[1])
    slots, weights = warped.chosen.flatten(1), blended.weights * ~warped.observed[:, None]
    total, count = (
        torch.zeros_like(warped.mismatch).scatter_add(1, slots, each.flatten(1))
        for each in (weights * colour_error[:, None], weights)
    )
    factors = (warped.mismatch * count / total.clamp(min=1e-6)).clamp(1, 4)
    shortfall = 1 + blended.mean(factors.gather(1, slots).view_as(weights) - 1)
    shortfall = torch.hypot(shortfall, colour_error_of_drift(blended) / colour_error.clamp(min=_LEAST_COLOUR_ERROR))
    return colour_error * shortfall, shortfall


def qualified(rendering: Rendering, calibration: Calibration) -> Qualified:
    """With errors that are calibrated, grow with age and include the scale's, and no label that has no ground."""
    blended, warped, fine = rendering.blend, rendering.blend.warped, rendering.colour_error.shape[1:]
    frames, remembered = warped.memory.frames, blended.remembered
    staleness = [1 - math.exp(min(0, each.view.time_ns - warped.views[0].time_ns) / 1e9 / _STALE_S) for each in frames]
    scale_error = max(each.scale_error for each in frames) / MEAN_TO_SIGMA
    stale = blended.mean(uploaded(np.array(staleness, np.float32), remembered.device)[warped.chosen])

    kind = (~remembered).long()
    cell_error, shortfall = expected_colour_error(rendering)
    level = level_of(cell_error)
    lower = level.floor().clamp(max=LEVELS - 2)
    index, ratios = LEVELS * kind + lower.long(), calibration.colour
    factor = torch.lerp(ratios.take(index), ratios.take(index + 1), level - lower)
    is_vouched = remembered & (cell_error * factor < GUESS_COLOUR_ERROR)
    factor, fine_stale = resize(torch.stack([factor * shortfall, stale]), fine)
    colour_error = rendering.colour_error * factor
    colour_error = torch.addcmul(colour_error, fine_stale, (_STALE_COLOUR_ERROR - colour_error).relu())
    depth_error = expected_depth_error(rendering) * calibration.depth[kind]
    labels = rendering.labels.where(blended.is_labelled, UNKNOWN_LABEL)
    source = torch.where(remembered, float(Source.REMEMBERED), float(Source.IMAGINED))
    sides = Qualified(
        views=warped.views,
        surface=blended.log_inverse_depth.exp(),
        canvas=rendering.canvas,
        residual=rendering.residual,
        colour_error=colour_error.clamp(_LEAST_COLOUR_ERROR, 1),
        log_inverse_depth=blended.log_inverse_depth.where(warped.observed, rendering.log_inverse_depth),
        depth_error=(depth_error.square() + _STALE_DEPTH_ERROR**2 * stale + scale_error**2).sqrt(),
        labels=warped.present[:, Channel.LABEL].where(warped.observed, labels),
        source=source.masked_fill(warped.observed, Source.OBSERVED),
        is_vouched=is_vouched,
    )
    return _without_invented(sides, warped)
