"""Writing a teacher's depth and labels into the cache, for the pictures that have none yet."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.backends.devices import has_bfloat16, to_array, to_pixels, to_planes
from fov_extrapolation_ros.datasets.clips import Clip, Sample, samples_of
from fov_extrapolation_ros.datasets.label_sets import MEMBERS, LabelSet, is_coarse
from fov_extrapolation_ros.geometry.sampling import resize
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label
from fov_extrapolation_ros.networks.scene import SceneNetwork
from fov_extrapolation_ros.networks.weights import identity
from fov_extrapolation_ros.training.data import cache
from fov_extrapolation_ros.training.data.detections import agree_with_boxes, boxes_of, has_rare_things
from fov_extrapolation_ros.training.data.glare import without_holes
from fov_extrapolation_ros.training.data.targets import WINDOW, Targets
from fov_extrapolation_ros.training.teacher import Teacher

_SURE_LABEL, _NO_LABEL = 0.5, 0.2  # of the likeliest class's probability
_VIDEO_STRIDE, _COARSE_STRIDE = 4, 9
_RIMS_PX = {
    (Label.PERSON, Label.RIDER, Label.BICYCLE, Label.MOTORCYCLE): 2,
    (Label.POLE,): 1,
    (Label.TRAFFIC_LIGHT, Label.TRAFFIC_SIGN): 2,
}
Prediction = tuple[Tensor, Tensor]  # (H, W) parallax and (19, H, W) probabilities


def worth_a_teacher(clips: list[Clip], device: torch.device) -> list[Sample]:
    """DINOv2 is slow on a CPU, so near twins are left out there: most right views, and most frames of a video."""
    worthy, lefts = [], {sample.image for sample in samples_of(clips) if sample.baseline_m > 0}
    for clip in clips:
        for place, sample in enumerate(clip.samples):
            stride = _VIDEO_STRIDE if clip.is_video else 1
            if sample.labels:
                stride = _COARSE_STRIDE if is_coarse(sample.labels) else 1
            is_twin = place % stride or sample.partner in lefts
            if not sample.is_rendered and sample.from_car is not False and not (is_twin and device.type == "cpu"):
                worthy.append(sample)
    return worthy


@torch.inference_mode()
def taught_by_teacher(
    targets: Targets, teacher: Teacher, clips: list[Clip], device: torch.device, workers: int
) -> Targets:
    """DETR's boxes correct its people and vehicles. Indoors, what lies outside the boxes of people has no class."""
    targets = replace(targets, teachers=(*targets.teachers, identity(teacher)))
    samples = [sample for sample in worth_a_teacher(clips, device) if not targets.is_taught(sample)]
    if not teacher.dino:
        teacher.backbone.make(targets.folder, samples, device, workers)
    teacher.to(device).eval()

    def predict(sample: Sample, image: Tensor) -> Prediction:
        parallax, probabilities = (
            _by_windows(teacher, image) if teacher.dino else _by_tokens(teacher, sample, image, targets)
        )
        has_fine_labels = sample.labels and not is_coarse(sample.labels)
        if has_fine_labels or not has_rare_things(probabilities):
            return parallax, probabilities
        return parallax, agree_with_boxes(probabilities, boxes_of(targets, sample, image))

    _teach(targets, samples, predict, device, workers, draws_fat=not teacher.dino)
    rooms = [each for each in samples_of(clips) if each.from_car is False and each.depth and not each.labels]
    for sample, image in _images(targets, [each for each in rooms if not targets.is_taught(each)], device, workers):
        labels = np.full(image.shape[1:], LabelSet.NO_CLASS, np.uint8)
        for box in (box for box in boxes_of(targets, sample, image) if box.label in (Label.PERSON, Label.RIDER)):
            labels[box.window(labels.shape)] = UNKNOWN_LABEL
        cache.write_image(targets.path(f"labels-{targets.teachers[-1]}", sample), labels)
    return targets


