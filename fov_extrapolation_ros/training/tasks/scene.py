"""Training the scene network and its teacher on single pictures."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.datasets.label_sets import LabelSet, is_coarse
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label
from fov_extrapolation_ros.networks.scene import SceneNetwork, unfamiliarity
from fov_extrapolation_ros.networks.weights import Network
from fov_extrapolation_ros.training.data.crops import TRUTH_MAPS, Crop, Sampler, Window
from fov_extrapolation_ros.training.data.glare import GLARE_SHARE, with_glare
from fov_extrapolation_ros.training.data.jitter import ColourJitter, degraded, planes
from fov_extrapolation_ros.training.data.negatives import negative_of
from fov_extrapolation_ros.training.data.rare_classes import RareClasses
from fov_extrapolation_ros.training.data.targets import WINDOW, Targets
from fov_extrapolation_ros.training.losses import common as losses
from fov_extrapolation_ros.training.tasks.task import Batch, Task, independent_batches

Parts = tuple[list[Clip], list[Clip]]  # for training, and held out
_FAMILIAR, _UNFAMILIAR = 0.02, 0.98  # the head's targets, which are scale errors of 0.07 and 0.98
_GROUND = (Label.ROAD, Label.SIDEWALK, Label.TERRAIN, LabelSet.VERGE)
_UNSCALED_SHARE = 0.15  # of the depth loss, that still asks for metres where they cannot be told
_FIXED_STATISTICS_FROM = 0.8  # progress


def _kind(sample: Sample) -> str:
    if sample.is_rendered:
        return "rendered"
    if sample.from_car is False:
        return "indoor"
    return "other" if not sample.labels else "coarse" if is_coarse(sample.labels) else "labelled"


class SupervisedTask(Task):
    """Labels and parallax, from people, depth cameras, stereo matching or a teacher."""

    # Of the windows, as far as the data has each kind.
    shares = {"labelled": 0.14, "coarse": 0.09, "other": 0.33, "indoor": 0.06, "rendered": 0.17, "rare": 0.21}  # noqa: RUF012
    negative_share = 0.06
    paste_share = 0.55
    splice_share = 0.4
    knows_sky = False  # better than matching does, which spreads a pole's depth over the sky beside it
    rarity = 0.85  # pasting and drawing favour rare classes already
    held_out_batches = 20

    def __init__(
        self, network: Network, clips: Parts, targets: Targets, is_new: bool,
        admit: Callable[[Sample], bool] | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.network, self._targets, self._clips, self._admit = network, targets, clips, admit or targets.knows
        self.learning_rate = 2e-3 if is_new else 5e-4
        self.believes_teachers_depth = True

    @property
    def networks(self) -> list[Network]:
        return [self.network]

    def rate_share(self, parameter_name: str) -> float:
        return 0.5 if parameter_name.startswith("network.encoder") else 1.0

    def batches(self, held_out: bool, size: int, random: np.random.Generator) -> Iterator[Batch]:
        def sampler_of(*kinds: str) -> Sampler:
            return Sampler(self._clips[held_out], lambda sample: _kind(sample) in kinds and self._admit(sample))

        samplers = {kind: sampler for kind in self.shares if (sampler := sampler_of(kind))}
        rare = None if held_out else RareClasses(sampler_of("labelled", "coarse", "other"), self._targets)
        kinds = [*samplers, *(["rare"] if rare else [])]
        shares = np.array([self.shares[kind] for kind in kinds])

        def draw() -> dict[str, Any]:
            kind = kinds[random.choice(len(kinds), p=shares / shares.sum())]
            clip, place, column = rare.draw(random) if rare and kind == "rare" else (*samplers[kind].draw(random), None)
            window = self.window(clip, place, column, random, rare)
            # The outputs are half size. Any one of a cell's four pixels stands for it.
            top, left = (0, 0) if held_out else random.integers(2, size=2)
            return window | {name: np.ascontiguousarray(window[name][top::2, left::2]) for name in TRUTH_MAPS}

        return independent_batches(draw, size) if samplers else iter(())

    def window(
        self, clip: Clip, place: int, column: float | None, random: np.random.Generator, rare: RareClasses | None
    ) -> Window:
        """`rare` is None for held-out windows, which are not varied."""
        sample = clip.samples[place]
        crop = Crop.draw(sample, WINDOW, random, rare is not None, column)
        return self.varied(self.plain_window(sample, crop), sample.from_car, crop, random, rare)

    def plain_window(self, sample: Sample, crop: Crop) -> Window:
        window = crop.supervised(sample, self._targets) | {"labels": crop.labels(self._targets.label_sets(sample))}
        return window | {"is_metric": np.array(sample.from_car is not False)}

    def varied(
        self, window: Window, is_familiar: bool | None, crop: Crop, random: np.random.Generator,
        rare: RareClasses | None,
    ) -> Window:  # fmt: skip
        """Adds the target of the scale's error, which is NaN where it could be either."""
        if rare is not None:
            if is_familiar is False and random.random() < 0.4:
                window["image"] = np.ascontiguousarray(window["image"][..., random.permutation(3)])
            if is_familiar and random.random() < GLARE_SHARE:
                window["image"] = with_glare(window["image"], window["labels"], random)
            for _ in range(random.integers(1, 4) if is_familiar else 1):
                if random.random() < (self.paste_share if is_familiar else self.paste_share / 2):
                    rare.paste(window, crop.camera.cy if is_familiar else None, random)
            window["image"] = degraded(window["image"], random)
        labels = window["labels"]
        if is_familiar and np.isin(labels, _GROUND).mean() < 0.04 * (labels != UNKNOWN_LABEL).mean():
            is_familiar = None
        return self.negative(window, random) or window | {"unfamiliar": unfamiliar_target(is_familiar)}

    def negative(self, window: Window, random: np.random.Generator) -> Window | None:
        if random.random() >= self.negative_share:
            return None
        return window | {
            "image": negative_of(window["image"], random),
            "labels": np.full_like(window["labels"], UNKNOWN_LABEL),
            "measured": np.zeros_like(window["measured"]),
            "taught": np.zeros_like(window["taught"]),
            "unfamiliar": unfamiliar_target(False),
        }

    def predict(self, image: Tensor, batch: Batch, jitter: ColourJitter) -> list[Tensor]:
        return [jitter.mirrored(each.float()) for each in self.network(jitter.mirrored(jitter.noisy(image)))]

    def fix_statistics(self) -> None:
        for layer in self.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.eval()

    def regime(self, progress: float) -> Hashable:
        return progress > _FIXED_STATISTICS_FROM

    def forward(self, batch: Batch, progress: float) -> tuple[dict[str, Tensor], list[Tensor]]:
        # A small batch of streets, rooms and noise has statistics of its own. The run ends on those that ship.
        if self.regime(progress):
            self.fix_statistics()
        batch = spliced(batch, self.splice_share) if self.training else batch
        return self.supervise(batch, ColourJitter.draw(len(batch["image"]), batch["image"].device, self.training))[:2]

    def supervise(self, batch: Batch, jitter: ColourJitter) -> tuple[dict[str, Tensor], list[Tensor], Tensor]:
        """Also returns the log parallax, scaled to its target where that has no metres."""
        image = planes(batch["image"])
        log_parallax, expected, logits, *scale_error = self.predict(image, batch, jitter)
        measured, taught, labels = (batch[name] for name in TRUTH_MAPS)
        predicted, is_metric = logits.detach().max(1).indices, batch["is_metric"][:, None, None, None]
        # Sky cannot be matched, so where nobody has labelled a street, the network's own opinion stands in.
        may_be_sky = (labels == UNKNOWN_LABEL) & (batch["unfamiliar"] < 0.5)[:, None, None]
        may_be_sky &= (measured == 0) | self.knows_sky
        sky = labels.masked_fill(may_be_sky & (predicted == Label.SKY), Label.SKY)
        target = losses.parallax_target(measured, taught * self.believes_teachers_depth, sky)
        solid = (target > 0) & (sky != Label.SKY)[:, None]
        error = log_parallax - target.clamp(min=0.1).log()
        offset = error.detach().masked_fill(~solid, torch.nan).flatten(1).nanmedian(1).values.nan_to_num()
        offset = offset[:, None, None, None]
        shape_error = (error - offset).detach().abs()
        # Where metres cannot be told, the target is scaled to the prediction, so that only its shape counts.
        aligned = target.where(is_metric | ~solid, target * offset.exp())
        measured = measured[:, None] * is_metric
        terms = {
            "labels": 0.8 * losses.label_loss(logits, labels, self.rarity),
            "parallax": 2 * losses.parallax_loss(log_parallax, aligned),
            "metres": 2 * _UNSCALED_SHARE * losses.masked_mean(error.abs() * ~is_metric, solid),
            "error": 0.05 * losses.expected_error_loss(expected, shape_error, solid),
            "depth_score": losses.masked_mean((measured / log_parallax.exp() - 1).abs().clamp(max=1), measured > 8),
            "labels_score": losses.masked_mean(predicted == labels, labels < len(Label)),
        }
        # A student is nearer to its teacher than to the truth, so only measurements calibrate it.
        for name, where in (("metric", solid & (measured > 0)), ("unscaled", solid & ~is_metric)):
            terms[f"{name}_shape_score"] = losses.masked_mean(shape_error, where)
            terms[f"{name}_stated_score"] = losses.masked_mean(expected, where)
        terms["metric_scale_score"] = losses.masked_mean(offset.abs().expand_as(error), solid & is_metric)
        if scale_error:
            wanted, found = batch["unfamiliar"], unfamiliarity(scale_error[0][:, 0, 0, 0])
            each = F.binary_cross_entropy_with_logits(torch.logit(found, 1e-6), wanted.nan_to_num(), reduction="none")
            terms["scale"] = 0.2 * losses.masked_mean(each, wanted.isfinite())
            terms["scale_score"] = losses.masked_mean((found > 0.5) == (wanted > 0.5), wanted.isfinite())
        pictures = [
            image[..., ::2, ::2],
            log_parallax / 6,
            target.clamp(min=1).log() / 6,
            3 * expected,
            predicted[:, None] / len(Label),
        ]
        return terms, pictures, log_parallax - offset * ~is_metric

    def calibrate(self, held_out: dict[str, float]) -> None:
        """The error that a network learns is that on its own training pictures, which is too small."""
        if isinstance(self.network, SceneNetwork):
            for index, name in enumerate(("metric", "unscaled")):
                actual, stated = (held_out.get(f"{name}_{part}_score") for part in ("shape", "stated"))
                if actual and stated:
                    self.network.familiarity.log_error_gains[index] += np.log(actual / stated)


def spliced(batch: Batch, share: float) -> Batch:
    """Some streets continue as another, from a random column on. A few streets are soon learned by heart otherwise."""
    is_street, device = (batch["unfamiliar"] < 0.5) & batch["is_metric"], batch["image"].device
    count, _, width = batch["labels"].shape
    other = torch.rand(count, device=device).argsort()
    is_spliced = is_street & is_street[other] & (torch.rand(count, device=device) < share)
    cuts = width * (0.25 + 0.5 * torch.rand(count, 1, 1, device=device))
    takes = is_spliced[:, None, None] & (torch.arange(width, device=device) > cuts)
    pixels = takes[..., None].expand(-1, -1, -1, 2).flatten(2)[..., None]
    wheres = dict.fromkeys(TRUTH_MAPS, takes) | {"image": pixels}
    return batch | {name: batch[name][other].where(where, batch[name]) for name, where in wheres.items()}


def unfamiliar_target(is_familiar: bool | None) -> np.ndarray:
    return np.array(np.nan if is_familiar is None else _FAMILIAR if is_familiar else _UNFAMILIAR, np.float32)
