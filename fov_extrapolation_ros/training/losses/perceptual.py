"""LPIPS on VGG-16 (Zhang et al., 2018), as a loss and as a score, without torchvision."""

from importlib.metadata import distribution

import torch
from torch import Tensor, nn

from fov_extrapolation_ros.networks.mobilenet import imagenet_input
from fov_extrapolation_ros.training import pretrained

_BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))
_WINDOWS, _WINDOW = 4, (64, 96)


class Perceptual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self._taps: list[int] = []
        self.features, channels = nn.Sequential(), 3
        for block in _BLOCKS:
            if self._taps:
                self.features.append(nn.MaxPool2d(2))
            for width in block:
                self.features.extend([nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()])
                channels = width
            self._taps.append(len(self.features) - 1)
        pretrained.load_into(self, pretrained.VGG)
        # The authors' channel weights, which torchmetrics ships. Its own LPIPS needs torchvision.
        path = distribution("torchmetrics").locate_file("torchmetrics/functional/image/lpips_models/vgg.pth")
        published = torch.load(str(path), "cpu", weights_only=True)
        self.channel_weights = nn.ParameterList(published[f"lin{n}.model.1.weight"] for n in range(len(_BLOCKS)))
        self.requires_grad_(False)

    def _activations(self, bgr: Tensor) -> list[Tensor]:
        """Channels come last, as they do in memory. Otherwise their gradients would cost more than VGG itself."""
        x, tapped = imagenet_input(bgr).contiguous(memory_format=torch.channels_last), []
        for number, layer in enumerate(self.features):
            x = layer(x)
            if number in self._taps:
                tapped.append(x.movedim(1, 3))
        return tapped

    def forward(self, bgr: Tensor, truth: Tensor) -> Tensor:
        """(N,) distances between (N, 3, H, W) images. One truth may serve all."""
        distance = bgr.new_zeros(len(bgr))
        for weights, *pair in zip(self.channel_weights, self._activations(bgr), self._activations(truth), strict=True):
            a, b = (
                x * torch.rsqrt(x.square().sum(3, keepdim=True, dtype=torch.float32) + 1e-10).to(x.dtype) for x in pair
            )
            distance = distance + ((a - b).square() @ weights.flatten()).float().mean((1, 2))
        return distance

    def as_loss(self, bgr: Tensor, truth: Tensor) -> Tensor:
        """The mean distance. On a CPU, where VGG would take most of a step, it is that of a few windows."""
        if bgr.is_cuda:
            return self.forward(bgr, truth).mean()
        random = None if self.training else torch.Generator().manual_seed(0)
        height, width = map(min, _WINDOW, bgr.shape[2:])
        chosen = torch.randperm(max(_WINDOWS, len(bgr)), generator=random)[:_WINDOWS] % len(bgr)
        # The clamp gives the edges their due.
        shares = (1.6 * torch.rand(_WINDOWS, 2, generator=random) - 0.3).clamp(0, 1)
        corners = (shares * (torch.tensor(bgr.shape[2:]) - torch.tensor([height, width]))).long().tolist()
        made, true = (
            torch.stack([each[n, :, y : y + height, x : x + width] for n, (y, x) in zip(chosen, corners, strict=True)])
            for each in (bgr, truth)
        )
        return self.forward(made, true).mean()
