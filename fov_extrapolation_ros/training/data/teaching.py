"""Writing a teacher's depth, labels and borders into the cache, for the pictures that have none yet."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.devices import to_array, to_pixels, to_planes
from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.datasets.label_sets import MEMBERS, SURE_BORDER, LabelSet
from fov_extrapolation_ros.geometry.sampling import resize
from fov_extrapolation_ros.inputs.image_file import read_image
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label
from fov_extrapolation_ros.networks.large_scene import LargeSceneNetwork
from fov_extrapolation_ros.networks.scene import SceneMaps, SceneNetwork, unfamiliarity
from fov_extrapolation_ros.networks.weights import identity
from fov_extrapolation_ros.training.data import cache
from fov_extrapolation_ros.training.data.glare import without_holes
from fov_extrapolation_ros.training.data.targets import Targets
from fov_extrapolation_ros.training.data.tokens import TokenStore
from fov_extrapolation_ros.training.teacher import Teacher

AnyTeacher = LargeSceneNetwork | SceneNetwork | Teacher
_SURE_LABEL, _NO_LABEL, _SURELY_STILL = 0.5, 0.25, 0.9  # probabilities
_VIDEO_STRIDE = 8
_MEASURED_GAIN = 3  # times as many pictures, where they have true depth


def worth_a_teacher(clips: list[Clip], most: int) -> list[Sample]:
    """DINOv2 is slow on a CPU, so it may see only about `most` pictures of each set, and no near twins. 0 takes all."""
    worthy: list[Sample] = []
    lefts = {sample.image for clip in clips for sample in clip.samples if sample.baseline_m > 0}
    for clip in clips:
        samples = [sample for sample in clip.samples if not (most and sample.partner in lefts)]
        is_measured = not clip.is_rendered and any(sample.depth or sample.partner for sample in samples)
        count = min(len(samples), most * (_MEASURED_GAIN if is_measured else 1) or len(samples))
        if most and clip.is_video:
            count = min(count, -(-len(samples) // _VIDEO_STRIDE))
        worthy += [samples[n * len(samples) // count] for n in range(count)]
    return worthy


@torch.inference_mode()
def taught_by(
    teacher: AnyTeacher, targets: Targets, samples: list[Sample], device: torch.device,
    workers: int,
) -> Targets:  # fmt: skip
    targets = replace(targets, teachers=(*targets.teachers, name := identity(teacher)))
    samples = [sample for sample in samples if not sample.is_rendered and not targets.is_taught(sample)]
    predict = _predictor(teacher.to(device).eval(), targets)

    def teach(sample: Sample) -> None:
        seen = to_planes(read_image(sample.image), device, teacher.input_shape(sample.camera))[None]
        maps, shape = predict(sample, seen), cache.canonical(sample.camera).shape
        labels = _labels(resize(maps.logits[0], shape).softmax(0), targets.label_sets(sample))
        is_unfamiliar = float(unfamiliarity(maps.scale_error))
        if not sample.depth:
            parallax = to_array(resize(maps.log_parallax[0, 0], shape).exp() * shape[1] / seen.shape[3])
            if sample.from_car:
                parallax = without_holes(parallax, to_pixels(resize(seen[0], shape)), labels)
            cache.write_parallax(targets.path(f"parallax-{name}", sample), parallax)
        borders = to_array((SURE_BORDER * resize(maps.borders[0, 0], shape).sigmoid()).byte())
        borders[(labels < Label.PERSON) | (labels >= len(Label))] = UNKNOWN_LABEL
        cache.write_image(targets.path(f"borders-{name}", sample), borders)
        cache.write_array(targets.path(f"unfamiliar-{name}", sample, "npy"), np.array(is_unfamiliar))
        cache.write_image(targets.path(f"labels-{name}", sample), labels)

    list(cache.in_parallel(torch.inference_mode()(teach), samples, workers * (device.type == "cpu"), "teaching"))
    return targets


def _predictor(teacher: AnyTeacher, targets: Targets) -> Callable[[Sample, Tensor], SceneMaps]:
    if not isinstance(teacher, LargeSceneNetwork):
        return lambda _, seen: teacher.forward(seen)
    store = TokenStore(targets.folder, teacher)

    def predict(sample: Sample, seen: Tensor) -> SceneMaps:
        if sample not in store:
            return teacher.forward(seen)
        return teacher.decoder.forward(seen, torch.tensor(store.read(sample), device=seen.device).float()[None])

    return predict


def _labels(probabilities: Tensor, known: np.ndarray) -> np.ndarray:
    """Where people have named a set of classes, the teacher only chooses within it."""
    is_open = known == UNKNOWN_LABEL
    allowed = torch.tensor(MEMBERS[known] | is_open[..., None], device=probabilities.device).permute(2, 0, 1)
    probabilities = (probabilities + 1e-9) * allowed
    probabilities /= probabilities.sum(0)
    sureness, labels = map(to_array, probabilities.max(0))
    is_still = to_array(probabilities[: Label.PERSON].sum(0)) > _SURELY_STILL
    vague = np.where(sureness < _NO_LABEL, LabelSet.NO_CLASS, np.where(is_open, LabelSet.STILL, known))
    is_sure = (sureness > _SURE_LABEL) & (known != LabelSet.NO_CLASS)
    return np.where(is_sure, labels, np.where(is_still, vague, known)).astype(np.uint8)
