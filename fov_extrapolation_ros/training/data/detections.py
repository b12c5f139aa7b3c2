"""Boxes of people, bicycles and vehicles from DETR, which knows them from many more pictures than we have."""

import json
import re
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fov_extrapolation_ros.backends.devices import has_bfloat16
from fov_extrapolation_ros.datasets.clips import Sample
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.sampling import resize
from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.networks.mobilenet import imagenet_input
from fov_extrapolation_ros.staging import new_file
from fov_extrapolation_ros.training import pretrained
from fov_extrapolation_ros.training.data.targets import Targets

_BY_COCO_ID = {
    1: Label.PERSON, 2: Label.BICYCLE, 3: Label.CAR, 4: Label.MOTORCYCLE, 6: Label.BUS, 7: Label.TRAIN, 8: Label.TRUCK,
    10: Label.TRAFFIC_LIGHT,
}  # fmt: skip
_DOUBTED = (Label.PERSON, Label.RIDER, Label.BUS, Label.TRAIN, Label.MOTORCYCLE)  # wherever DETR has no box
_ROWS, _LEAST_SCORE, _FEWEST_PIXELS = 288, 0.6, 40
_BONUS, _PENALTY = 2.0, 1.5  # in log probability


class Box(NamedTuple):
    label: int
    left: float  # the edges are shares of the picture's size
    top: float
    right: float
    bottom: float

    def window(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        left, top, right, bottom = np.rint(np.multiply(self[1:], (shape[-1], shape[-2]) * 2)).clip(0).astype(int)
        return slice(top, bottom), slice(left, right)


def _without_timm(name: str) -> str:
    """The published ResNet is timm's, which needs torchvision. Transformers has the same one under other names."""
    name = re.sub(r"model\.conv1", "model.embedder.embedder.convolution", name)
    name = re.sub(r"model\.bn1", "model.embedder.embedder.normalization", name)
    name = re.sub(r"layer(\d)\.(\d)\.", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers.{m[2]}.", name)
    name = re.sub(r"\.conv(\d)\.", lambda m: f".layer.{int(m[1]) - 1}.convolution.", name)
    name = re.sub(r"\.bn(\d)\.", lambda m: f".layer.{int(m[1]) - 1}.normalization.", name)
    return name.replace("downsample.0", "shortcut.convolution").replace("downsample.1", "shortcut.normalization")


@cache
def _detector(device: torch.device) -> nn.Module:
    transformers: Any = import_module("transformers")  # it takes seconds to import
    config = transformers.DetrConfig(backbone_config=transformers.ResNetConfig(out_features=["stage4"]), num_labels=91)
    published = pretrained.download(pretrained.DETR).items()
    tensors = {_without_timm(name): values for name, values in published if "num_batches_tracked" not in name}
    detector, loading = transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=tensors, output_loading_info=True
    )
    if loading["missing_keys"]:
        raise InputError(f"transformers {transformers.__version__} cannot load {pretrained.DETR}: upgrade it")
    ready: nn.Module = detector.to(device, memory_format=torch.channels_last).eval()
    return ready


@torch.inference_mode()
def detect(image: Tensor) -> list[Box]:
    """`image` is (3, H, W)."""
    seen = imagenet_input(resize(image, (_ROWS, round(_ROWS * image.shape[2] / image.shape[1])))[None])
    with torch.autocast(image.device.type, torch.bfloat16, enabled=has_bfloat16(image.device)):
        found = _detector(image.device)(seen.contiguous(memory_format=torch.channels_last))
    scores, ids = found.logits[0].float().softmax(1).max(1)
    boxes = [
        Box(_BY_COCO_ID[coco], x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        for score, coco, (x, y, width, height) in zip(
            scores.tolist(), ids.tolist(), found.pred_boxes[0].float().tolist(), strict=True
        )
        if score > _LEAST_SCORE and coco in _BY_COCO_ID
    ]
    return [box._replace(label=Label.RIDER) if _rides(box, boxes) else box for box in boxes]


def boxes_of(targets: Targets, sample: Sample, image: Tensor) -> list[Box]:
    """They are kept on disk, where they serve every teacher."""
    if not (path := targets.path("boxes", sample, "json")).is_file():
        with new_file(path, replace=True) as staged:
            staged.write_text(json.dumps(detect(image)))
    return [Box(*each) for each in json.loads(path.read_bytes())]


def _rides(box: Box, boxes: list[Box]) -> bool:
    middle = (box.left + box.right) / 2
    return box.label == Label.PERSON and any(
        cycle.label in (Label.BICYCLE, Label.MOTORCYCLE)
        and cycle.left < middle < cycle.right
        and box.top < cycle.top < box.bottom
        for cycle in boxes
    )


def has_rare_things(probabilities: Tensor) -> bool:
    """Whether (19, H, W) probabilities give DETR, which is slow, anything to confirm or refute."""
    return int((probabilities[[*_DOUBTED, Label.BICYCLE]].sum(0) > 0.3).sum()) >= _FEWEST_PIXELS


def agree_with_boxes(probabilities: Tensor, boxes: list[Box]) -> Tensor:
    """(19, H, W). A class grows likelier inside its boxes, and a rare one less likely outside them."""
    change = torch.zeros_like(probabilities)
    change[list(_DOUBTED)] = -_PENALTY
    for box in boxes:
        # COCO calls a van a truck, and Cityscapes a car.
        change[box.label][box.window(change.shape)] = _BONUS / 2 if box.label in (Label.CAR, Label.TRUCK) else _BONUS
    return (probabilities.clamp(min=1e-6).log() + change).softmax(0)
