"""Dense triangulation: depths round a prior are tried against earlier views."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.projection import reproject
from fov_extrapolation_ros.geometry.sampling import box_blur, inside, resize, sample

_REACH_SIGMAS = 2.5
_WORST_COST = 1.0
_TEMPERATURE = 0.025
_UNSEEN_COST = 0.5


def texture(image: Tensor) -> Tensor:
    """(3, H, W) colour to (H, W) local contrast, which a change of exposure leaves alone."""
    grey = image.mean(0)
    detail = grey - box_blur(grey, 3)
    return detail / (box_blur(detail.abs(), 3) + 0.01)


def sweep(
    reference: Tensor,
    views: Sequence[tuple[Tensor, np.ndarray]],
    camera: Camera,
    prior: Tensor,
    prior_error: Tensor,
    hypotheses: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """What the views, each a texture and `view_from_reference`, say of the reference's log inverse depth.

    `prior` is (H, W) log inverse depth and `prior_error` its standard deviation. Returns the measurement with
    the prior divided out, its information (1 / variance; 0 without texture or parallax), and the best match's cost.
    """
    steps = torch.linspace(-_REACH_SIGMAS, _REACH_SIGMAS, hypotheses, device=prior.device)[:, None, None]
    candidates = (prior + steps * prior_error).exp()
    cost = torch.zeros_like(candidates)
    for view, view_from_reference in views:
        positions, _ = reproject(candidates, camera, camera, view_from_reference)
        warped = sample(view.expand(hypotheses, 1, -1, -1), positions)[:, 0]
        difference = warped.sub_(reference).abs_().clamp_(max=_WORST_COST)
        cost.add_(difference.sub_(_UNSEEN_COST).mul_(inside(positions)).add_(_UNSEEN_COST), alpha=1 / len(views))
    # A small window keeps edges; a large one settles what the small one leaves ambiguous.
    broad = resize(box_blur(F.avg_pool2d(cost, 4, ceil_mode=True), 2), camera.shape)
    cost = 0.6 * box_blur(cost, 2) + 0.4 * broad

    log_prior = -0.5 * steps**2
    belief = (log_prior - cost / _TEMPERATURE).softmax(0)
    mean = (belief * steps).sum(0)
    variance = (belief * steps**2).sum(0) - mean**2
    spacing = 2 * _REACH_SIGMAS / (hypotheses - 1)
    unmoved = (log_prior.softmax(0) * steps**2).sum()
    information = (1 / variance.clamp(min=spacing**2 / 12) - 1 / unmoved).clamp(min=0)
    measured = (mean * (1 + 1 / information.clamp(min=0.1))).clamp(-_REACH_SIGMAS, _REACH_SIGMAS)
    return prior + measured * prior_error, information / prior_error**2, cost.amin(0)
