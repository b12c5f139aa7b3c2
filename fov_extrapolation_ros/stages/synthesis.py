"""The sides with FoV-Net's network: it reweighs the keyframes, mends their blend and imagines the rest.

Training and the aggregator both call this. Maps are (B, C, H, S) on the strips.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.geometry.sampling import box_blur, inside, sample
from fov_extrapolation_ros.labels import FIRST_MOVABLE, UNKNOWN_LABEL, Label
from fov_extrapolation_ros.models.aggregator import CANDIDATES, HIDDEN, AggregatorNetwork
from fov_extrapolation_ros.stages.blending import Blend, Sides, blend, recalled_labels, weights_of
from fov_extrapolation_ros.stages.propagation import Past, Present, geometric_scores, read

_TYPICAL_LOG_INVERSE_DEPTH = -2.5


@dataclass(frozen=True)
class Earlier:
    """What the recurrence keeps of a wide frame."""

    picture: Tensor  # colour, and Eq. 5's U; 0 throughout if there was no such frame
    hidden: Tensor

    @classmethod
    def none(cls, like: Tensor) -> "Earlier":
        count, (height, width) = len(like), like.shape[-2:]
        return cls(like.new_zeros(count, 4, height, width), like.new_zeros(count, HIDDEN, height // 8, width // 8))


@dataclass(frozen=True)
class Synthesis:
    sides: Sides
    label_logits: Tensor  # at half size
    kept: Earlier


def _reduced(maps: Tensor, factor: int) -> Tensor:
    return (
        F.avg_pool2d(maps.flatten(0, -4), factor).unflatten(0, maps.shape[:-3])
        if maps.dim() > 4
        else F.avg_pool2d(maps, factor)
    )


def _enlarged(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps.float(), like.shape[-2:], mode="bilinear")


class Synthesiser:
    def __init__(self, network: AggregatorNetwork, compiled: Callable[[Any], Any] = lambda module: module) -> None:
        self._network = network
        self._pyramid, self._attention, self._generator = map(
            compiled, (network.pyramid, network.attention, network.generator)
        )

    def encode(self, colour: Tensor) -> tuple[Tensor, ...]:
        return tuple(each.float() for each in self._pyramid(colour))

    def __call__(self, now: Present, past: Past, earlier: list[Earlier], in_earlier: Tensor) -> Synthesis:
        """`earlier` holds the two previous frames, oldest first, and `in_earlier` (B, 2, 2, H, S) positions in them."""
        positions = [_reduced(past.positions, 2)]
        positions += [_reduced(positions[0], 2), _reduced(positions[0], 4)]
        pyramid = [read([each.features[n] for each in past.layers], at) for n, at in enumerate(positions)]
        blended = blend(now, past, self._scores(now, past, pyramid[1]))
        colour, observed = blended.values[:, :3], now.observed[:, None]
        features = []
        for n, factor in enumerate((2, 4, 8)):
            recalled = (_reduced(blended.weights, factor)[:, :, None] * pyramid[n]).sum(1)
            present = sample(now.layers.features[n], _reduced(now.positions, factor))
            features.append(torch.lerp(recalled, present, _reduced(observed.float(), factor)))

        if not self._network.architecture["recurrence"]:
            earlier = [Earlier.none(colour)] * 2
        before = read([each.picture for each in earlier], in_earlier) * inside(in_earlier)[:, :, None]
        hidden = sample(earlier[1].hidden, _reduced(in_earlier[:, 1], 8))
        mirrored = sample(now.layers.smooth[:, :3], 1 - (1 - now.positions.abs() % 2).abs())
        previous = [each[:, :3].where(each[:, 3:] > 0, colour) for each in before.unbind(1)]
        candidates = torch.stack([box_blur(colour, 1), box_blur(colour, 5), mirrored, *previous], 1) - colour[:, None]

        labels = now.labels.where(now.observed, recalled_labels(past, blended))[:, None, ::2, ::2]
        one_hot = (labels == torch.arange(len(Label), device=labels.device)[:, None, None]).float()
        cues = torch.cat(
            [*_pixel_cues(now, past, blended), 4 * candidates[:, 2:].flatten(1, 2), 3 * before[:, :, 3]], 1
        )
        detail, smooth, logits, hidden = self._generator(
            cues, torch.cat([features[0], one_hot], 1), features[1], torch.cat([features[2], hidden], 1)
        )
        smooth, logits = _enlarged(smooth, colour), logits.float() + 3 * one_hot
        shares, (doubt, nearer, depth_doubt) = smooth[:, :CANDIDATES].tanh(), smooth[:, CANDIDATES:].unbind(1)

        result = (colour + (shares[:, :, None] * candidates).sum(1) + detail).where(~observed, colour)
        # The keyframes keep the share that the candidates left, so that their full-size detail survives.
        kept = (1 - shares.sum(1)).clamp(0, 1.5) * blended.remembered
        root_error = torch.sigmoid(doubt - 1)
        colour_scale, depth_scale = self._network.calibration
        sides = Sides(
            blended.weights * kept[:, None],
            result - kept[:, None] * colour,
            blended.remembered,
            # Eq. 5 is least when U is the square root of the expected error.
            root_error.square() * colour_scale,
            blended.values[:, 3].detach() + nearer,
            torch.exp(depth_doubt - 1.8) * depth_scale,
            F.interpolate(logits.max(1, keepdim=True).indices.float(), colour.shape[-2:])[:, 0],
        )
        picture = torch.cat([result.clamp(0, 1), root_error.where(~now.observed, 0.02)[:, None]], 1)
        return Synthesis(sides, logits, Earlier(picture.detach(), hidden.float()))

    def _scores(self, now: Present, past: Past, features: Tensor) -> Tensor:
        """Attention-based feature aggregation, on top of geometry's scores."""
        scores = geometric_scores(past)
        if not self._network.architecture["frame_attention"]:
            return scores
        values, valid, labels = past.values[..., 1::2, 1::2], past.valid[..., 1::2, 1::2], past.labels[..., 1::2, 1::2]
        own_scores = scores[..., 1::2, 1::2]
        weights = weights_of(own_scores / 3, valid)
        mean = (
            (weights[:, :, None] * values).sum(1).where(~now.observed[:, None, 1::2, 1::2], now.values[..., 1::2, 1::2])
        )
        apart = values - mean[:, None]
        cues = [
            valid,
            weights,
            own_scores / 8,
            5 * apart[:, :, :3].abs().mean(2),
            3 * apart[:, :, 3].clamp(-1, 1),
            values[:, :, 4],
            (labels >= FIRST_MOVABLE) & (labels != UNKNOWN_LABEL),
            labels == Label.SKY,
            *(each[..., 1::2, 1::2].log1p() for each in (past.moving, past.stretch, past.drift_px, past.age)),
        ]
        coarse = _reduced(torch.stack([each.float() for each in cues], 2) * valid[:, :, None], 2)
        learned = self._attention(torch.cat([coarse, features], 2), coarse[:, :, 1:2])
        extra, sharpness = _enlarged(learned.flatten(1, 2), scores).unflatten(1, (-1, 2)).unbind(2)
        lead = scores.masked_fill(~past.valid, -99).amax(1, keepdim=True)
        return (scores - lead).clamp(-30, 0) * (1 + sharpness.tanh()) + extra


def _pixel_cues(now: Present, past: Past, blended: Blend) -> list[Tensor]:
    values = blended.values
    maps = [
        now.observed.float(),
        blended.remembered.float(),
        values[:, 3] - _TYPICAL_LOG_INVERSE_DEPTH,
        2 * values[:, 4].clamp(max=1),
        blended.mean(past.moving),
        blended.mean((past.stretch * (1 + past.drift_px)).log()) / 2,
        5 * (blended.disagreement * past.valid).sum(1) / past.valid.sum(1).clamp(min=1),
        2 * now.positions[:, 1] - 1,
        2 * ((now.positions[:, 0] - 0.5).abs() - 0.5).clamp(max=0.5),
    ]
    return [4 * values[:, :3] - 2, torch.stack(maps, 1)]
