"""Completion by FoV-Net's network: it reweighs the sources, corrects their blend and imagines the rest.

It serves pinhole views that share the present camera's pose, and have its picture on their right.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.backends.devices import uploaded
from fov_extrapolation_ros.geometry.sampling import box_blur, inside, reduced, resize, sample
from fov_extrapolation_ros.geometry.views import View, lens_of
from fov_extrapolation_ros.geometry.warping import COLOUR, NO_SCORE, Channel
from fov_extrapolation_ros.labels import FIRST_MOVABLE, Label, is_movable
from fov_extrapolation_ros.memory.keyframes import Keyframe
from fov_extrapolation_ros.networks.aggregator import HIDDEN, AggregatorNetwork
from fov_extrapolation_ros.rendering import cues
from fov_extrapolation_ros.rendering.blending import Blend, blend
from fov_extrapolation_ros.rendering.propagation import DenseWarp, Warped
from fov_extrapolation_ros.rendering.render import Rendering
from fov_extrapolation_ros.rendering.slots import Steps

_MOST_RECALLED = (0.3, 0.8)  # of the two previous outputs, oldest first
_SEAM_PX = 6.0
_PAINTED_OVER = 0.08  # change in colour


@dataclass(frozen=True)
class Recurrence:
    """What is kept of an earlier output. It is carried on by pose, so it need not be of the frame just before."""

    views: Sequence[View]
    picture: Tensor  # (V, 4, 2H, 2W): colour, and Eq. 5's U
    hidden: Tensor


@dataclass(frozen=True)
class Synthesis(Rendering):
    own_colour_error: Tensor  # before its calibration
    label_logits: Tensor
    picture: Tensor  # for the recurrence
    hidden: Tensor


class Context(NamedTuple):
    """All that the network reads besides the warp. Training stacks M memories, each with V / M of the views."""

    colour: Tensor  # (M, 3, H, W): the present frame on the working grid
    maps: Tensor  # (M, 7, h, w) of that frame
    features: tuple[Tensor, ...]  # each level of the slots' pyramids, one above another: (M, C, N·h, w)
    reflection: cues.Reflection
    before: tuple[Tensor, ...]  # the two earlier pictures in these views, oldest first; 0 where there is none
    hidden: Tensor  # the last hidden state, likewise


def pyramid_input(maps: Tensor) -> Tensor:
    """From frames' (N, 7, h, w) maps."""
    labels = maps[:, Channel.LABEL, None]
    return torch.cat([maps[:, COLOUR], is_movable(labels), labels == Label.SKY], 1)


def carried_picture(picture: Tensor, positions: Tensor) -> Tensor:
    """An earlier output, read where the present cells lie in it."""
    fine = resize(positions, picture.shape[2:])
    return sample(picture, fine) * inside(fine)[:, None]


def carried_hidden(hidden: Tensor, positions: Tensor) -> Tensor:
    return sample(hidden, reduced(positions, 4))


