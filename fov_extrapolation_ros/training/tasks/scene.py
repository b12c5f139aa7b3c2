"""Training a scene network on single pictures."""

import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.datasets.label_sets import LabelSet, is_coarse
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label
from fov_extrapolation_ros.networks.scene import SceneMaps
from fov_extrapolation_ros.networks.weights import Network
from fov_extrapolation_ros.training.data.crops import TRUTH_MAPS, Crop, Sampler, Window
from fov_extrapolation_ros.training.data.glare import GLARE_SHARE, with_glare
from fov_extrapolation_ros.training.data.jitter import ColourJitter, degraded, planes
from fov_extrapolation_ros.training.data.negatives import negative_of
from fov_extrapolation_ros.training.data.rare_classes import RareClasses
from fov_extrapolation_ros.training.data.targets import WINDOW, Targets
from fov_extrapolation_ros.training.losses import common as losses
from fov_extrapolation_ros.training.losses.depth import DepthTruth, calibrate_errors, depth_terms, unfamiliar_target
from fov_extrapolation_ros.training.tasks.task import Batch, Task, independent_batches

Parts = tuple[list[Clip], list[Clip]]  # for training, and held out
_GROUND = (Label.ROAD, Label.SIDEWALK, Label.TERRAIN, LabelSet.VERGE)
_FIXED_STATISTICS_FROM = 0.8  # progress
_NEW_SHARE = 10.0
_MAPS = (*TRUTH_MAPS, "borders")


def _kind(sample: Sample) -> str:
    if sample.is_rendered:
        return "rendered"
    if sample.from_car is False:
        return "indoor" if sample.depth else "people" if sample.labels else "photos"
    if not sample.labels:
        return "other" if sample.from_car or sample.depth or sample.partner else "photos"
    return "labelled" if sample.from_car and not is_coarse(sample.labels) else "coarse"


