"""Rare things pasted from one training picture into another, so that their surroundings cannot give them away."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.training.task import Batch

_RARE = (Label.TRAFFIC_LIGHT, Label.TRAFFIC_SIGN, Label.PERSON, Label.RIDER, *range(Label.TRUCK, len(Label)))
_DONORS = 3


def with_pasted_things(batch: Batch, may_change: Tensor) -> Batch:
    """A thing keeps its row and its depth, so it still stands on the ground. `may_change` is (N,)."""
    image, labels, taught, measured = (batch[name] for name in ("image", "labels", "taught", "measured"))
    is_rare = torch.isin(labels, labels.new_tensor(_RARE))
    # The teacher leaves a thing's doubtful parts unlabelled; they belong to it all the same.
    is_rare = -F.max_pool2d(-F.max_pool2d(is_rare.float(), 5, 1, 2), 5, 1, 2) > 0
    for donor in range(1, min(_DONORS + 1, len(image))):
        shift = (donor, int(torch.randint(image.shape[2], ()))), (0, 2)
        their_depth = batch["taught"].roll(*shift)
        wanted = may_change & (torch.rand(len(image), device=image.device) < 0.5)
        mask = is_rare.roll(*shift) & (their_depth >= 0.8 * taught) & wanted[:, None, None]
        image = batch["image"].roll(*shift).where(mask[..., None], image)
        labels, taught = batch["labels"].roll(*shift).where(mask, labels), their_depth.where(mask, taught)
        measured = measured * ~mask
    return batch | {"image": image, "labels": labels, "taught": taught, "measured": measured}
