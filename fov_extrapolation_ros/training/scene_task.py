"""Training depth and labels: the teacher, its distillation, and FoV-Net's depth and pose from video."""

from collections.abc import Iterator
from dataclasses import astuple
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.geometry.poses import invert, to_rotation_vector
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label
from fov_extrapolation_ros.models.pose import PoseNetwork
from fov_extrapolation_ros.models.weights import Network
from fov_extrapolation_ros.training import losses
from fov_extrapolation_ros.training.crops import Crop, Lottery
from fov_extrapolation_ros.training.looks import Look, planes
from fov_extrapolation_ros.training.reprojection import rays_of, reprojection_loss
from fov_extrapolation_ros.training.shots import Clip
from fov_extrapolation_ros.training.targets import WINDOW, Targets
from fov_extrapolation_ros.training.task import Batch, Task, in_float32, independent_batches

_SMOOTHNESS = 0.001
_RADIANS_TO_METRES = 20.0  # a typical depth, which makes errors of rotation and of translation comparable


class SupervisedTask(Task):
    """Labels and parallax, from people, stereo matching or a teacher. It serves the teacher and its pupil."""

    def __init__(self, network: Network, clips: tuple[list[Clip], list[Clip]], targets: Targets, is_new: bool) -> None:
        super().__init__()
        self.network, self._targets = network, targets
        self.learning_rate = 2e-3 if is_new else 5e-4
        self._lotteries = [Lottery(part, lambda s: bool(targets.teacher or s.labels or s.partner)) for part in clips]
        self._labelled = [Lottery(part, lambda s: bool(s.labels and not s.parallax)) for part in clips]
        self.believes_teachers_depth = True

    @property
    def networks(self) -> list[Network]:
        return [self.network]

    def rate_share(self, parameter_name: str) -> float:
        if not parameter_name.startswith("network.encoder"):
            return 1.0
        return 0.02 if self.network.name == "teacher" else 0.5

    def batches(self, held_out: bool, size: int, random: np.random.Generator) -> Iterator[Batch]:
        def draw() -> dict[str, Any]:
            labelled = self._labelled[held_out]
            clip, place = (labelled if labelled and random.random() < 0.2 else self._lotteries[held_out]).draw(random)
            return self.sample(clip, place, Crop.draw(clip.shots[place], WINDOW, random, not held_out))

        return independent_batches(draw, size) if self._lotteries[held_out] else iter(())

    def sample(self, clip: Clip, place: int, crop: Crop) -> dict[str, Any]:
        return dict(crop.supervised(clip.shots[place], self._targets))

    def forward(self, batch: Batch, progress: float) -> tuple[dict[str, Tensor], list[Tensor]]:
        return self.supervise(batch, Look.draw(len(batch["image"]), batch["image"].device, self.training))[:2]

    def supervise(self, batch: Batch, look: Look) -> tuple[dict[str, Tensor], list[Tensor], Tensor, Tensor]:
        """Also returns the log parallax and its expected error."""
        image, labels = planes(batch["image"]), batch["labels"]
        outputs = self.network(look.mirrored(look.noisy(image)))
        log_parallax, expected, logits = (look.mirrored(each.float()) for each in outputs)
        log_parallax, expected = (F.interpolate(x, WINDOW, mode="bilinear") for x in (log_parallax, expected))
        predicted = F.interpolate(logits.argmax(1, keepdim=True).float(), WINDOW)[:, 0]
        # Sky cannot be matched, so where nobody has labelled it, the network's own opinion stands in.
        sky = labels.where(labels != UNKNOWN_LABEL, (predicted == Label.SKY) * Label.SKY.value)
        target = losses.parallax_target(batch["measured"], batch["taught"] * self.believes_teachers_depth, sky)
        error, solid = (log_parallax - target.clamp(min=0.1).log()).abs(), (target > 0) & (sky != Label.SKY)[:, None]
        measured = batch["measured"][:, None]
        terms = {
            "labels": 0.5 * losses.label_loss(logits, labels),
            "parallax": 2 * losses.parallax_loss(log_parallax, target),
            "error": 0.05 * losses.expected_error_loss(expected, error, solid),
            "depth_score": losses.masked_mean((measured / log_parallax.exp() - 1).abs().clamp(max=1), measured > 8),
            "labels_score": losses.masked_mean(predicted == labels, labels != UNKNOWN_LABEL),
        }
        pictures = [
            image,
            log_parallax / 5,
            target.clamp(min=1).log() / 5,
            3 * expected,
            predicted[:, None] / len(Label),
        ]
        return terms, pictures, log_parallax, expected


