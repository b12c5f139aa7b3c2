"""Dense triangulation: depths round a guess are tried against earlier views."""

import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.projection import project
from fov_extrapolation_ros.geometry.sampling import box_blur, sample

REACH_SIGMAS = 2.5
WINDOW_RADIUS = 2
TEMPERATURE = 0.025
WORST_COST = 1.0
STRONGEST_TEXTURE = 3.0


def sweep(
    reference: Tensor, views: Tensor, mappings: Tensor, weights: Tensor, guess: Tensor, sigma: Tensor, steps: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Tries the log inverse depths `guess + steps * sigma` of an (H, W) texture in V others.

    `mappings` (V, 3, 4) lead into the (V, H, W) views, and their (V, H, W) `weights` sum to 1 or to 0. Returns the
    mean and the variance of the steps under a normal prior, and the photometric cost of the best.
    """
    steps = steps[:, None, None]
    candidates = torch.addcmul(guess, steps, sigma).exp()
    cost = torch.zeros_like(candidates)
    for view, mapping, weight in zip(views, mappings, weights, strict=True):
        warped = sample(view.expand(len(steps), 1, -1, -1), project(candidates, mapping[None])[0])[:, 0]
        cost.addcmul_(warped.sub_(reference).abs_().clamp_(max=WORST_COST), weight)
    cost = box_blur(cost, WINDOW_RADIUS)
    belief = torch.add(-0.5 * steps**2, cost, alpha=-1 / TEMPERATURE).softmax(0)
    mean = (belief * steps).sum(0)
    return mean, (belief * steps**2).sum(0) - mean**2, cost.amin(0)
