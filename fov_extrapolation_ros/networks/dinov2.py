"""DINOv2's vision transformer, with the layer names of its published weights.

It is written out so that robots need no `transformers`, which also renames its layers between versions.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fov_extrapolation_ros.networks.mobilenet import imagenet_input

PATCH, LAYERS = 14, 12
_HEAD, _PLACES = 64, 37


class _Embeddings(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.patch_embeddings = nn.ModuleDict({"projection": nn.Conv2d(3, width, PATCH, PATCH)})
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.position_embeddings = nn.Parameter(torch.zeros(1, 1 + _PLACES**2, width))
        self.requires_grad_(False)

    def forward(self, bgr: Tensor) -> Tensor:
        patches = self.patch_embeddings["projection"](imagenet_input(bgr))
        places = self.position_embeddings[:, 1:].unflatten(1, (_PLACES, _PLACES)).movedim(3, 1)
        patches = patches + F.interpolate(places, patches.shape[2:], mode="bicubic")
        first = self.cls_token + self.position_embeddings[:, :1]
        return torch.cat([first.expand(len(bgr), -1, -1), patches.flatten(2).transpose(1, 2)], 1)


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        heads = nn.ModuleDict({name: nn.Linear(width, width) for name in ("query", "key", "value")})
        self.attention = nn.ModuleDict(
            {"attention": heads, "output": nn.ModuleDict({"dense": nn.Linear(width, width)})}
        )
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)})
        self.layer_scale1, self.layer_scale2 = (nn.ParameterDict({"lambda1": torch.ones(width)}) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        normed, layers = self.norm1(x), self.attention["attention"].children()
        query, key, value = (layer(normed).unflatten(2, (-1, _HEAD)).transpose(1, 2) for layer in layers)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = torch.addcmul(x, self.layer_scale1["lambda1"], self.attention.get_submodule("output.dense")(attended))
        return torch.addcmul(x, self.layer_scale2["lambda1"], self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(x)))))


class Dinov2(nn.Module):
    def __init__(self, width: int, taps: tuple[int, ...]) -> None:
        """`taps` are the layers whose tokens are wanted, from 1."""
        super().__init__()
        self._width, self._taps, self.embeddings = width, taps, _Embeddings(width)
        self.encoder = nn.ModuleDict({"layer": nn.ModuleList(_Layer(width) for _ in range(LAYERS))})

    def forward(self, bgr: Tensor) -> Tensor:
        """The taps' normalised tokens side by side, as (N, H / PATCH, W / PATCH, channels)."""
        x, tapped = self.embeddings(bgr), []
        for number, layer in enumerate(self.encoder["layer"].children(), 1):
            x = layer(x)
            if number in self._taps:
                tapped.append(F.layer_norm(x[:, 1:], (self._width,)))
        return torch.cat(tapped, 2).unflatten(1, (bgr.shape[2] // PATCH, -1))
