"""The teacher: DINOv2 with a decoder, fitted to labelled and matched pictures. Too slow to ship, it labels others."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fov_extrapolation_ros.networks.mobilenet import Decoder, convolution, imagenet_input
from fov_extrapolation_ros.networks.scene import SceneHeads
from fov_extrapolation_ros.networks.weights import Network
from fov_extrapolation_ros.training import pretrained
from fov_extrapolation_ros.training.data.tokens import BACKBONES, CHANNELS
from fov_extrapolation_ros.training.dinov2 import PATCH

_WIDTHS = [16, 48, 160]
_TUNED_STRIDE = 8


class Teacher(Network):
    name = "teacher"

    def __init__(self, backbone: str = "small", tuned: bool = False) -> None:
        """Files that name no backbone were made on the small one. A `tuned` one learns too, which takes a GPU."""
        super().__init__(backbone=backbone, tuned=tuned)
        self.backbone = BACKBONES[backbone]
        self.dino = self.backbone.network() if tuned else None
        self.edges = nn.ModuleList([convolution(3, 16, 5, 2), convolution(16, 32, 3, 2)])
        self.decoder, self.heads = Decoder(_WIDTHS, (16, 32, CHANNELS)), SceneHeads(_WIDTHS)

    @classmethod
    def new(cls, tuned: bool) -> "Teacher":
        teacher = cls("base", tuned)
        if teacher.dino:
            pretrained.load_into(teacher.dino, teacher.backbone.repository)
        return teacher

    def forward(self, bgr: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """SceneNetwork's three maps. Unless it is tuned, it needs (N, H / stride, W / stride, CHANNELS) `tokens`."""
        if tokens is None:
            assert self.dino
            shape = [side // _TUNED_STRIDE * PATCH for side in bgr.shape[2:]]
            tokens = self.dino(F.interpolate(bgr, shape, mode="bicubic"))
        grid = F.dropout2d(tokens.permute(0, 3, 1, 2).float(), 0.15, self.training)
        half = self.edges[0](imagenet_input(bgr).contiguous(memory_format=torch.channels_last))
        return self.heads.forward(self.decoder([half, self.edges[1](half), grid]))