class SupervisedTask(Task):
    """Labels and parallax, from people, depth cameras, stereo matching or a teacher."""

    # Of the windows, as far as the data has each kind.
    shares = {  # noqa: RUF012
        "labelled": 0.11, "coarse": 0.03, "other": 0.27, "rare": 0.1, "rendered": 0.1, "indoor": 0.1, "people": 0.19,
        "photos": 0.1,
    }  # fmt: skip
    target_stride = 2  # of the window's pixels, for each of the outputs'
    learns_error_from_teacher = True
    negative_share = 0.04
    paste_share = 0.35
    splice_share = 0.4
    knows_sky = False  # better than matching does, which spreads a pole's depth over the sky beside it
    rarity = 0.6  # pasting and drawing favour rare classes already
    held_out_batches = 20

    def __init__(
        self, network: Network, clips: Parts, targets: Targets, is_new: bool,
        admit: Callable[[Sample], bool] | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.network, self._targets, self._clips, self._admit = network, targets, clips, admit or targets.knows
        self._is_new, self.learning_rate = is_new, 2e-3 if is_new else 5e-4
        self.believes_teachers_depth = True

    @property
    def networks(self) -> list[Network]:
        return [self.network]

    def rate_share(self, parameter_name: str) -> float:
        """A trained encoder knows more than a short run can teach it again, and a start may lack the newer heads."""
        if parameter_name.startswith("network.encoder"):
            return 0.5 if self._is_new else 0.2
        return _NEW_SHARE if not self._is_new and re.search("borders|familiarity", parameter_name) else 1.0

    def batches(self, held_out: bool, size: int, random: np.random.Generator) -> Iterator[Batch]:
        def sampler_of(*kinds: str) -> Sampler:
            return Sampler(self._clips[held_out], lambda sample: _kind(sample) in kinds and self._admit(sample))

        samplers = {kind: sampler for kind in self.shares if (sampler := sampler_of(kind))}
        rare = None
        if not held_out and "rare" in self.shares:
            people = Sampler(self._clips[0], lambda sample: _kind(sample) == "people")
            rare = RareClasses(sampler_of("labelled", "coarse", "other"), people, self._targets)
        kinds = [*samplers, *(["rare"] if rare else [])]
        shares = np.array([self.shares[kind] for kind in kinds])

        def draw() -> dict[str, Any]:
            kind = kinds[random.choice(len(kinds), p=shares / shares.sum())]
            clip, place, column = rare.draw(random) if rare and kind == "rare" else (*samplers[kind].draw(random), None)
            window = self.window(clip, place, column, random, rare)
            # Any one of a cell's pixels stands for it.
            step = self.target_stride
            top, left = (0, 0) if held_out else random.integers(step, size=2)
            return window | {name: window[name][top::step, left::step].copy() for name in _MAPS if name in window}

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
        borders = crop.labels(self._targets.borders(sample))
        return window | {"borders": borders, "is_metric": np.array(sample.from_car is not False)}

    def varied(
        self, window: Window, is_familiar: bool | None, crop: Crop, random: np.random.Generator,
        rare: RareClasses | None,
    ) -> Window:  # fmt: skip
        """Adds the target of the scale's error, which is NaN where it could be either."""
        if rare is not None:
            if is_familiar is False and random.random() < 0.15:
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
            "borders": np.full_like(window["borders"], UNKNOWN_LABEL),
            "measured": np.zeros_like(window["measured"]),
            "taught": np.zeros_like(window["taught"]),
            "unfamiliar": unfamiliar_target(False),
        }

    def predict(self, image: Tensor, batch: Batch, jitter: ColourJitter) -> SceneMaps:
        return SceneMaps(
            *(jitter.mirrored(each.float()) for each in self.network(jitter.mirrored(jitter.noisy(image))))
        )

    def fix_statistics(self, progress: float) -> None:
        """A small batch of streets, rooms and noise has statistics of its own, so a run ends on those that ship.

        Trained layers keep theirs throughout.
        """
        for name, layer in self.named_modules():
            is_trained = not self._is_new and "borders" not in name
            if isinstance(layer, torch.nn.BatchNorm2d) and (is_trained or progress > _FIXED_STATISTICS_FROM):
                layer.eval()

    def regime(self, progress: float) -> Hashable:
        return progress > _FIXED_STATISTICS_FROM

    def forward(self, batch: Batch, progress: float) -> tuple[dict[str, Tensor], list[Tensor]]:
        self.fix_statistics(progress)
        batch = spliced(batch, self.splice_share) if self.training else batch
        return self.supervise(batch, ColourJitter.draw(len(batch["image"]), batch["image"].device, self.training))[:2]

    def supervise(self, batch: Batch, jitter: ColourJitter) -> tuple[dict[str, Tensor], list[Tensor], Tensor]:
        """Also returns the log parallax, scaled to its target where that has no metres."""
        image = planes(batch["image"])
        log_parallax, expected, logits, scale_error, borders = self.predict(image, batch, jitter)
        measured, taught, labels = (batch[name] for name in TRUTH_MAPS)
        predicted = logits.detach().max(1).indices
        # Sky cannot be matched, so where nobody has labelled a street, the network's own opinion stands in.
        may_be_sky = (labels == UNKNOWN_LABEL) & (batch["unfamiliar"] < 0.5)[:, None, None]
        may_be_sky &= (measured == 0) | self.knows_sky
        sky = labels.masked_fill(may_be_sky & (predicted == Label.SKY), Label.SKY)
        truth = truth_of(measured, taught * self.believes_teachers_depth, sky, batch)
        terms, scaled = depth_terms(log_parallax, expected, scale_error, truth, self.learns_error_from_teacher)
        terms |= {
            "labels": 0.8 * losses.label_loss(logits, labels, self.rarity),
            "borders": losses.border_loss(borders, batch["borders"]),
            "labels_score": losses.masked_mean(predicted == labels, labels < len(Label)),
        }
        pictures = [
            image[..., :: self.target_stride, :: self.target_stride],
            log_parallax / 6,
            truth.parallax.clamp(min=1).log() / 6,
            3 * expected,
            predicted[:, None] / len(Label),
            borders.sigmoid(),
        ]
        return terms, pictures, scaled

    def calibrate(self, held_out: dict[str, float]) -> None:
        if familiarity := getattr(self.network, "familiarity", None):
            calibrate_errors(familiarity.log_error_gains, held_out)


def truth_of(measured: Tensor, taught: Tensor, labels: Tensor, batch: Batch) -> DepthTruth:
    target = losses.parallax_target(measured, taught, labels)
    is_solid = (target > 0) & (labels != Label.SKY)[:, None]
    return DepthTruth(target, is_solid, measured[:, None] > 0, batch["is_metric"], batch["unfamiliar"])


def spliced(batch: Batch, share: float) -> Batch:
    """Some streets continue as another, from a random column on. A few streets are soon learned by heart otherwise."""
    is_street, device = (batch["unfamiliar"] < 0.5) & batch["is_metric"], batch["image"].device
    count, _, width = batch["labels"].shape
    other = torch.rand(count, device=device).argsort()
    is_spliced = is_street & is_street[other] & (torch.rand(count, device=device) < share)
    cuts = width * (0.25 + 0.5 * torch.rand(count, 1, 1, device=device))
    takes = is_spliced[:, None, None] & (torch.arange(width, device=device) > cuts)
    pixels = takes[..., None].expand(-1, -1, -1, 2).flatten(2)[..., None]
    wheres = dict.fromkeys(batch.keys() & _MAPS, takes) | {"image": pixels}
    return batch | {name: batch[name][other].where(where, batch[name]) for name, where in wheres.items()}