def _mixed(
    colour: Tensor, reflection: Tensor, detail: Tensor, before: Sequence[Tensor], shares: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """The corrected colour, and the share of the keyframes in it, which keeps their full-size detail."""
    soften, smear, reflect, *recall, texture = shares
    soft_reflection = box_blur(reflection, 2)
    result = torch.addcmul(colour + detail, texture, reflection - soft_reflection)
    for share, target in ((soften, box_blur(colour, 1)), (smear, box_blur(colour, 5)), (reflect, soft_reflection)):
        result = torch.addcmul(result, share, target - colour)
    # These shares stay below 1, so that a long wait cannot amplify anything.
    for most, share, picture in zip(_MOST_RECALLED, recall, before, strict=True):
        result = torch.lerp(result, picture[:, :3], most * torch.sigmoid(5 * share - 3) * picture[:, 3:].sign())
    # Detail of what has been painted over would stay behind as bright outlines.
    change = box_blur((result - colour).abs().mean(1, keepdim=True), 1) / _PAINTED_OVER
    return result, (1 - soften - smear - reflect).clamp(0, 1.2) / (1 + change.square().square())


def _likeliest(logits: Tensor, remembered_labels: Tensor) -> Tensor:
    """A person or a vehicle only where one is remembered. Having seen rows of parked cars, it would invent more."""
    still = logits[:, :FIRST_MOVABLE].max(1).indices
    return logits.max(1).indices.where(cues.near_movables(remembered_labels) > 0, still)


def unwarped(sources: Tensor) -> Tensor:
    """The ablation without 3D: no keyframe reaches the sides."""
    nothing = torch.zeros_like(sources)
    nothing[:, :, Channel.SCORE] = NO_SCORE
    return nothing


class Synthesiser:
    def __init__(self, network: AggregatorNetwork, compiled: Callable[[Any], Any] = lambda module: module) -> None:
        self.network = network
        self._pyramid, self._attention, self._generator = map(
            compiled, (network.pyramid, network.attention, network.generator)
        )
        self._features: dict[Any, tuple[Tensor, ...]] = {}  # by picture
        self._reflections: dict[Any, cues.Reflection] = {}
        self._graph: Callable[[DenseWarp, Context], tuple[Tensor, ...]] | None = None

    def __call__(self, warped: Warped, steps: Steps, earlier: Sequence[Recurrence] = ()) -> Synthesis:
        """`earlier` holds up to two earlier outputs, oldest first."""
        if not self.network.architecture["warping"]:
            warped = replace(warped, sources=unwarped(warped.sources))
        context = self.context(warped, earlier)
        if not self._graph:
            return self.complete(warped, context, steps)
        outputs = iter(self._graph(DenseWarp.of(warped), context))
        return Synthesis(Blend(warped, *islice(outputs, len(fields(Blend)) - 1)), *outputs)

    @classmethod
    def on(cls, backend: Backend, network: AggregatorNetwork) -> "Synthesiser":
        made = cls(network, backend.compiled)
        made._graph = backend.large_step(lambda wrapped: cls(network, wrapped).dense_step)
        return made

    def dense_step(self, warp: DenseWarp, context: Context) -> tuple[Tensor, ...]:
        """The tensors of the blend, then those of the synthesis."""
        made = self.complete(warp.warped(), context, Steps())
        return tuple(getattr(part, each.name) for part in (made.blend, made) for each in fields(part)[1:])

    def context(self, warped: Warped, earlier: Sequence[Recurrence]) -> Context:
        present, (count, rows, columns) = warped.memory.snapshot.present, warped.surface.shape
        before = [warped.surface.new_zeros(count, 4, 2 * rows, 2 * columns)] * 2
        hidden = warped.surface.new_zeros(count, HIDDEN, rows // 4, columns // 4)
        for each in earlier if self.network.architecture["recurrence"] else ():
            positions = warped.positions_in(each.views)
            before = [before[1], carried_picture(each.picture, positions)]
            hidden = carried_hidden(each.hidden, positions) if each is earlier[-1] else hidden
        features = tuple(torch.cat(level, 2) for level in zip(*self._encoded(warped.memory.frames), strict=True))
        return Context(
            present.picture.colour[None], present.maps[None], features, self._reflection(warped), tuple(before), hidden
        )

    def complete(self, warped: Warped, context: Context, steps: Steps) -> Synthesis:
        """It reads only tensors, and neither the warp's memory nor its views."""
        grid, reflection, before = warped.surface.shape[1:], context.reflection, context.before
        fine, slots = (2 * grid[0], 2 * grid[1]), warped.valid.shape[1]
        recalled = [cues.source_features(warped, level, 2 << n) for n, level in enumerate(context.features)]
        blended = blend(warped, self._scores(warped, recalled[0]))
        quarter, eighth, sixteenth = (
            [
                (cues.thinned(blended.weights, 2 << n)[:, :, None] * recalled[n]).sum(1),
                reflection.read(each[:, :, -(each.shape[2] // slots) :], n + 2),
            ]
            for n, each in enumerate(context.features)
        )
        canvas = blended.painted(steps)
        painted, own = steps.resize(canvas, fine), reflection.read(context.colour, 0)
        colour = own.where(reflection.observed, painted)
        # A reflection lends texture to what was never seen. It must not show a second copy of a person or a car.
        labels = reflection.read(context.maps[:, Channel.LABEL, None], 1, "nearest")
        own = torch.lerp(own, colour, resize(cues.near_movables(labels), fine))

        changes = [(each[:, :3] - colour) * each[:, 3:].sign() for each in before]
        reflected_depth = reflection.read(context.maps[:, Channel.INVERSE_DEPTH, None], 1)[:, 0].log()
        detail, smooth, logits, hidden = self._generator(
            torch.cat([colour - 0.5, own - 0.5, *changes, *(each[:, 3:] for each in before)], 1),
            cues.of_cells(blended, reflection, reflected_depth, context.maps),
            torch.cat([*quarter, cues.label_votes(blended, labels)], 1),
            torch.cat([*eighth, context.hidden], 1),
            torch.cat(sixteenth, 1),
        )
        # Half precision may overflow, and the recurrence would keep a NaN for ever.
        detail, smooth, hidden = (each.float().nan_to_num(0, 0, 0) for each in (detail, smooth, hidden))
        logits = torch.add(steps.resize(logits.float(), grid), cues.one_hot(blended.labels), alpha=2)
        nearer, to_reflection, depth_doubt = smooth[:, -3:].unbind(1)
        *shares, doubt = steps.resize(smooth[:, :-3], fine).split(1, 1)

        result, kept = _mixed(colour, own, detail[:, :3], before, shares)
        # The reflection meets the observed view without a seam, so what is imagined starts from it.
        seam = torch.exp(reflection.beyond * (-context.colour.shape[-1] / _SEAM_PX))
        imagined = resize((~blended.remembered).float()[:, None], fine)
        result = colour.where(reflection.observed, torch.lerp(result, own, seam * imagined))
        kept = kept.masked_fill(reflection.observed, 1)
        root_error = torch.sigmoid(2 * doubt + 5 * detail[:, 3:] - 1)
        picture = torch.cat([result.clamp(0, 1), root_error.masked_fill(reflection.observed, 0.02)], 1)
        remembered_scale, depth_scale, imagined_scale = self.network.calibration
        # Eq. 5 is least when U is the square root of the expected error.
        own_error, depth = root_error[:, 0].square(), blended.log_inverse_depth.detach()
        return Synthesis(
            blend=blended,
            canvas=canvas,
            residual=torch.cat([result - kept * painted, kept], 1),
            colour_error=own_error * torch.lerp(remembered_scale, imagined_scale, imagined[:, 0]),
            # Triangulation is better than any truth that this head can be trained on, so remembered depth stays.
            log_inverse_depth=depth.where(
                blended.remembered, torch.lerp(depth, reflected_depth, to_reflection) + nearer
            ),
            depth_error=torch.exp(3 * depth_doubt - 1.8) * depth_scale,
            labels=_likeliest(logits, blended.labels),
            own_colour_error=own_error,
            label_logits=logits,
            picture=picture.detach(),
            hidden=hidden,
        )

    def _encoded(self, frames: Sequence[Keyframe]) -> list[tuple[Tensor, ...]]:
        """Each frame's feature pyramid. A picture is encoded once, while it stays in the memory."""
        known, self._features = self._features, {}
        for frame in frames:
            features = self._features.get(frame.picture) or known.get(frame.picture)
            if not features:
                features = tuple(level.float() for level in self._pyramid(pyramid_input(frame.maps[None])))
            self._features[frame.picture] = features
        return [self._features[frame.picture] for frame in frames]

    def _reflection(self, warped: Warped) -> cues.Reflection:
        memory, cameras = warped.memory, [view.camera for view in warped.views]
        key = (*cameras, memory.snapshot.present.camera, memory.half_width)
        if key not in self._reflections:
            lenses = uploaded(np.stack([lens_of(each) for each in cameras]), memory.device)
            made = cues.Reflection.of(lenses, memory.lenses[-1], warped.surface.shape[1:], memory.half_width)
            self._reflections = dict([*self._reflections.items(), (key, made)][-4:])
        return self._reflections[key]

    def _scores(self, warped: Warped, features: Tensor) -> Tensor:
        """Attention-based feature aggregation, on top of geometry's scores."""
        scores = warped[Channel.SCORE]
        if not self.network.architecture["frame_attention"]:
            return scores
        known, weights = cues.of_sources(warped)
        learned = self._attention(torch.cat([known, features], 2), weights).float().nan_to_num(0, 0, 0)
        extra, sharpness = resize(learned, scores.shape[-2:]).unbind(2)
        return (scores - scores[:, :1]).clamp(min=-30) * (1 + sharpness.tanh()) + extra