@torch.inference_mode()
def taught_by_scene_network(
    targets: Targets, network: SceneNetwork, clips: list[Clip], device: torch.device, workers: int
) -> Targets:
    targets = replace(targets, teachers=(*targets.teachers, identity(network)))
    network.to(device).eval()

    def predict(_: Sample, image: Tensor) -> Prediction:
        seen = resize(image, tuple(-(-side // 32) * 32 for side in image.shape[1:]))[None]
        return _at_full_size(network(seen), seen, image)

    samples = [sample for sample in samples_of(clips) if not sample.is_rendered and not targets.is_taught(sample)]
    _teach(targets, samples, predict, device, workers, draws_fat=True)
    return targets


def _by_tokens(teacher: Teacher, sample: Sample, image: Tensor, targets: Targets) -> Prediction:
    tokens = torch.tensor(teacher.backbone.read(targets.folder, sample), device=image.device)[None]
    seen = resize(image, tuple(teacher.backbone.stride * side for side in tokens.shape[1:3]))[None]
    return _at_full_size(teacher(seen, tokens), seen, image)


def _by_windows(teacher: Teacher, image: Tensor) -> Prediction:
    """The mean over windows like those it was trained on, which overlap by half, and over their mirror images."""
    zoom, shape = max(1, *np.divide(WINDOW, image.shape[1:])), image.shape[1:]
    seen = resize(image, tuple(round(zoom * side) for side in shape))
    tops, lefts = (
        np.linspace(0, side - size, 1 + math.ceil(2 * (side - size) / size)).round().astype(int)
        for side, size in zip(seen.shape[1:], WINDOW, strict=True)
    )
    places = [np.s_[:, top : top + WINDOW[0], left : left + WINDOW[1]] for top in tops for left in lefts]
    windows = torch.stack([seen[place] for place in places])
    with torch.autocast(image.device.type, torch.bfloat16, enabled=has_bfloat16(image.device)):
        log_parallax, _, logits = teacher(torch.cat([windows, windows.flip(3)]))
    plain, mirrored = F.interpolate(torch.cat([log_parallax, logits.float()], 1), WINDOW, mode="bilinear").chunk(2)
    down, across = (torch.hann_window(size, device=image.device) + 0.02 for size in WINDOW)
    sums, weight = seen.new_zeros(2 + len(Label), *seen.shape[1:]), down[:, None] * across
    for place, maps in zip(places, (plain + mirrored.flip(3)) / 2, strict=True):
        sums[place] += weight * torch.cat([maps, torch.ones_like(maps[:1])])
    means = resize(sums[:-1] / sums[-1], shape)
    return means[0].exp() * shape[1] / seen.shape[2], means[1:].softmax(0)


def _at_full_size(outputs: tuple[Tensor, ...], seen: Tensor, image: Tensor) -> Prediction:
    log_parallax, _, logits = (each[0] for each in outputs[:3])
    zoom = image.shape[-1] / seen.shape[-1]
    return zoom * resize(log_parallax[0], image.shape[1:]).exp(), resize(logits.softmax(0), image.shape[1:])


def _images(
    targets: Targets, samples: list[Sample], device: torch.device, workers: int
) -> Iterator[tuple[Sample, Tensor]]:
    for sample, bgr in zip(samples, cache.in_parallel(targets.image, samples, workers, "teaching"), strict=True):
        yield sample, to_planes(bgr, device)


def _teach(
    targets: Targets, samples: list[Sample], predict: Callable[[Sample, Tensor], Prediction], device: torch.device,
    workers: int, draws_fat: bool,
) -> None:  # fmt: skip
    name = targets.teachers[-1]
    for sample, image in _images(targets, samples, device, workers):
        parallax, probabilities = predict(sample, image)
        labels = _labels(probabilities, targets.label_sets(sample), sample.labels is not None)
        labels = without_rims(labels) if draws_fat and not sample.labels else labels
        if not sample.depth:
            mended = without_holes(to_array(parallax), to_pixels(image), labels)
            cache.write_parallax(targets.path(f"parallax-{name}", sample), mended)
        cache.write_image(targets.path(f"labels-{name}", sample), labels)


def _labels(probabilities: Tensor, known: np.ndarray, is_labelled: bool) -> np.ndarray:
    """Where people have named a set of classes, the teacher only chooses within it."""
    if is_labelled:
        allowed = torch.tensor(MEMBERS[known], device=probabilities.device).permute(2, 0, 1)
        probabilities = F.normalize((probabilities + 1e-9) * allowed, p=1, dim=0)
    sureness, labels = probabilities.max(0)
    if not is_labelled:
        known = np.where(to_array(sureness) < _NO_LABEL, np.uint8(LabelSet.NO_CLASS), known)
    return np.where(to_array(sureness) > _SURE_LABEL, to_array(labels.byte()), known)


def without_rims(labels: np.ndarray) -> np.ndarray:
    """A teacher that sees coarsely draws small things too fat. People's labels alone then teach their outlines."""
    labels = labels.copy()
    for classes, rim_px in _RIMS_PX.items():
        mask = np.isin(labels, classes)
        core = cv2.erode(mask.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * rim_px + 1,) * 2))
        labels[mask & (core == 0)] = UNKNOWN_LABEL
    return labels
