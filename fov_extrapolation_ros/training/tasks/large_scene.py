"""Training the large scene network: all of it, which takes a GPU, or its decoder alone on DINOv2's stored tokens.

Few pictures have true depth. A decoder that sees others without any depth target learns to tell their kinds apart, and
may then give those any depth at all. So a probe, too small for that, learns from true depth alone, and gives the other
pictures a coarse target.
"""

import copy
import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.datasets.label_sets import LabelSet
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label
from fov_extrapolation_ros.networks.dinov2 import LAYERS, PATCH
from fov_extrapolation_ros.networks.large_scene import CELLS, TOKEN_CHANNELS, LargeSceneNetwork
from fov_extrapolation_ros.networks.scene import SceneMaps
from fov_extrapolation_ros.networks.weights import Network
from fov_extrapolation_ros.training.data import cache
from fov_extrapolation_ros.training.data.crops import Crop, Window
from fov_extrapolation_ros.training.data.jitter import ColourJitter, planes
from fov_extrapolation_ros.training.data.rare_classes import RareClasses
from fov_extrapolation_ros.training.data.targets import Targets
from fov_extrapolation_ros.training.data.tokens import TokenStore
from fov_extrapolation_ros.training.losses import common as losses
from fov_extrapolation_ros.training.losses.depth import unfamiliar_target
from fov_extrapolation_ros.training.tasks.scene import Parts, SupervisedTask
from fov_extrapolation_ros.training.tasks.task import Batch
from fov_extrapolation_ros.training.teacher import Teacher

_PATCHES = (16, 18)  # rows and columns of a window of tokens
_PIXELS_PER_PATCH = 32 / 3  # of the small network's windows
_DINO_SHARE = 0.025  # of the learning rate, in its last layer
_SURE_SKY = 0.8


class TunedTask(SupervisedTask):
    splice_share = 0.0
    knows_sky = True

    def __init__(self, network: LargeSceneNetwork | Teacher, clips: Parts, targets: Targets) -> None:
        super().__init__(network, clips, targets, is_new=True)

    def rate_share(self, parameter_name: str) -> float:
        """The early layers know more of the world than our few pictures could teach them."""
        layer = re.search(r"\.dino\.encoder\.layer\.(\d+)", parameter_name)
        return _DINO_SHARE * 0.85 ** (LAYERS - 1 - int(layer[1])) if layer else 1.0

    def predict(self, image: Tensor, batch: Batch, jitter: ColourJitter) -> SceneMaps:
        if isinstance(self.network, Teacher):
            return super().predict(image, batch, jitter)
        size = [PATCH * round(side / _PIXELS_PER_PATCH) for side in image.shape[2:]]
        maps = super().predict(F.interpolate(image, size, mode="bicubic"), batch, jitter)
        log_parallax, error, logits, borders = (
            F.interpolate(each, batch["labels"].shape[1:], mode="bilinear") for each in (*maps[:3], maps.borders)
        )
        return SceneMaps(log_parallax + math.log(image.shape[3] / size[1]), error, logits, maps.scale_error, borders)


class _StoredTask(SupervisedTask):
    """Windows lie on whole patches, and are not varied. Their parallax is in cells."""

    target_stride = 1

    def __init__(self, network: Network, clips: Parts, targets: Targets, store: TokenStore, is_new: bool) -> None:
        super().__init__(network, clips, targets, is_new, admit=store.__contains__)
        self._store = store

    def placed(self, sample: Sample, column: float | None, random: np.random.Generator) -> tuple[Crop, np.ndarray]:
        tokens, whole = self._store.read(sample), cache.canonical(sample.camera)
        top, left = (int(random.integers(1 + max(0, tokens.shape[n] - _PATCHES[n]))) for n in (0, 1))
        if column is not None:
            left = round(column * max(0, tokens.shape[1] - _PATCHES[1]))
        down, across = CELLS * np.divide(tokens.shape[:2], whole.shape)
        crop = Crop.placed(whole, (CELLS * tokens.shape[0], CELLS * tokens.shape[1]), across, down, 0, 0)
        affine = crop.affine - CELLS * np.array([[0, 0, left], [0, 0, top]])
        crop = Crop(replace(crop.camera, width=CELLS * _PATCHES[1], height=CELLS * _PATCHES[0]), affine)
        rows, columns = (np.arange(start, start + count) for start, count in zip((top, left), _PATCHES, strict=True))
        return crop, tokens[rows.clip(max=len(tokens) - 1)[:, None], columns.clip(max=tokens.shape[1] - 1)]


class Probe(Network):
    """Log parallax in cells, for each patch."""

    name = "probe"

    def __init__(self, width: int = 128) -> None:
        super().__init__(width=width)
        self.own, self.whole = nn.Conv2d(TOKEN_CHANNELS, width, 1), nn.Conv2d(TOKEN_CHANNELS, width, 1)
        self.mix, self.head = nn.Conv2d(width, width, 3, padding=1, padding_mode="replicate"), nn.Conv2d(width, 1, 1)

    def forward(self, tokens: Tensor) -> Tensor:
        grid = F.dropout2d(tokens.permute(0, 3, 1, 2).float(), 0.15, self.training)
        x = F.gelu(self.own(grid) + 0.3 * self.whole(grid.mean((2, 3), keepdim=True)))
        log_parallax: Tensor = self.head(x + F.gelu(self.mix(x))) + 3
        return log_parallax


