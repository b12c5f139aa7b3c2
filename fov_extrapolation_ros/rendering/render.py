"""Any view, from the memory: warp, blend, paint, and complete what was never seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.sampling import box_blur, fill_holes
from fov_extrapolation_ros.geometry.views import View
from fov_extrapolation_ros.geometry.warping import Channel
from fov_extrapolation_ros.rendering.blending import Blend, blend
from fov_extrapolation_ros.rendering.propagation import Warped, propagate
from fov_extrapolation_ros.rendering.slots import Slots, Steps

_IMAGINED_DEPTH_ERROR = 0.6


@dataclass(frozen=True)
class Rendering:
    """V views. The canvas is at full size; the other maps are (V, H, W) on the cells, or twice as fine."""

    blend: Blend
    canvas: Tensor  # (V, 3, rows, columns)
    residual: Tensor  # (V, 4, H, W): colour to add to the canvas, and the share of it that stays
    colour_error: Tensor  # expected, absolute
    log_inverse_depth: Tensor
    depth_error: Tensor  # expected and relative, of what is imagined
    labels: Tensor


def no_residual(colour: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(colour), torch.ones_like(colour[:, :1])], 1)


Completion = Callable[[Warped, Steps], Rendering]


def complete_by_geometry(warped: Warped, steps: Steps) -> Rendering:
    blended = blend(warped, warped[Channel.SCORE])
    colour, known = blended.colour, (blended.remembered | warped.observed).float()
    near, broad = (box_blur((colour - box_blur(colour, radius)).abs().mean(1), radius) for radius in (1, 4))
    # A displaced pixel is wrong by about the contrast round it, and keyframes that disagree are wrong too.
    drift = blended.mean(warped[Channel.DRIFT].clamp(max=30))
    recalled = 0.008 + 0.8 * near + drift / (drift + 4) * (0.06 + broad) + blended.mean(blended.disagreement)
    # The farther from anything seen, the less the blur has to go on.
    isolation = 1 - (box_blur(known, 2) + box_blur(known, 8)) / 2
    imagined = 0.04 + fill_holes(broad[:, None], known[:, None])[:, 0] + 0.14 * isolation
    return Rendering(
        blend=blended,
        canvas=blended.painted(steps),
        residual=no_residual(colour),
        colour_error=recalled.where(blended.remembered, imagined),
        log_inverse_depth=blended.log_inverse_depth,
        depth_error=_IMAGINED_DEPTH_ERROR * (1 - known),
        labels=warped.present[:, Channel.LABEL].where(warped.observed, blended.labels),
    )


def render(
    memory: Slots,
    views: Sequence[View],
    grid: tuple[int, int],
    steps: Steps,
    complete: Completion = complete_by_geometry,
) -> Rendering:
    """Views of one size, kind and time, with their sources weighed on a `grid` of cells."""
    return complete(propagate(memory, views, grid, steps), steps)
