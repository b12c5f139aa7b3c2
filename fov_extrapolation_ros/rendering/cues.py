"""What geometry tells the aggregator's network, scaled to about ±1. None of it depends on the scene's scale."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fov_extrapolation_ros.geometry.sampling import dilate, fill_holes, reduced
from fov_extrapolation_ros.geometry.views import projected, rays_through
from fov_extrapolation_ros.geometry.warping import POSITION, Channel, read
from fov_extrapolation_ros.labels import Label, is_movable
from fov_extrapolation_ros.rendering.blending import Blend, weights_of
from fov_extrapolation_ros.rendering.propagation import Warped

_NEARNESS_SCALE = 1.45  # this centres the cue on 12 m in a street, as weights of every release expect


class Reflection(NamedTuple):
    """Beyond its edges, the present picture's mirror image is a fair first guess. Maps are (V, C, H, W)."""

    observed: Tensor  # on the pixels, which are half a cell wide
    beyond: Tensor  # their distance outside the camera's view, in its widths
    positions: tuple[Tensor, ...]  # to read in the present frame: for the pixels, the cells, and each coarser level
    place: Tensor  # of the cells: their height, and their distance outside

    @classmethod
    def of(cls, view_lenses: Tensor, lens: Tensor, grid: Sequence[int], half_width: float) -> "Reflection":
        """For views that share the present camera's pose."""
        positions = projected(rays_through(view_lenses, (2 * grid[0], 2 * grid[1])), lens)[0] - 0.5
        levels, mirrored = [reduced(positions, 1 << n) for n in range(5)], []
        for across, down in (level.unbind(1) for level in levels):
            folded = half_width - ((across + half_width) % (4 * half_width) - 2 * half_width).abs()
            mirrored.append(torch.stack([folded, down], 1) + 0.5)
        beyond, (across, down) = positions[:, :1].abs() - half_width, levels[1].unbind(1)
        place = 2 * torch.stack([down, (across.abs() - half_width).clamp(max=0.5)], 1)
        return cls(beyond <= 0, beyond.relu(), tuple(mirrored), place)

    def read(self, maps: Tensor, level: int, mode: str = "bilinear") -> Tensor:
        """(M, C, h, w) maps of the present frames."""
        return read(maps, self.positions[level][:, None], mode)[:, 0]


def thinned(maps: Tensor, step: int) -> Tensor:
    return maps[..., step // 2 :: step, step // 2 :: step]


def of_sources(warped: Warped) -> tuple[Tensor, Tensor]:
    """(V, K, FRAME_CUES, H / 2, W / 2) from every second cell, and geometry's weights there."""
    sources, colours = thinned(warped.sources, 2).contiguous(), thinned(warped.colours, 2)
    is_source, present = thinned(warped.is_source, 2), thinned(warped.present, 2)
    scores, labels = sources[:, :, Channel.SCORE], sources[:, :, Channel.LABEL]
    weights = weights_of(scores / 3, is_source)[:, :, None]
    values = torch.cat([colours, sources[:, :, Channel.INVERSE_DEPTH, None].clamp(min=1e-6).log()], 2)
    seen = torch.cat([present[:, : Channel.INVERSE_DEPTH], present[:, Channel.INVERSE_DEPTH, None].log()], 1)
    apart = values - seen.where(thinned(warped.observed, 2)[:, None], (weights * values).sum(1))[:, None]
    known = [
        is_source,
        weights[:, :, 0],
        scores / 8,
        5 * apart[:, :, : Channel.INVERSE_DEPTH].abs().mean(2),
        3 * apart[:, :, Channel.INVERSE_DEPTH].clamp(-1, 1),
        sources[:, :, Channel.DEPTH_ERROR],
        is_movable(labels),
        labels == Label.SKY,
        *(sources[:, :, each].log1p() for each in (Channel.MOVING, Channel.STRETCH, Channel.DRIFT, Channel.TRAVEL)),
    ]
    return torch.stack([each.float() for each in known], 2) * is_source[:, :, None], weights


def source_features(warped: Warped, features: Tensor, step: int) -> Tensor:
    """(V, K, C, H / step, W / step) from one level of the slots' pyramids, as (M, C, N·h, w) tall pictures."""
    (across, down), slots = thinned(warped.sources[:, :, POSITION], step).unbind(2), warped.valid.shape[1]
    margin = 0.5 * slots / features.shape[2]
    down = (thinned(warped.chosen, step) + down.clamp(margin, 1 - margin)) / slots
    values = read(features, torch.stack([across, down], 1).flatten(2, 3)[:, None])
    return values[:, 0].unflatten(2, across.shape[1:3]).transpose(1, 2)


def of_cells(blended: Blend, reflection: Reflection, reflected_log_inverse_depth: Tensor, maps: Tensor) -> Tensor:
    """`maps` are the present frames'."""
    warped, sources = blended.warped, blended.warped.is_source.float()
    # The mean of inverse depth rests on what is near, so that sky and distance hardly move it.
    nearness = maps[:, Channel.INVERSE_DEPTH].mean((1, 2), keepdim=True).repeat_interleave(len(sources) // len(maps), 0)
    log_typical_depth = -(_NEARNESS_SCALE * nearness).log()
    known = [
        warped.observed.float(),
        blended.remembered.float(),
        blended.log_inverse_depth + log_typical_depth,
        reflected_log_inverse_depth + log_typical_depth,
        3 * blended.mean(blended.misfit),
        2 * blended.depth_error.clamp(max=1),
        blended.mean(warped[Channel.MOVING]),
        blended.mean((warped[Channel.STRETCH] * (1 + warped[Channel.DRIFT])).clamp(min=1).log()) / 2,
        5 * (blended.disagreement * sources).sum(1) / sources.sum(1).clamp(min=1),
        *reflection.place.unbind(1),
    ]
    return torch.stack(known, 1).detach()


def near_movables(labels: Tensor) -> Tensor:
    return dilate(is_movable(labels).float())


def one_hot(labels: Tensor) -> Tensor:
    """(V, H, W) to (V, classes, H, W). An unknown label gives zeros."""
    planes = labels.new_zeros(len(labels), len(Label) + 1, *labels.shape[1:], dtype=torch.float32)
    return planes.scatter_(1, labels[:, None].long().clamp(0, len(Label)), 1.0)[:, :-1]


def label_votes(blended: Blend, reflected_labels: Tensor) -> Tensor:
    """On every second cell: the known labels spread over the holes, then this frame's with their reflection."""
    warped = blended.warped
    known = one_hot(thinned(warped.present[:, Channel.LABEL].where(warped.observed, blended.labels), 2))
    return torch.cat([fill_holes(known, known.sum(1, keepdim=True)), one_hot(thinned(reflected_labels[:, 0], 2))], 1)
