"""The teacher: DINOv2, fitted to the few labelled and matched pictures. Too slow to ship, it labels the rest."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import Dinov2Config, Dinov2Model

from fov_extrapolation_ros.models.mobilenet import Decoder, convolution, imagenet_input
from fov_extrapolation_ros.models.scene import SceneHeads
from fov_extrapolation_ros.models.weights import Network
from fov_extrapolation_ros.training import pretrained

_PATCH, _PIXELS_PER_PATCH = 14, 10
_TAPS = (3, 6, 9, 12)


class Teacher(Network):
    name = "teacher"

    def __init__(self, backbone: dict[str, Any]) -> None:
        super().__init__(backbone=backbone)
        self.encoder = Dinov2Model(Dinov2Config(**backbone))
        widths, tokens = [32, 60, 192], len(_TAPS) * self.encoder.config.hidden_size
        self.edges = nn.ModuleList([convolution(3, 32, 5, 2), convolution(32, 48, 3, 2)])
        self.decoder, self.heads = Decoder(widths, (32, 48, tokens)), SceneHeads(widths)

    @classmethod
    def from_the_hub(cls) -> "Teacher":
        published = Dinov2Model.from_pretrained(pretrained.DINO).float()
        sizes = ("hidden_size", "num_hidden_layers", "num_attention_heads", "image_size", "patch_size")
        teacher = cls({name: getattr(published.config, name) for name in sizes})
        teacher.encoder.load_state_dict(published.state_dict())
        return teacher

    def forward(self, bgr: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As SceneNetwork."""
        x = imagenet_input(bgr)
        rows, columns = (side // _PIXELS_PER_PATCH for side in x.shape[-2:])
        enlarged = F.interpolate(x, (rows * _PATCH, columns * _PATCH), mode="bilinear")
        layers = self.encoder(enlarged, output_hidden_states=True).hidden_states
        tokens = [F.layer_norm(layers[n][:, 1:], layers[n].shape[-1:]) for n in _TAPS]
        grid = torch.cat(tokens, 2).transpose(1, 2).unflatten(2, (rows, columns))
        half = self.edges[0](x)
        return self.heads.forward(self.decoder([half, self.edges[1](half), grid]))
