"""Training the teacher: all of it on a GPU, or its decoder alone on DINOv2's stored tokens."""

import re
from dataclasses import replace

import numpy as np
from torch import Tensor

from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.training.data import cache
from fov_extrapolation_ros.training.data.crops import Crop, Window
from fov_extrapolation_ros.training.data.jitter import ColourJitter
from fov_extrapolation_ros.training.data.rare_classes import RareClasses
from fov_extrapolation_ros.training.data.targets import Targets
from fov_extrapolation_ros.training.dinov2 import LAYERS
from fov_extrapolation_ros.training.tasks.scene import Parts, SupervisedTask, unfamiliar_target
from fov_extrapolation_ros.training.tasks.task import Batch
from fov_extrapolation_ros.training.teacher import Teacher

_TOKENS = (14, 18)  # rows and columns of a training crop
_DINO_SHARE = 0.025  # of the learning rate, in its last layer


class TunedTeacherTask(SupervisedTask):
    shares = {"labelled": 0.24, "coarse": 0.12, "other": 0.42, "rare": 0.22}  # noqa: RUF012
    negative_share = splice_share = 0.0
    paste_share = 0.3
    knows_sky = True

    def __init__(self, teacher: Teacher, known: list[Sample], clips: Parts, targets: Targets) -> None:
        super().__init__(teacher, clips, targets, is_new=True, admit=set(known).__contains__)

    def rate_share(self, parameter_name: str) -> float:
        """The early layers know more of the world than our few pictures could teach them."""
        layer = re.search(r"\.dino\.encoder\.layer\.(\d+)", parameter_name)
        return _DINO_SHARE * 0.85 ** (LAYERS - 1 - int(layer[1])) if layer else 1.0


class TeacherTask(SupervisedTask):
    shares = {"labelled": 0.3, "coarse": 0.08, "other": 0.32, "rare": 0.3}  # noqa: RUF012
    splice_share = 0.0
    rarity = 1.0

    def __init__(self, teacher: Teacher, known: list[Sample], clips: Parts, targets: Targets) -> None:
        """`known` are the samples that have tokens and something to learn from."""
        super().__init__(teacher, clips, targets, is_new=True, admit=set(known).__contains__)
        self._backbone = teacher.backbone

    def window(
        self, clip: Clip, place: int, column: float | None, random: np.random.Generator, rare: RareClasses | None
    ) -> Window:
        sample, stride = clip.samples[place], self._backbone.stride
        mirrored, whole = rare is not None and random.random() < 0.5, cache.canonical(sample.camera)
        # Mirrored tokens are close enough to those of the mirrored picture, and cost nothing.
        tokens = self._backbone.read(self._targets.folder, sample)[:, :: -1 if mirrored else 1]
        top, left = (int(random.integers(1 + max(0, tokens.shape[n] - _TOKENS[n]))) for n in (0, 1))
        if column is not None:
            left = round((1 - column if mirrored else column) * max(0, tokens.shape[1] - _TOKENS[1]))
        down, across = stride * np.divide(tokens.shape[:2], whole.shape)
        crop = Crop.placed(whole, (stride * tokens.shape[0], stride * tokens.shape[1]), across, down, 0, 0)
        affine = (crop.mirrored() if mirrored else crop).affine - stride * np.array([[0, 0, left], [0, 0, top]])
        crop = Crop(replace(crop.camera, width=stride * _TOKENS[1], height=stride * _TOKENS[0]), affine)
        rows, columns = (np.arange(start, start + count) for start, count in zip((top, left), _TOKENS, strict=True))
        seen = tokens[rows.clip(max=len(tokens) - 1)[:, None], columns.clip(max=tokens.shape[1] - 1)]
        return self.plain_window(sample, crop) | {"tokens": seen, "unfamiliar": unfamiliar_target(True)}

    def predict(self, image: Tensor, batch: Batch, jitter: ColourJitter) -> list[Tensor]:
        return [each.float() for each in self.network(jitter.noisy(image), batch["tokens"])]
