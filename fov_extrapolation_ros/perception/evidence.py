"""Depth that the images themselves vouch for: measured against keyframes, and carried from one to the next.

These are parts of dense steps, each with the formulas that it applies pixel by pixel. Depth is log inverse depth
throughout, and a mapping is `projection.mapping`'s.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.kernels.pointwise import shared
from fov_extrapolation_ros.geometry.operations import Operations
from fov_extrapolation_ros.geometry.sampling import inside, sample
from fov_extrapolation_ros.geometry.sweep import REACH_SIGMAS, STRONGEST_TEXTURE, WINDOW_RADIUS

Maps = tuple[Tensor, ...]
_NO_MATCH, _NO_MATCH_WIDTH = 0.6, 0.3  # photometric cost, as a share of a wrong match's
_NOISE_COST = 0.1
_LARGEST_LOG_ZOOM = math.log(1.6)  # between two views of a patch, beyond which they hardly match
_COLOUR_CHANGE = 0.09


class Evidence(NamedTuple):
    value: Tensor
    information: Tensor  # 1 / variance; 0 where nothing was measured


@shared
def joined(older: Tensor, older_information: Tensor, newer: Tensor, newer_information: Tensor) -> Maps:
    """Where the two contradict each other, the weaker gives way instead of being averaged in."""
    total = (older_information + newer_information).clamp(min=1e-6)
    conflict = (older - newer).square() * older_information * newer_information
    lost = conflict / (conflict + 4 * total)
    older_leads = (older_information - 2 * newer_information).sign().relu()
    old, new = older_information * (1 - lost * (1 - older_leads)), newer_information * (1 - lost * older_leads)
    return older + (newer - older) * new / (old + new).clamp(min=1e-6), old + new


@shared
def is_inside(across: Tensor, down: Tensor) -> Tensor:
    """1 where a normalised position lies in the picture, else 0."""
    return (0.5 - abs(across - 0.5).clamp(min=abs(down - 0.5))).sign().relu()


def _contrast(detail: Tensor, usual: Tensor) -> Maps:
    value = (detail / (usual + 0.01)).clamp(-STRONGEST_TEXTURE, STRONGEST_TEXTURE)
    return value, (1.3 * abs(value)).clamp(max=1.0)


def texture(ops: Operations, grey: Tensor) -> Tensor:
    """(2, H, W): local contrast, which exposure leaves alone, and what a wrong match of each pixel costs."""
    detail = grey - ops.box_blur(grey, 3)
    return ops.pointwise(_contrast, detail, ops.box_blur(detail.abs(), 3))


def _worth_of_view(
    across: Tensor, down: Tensor, there: Tensor, here: Tensor, epipole_across: Tensor, epipole_down: Tensor,
    epipole_depth: Tensor, pose_error_px: Tensor, height: float, width: float,
) -> Maps:  # fmt: skip
    """Its weight, and that times the information that the error of its pose allows."""
    shift = width * (epipole_across - across * epipole_depth), height * (epipole_down - down * epipole_depth)
    parallax_px, precision = (shift[0].square() + shift[1].square()).sqrt() * there, 1 / pose_error_px
    log_zoom = 2 * abs(there - here) / (there + here)
    usable = is_inside(across, down) * precision.sign() * (1 - log_zoom / _LARGEST_LOG_ZOOM).clamp(0.0, 0.5)
    weight = usable * (0.3 + parallax_px.clamp(max=6.0))
    return weight, weight * (parallax_px * precision).square()


def _measured(
    mean: Tensor, variance: Tensor, cost: Tensor, wrong_cost: Tensor, guess: Tensor, sigma: Tensor, by_poses: Tensor,
    total_weight: Tensor, least_variance: float, unmoved_variance: float,
) -> Maps:  # fmt: skip
    # The sweep's own prior is divided out, so that the guess counts for nothing here.
    gained = (1 / variance.clamp(min=least_variance) - 1 / unmoved_variance).relu()
    step = sigma * (mean * (1 + 1 / gained.clamp(min=0.1))).clamp(-REACH_SIGMAS, REACH_SIGMAS)
    # However sharp the match, an error of the poses moves it, and the more the farther it is found to be.
    by_poses = by_poses / (1 + (-step).relu() / 2).square().square()
    information = gained * by_poses / (gained * total_weight + by_poses * sigma.square() + 1e-9)
    mismatch = cost / (wrong_cost + _NOISE_COST)
    match = ((_NO_MATCH - mismatch) / _NO_MATCH_WIDTH + 0.5).clamp(0.0, 1.0)
    return guess + step, information * match.square() * (3 - 2 * match), mismatch


def measure(
    ops: Operations, own: Tensor, views: Tensor, mappings: Tensor, pose_errors_px: Tensor,
    guess: Tensor, sigma: Tensor, hypotheses: int,
) -> tuple[Evidence, Tensor]:  # fmt: skip
    """What (V, H, W) earlier textures say of this one's depth, and how badly the best depth explains each pixel.

    That mismatch is about 1 for a wrong match. An empty slot among the views has an infinite pose error.
    """
    here = guess.exp()
    worths = [
        ops.pointwise(_worth_of_view, *positions.unbind(), there, here, *epipole.unbind(), error_px, *here.shape)
        for positions, there, epipole, error_px in zip(
            *ops.project(here, mappings), mappings[..., 3], pose_errors_px, strict=True
        )
    ]
    total, by_poses = sum(worths[1:], worths[0]).unbind()
    weights = torch.stack([each[0] for each in worths]).div_(total.clamp(min=1e-6))

    steps = torch.linspace(-REACH_SIGMAS, REACH_SIGMAS, hypotheses, device=guess.device)
    found = ops.sweep(own[0], views, mappings, weights, guess, sigma, steps)
    wrong_cost = ops.box_blur(own[1], WINDOW_RADIUS)
    value, information, mismatch = ops.pointwise(
        _measured, *found, wrong_cost, guess, sigma, by_poses, total, *_variances(hypotheses)
    ).unbind()
    return Evidence(value, information), mismatch


@cache
def _variances(hypotheses: int) -> tuple[float, float]:
    """Of the sweep's steps: the least that their spacing allows, and what it is when the pictures say nothing."""
    steps = np.linspace(-REACH_SIGMAS, REACH_SIGMAS, hypotheses)
    return float(steps[1] - steps[0]) ** 2 / 12, float(np.average(steps**2, weights=np.exp(-0.5 * steps**2)))


