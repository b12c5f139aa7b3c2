"""Fitting the prior to the evidence: as a whole, region by region, and then pixel by pixel.

The prior's error is taken as a sum of parts, from broad to fine. The evidence settles each part in turn, as far as
it reaches, and what it leaves unsettled is the error that remains. So a plain surface follows what bounds it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.operations import Operations
from fov_extrapolation_ros.perception.evidence import Evidence, Maps

_BLOCK_ROWS = 32
# Radius in blocks, share of the prior's variance, and independent measurements that such a region can hold.
_REGIONS = ((7, 0.35, 30.0), (2, 0.3, 8.0))
_FINE_SHARE = 1 - sum(share for _, share, _ in _REGIONS)
_SURPRISE = 0.3
_WHOLE_SAMPLES = 100.0


class Estimate(NamedTuple):
    value: Tensor  # log inverse depth
    variance: Tensor


def _votes_of_pixels(prior: Tensor, variance: Tensor, value: Tensor, information: Tensor) -> Maps:
    weight = information / (1 + information * _FINE_SHARE * variance)
    return weight, weight * (value - prior), variance


def _votes_on_whole(weight: Tensor, pull: Tensor, variance: Tensor, offset: Tensor, tolerance: float) -> Maps:
    residual = pull / weight.clamp(min=1e-6)
    robust = (
        _WHOLE_SAMPLES * weight / (1 + weight * variance) / (1 + (residual - offset).square() / (tolerance * variance))
    )
    return robust, robust * residual


def _votes_on_region(
    weight: Tensor, pull: Tensor, variance: Tensor, offset: Tensor, left: Tensor, share: float
) -> Maps:
    rest = pull / weight.clamp(min=1e-6) - offset
    robust = weight / (1 + rest.square() / (9 * (left + (share + _FINE_SHARE) * variance)))
    return robust, robust * rest


def _settled(
    total: Tensor, pull: Tensor, variance: Tensor, offset: Tensor, left: Tensor, share: float, samples: float
) -> Maps:
    left = left + share * variance
    left = left / (1 + samples * total * left)
    return offset + left * samples * pull, left


def _moved(prior: Tensor, variance: Tensor, offset: Tensor, left: Tensor) -> Maps:
    return prior + offset, left + _FINE_SHARE * variance


def fit_regions(ops: Operations, prior: Estimate, scale_variance: Tensor, evidence: Evidence) -> Estimate:
    """The prior, moved by the evidence round it. `scale_variance` is that of the prior as a whole."""
    votes = ops.pointwise(_votes_of_pixels, *prior, *evidence)
    weight, pull, variance = ops.reduced(votes, len(prior.value) // _BLOCK_ROWS).unbind()
    offset = 0 * scale_variance
    for tolerance in (1e3, 4.0):
        total, shift = ops.pointwise(_votes_on_whole, weight, pull, variance, offset, tolerance).mean((1, 2)).unbind()
        left = scale_variance / (1 + total * scale_variance)
        offset = left * shift
    fit = torch.stack([offset, left])[:, None, None].expand(2, *weight.shape).contiguous()
    for radius, share, samples in _REGIONS:
        so_far = variance, *fit.unbind(), share
        votes = ops.box_blur(ops.box_blur(ops.pointwise(_votes_on_region, weight, pull, *so_far), radius), radius // 2)
        fit = ops.pointwise(_settled, *votes.unbind(), *so_far, samples)
    return Estimate(*ops.pointwise(_moved, *prior, *ops.resize(fit, prior.value.shape).unbind()).unbind())


def _fitted(regional: Tensor, variance: Tensor, own: Tensor, own_pull: Tensor, near: Tensor, near_pull: Tensor) -> Maps:
    total, pull = (0.15 * own + 0.3 * near).clamp(min=1e-6), 0.15 * own_pull + 0.3 * near_pull
    # A small thing that the prior has missed is nearer than it by more than both errors allow.
    variance = variance + _SURPRISE * (pull.relu().square() - total).relu() / total.square()
    variance = variance / (1 + total * variance)
    return regional + variance * pull, variance


def fit_pixels(ops: Operations, regional: Estimate, evidence: Evidence) -> Estimate:
    """A pixel's own evidence leads, and its neighbours' helps out."""
    terms = evidence.information, (evidence.value - regional.value).mul_(evidence.information)
    return Estimate(*ops.pointwise(_fitted, *regional, *terms, *(ops.box_blur(each, 2) for each in terms)).unbind())
