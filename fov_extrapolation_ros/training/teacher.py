"""The teachers that versions up to 0.2.0 trained, so that their files and checkpoints still open."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fov_extrapolation_ros.networks.dinov2 import PATCH, Dinov2
from fov_extrapolation_ros.networks.mobilenet import Decoder, convolution, imagenet_input, input_shape
from fov_extrapolation_ros.networks.scene import SceneHeads, SceneMaps
from fov_extrapolation_ros.networks.weights import Network
from fov_extrapolation_ros.training import pretrained

_WIDTHS, _CHANNELS = [16, 48, 160], 1536
_BACKBONES = {"small": (384, (3, 6, 9, 12)), "base": (768, (8, 12))}
_TUNED_STRIDE, _FROZEN_STRIDE = 8, 10.5  # pixels to a token


@cache
def _published(backbone: str, device: torch.device) -> Dinov2:
    pretrained.load_into(network := Dinov2(*_BACKBONES[backbone]), f"facebook/dinov2-{backbone}")
    return network.to(device).requires_grad_(False)


class Teacher(Network):
    name = "teacher"
    input_shape = staticmethod(input_shape)

    def __init__(self, backbone: str = "small", tuned: bool = False) -> None:
        """Only a `tuned` one's file holds its DINOv2."""
        super().__init__(backbone=backbone, tuned=tuned)
        self.dino = Dinov2(*_BACKBONES[backbone]) if tuned else None
        self.edges = nn.ModuleList([convolution(3, 16, 5, 2), convolution(16, 32, 3, 2)])
        self.decoder, self.heads = Decoder(_WIDTHS, (16, 32, _CHANNELS)), SceneHeads(_WIDTHS)

    def forward(self, bgr: Tensor) -> SceneMaps:
        """It finds no borders, and cannot tell whether its metres hold."""
        dino = self.dino or _published(self.architecture["backbone"], bgr.device)
        shape = [PATCH * round(side / (_TUNED_STRIDE if self.dino else _FROZEN_STRIDE)) for side in bgr.shape[2:]]
        tokens = dino(F.interpolate(bgr, shape, mode="bicubic")).permute(0, 3, 1, 2)
        half = self.edges[0](imagenet_input(bgr).contiguous(memory_format=torch.channels_last))
        log_parallax, error, logits = self.heads.forward(self.decoder([half, self.edges[1](half), tokens]))
        undecided = torch.full_like(error[..., :1, :1], 0.5)
        return SceneMaps(log_parallax, error, logits, undecided, torch.full_like(error, -10))
