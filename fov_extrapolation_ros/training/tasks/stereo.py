"""Training the stereo view by Evain and Guillemot's three phases."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.backends.devices import to_pixels, to_planes
from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.geometry.sampling import dilate, resize
from fov_extrapolation_ros.geometry.stereo import read_columns, refined, refinement_of, view_from_the_right
from fov_extrapolation_ros.inputs.image_file import read_image
from fov_extrapolation_ros.networks.stereo import StereoNetwork
from fov_extrapolation_ros.networks.weights import Network
from fov_extrapolation_ros.settings import Checked, setting
from fov_extrapolation_ros.training.data import cache
from fov_extrapolation_ros.training.data.crops import Crop, Sampler, Window
from fov_extrapolation_ros.training.data.glare import GLARE_SHARE, with_glare
from fov_extrapolation_ros.training.data.jitter import ColourJitter, planes
from fov_extrapolation_ros.training.data.matching import disoccluded
from fov_extrapolation_ros.training.data.targets import Targets
from fov_extrapolation_ros.training.losses import common as losses
from fov_extrapolation_ros.training.losses.depth import calibrate_errors, depth_terms, unfamiliar_target
from fov_extrapolation_ros.training.losses.perceptual import Perceptual
from fov_extrapolation_ros.training.tasks.scene import truth_of
from fov_extrapolation_ros.training.tasks.task import Batch, Task, independent_batches, warm_then_decay

_WINDOW, _NOISE_GRID = (192, 416), (4, 9)
_EDGE_PX = 3  # one picture places an edge no better, so what lies this near an occlusion is doubted too
_MADE_SHIFTS = 0.01, 0.07  # of the width, for the nearest things in a made pair
_PHASE_SHARES = {1: 0.4, 2: 0.15, 3: 0.45}


@dataclass(frozen=True)
class StereoRecipe(Checked):
    phases: int = setting(123, "The phases to run, as digits: 123, 12, 3 and so on.", (1, 123))
    end_to_end: bool = setting(False, "Phase 3's loss on all three parts at once, from the start.")
    gamma: float = setting(0.07, "γ of the confidence, per canonical pixel of disagreement.", (0.0, 10.0))
    colour_doubt: float = setting(1.0, "How fast the confidence falls with the colour's error.", (0.0, 100.0))
    colour: float = setting(1.0, "λ0, λ3 and λ6: the colour of the warped and the final view.", (0.0, 100.0))
    gradient: float = setting(1.0, "λ1, λ5 and λ7: their gradients.", (0.0, 100.0))
    structure: float = setting(0.1, "λ2: disparity's gradient against the image's.", (0.0, 100.0))
    refined: float = setting(0.1, "λ4: the refiner's own view, against the final one's weight.", (0.0, 100.0))
    confidence: float = setting(1.0, "λ8: V against its target. 0 is the no-confidence ablation.", (0.0, 100.0))
    matching: float = setting(0.5, "Parallax from semi-global matching and the teacher.", (0.0, 100.0))
    squared: float = setting(8.0, "Squared error of the final view, which keeps wild guesses rare.", (0.0, 100.0))
    disparity_noise: float = setting(
        0.12, "Relative error added in phase 3, as the predictor knows its training pairs too well.", (0.0, 1.0)
    )
    photos: float = setting(0.35, "Share of the pairs that are made by warping a photo with its depth.", (0.0, 1.0))
    restart: bool = setting(False, "The predictor starts anew, as the small scene network's depth.")
    perceptual: float = setting(0.8, "LPIPS of the final view, against blur.", (0.0, 100.0))


class StereoTask(Task):
    learning_rate = 2e-3

    def __init__(
        self, network: StereoNetwork, clips: tuple[list[Clip], list[Clip]], targets: Targets, recipe: StereoRecipe
    ) -> None:
        super().__init__()
        self.network, self._targets, self._recipe = network, targets, recipe
        self._phases = [3] if recipe.end_to_end else [int(digit) for digit in str(recipe.phases)]
        self.perceptual = Perceptual() if 3 in self._phases and recipe.perceptual else None
        self._pairs = [Sampler(part, lambda sample: bool(sample.partner) and sample.baseline_m > 0) for part in clips]
        self._photos = [
            Sampler(part, lambda sample: sample.from_car is False and targets.is_taught(sample)) for part in clips
        ]
        self._any = [Sampler(part, lambda sample: bool(sample.partner) or targets.knows(sample)) for part in clips]

    @property
    def networks(self) -> list[Network]:
        return [self.network]

    def _phase(self, progress: float) -> tuple[int, float]:
        """The phase, and the progress of the part that it trains: phases 1 and 2 share one schedule."""
        ends = np.cumsum([_PHASE_SHARES[phase] for phase in self._phases])
        phase = self._phases[min(int(np.searchsorted(ends, progress * ends[-1], "right")), len(ends) - 1)]
        early = sum(_PHASE_SHARES[each] for each in self._phases if each < 3) / ends[-1]
        return phase, float((progress - early) / (1 - early) if phase == 3 else progress / early)

    def regime(self, progress: float) -> Hashable:
        return self._phase(progress)[0]

    def rate_at(self, progress: float) -> float:
        return warm_then_decay(self._phase(progress)[1])

    def rate_share(self, parameter_name: str) -> float:
        """The predictor comes trained, and would soon learn the few pairs by heart."""
        return 0.1 if ".encoder." in parameter_name else 0.2 if ".predictor." in parameter_name else 1.0

    def batches(self, held_out: bool, size: int, random: np.random.Generator) -> Iterator[Batch]:
        def draw() -> dict[str, Any]:
            is_made = self._photos[held_out] and (not self._pairs[held_out] or random.random() < self._recipe.photos)
            pair, single = (
                clip.samples[place]
                for clip, place in (
                    each[held_out].draw(random) for each in (self._photos if is_made else self._pairs, self._any)
                )
            )
            crop, other = (Crop.draw(sample, _WINDOW, random, not held_out) for sample in (pair, single))
            window = other.supervised(single, self._targets) | _scale_of(single)
            if not held_out and single.from_car and random.random() < GLARE_SHARE:
                window["image"] = with_glare(window["image"], window["labels"], random)
            left = crop.truth(pair, self._targets) | _scale_of(pair)
            views = (
                _made_views(pair, crop, left["taught"], random)
                if is_made
                else _true_views(pair, crop, left["measured"])
            )
            return views | {"left": left, "single": window}

        return independent_batches(draw, size) if self._pairs[held_out] or self._photos[held_out] else iter(())

    def calibrate(self, held_out: dict[str, float]) -> None:
        calibrate_errors(self.network.predictor.familiarity.log_error_gains, held_out)

    def forward(self, batch: Batch, progress: float) -> tuple[dict[str, Tensor], list[Tensor]]:
        recipe, phase, count = self._recipe, self._phase(progress)[0], len(batch["views"])
        predictor_learns = phase < 3 or recipe.end_to_end
        jitter, other_jitter = (ColourJitter.draw(count, batch["views"].device, self.training) for _ in range(2))
        # The second half is the right-to-left branch, mirrored so that it too looks to the right.
        left, right = jitter.coloured(planes(batch["views"].transpose(0, 1)))
        large_own, large_wanted = torch.cat([left, right.flip(3)]), torch.cat([right, left.flip(3)])
        own, wanted = resize(large_own, _WINDOW), resize(large_wanted, _WINDOW)
        single = (
            [other_jitter.mirrored(other_jitter.noisy(planes(batch["single"]["image"])))] if predictor_learns else []
        )

        self.network.predictor.eval()  # it comes trained, and a few pairs would spoil its batch statistics
        with torch.set_grad_enabled(torch.is_grad_enabled() and predictor_learns):
            outputs = [each.float() for each in self.network.predictor(torch.cat([own, *single]))]
        log_parallax, expected = (F.interpolate(each, _WINDOW, mode="bilinear") for each in outputs[:2])
        predicted = log_parallax[: 2 * count].exp() * batch["baseline_m"].repeat(2)[:, None, None, None]
        # A made pair has no metres to predict, so it comes with its disparity.
        given = batch["given"].transpose(0, 1).flatten(0, 1)
        predicted = disparity = given.where(given > 0, predicted)
        if self.training and not predictor_learns:
            noise = F.interpolate(torch.randn(2 * count, 1, *_NOISE_GRID, device=own.device), _WINDOW, mode="bicubic")
            disparity = predicted * torch.exp(recipe.disparity_noise * noise)
        columns, landed, seen = view_from_the_right(disparity)
        warped = read_columns(own, columns)

        terms = {"warped_psnr_score": _psnr(warped, wanted)}
        pictures = [own, log_parallax[: 2 * count] / 5, warped, wanted]
        if predictor_learns:
            known = {name: torch.cat([batch["left"][name], batch["single"][name]]) for name in batch["left"]}
            log_parallaxes, errors, scale_errors = (
                torch.cat([each[:count], other_jitter.mirrored(each[2 * count :])])
                for each in (log_parallax, expected, outputs[2])
            )
            truth = truth_of(known["measured"], known["taught"], known["labels"], known)
            terms |= depth_terms(log_parallaxes, errors, scale_errors, truth)[0]
            terms["parallax"] = recipe.matching / 2 * terms["parallax"]
        if phase < 3:
            terms["colour"] = recipe.colour * losses.masked_mean((warped - wanted).abs(), seen)
            if phase == 1:
                terms["gradient"] = recipe.gradient * _gradient_error(warped, wanted)
            else:
                terms["structure"] = recipe.structure * _structure_error(disparity, own)
            return terms, pictures

        doubt, addition, fade = (each.float() for each in self.network.mender(warped, landed, seen.float()))
        # The view is scored as it is published: warped at full size, with the small correction stretched over it.
        size = large_own.shape[2:]
        large_warped = read_columns(large_own, view_from_the_right(2 * resize(disparity, size))[0])
        final = refined(large_warped, refinement_of(warped, doubt, addition, fade))[0]
        theirs = predicted.detach().roll(count, 0).flip(3)
        ours = read_columns(predicted.detach(), torch.arange(_WINDOW[1], device=own.device) + theirs)
        in_view = torch.arange(_WINDOW[1], device=own.device) + theirs < _WINDOW[1]
        consistency = torch.exp(-recipe.gamma * (theirs - ours).abs()) * in_view
        error = resize((large_warped - large_wanted).detach().abs().mean(1, keepdim=True), _WINDOW)
        # Only the left views are matched, so only their branch knows the true occlusions.
        trust = (consistency.sqrt() * torch.exp(-recipe.colour_doubt * error))[:count] * (
            1 - dilate(batch["hidden"].float(), _EDGE_PX)
        )
        wanted_doubt, addition = resize(1 - trust, doubt.shape[2:]), resize(addition, _WINDOW)
        terms |= {
            "final": self._likeness(final, large_wanted),
            "squared": recipe.squared * (final - large_wanted).square().mean(),
            "refined": recipe.refined * self._likeness(warped + addition, wanted),
            "confidence": recipe.confidence * (doubt[:count] - wanted_doubt).square().mean(),
            "final_psnr_score": (final_db := _psnr(final, large_wanted)),
            "refiner_db_score": final_db - _psnr(large_warped, large_wanted),
        }
        if self.perceptual:
            few = slice(None, None, 1 + count // 3)  # at full size, VGG costs more than all the rest
            terms["perceptual"] = recipe.perceptual * self.perceptual.as_loss(final[few], large_wanted[few])
        return terms, [*pictures, resize(final, _WINDOW), *resize(torch.stack([doubt, fade]), _WINDOW), 1 - consistency]

    def _likeness(self, view: Tensor, wanted: Tensor) -> Tensor:
        return self._recipe.colour * (view - wanted).abs().mean() + self._recipe.gradient * _gradient_error(
            view, wanted
        )


def _scale_of(sample: Sample) -> Window:
    return {"is_metric": np.array(sample.from_car is not False), "unfamiliar": unfamiliar_target(sample.from_car)}


def _large_window(sample: Sample, path: Path, crop: Crop) -> np.ndarray:
    whole = cache.canonical(sample.camera)
    return crop.doubled().image(cache.fitted(read_image(path), whole.resized(2 * whole.width, 2 * whole.height)))


def _true_views(pair: Sample, crop: Crop, measured: np.ndarray) -> Window:
    return {
        "views": np.stack([_large_window(pair, path, crop) for path in (pair.image, pair.partner) if path]),
        "hidden": disoccluded(measured * np.float32(pair.baseline_m))[None],
        "baseline_m": np.array(pair.baseline_m, np.float32),
        "given": np.zeros((2, 1, *_WINDOW), np.float32),
    }


def _made_views(photo: Sample, crop: Crop, parallax: np.ndarray, random: np.random.Generator) -> Window:
    """The photo and its warp. Going back from the warp uncovers what the photo really shows."""
    shift_px = _WINDOW[1] * np.exp(random.uniform(*np.log(_MADE_SHIFTS)))
    disparity = torch.tensor(parallax * np.float32(shift_px / max(np.quantile(parallax, 0.99), 1e-3)) + 1e-3)[
        None, None
    ]
    left = _large_window(photo, photo.image, crop)
    columns = view_from_the_right(2 * resize(disparity, left.shape[:2]))[0]
    right = to_pixels(read_columns(to_planes(left, disparity.device)[None], columns)[0])
    _, landed, seen = view_from_the_right(disparity)
    return {
        "views": np.stack([left, right]),
        "hidden": ~seen[0].numpy(),
        "baseline_m": np.array(0, np.float32),
        "given": torch.cat([disparity, landed.flip(3).clamp(min=1e-3)]).numpy(),
    }


def _gradient_error(view: Tensor, wanted: Tensor) -> Tensor:
    return torch.stack([step.abs().mean() for step in losses.gradients(view - wanted)]).sum()


def _structure_error(disparity: Tensor, image: Tensor) -> Tensor:
    """Phase 2. Magnitudes are compared: which side of an edge is brighter says nothing about which is nearer."""
    scaled = 2 * disparity / disparity.detach().amax((2, 3), keepdim=True)
    pairs = zip(losses.gradients(scaled), losses.gradients(image), strict=True)
    return torch.stack([(step.abs() - edge.abs().mean(1, keepdim=True)).abs().mean() for step, edge in pairs]).sum()


def _psnr(view: Tensor, wanted: Tensor) -> Tensor:
    return -10 * (view.detach() - wanted).square().mean((1, 2, 3)).log10().mean()