class MotionTask(SupervisedTask):
    """Adds the neighbouring frames and the stereo partner, and trains the pose network beside the depth."""

    def __init__(
        self,
        network: Network,
        pose: PoseNetwork | None,
        clips: tuple[list[Clip], list[Clip]],
        targets: Targets,
        adapts: bool,
    ) -> None:
        """When it `adapts`, the teacher is the network's own start, whose depth is what needs mending."""
        super().__init__(network, clips, targets, is_new=not adapts)
        self.pose, self._pose_is_new, self._adapts = pose or PoseNetwork(), pose is None, adapts
        self.learning_rate, self.believes_teachers_depth = 3e-4 if adapts else 1.5e-3, not adapts

    @property
    def networks(self) -> list[Network]:
        return [self.network, self.pose]

    def rate_share(self, parameter_name: str) -> float:
        return (
            6.0
            if self._adapts and self._pose_is_new and parameter_name.startswith("pose")
            else super().rate_share(parameter_name)
        )

    def train(self, mode: bool = True) -> "MotionTask":
        super().train(mode)
        # A few frames of one place would spoil the batch statistics of all others.
        for layer in self.modules():
            if self._adapts and isinstance(layer, torch.nn.BatchNorm2d):
                layer.eval()
        return self

    def sample(self, clip: Clip, place: int, crop: Crop) -> dict[str, Any]:
        own, shot, targets = super().sample(clip, place, crop), clip.shots[place], self._targets
        views, motions, present = [own["image"]] * 3, np.full((3, 6), np.nan, np.float32), np.zeros(3, bool)
        for slot, other in enumerate((place - 1, place + 1)):
            if clip.is_video and 0 <= other < len(clip.shots):
                views[slot], present[slot] = crop.image(targets.image(clip.shots[other])), True
                step = targets.motion(clip.shots[min(place, other)])
                if np.isfinite(step).all():
                    step = step if other > place else invert(step)
                    motions[slot] = np.r_[to_rotation_vector(step), step[:3, 3]]
        if shot.partner:
            views[2], present[2] = crop.image(targets.image(shot, shot.partner)), True
            motions[2] = 0, 0, 0, -shot.baseline_m, 0, 0
        intrinsics = np.array(astuple(crop.camera)[2:], np.float32)
        return own | {"views": np.stack(views), "motions": motions, "present": present, "intrinsics": intrinsics}

    def forward(self, batch: Batch, progress: float) -> tuple[dict[str, Tensor], list[Tensor]]:
        image, intrinsics = planes(batch["image"]), batch["intrinsics"]
        look = Look.draw(len(image), image.device, self.training)
        terms, pictures, log_parallax, _ = self.supervise(batch, look)
        inverse_depth = log_parallax.exp() / intrinsics[:, :1, None, None]
        views, measured, present = (
            x.transpose(0, 1) for x in (planes(batch["views"]), batch["motions"], batch["present"])
        )
        predicted = self._predict_motions(image, views[:2], inverse_depth.detach(), intrinsics, look)

        # Tracked motion is the more exact and, with odometry, in metres. The network's serves where tracking failed.
        is_tracked = measured.isfinite()
        motions = measured.where(is_tracked, F.pad(predicted, (0, 0, 0, 0, 0, 1)))
        miss = (predicted - measured[:2].nan_to_num()).abs()
        with in_float32():
            terms["reprojection"] = reprojection_loss(image, views, motions, present, inverse_depth, intrinsics)
            terms["pose_reprojection"] = 0.3 * reprojection_loss(
                image, views[:1], predicted[:1], present[:1], inverse_depth.detach(), intrinsics
            )
        terms["smoothness"] = _SMOOTHNESS * losses.smoothness(inverse_depth, image)
        terms["rotation"] = _RADIANS_TO_METRES * losses.masked_mean(miss[..., :3], is_tracked[:2, :, :3])
        terms["translation"] = losses.masked_mean(miss[..., 3:], is_tracked[:2, :, 3:])
        return terms, pictures

    def _predict_motions(
        self, image: Tensor, views: Tensor, inverse_depth: Tensor, intrinsics: Tensor, look: Look
    ) -> Tensor:
        side = 1 - 2 * look.is_mirrored[:, 0, 0].float()
        rays = look.mirrored(rays_of(intrinsics, WINDOW))
        rays[:, 0] *= side[..., None]
        before, rays, depth = (
            x.repeat(2, 1, 1, 1) for x in (look.mirrored(look.noisy(image)), rays, look.mirrored(inverse_depth))
        )
        motions = self.pose(before, look.mirrored(look.noisy(views)).flatten(0, 1), rays, depth).unflatten(0, (2, -1))
        one = torch.ones_like(side)
        return torch.cat([one, side, side, side, one, one], 1) * motions.float()
