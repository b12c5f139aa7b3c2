"""Each cell's sources, blended by their scores, with the holes blurred shut."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.sampling import dilate, fill_holes
from fov_extrapolation_ros.geometry.warping import COLOUR, Channel
from fov_extrapolation_ros.labels import UNKNOWN_LABEL
from fov_extrapolation_ros.rendering.propagation import Warped
from fov_extrapolation_ros.rendering.slots import Steps

_NEGLIGIBLE = 0.04  # of the best source's weight. Leaving these out spares much of the painting.
_SHARPNESS = 3.0  # averaging keyframes that are slightly out of line would blur them


@dataclass(frozen=True)
class Blend:
    """Colour, depth and error are observed, else remembered, else filled in."""

    warped: Warped
    weights: Tensor  # (V, K, H, W); they sum to 1 where something is remembered, else to 0
    colour: Tensor  # (V, 3, H, W)
    log_inverse_depth: Tensor
    depth_error: Tensor  # a standard deviation, without the scale's share
    is_labelled: Tensor  # whether the labels there, or round about, are known

    @property
    def remembered(self) -> Tensor:
        return self.warped.is_source[:, 0]

    def mean(self, maps: Tensor) -> Tensor:
        return (self.weights * maps).sum(1)

    @cached_property
    def disagreement(self) -> Tensor:
        """(V, K, H, W) of each source's colour with the blend."""
        return (self.warped.colours - self.colour[:, None]).abs().mean(2)

    @cached_property
    def misfit(self) -> Tensor:
        """(V, K, H, W): each source's log inverse depth, less the surface's."""
        return (self.warped[Channel.INVERSE_DEPTH] / self.warped.surface[:, None]).clamp(1 / math.e, math.e).log()

    @cached_property
    def labels(self) -> Tensor:
        """Those of the best source."""
        return self.warped[Channel.LABEL][:, 0].where(self.remembered, UNKNOWN_LABEL)

    @cached_property
    def slot_weights(self) -> Tensor:
        """(V, N, H, W). An observed cell at the camera's edge is partly outside it, so keyframes paint that."""
        warped = self.warped
        is_own = warped.observed & ~(self.remembered & (dilate((~warped.observed).float()) > 0))
        weights = self.weights.new_zeros(warped.valid.shape)
        weights[:, -1] = is_own
        return weights.scatter_add(1, warped.chosen, self.weights * ~is_own[:, None])

    def painted(self, steps: Steps) -> Tensor:
        """The (V, 3, rows, columns) canvases, at the views' full size."""
        warped, weights = self.warped, self.slot_weights
        filling = self.colour * (1 - weights.sum(1, keepdim=True))
        return steps.paint(warped.positions, weights, warped.gains, filling, warped.shape, *warped.images)


def weights_of(scores: Tensor, is_source: Tensor) -> Tensor:
    """From (V, K, H, W) scores. The best source always keeps a weight, however many are as good."""
    scores = scores.masked_fill(~is_source, -1e4)
    weights = ((_SHARPNESS * (scores - scores.amax(1, keepdim=True))).clamp(min=-20).exp() - _NEGLIGIBLE).relu()
    return weights * is_source / weights.sum(1, keepdim=True)


def blend(warped: Warped, scores: Tensor) -> Blend:
    weights, present, observed = weights_of(scores, warped.is_source), warped.present, warped.observed[:, None]
    colour, error = (weights[:, :, None] * warped.colours).sum(1), (weights * warped[Channel.DEPTH_ERROR]).sum(1)
    is_labelled, seen_labelled = (each != UNKNOWN_LABEL for each in (warped[Channel.LABEL], present[:, Channel.LABEL]))
    recalled = torch.stack([warped.surface.log(), error, is_labelled[:, 0]], 1)
    seen = torch.stack([present[:, Channel.INVERSE_DEPTH].log(), present[:, Channel.DEPTH_ERROR], seen_labelled], 1)
    values = torch.cat([present[:, COLOUR], seen], 1).where(observed, torch.cat([colour, recalled], 1))
    values = fill_holes(values, (warped.is_source[:, :1] | observed).float())
    log_inverse_depth, depth_error, labelled = values[:, COLOUR.stop :].unbind(1)
    return Blend(warped, weights, values[:, COLOUR], log_inverse_depth, depth_error, labelled > 0.5)
