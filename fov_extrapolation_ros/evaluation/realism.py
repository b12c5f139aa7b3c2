"""Fréchet distances between made and true pictures (FID) and clips (FVD)."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fov_extrapolation_ros.backends.devices import to_planes
from fov_extrapolation_ros.errors import InputError

INCEPTION = "inception_v3.tv_in1k"


class _Features(nn.Module):
    def __init__(self, extract: Callable[[Tensor], Tensor], count: int) -> None:
        super().__init__()
        self._extract, self.num_features = [extract], count  # in a list, to keep its float32 from torchmetrics

    def forward(self, rgb: Tensor) -> Tensor:
        return self._extract[0](rgb)


class Realism:
    def __init__(
        self, extract: Callable[[Tensor], Tensor], features: int, device: torch.device, of_clips: bool = False
    ) -> None:
        from torchmetrics.image.fid import FrechetInceptionDistance  # it takes seconds to import

        self._distance, self._device = FrechetInceptionDistance(_Features(extract, features)).to(device), device
        self.samples, self._of_clips = 0, of_clips

    @torch.no_grad()
    def add(self, made: list[np.ndarray], truth: list[np.ndarray]) -> None:
        for pictures, real in ((made, False), (truth, True)):
            rgb = torch.stack([to_planes(each, self._device) for each in pictures]).flip(1)
            self._distance.update(rgb[None] if self._of_clips else rgb, real)
        self.samples = int(self._distance.real_features_num_samples)

    def distance(self) -> float:
        return float(self._distance.compute()) if self.samples > 1 else np.nan


def picture_realism(device: torch.device) -> Realism:
    """With torchvision's ImageNet Inception-v3, whose figures differ from those of the TensorFlow weights."""
    import timm

    network = timm.create_model(INCEPTION, pretrained=True, num_classes=0).eval().to(device)
    return Realism(lambda rgb: network(2 * F.interpolate(rgb, (299, 299), mode="bilinear") - 1), 2048, device)


def clip_realism(i3d: Path, device: torch.device) -> Realism:
    """`i3d` is a TorchScript file that maps (1, 3, T, 224, 224) from -1 to 1 to 400 Kinetics logits."""
    try:
        network = torch.jit.load(str(i3d), device).eval()
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{i3d} is not a TorchScript network: give I3D as `i3d_torchscript.pt`") from error

    def extract(rgb: Tensor) -> Tensor:
        clip = (2 * F.interpolate(rgb[0], (224, 224), mode="bilinear") - 1).transpose(0, 1)[None].contiguous()
        return torch.as_tensor(network(clip, rescale=False, resize=False, return_features=True))

    return Realism(extract, 400, device, of_clips=True)