def find_in(ops: Operations, earlier_depth: Tensor, to_earlier: Tensor, from_earlier: Tensor) -> Maps:
    """Where this view's pixels lie in an earlier one, and by how much their depth there has since changed."""
    before = earlier_depth.exp()
    now = ops.project(before, from_earlier)[1].clamp_(1e-4, 1e3)
    # The depth at the same pixel leads to about the right place; the depth found there leads to the exact one.
    found, before = sample(torch.stack([now[0], before])[None], ops.project(now[0], to_earlier)[0], "nearest")[0]
    return ops.project(found, to_earlier)[0], (found / before).log_()


def _differences(
    blue: Tensor, green: Tensor, red: Tensor, own: Tensor, earlier_blue: Tensor, earlier_green: Tensor,
    earlier_red: Tensor, earlier: Tensor, blue_gain: Tensor, green_gain: Tensor, red_gain: Tensor,
) -> Maps:  # fmt: skip
    colour = abs(blue - (earlier_blue * blue_gain).clamp(max=1.0))
    colour = abs(green - (earlier_green * green_gain).clamp(max=1.0)).clamp(min=colour)
    colour = abs(red - (earlier_red * red_gain).clamp(max=1.0)).clamp(min=colour)
    return colour, abs(own - earlier), abs(own) + abs(earlier)


def _change(colour: Tensor, difference: Tensor, strength: Tensor, across: Tensor, down: Tensor) -> Maps:
    by_texture, seen = (difference / (strength + 0.5) - 0.3) / 0.15, is_inside(across, down)
    return by_texture.clamp(min=colour / _COLOUR_CHANGE - 1).clamp(0.0, 1.0) * seen, seen


def changed(ops: Operations, picture: Tensor, earlier: Tensor, positions: Tensor) -> Maps:
    """From 0 to 1, how much a picture differs from what an earlier one leads to expect; and 1 where that one saw it.

    Pictures are (4, H, W), colour and texture.
    """
    warped, seen = sample(earlier[None], positions)[0], inside(positions[0, :, ::4, ::4])
    now, before = ((each[:3, ::4, ::4] * seen).sum((1, 2)) + 0.1 for each in (picture, warped))
    differences = ops.pointwise(_differences, *picture.unbind(), *warped.unbind(), *(now / before).unbind())
    blurred = ops.box_blur(differences[0], 1), *ops.box_blur(differences[1:], 2).unbind()
    return ops.pointwise(_change, *blurred, *positions[0].unbind()).unbind()
