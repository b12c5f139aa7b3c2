"""Metric depth from motion: evidence gathered over frames, and fused with a prior by their errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.projection import reproject
from fov_extrapolation_ros.geometry.sampling import box_blur, sample
from fov_extrapolation_ros.geometry.splatting import reversed_warp
from fov_extrapolation_ros.geometry.sweep import sweep
from fov_extrapolation_ros.stages.scene import FARTHEST_M

_HYPOTHESES = 32
_KEPT_PER_STEP = 0.7  # neighbouring sweeps share their views, so their evidence is not independent
_NO_MATCH_COST = 0.55
_LEAST_ERROR = 0.03


@dataclass(frozen=True)
class Evidence:
    """What triangulation alone says of log inverse depth. Information is 1 / variance."""

    value: Tensor
    information: Tensor

    def joined(self, newer: "Evidence") -> "Evidence":
        """Where the two contradict each other, the weaker gives way instead of being averaged in."""
        total = (self.information + newer.information).clamp(min=1e-6)
        conflict = (self.value - newer.value) ** 2 * self.information * newer.information / total
        yielding = 1 / (1 + conflict / 4)
        older_leads = self.information > 2 * newer.information
        old = self.information * torch.where(older_leads, 1.0, yielding)
        new = newer.information * torch.where(older_leads, yielding, 1.0)
        return Evidence(torch.lerp(self.value, newer.value, new / (old + new).clamp(min=1e-6)), old + new)


def measure(
    texture: Tensor, views: Sequence[tuple[Tensor, np.ndarray]], camera: Camera, prior: Tensor, prior_error: Tensor
) -> Evidence:
    value, information, cost = sweep(texture, views, camera, prior, prior_error, _HYPOTHESES)
    return Evidence(value, information * torch.sigmoid((_NO_MATCH_COST - cost) / 0.05))


def carry(
    evidence: Evidence,
    inverse_depth: Tensor,
    textures: tuple[Tensor, Tensor],
    camera: Camera,
    after_from_before: np.ndarray,
) -> Evidence:
    """The previous frame's evidence, seen from this one. It lapses where the picture has changed."""
    if np.array_equal(after_from_before, np.eye(4)):
        value, information, before = evidence.value, evidence.information, textures[0]
    else:
        positions, valid, _ = reversed_warp(inverse_depth[None], camera, camera, after_from_before[None])
        moved = reproject(evidence.value.exp(), camera, camera, after_from_before)[1][0].clamp(max=1e3).log()
        value, information = sample(torch.stack([moved, evidence.information])[None], positions, "nearest")[0]
        information = information * valid[0] * _KEPT_PER_STEP
        before = sample(textures[0][None, None], positions)[0, 0]
    return Evidence(value, information * (box_blur((before - textures[1]).abs().clamp(max=1), 2) < 0.7))


def fuse(prior: Tensor, prior_error: Tensor, evidence: Evidence) -> tuple[Tensor, Tensor]:
    """Inverse depth and its relative error. Blank surfaces borrow the correction of their surroundings."""
    weight = (evidence.information * prior_error**2).clamp(max=50)
    terms = torch.stack([weight * (evidence.value - prior), weight])
    pulled, total = 0.5 * terms + box_blur(terms, 2) + 0.1 * box_blur(terms, 8) + 0.02 * box_blur(terms, 24)
    inverse_depth = (prior + pulled / (total + 0.3)).exp().clamp(min=1 / FARTHEST_M)
    return inverse_depth, torch.hypot(prior_error / (1 + total).sqrt(), prior_error.new_tensor(_LEAST_ERROR))
