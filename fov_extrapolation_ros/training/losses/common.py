"""Loss terms that several networks share. Maps are (N, C, H, W)."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.datasets.label_sets import MEMBERS, SURE_BORDER, LabelSet
from fov_extrapolation_ros.geometry.sampling import box_blur
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label

SKY_PARALLAX = 1.0
_SOFTENING_PX = 1.5  # keeps the log from dwelling on far things, whose parallax is mostly noise
# Rare classes count more, as they do in mIoU.
_CLASS_WEIGHTS = (0.5, 1, 0.7, 2, 2, 2, 3, 3, 0.5, 0.8, 0.5, 2.5, 5, 0.8, 3, 4, 3, 5, 4)
_NO_CLASS_WEIGHT, _BORDER_GAIN = 0.5, 3.0


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.expand_as(values).sum().clamp(min=1)


def median_of(values: Tensor, mask: Tensor) -> Tensor:
    """(N, 1, 1, 1): for each sample, and 0 where the mask is empty."""
    return values.masked_fill(~mask, torch.nan).flatten(1).nanmedian(1).values.nan_to_num()[:, None, None, None]


def gradients(maps: Tensor) -> tuple[Tensor, Tensor]:
    return maps.diff(dim=-1), maps.diff(dim=-2)


@cache
def _label_tables(device: torch.device, rarity: float) -> tuple[Tensor, Tensor, Tensor]:
    """By id: the classes that it allows, their number, and its weight."""
    members = torch.tensor(MEMBERS, dtype=torch.float32)
    sizes = members.sum(1).clamp(min=1)
    weights = (members * torch.tensor(_CLASS_WEIGHTS) ** rarity).sum(1) / sizes
    weights[LabelSet.NO_CLASS], weights[LabelSet.STILL] = _NO_CLASS_WEIGHT, 1
    return members.to(device), sizes.to(device), weights.to(device)


def label_loss(logits: Tensor, labels: Tensor, rarity: float) -> Tensor:
    """`labels` is (N, H, W), of any size. At a `rarity` of 0 all classes count alike, and at 1 by their weights.

    A set of classes asks for any of its members, and NO_CLASS for all of its members alike.
    """
    if logits.shape[-2:] != labels.shape[-2:]:
        logits = F.interpolate(logits.float(), labels.shape[-2:], mode="bilinear")
    (members, sizes, weights), ids = _label_tables(logits.device, rarity), labels.long()
    allowed, log_p = F.embedding(ids, members), logits.float().movedim(1, -1).log_softmax(-1)
    any_member = -((log_p.exp() * allowed).sum(-1) + 1e-12).log()
    all_alike = -(log_p * allowed).sum(-1) / sizes[ids] - sizes[ids].log()
    each = any_member.where((sizes[ids] > 1) & (labels != LabelSet.NO_CLASS), all_alike)
    return masked_mean(weights[ids] * each, labels != UNKNOWN_LABEL)


def parallax_target(measured: Tensor, taught: Tensor, labels: Tensor) -> Tensor:
    """(N, 1, H, W) from (N, H, W) maps; 0 where unknown. A match far from the teacher's value is an outlier.

    The teacher fills the gaps, scaled to the matches round them so that it leaves no steps.
    """
    is_sound = (measured > 0) & ((taught == 0) | ((measured - taught).abs() < 0.4 * taught + 1))
    near_measured, near_taught = (
        box_blur(torch.stack([measured, taught]) * (is_sound & (taught > 0)), 8) + 0.02 * taught + 1e-3
    )
    filled = measured.where(is_sound, taught * (near_measured / near_taught).clamp(0.6, 1.5))
    # If sky were the only target of some pictures, a network would put all pictures of their kind far away.
    has_depth = (filled > 0).flatten(1).any(1)[:, None, None]
    return filled.masked_fill((labels == Label.SKY) & has_depth, SKY_PARALLAX)[:, None]


def parallax_loss(log_parallax: Tensor, target: Tensor) -> Tensor:
    """The error in the log, and in its steps at three scales, which sharpens edges and flattens surfaces."""
    error = (log_parallax.exp() + _SOFTENING_PX).log() - (target + _SOFTENING_PX).log()
    loss = masked_mean(error.abs(), target > 0)
    for stride in (1, 2, 4):
        coarse, known = error[..., ::stride, ::stride], target[..., ::stride, ::stride] > 0
        pairs = known[..., 1:] & known[..., :-1], known[..., 1:, :] & known[..., :-1, :]
        for step, both in zip(gradients(coarse), pairs, strict=True):
            loss = loss + 0.25 * masked_mean(step.abs(), both)
    return loss


def border_loss(logits: Tensor, borders: Tensor) -> Tensor:
    """`borders` is (N, H, W), from 0 to `SURE_BORDER`, or unknown. They are few, so they count for more."""
    wanted = borders / SURE_BORDER
    each = F.binary_cross_entropy_with_logits(logits[:, 0], wanted.clamp(max=1), reduction="none")
    is_known = borders != UNKNOWN_LABEL
    return (each * (1 + _BORDER_GAIN * (borders == SURE_BORDER)) * is_known).sum() / (
        is_known.sum() + 0.05 * each.numel()
    )


def expected_error_loss(expected: Tensor, actual: Tensor, mask: Tensor) -> Tensor:
    """Laplace's likelihood (FoV-Net Eq. 4), which is least when `expected` is the mean absolute error."""
    expected = expected + 1e-3
    return masked_mean(actual.detach() / expected + expected.log(), mask)


def ssim(a: Tensor, b: Tensor, radius: int) -> Tensor:
    """For each pixel and channel, over a square of 2·radius + 1 pixels."""
    mean_a, mean_b, squares, product = box_blur(torch.cat([a, b, a * a + b * b, a * b], 1), radius).chunk(4, 1)
    means, both = mean_a**2 + mean_b**2, mean_a * mean_b
    return (2 * both + 1e-4) * (2 * (product - both) + 9e-4) / ((means + 1e-4) * (squares - means + 9e-4))


def photometric_error(a: Tensor, b: Tensor) -> Tensor:
    """FoV-Net Eq. 8, per pixel."""
    return (0.85 / 2 * (1 - ssim(a, b, 1)).clamp(0, 2) + 0.15 * (a - b).abs()).mean(1, keepdim=True)


def smoothness(inverse_depth: Tensor, image: Tensor) -> Tensor:
    """Edge-aware, on the mean-normalised inverse depth."""
    pairs = zip(gradients(inverse_depth / inverse_depth.mean((2, 3), keepdim=True)), gradients(image), strict=True)
    return torch.stack([(step.abs() * (-edge.abs().mean(1, keepdim=True)).exp()).mean() for step, edge in pairs]).sum()