def _per_patch(values: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of the cells that count, and their share."""
    share = F.avg_pool2d(counts.float(), CELLS)
    return F.avg_pool2d(values * counts, CELLS) / share.clamp(min=1e-3), share


class ProbeTask(_StoredTask):
    shares = {"other": 0.38, "labelled": 0.01, "coarse": 0.01, "indoor": 0.54, "rendered": 0.06}  # noqa: RUF012

    def __init__(self, probe: Probe, clips: Parts, targets: Targets, store: TokenStore) -> None:
        super().__init__(probe, clips, targets, store, is_new=True)
        self._admit = lambda sample: bool(sample.depth or sample.partner) and sample in store
        self.learning_rate = 1e-3

    def batches(self, held_out: bool, size: int, random: np.random.Generator) -> Iterator[Batch]:
        return super().batches(held_out, 2 * size, random)

    def window(
        self, clip: Clip, place: int, column: float | None, random: np.random.Generator, rare: RareClasses | None
    ) -> Window:
        crop, tokens = self.placed(sample := clip.samples[place], column, random)
        measured = crop.parallax(self._targets.measured_parallax(sample))
        return {"tokens": tokens, "measured": measured, "is_metric": np.array(sample.from_car is not False)}

    def forward(self, batch: Batch, progress: float) -> tuple[dict[str, Tensor], list[Tensor]]:
        measured, predicted = batch["measured"][:, None], self.network(batch["tokens"]).float()
        target, share = _per_patch(measured.clamp(min=0.1).log(), measured > losses.SKY_PARALLAX)
        solid, is_metric = share > 0.5, batch["is_metric"][:, None, None, None]
        offset = losses.median_of(predicted.detach() - target, solid)
        terms = {
            "parallax": losses.parallax_loss(predicted, (target + offset * ~is_metric).exp() * solid),
            "metres": 0.1 * losses.masked_mean((predicted - target).abs(), solid),
            "depth_score": losses.masked_mean((predicted - target).abs(), solid & is_metric & (target > 2)),
        }
        return terms, [predicted / 6, target * solid / 6]


class DecoderTask(_StoredTask):
    shares = {  # noqa: RUF012
        "labelled": 0.06, "coarse": 0.04, "other": 0.3, "indoor": 0.2, "people": 0.24, "photos": 0.11, "rendered": 0.05,
    }  # fmt: skip
    knows_sky = True
    learns_error_from_teacher = False
    rarity = 0.5

    def __init__(
        self, network: LargeSceneNetwork, probe: Probe, clips: Parts, targets: Targets, store: TokenStore, is_new: bool
    ) -> None:
        """Unless it `is_new`, it keeps the labels that it has, and its outlines where stereo matching blurs them."""
        super().__init__(network, clips, targets, store, is_new)
        network.dino.requires_grad_(False)
        # In a tuple they are no part of the task's state, and stay as they are.
        self._fixed = probe.eval(), None if is_new else copy.deepcopy(network.decoder).eval()

    def window(
        self, clip: Clip, place: int, column: float | None, random: np.random.Generator, rare: RareClasses | None
    ) -> Window:
        crop, tokens = self.placed(sample := clip.samples[place], column, random)
        facts = {"tokens": tokens, "unfamiliar": unfamiliar_target(sample.from_car)}
        return self.plain_window(sample, crop) | facts | {"is_matched": np.array(bool(sample.partner))}

    def predict(self, image: Tensor, batch: Batch, jitter: ColourJitter) -> SceneMaps:
        maps: SceneMaps = batch["predicted"]
        return maps.at_one_size()

    def forward(self, batch: Batch, progress: float) -> tuple[dict[str, Tensor], list[Tensor]]:
        image, tokens, measured = planes(batch["image"]), batch["tokens"].float(), batch["measured"]
        probe, start = self._fixed[0].to(image.device), self._fixed[1] and self._fixed[1].to(image.device)
        decoder = self.network.get_submodule("decoder")
        self.fix_statistics(progress)
        jitter = ColourJitter.draw(len(image), image.device, self.training)
        maps = _in_cells(decoder, jitter.noisy(image), tokens)
        labels, taught, has_depth = batch["labels"], batch["taught"], measured.flatten(1).any(1)[:, None, None]
        with torch.no_grad():
            kept = _in_cells(start, image, tokens) if start else maps
            is_open = (labels == UNKNOWN_LABEL) | (labels == LabelSet.STILL)
            is_sky = F.interpolate(kept.logits.softmax(1)[:, Label.SKY, None], labels.shape[1:], mode="bilinear")
            labels = labels.masked_fill(is_open & (is_sky[:, 0] > _SURE_SKY) & (taught == 0), Label.SKY)
            # The probe sets each patch's depth, and leaves the detail within it to the decoder.
            own, share = _per_patch(maps.log_parallax, (labels != Label.SKY)[:, None])
            change, share = F.interpolate(
                torch.cat([(probe(tokens) - own) * share, share], 1), labels.shape[1:], mode="bilinear"
            ).unbind(1)
            probed = (maps.log_parallax[:, 0] + change / share.clamp(min=1e-3)).exp()
            if start:
                taught = kept.log_parallax[:, 0].exp().where(batch["is_matched"][:, None, None], taught)
        batch = batch | {"predicted": maps, "labels": labels, "taught": taught.where(has_depth, probed)}
        terms, pictures, _ = self.supervise(batch, jitter)
        if start:
            drift = F.kl_div(maps.logits.log_softmax(1), kept.logits.softmax(1), reduction="none")
            terms["drift"] = 4 * drift.sum(1).mean()
        return terms, pictures


def _in_cells(decoder: nn.Module, image: Tensor, tokens: Tensor) -> SceneMaps:
    maps = SceneMaps(*(each.float() for each in decoder(image, tokens)))
    return maps._replace(log_parallax=maps.log_parallax + math.log(CELLS / PATCH))
