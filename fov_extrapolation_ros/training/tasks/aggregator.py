"""Training the aggregator. Each place in the batch plays whole episodes through the run time's own renderer."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.backends.devices import in_float32
from fov_extrapolation_ros.geometry.painting import corrected
from fov_extrapolation_ros.geometry.sampling import resize, resize_nearest
from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.networks.aggregator import HIDDEN, AggregatorNetwork
from fov_extrapolation_ros.networks.weights import Network
from fov_extrapolation_ros.rendering.cues import Reflection
from fov_extrapolation_ros.rendering.slots import Steps
from fov_extrapolation_ros.rendering.synthesis import (
    Context,
    Synthesis,
    Synthesiser,
    carried_hidden,
    carried_picture,
    unwarped,
)
from fov_extrapolation_ros.settings import Checked, setting
from fov_extrapolation_ros.training.data.episodes import LONGEST, Episode
from fov_extrapolation_ros.training.data.jitter import ColourJitter
from fov_extrapolation_ros.training.data.playback import Played, joined, play, warp_of
from fov_extrapolation_ros.training.data.targets import Targets
from fov_extrapolation_ros.training.echo import MOST_KEPT
from fov_extrapolation_ros.training.losses import common as losses
from fov_extrapolation_ros.training.losses.discriminator import Discriminators
from fov_extrapolation_ros.training.losses.perceptual import Perceptual
from fov_extrapolation_ros.training.tasks.task import CARRIED, Batch, Task

_JUDGED_SHIFT_PX = 6
_STATES_KEPT = 2 * MOST_KEPT
_WAVERING_SHARE = 0.25  # of the episodes, whose exposure changes and whose depth is now and then wrong


@dataclass(frozen=True)
class AggregatorRecipe(Checked):
    episodes: int = setting(60, "Drives of up to 40 frames to work out; each takes about 7 MB of cache.", (1, 100_000))
    streams: int = setting(8, "Batches of episodes that take turns, so that neighbouring steps differ.", (1, 64))
    unroll: int = setting(2, "Frames of each episode in one step, through which the hidden state learns.", (1, 16))
    dropped: float = setting(0.35, "Share of the frames that reach the memory but get no wide view.", (0.0, 0.9))
    frame_attention: bool = setting(True, "False is the ablation without AFA: geometry's weights alone.")
    self_attention: bool = setting(True, "False is the ablation without GSA.")
    uncertainty: bool = setting(True, "False is the ablation in which uncertainty does not temper the loss.")
    warping: bool = setting(True, "False is the ablation without 3D: keyframes are not warped.")
    recurrence: bool = setting(True, "False is the ablation without earlier outputs and temporal losses.")
    reconstruction: float = setting(0.3, "λ1, of Eq. 5.", (0.0, 100.0))
    perceptual: float = setting(2.6, "λ2, of the VGG loss.", (0.0, 100.0))
    squared: float = setting(4.0, "Squared colour error, which keeps wild guesses rare.", (0.0, 100.0))
    structure: float = setting(0.5, "One minus SSIM.", (0.0, 100.0))
    adversarial: float = setting(0.03, "Of each discriminator.", (0.0, 100.0))
    steadiness: float = setting(0.5, "Change from the previous frame that the truth does not have.", (0.0, 100.0))

    def architecture(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("frame_attention", "self_attention", "warping", "recurrence")}


class _State(NamedTuple):
    """The recurrence of a batch's views."""

    pictures: Tensor  # (V, 2, 7, 2H, 2W): the last two outputs, oldest first, each with its true colour
    hidden: Tensor

    @classmethod
    def empty(cls, surface: Tensor) -> "_State":
        views, rows, columns = surface.shape
        pictures = surface.new_zeros(views, 2, 7, 2 * rows, 2 * columns)
        return cls(pictures, surface.new_zeros(views, HIDDEN, rows // 4, columns // 4))

    def after(self, picture: Tensor, hidden: Tensor, is_kept: Tensor) -> "_State":
        is_kept, pictures = is_kept[:, None, None, None], torch.stack([self.pictures[:, 1], picture], 1)
        return _State(pictures.where(is_kept[:, None], self.pictures), hidden.where(is_kept, self.hidden))


class AggregatorTask(Task):
    learning_rate = 2e-3

    def __init__(
        self, network: AggregatorNetwork, episodes: list[list[Episode]], targets: Targets, recipe: AggregatorRecipe,
        discriminators: Discriminators,
    ) -> None:  # fmt: skip
        """`episodes` are those for training, then those held out."""
        super().__init__()
        self.network, self._episodes, self._targets, self._recipe = network, episodes, targets, recipe
        self.perceptual = Perceptual()
        self.image_discriminator, self.motion_discriminator = discriminators.image, discriminators.motion
        self._saved: list[Network] = [network, discriminators]
        self._states: OrderedDict[tuple[int, int], _State] = OrderedDict()  # after each batch, by stream and turn
        # The calibration rests on these, and frames of one episode share their errors, so it takes many.
        self.held_out_batches = min(120, sum(len(each.samples) for each in episodes[1]) // 3) // recipe.unroll + 1

    @property
    def networks(self) -> list[Network]:
        return self._saved

    def rate_share(self, parameter_name: str) -> float:
        return 0.3 if "discriminator" in parameter_name else 1.0

    def calibrate(self, held_out: dict[str, float]) -> None:
        """Remembered colour gets no ratio. The run time raises its error by checks that training does not have."""
        self.network.calibration[0] = 1
        for index, kind in enumerate(("depth", "imagined"), 1):
            if expected := held_out.get(f"{kind}_expected_score"):  # held-out frames may lack a kind
                self.network.calibration[index] = np.clip(held_out[f"{kind}_error_score"] / expected, 0.5, 2)

    def batches(self, held_out: bool, size: int, random: np.random.Generator) -> Iterator[Batch]:
        """A stream's episodes share one layout."""
        episodes, first, streams = self._episodes[held_out], int(random.integers(2**31)), []
        if not episodes:
            return
        episodes = sorted(episodes, key=lambda each: each.layout)
        lengths = np.cumsum([len(each.samples) for each in episodes])
        for share in (np.arange(self._recipe.streams) + random.random()) / self._recipe.streams:
            layout = episodes[np.searchsorted(lengths, share * lengths[-1])].layout
            alike = [each for each in episodes if each.layout == layout]
            streams.append((layout, [self._frames(alike, held_out, random) for _ in range(size)]))
        for turn in count():
            for number, (layout, places) in enumerate(streams, first):
                frames = [joined([next(each) for each in places]) for _ in range(self._recipe.unroll)]
                yield {"stream": number, "turn": turn, "margin": layout.margin, "frames": frames}

    def _frames(self, episodes: list[Episode], held_out: bool, random: np.random.Generator) -> Iterator[Played]:
        # Cutting the first episode short keeps the places of a batch out of step.
        length = LONGEST if held_out else random.integers(1, LONGEST)
        while True:
            is_shown = [held_out or not index or random.random() >= self._recipe.dropped for index in range(length)]
            jitter = ColourJitter.draw(1, torch.device("cpu"), not held_out)
            is_wavering = not held_out and random.random() < _WAVERING_SHARE
            yield from play(
                episodes[random.integers(len(episodes))],
                self._targets,
                jitter,
                is_shown,
                random if is_wavering else None,
            )
            length = LONGEST

    def resumed(self, batch: Batch) -> Batch:
        """A batch that comes round again starts from the latest result of the one before it."""
        key, frames = (batch["stream"], batch["turn"]), batch["frames"]
        before = self._states.get((key[0], key[1] - 1)) or _State.empty(frames[0]["surface"])
        self._states[key] = _State(*(each.clone() for each in before))
        self._states.move_to_end(key)
        if len(self._states) > _STATES_KEPT:
            self._states.popitem(last=False)
        return {"margin": batch["margin"], "frames": frames, CARRIED: self._states[key]}

    def play(self, batch: Batch) -> Iterator[tuple[Synthesis, dict[str, Tensor]]]:
        """Each frame's strips, and what the losses compare."""
        switches, synthesiser, margin = self.network.architecture, Synthesiser(self.network), batch["margin"]
        state = _State(*(each.clone() for each in batch[CARRIED]))
        for played in batch["frames"]:
            warp, positions = warp_of(played), played["earlier_positions"]
            warp = warp if switches["warping"] else warp._replace(sources=unwarped(warp.sources))
            has_earlier = played["has_earlier"] & switches["recurrence"] & (state.pictures[:, :, 3, 0, 0] > 0)
            present = has_earlier[..., None, None, None]
            before = [carried_picture(state.pictures[:, n], positions[:, n]) * present[:, n] for n in (0, 1)]
            levels = [x.unflatten(0, (len(played["maps"]), -1)) for x in self.network.pyramid(played["frames"].float())]
            context = Context(
                colour=played["colour"],
                maps=played["maps"],
                features=tuple(level.float().transpose(1, 2).flatten(2, 3) for level in levels),
                reflection=Reflection.of(played["view_lenses"], played["lenses"], warp.surface.shape[1:], 0.5),
                before=tuple(each[:, :4] for each in before),
                hidden=carried_hidden(state.hidden, positions[:, 1]) * present[:, 1],
            )
            sides = synthesiser.complete(warp.warped(), context, Steps())
            compared = _compared(played, sides, torch.stack(before, 1), margin)
            state = state.after(torch.cat([sides.picture, compared["truth"]], 1), sides.hidden, played["is_kept"])
            yield sides, compared
        for carried, values in zip(batch[CARRIED], state, strict=True):
            carried.copy_(values.detach())

    def forward(self, batch: Batch, progress: float) -> tuple[dict[str, Tensor], list[Tensor]]:
        rows = [compared for _, compared in self.play(batch)]
        maps = {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
        terms = self._colour_terms(maps) | _scene_terms(maps, self.network.calibration[1])
        if self._recipe.recurrence:
            terms |= self._motion_terms(maps)
        depth = resize(maps["log_inverse_depth"][:, None], maps["made"].shape[-2:])
        return terms, [maps["made"], maps["truth"], 3 * maps["colour_error"], depth / 4 + 1.2]

    def _colour_terms(self, maps: dict[str, Tensor]) -> dict[str, Tensor]:
        recipe, made, truth, outside = self._recipe, maps["made"], maps["truth"], maps["outside"]
        large, expected = (maps["large"], maps["large_truth"]), maps["colour_error"]
        # Users meet the error of full-size pixels, which shrinking the pictures first would understate.
        error, root = (
            resize((large[0] - large[1]).abs().mean(1, keepdim=True), made.shape[2:]),
            (expected + 1e-3).sqrt(),
        )
        tempered = error / root + root if recipe.uncertainty else 4 * error + error.detach() / root + root
        judged = _judged(torch.stack(large), made.shape[2:], self.training)
        with in_float32(made):
            structure = losses.masked_mean(1 - losses.ssim(*judged, radius=3), outside)
        distance = self.perceptual.as_loss(*judged)
        squared = losses.masked_mean((made - truth).square(), outside)
        fooled, verdict = self.image_discriminator(made, truth, outside.float())
        return {
            "reconstruction": recipe.reconstruction * losses.masked_mean(tempered, outside),
            "perceptual": recipe.perceptual * distance,
            "squared": recipe.squared * squared,
            "structure": recipe.structure * structure,
            "adversarial": recipe.adversarial * fooled,
            "image_discriminator": 0.1 * verdict,
            "imagined_error_score": losses.masked_mean(error, outside & ~maps["remembered"]),
            "imagined_expected_score": losses.masked_mean(expected, outside & ~maps["remembered"]),
        }

    def _motion_terms(self, maps: dict[str, Tensor]) -> dict[str, Tensor]:
        made, truth, outside = maps["made"], maps["truth"], maps["outside"]
        made_before, true_before = maps["made_before"], maps["true_before"]
        flicker = F.avg_pool2d((made - made_before[:, 1]) - (truth - true_before[:, 1]), 3, 1, 1).abs()
        fooled, verdict = self.motion_discriminator(
            torch.cat([made_before.flatten(1, 2), made], 1),
            torch.cat([true_before.flatten(1, 2), truth], 1),
            outside.float(),
        )
        return {
            "steadiness": self._recipe.steadiness * losses.masked_mean(flicker, outside & maps["has_earlier"]),
            "temporal": self._recipe.adversarial * fooled,
            "motion_discriminator": 0.1 * verdict,
        }


def _judged(large: Tensor, shape: tuple[int, ...], shifts: bool) -> tuple[Tensor, Tensor]:
    """(2, V, 3, rows, columns) made and true strips, shrunk sharply.

    A random shift keeps the network from fitting its detail to the judge's pixel grid.
    """
    for axis in (3, 4) if shifts else ():
        shift = torch.randint(-_JUDGED_SHIFT_PX, _JUDGED_SHIFT_PX + 1, (), device=large.device)
        places = torch.arange(large.shape[axis], device=large.device) + shift
        large = large.index_select(axis, places.clamp(0, large.shape[axis] - 1))
    made, truth = F.interpolate(large.flatten(0, 1), shape, mode="bicubic", antialias=True).chunk(2)
    return made, truth.detach()


def _compared(played: Played, sides: Synthesis, before: Tensor, margin: int) -> dict[str, Tensor]:
    """One frame's strips beside their truth. `before` holds the earlier ones, warped onto these."""
    fine, large_truth = sides.residual.shape[2:], played["true_pixels"] / 255
    large = torch.cat([corrected(sides.canvas, sides.residual)[..., :margin], large_truth[..., margin:]], 3)
    made, truth = resize(large, fine), resize(large_truth, fine)
    outside = (torch.arange(fine[1], device=made.device) + 0.5) * large.shape[3] / fine[1] < margin
    is_covered = before[:, :, 3:4] > 0
    return {
        "large": large,
        "large_truth": large_truth,
        "made": made,
        "truth": truth,
        "made_before": before[:, :, :3].where(is_covered, made.detach()[:, None]),
        "true_before": before[:, :, 4:].where(is_covered, truth[:, None]),
        "outside": outside.expand(len(made), 1, *fine),
        "has_earlier": is_covered[:, 1],
        "colour_error": sides.own_colour_error[:, None],
        "remembered": resize_nearest(sides.blend.remembered.float(), fine)[:, None] > 0,
        "log_inverse_depth": sides.log_inverse_depth,
        "depth_error": sides.depth_error,
        "label_logits": sides.label_logits,
        "true_inverse_depth": played["true_inverse_depth"],
        "true_labels": played["true_labels"],
    }


def _scene_terms(maps: dict[str, Tensor], calibration: Tensor) -> dict[str, Tensor]:
    truth, labels = maps["true_inverse_depth"], maps["true_labels"]
    known = (truth > 0) & (labels != Label.SKY)
    error = maps["log_inverse_depth"] - truth.clamp(min=0.01).log()
    offset = (error * known).sum((1, 2), keepdim=True) / known.sum((1, 2), keepdim=True).clamp(min=1)
    # Guessing too far costs more than guessing too near, as it does in the relative error and for a planner.
    relative = ((-error).clamp(max=1.2).exp() - 1).abs()
    expected = maps["depth_error"] / calibration
    return {
        "scale_invariant": 0.2 * losses.masked_mean((error - offset).abs(), known),
        "metres": 0.5 * losses.masked_mean(relative + 0.3 * error.abs(), known),
        "depth_error": 0.02 * losses.expected_error_loss(expected, relative, known),
        # Favouring rare classes would make it imagine signs and people.
        "labels": 0.3 * losses.label_loss(maps["label_logits"], labels, rarity=0),
        "depth_error_score": losses.masked_mean(relative, known),
        "depth_expected_score": losses.masked_mean(expected, known),
    }
