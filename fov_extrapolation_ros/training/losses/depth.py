"""The loss of a network that gives parallax with its errors of shape and of scale."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.networks.scene import unfamiliarity
from fov_extrapolation_ros.training.losses import common as losses

_FAMILIAR, _UNFAMILIAR = 0.02, 0.98  # the head's targets, which are scale errors of 0.07 and 0.98
_THIN_PX = 7
_UNSCALED_SHARE = 0.15  # of the depth loss, that still asks for metres where they cannot be told


class DepthTruth(NamedTuple):
    parallax: Tensor  # (N, 1, H, W); 0 where unknown
    is_solid: Tensor  # known, and not sky
    is_measured: Tensor
    is_metric: Tensor  # (N,)
    unfamiliar: Tensor  # (N,), from `unfamiliar_target`


def unfamiliar_target(is_familiar: bool | None) -> np.ndarray:
    return np.array(np.nan if is_familiar is None else _FAMILIAR if is_familiar else _UNFAMILIAR, np.float32)


def depth_terms(
    log_parallax: Tensor, expected: Tensor, scale_error: Tensor, truth: DepthTruth, trusts_teacher: bool = True
) -> tuple[dict[str, Tensor], Tensor]:
    """Also returns the log parallax, scaled to its target where that has no metres.

    Unless it `trusts_teacher`, the error of shape is learned from measurements alone.
    """
    target, solid, is_metric = truth.parallax, truth.is_solid, truth.is_metric[:, None, None, None]
    error, measured = log_parallax - target.clamp(min=0.1).log(), solid & truth.is_measured
    offset = losses.median_of(error.detach(), solid)
    shape_error = (error - offset).detach().abs()
    # Where metres cannot be told, the target is scaled to the prediction, so that only its shape counts.
    aligned = target.where(is_metric | ~solid, target * offset.exp())
    wanted, found = truth.unfamiliar, unfamiliarity(scale_error[:, 0, 0, 0])
    verdicts = F.binary_cross_entropy_with_logits(torch.logit(found, 1e-6), wanted.nan_to_num(), reduction="none")
    relative = ((-error).exp() - 1).abs().clamp(max=1)
    terms = {
        "parallax": 2 * losses.parallax_loss(log_parallax, aligned),
        "thin": 0.3 * losses.masked_mean((log_parallax - aligned.clamp(min=0.1).log()).abs(), solid & _is_thin(target)),
        "metres": 2 * _UNSCALED_SHARE * losses.masked_mean(error.abs() * ~is_metric, solid),
        "error": 0.05 * losses.expected_error_loss(expected, shape_error, solid if trusts_teacher else measured),
        "scale": 0.2 * losses.masked_mean(verdicts, wanted.isfinite()),
        "scale_score": losses.masked_mean((found > 0.5) == (wanted > 0.5), wanted.isfinite()),
        "depth_score": losses.masked_mean(relative.detach(), measured & is_metric & (target > 8)),
        "metric_scale_score": losses.masked_mean(offset.abs().expand_as(error), solid & is_metric),
    }
    # A student is nearer to its teacher than to the truth, so only measurements calibrate it.
    for name, where in (("metric", measured & is_metric), ("unscaled", measured & ~is_metric)):
        terms[f"{name}_shape_score"] = losses.masked_mean(shape_error, where)
        terms[f"{name}_stated_score"] = losses.masked_mean(expected, where)
    return terms, log_parallax - offset * ~is_metric


def _is_thin(parallax: Tensor) -> Tensor:
    """Posts, trunks and legs: nearer than what lies on both sides. They have too few pixels to count otherwise."""

    def widest(values: Tensor) -> Tensor:
        return F.max_pool2d(values, (1, _THIN_PX), 1, (0, _THIN_PX // 2))

    behind = widest(-widest(-parallax.where(parallax > 0, torch.inf)))
    return parallax > 1.25 * behind + 2


def calibrate_errors(log_error_gains: Tensor, held_out: dict[str, float]) -> None:
    """The error that a network learns is that on its own training pictures, which is too small."""
    for index, name in enumerate(("metric", "unscaled")):
        actual, stated = (held_out.get(f"{name}_{part}_score") for part in ("shape", "stated"))
        if actual and stated:
            log_error_gains[index] += np.log(actual / stated)
