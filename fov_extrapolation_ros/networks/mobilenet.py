"""MobileNetV3-Large (Howard et al., 2019) and a decoder that mirrors it.

It is written out so that robots need neither timm nor torchvision. The layers carry timm's names, so that
its ImageNet weights load as they are.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fov_extrapolation_ros.backends.devices import in_float32
from fov_extrapolation_ros.geometry.camera import Camera

# Kernel, expanded channels, output channels, squeezed channels, stride.
_STAGES = (
    ((3, 16, 16, 0, 1),),
    ((3, 64, 24, 0, 2), (3, 72, 24, 0, 1)),
    ((5, 72, 40, 24, 2), (5, 120, 40, 32, 1), (5, 120, 40, 32, 1)),
    ((3, 240, 80, 0, 2), (3, 200, 80, 0, 1), (3, 184, 80, 0, 1), (3, 184, 80, 0, 1)),
    ((3, 480, 112, 120, 1), (3, 672, 112, 168, 1)),
    ((5, 672, 160, 168, 2), (5, 960, 160, 240, 1), (5, 960, 160, 240, 1)),
)
_DROPPED_BLOCKS = 0.1
_TAPPED_STAGES = (0, 1, 2, 4, 5)
CHANNELS = (16, 24, 40, 112, 160)  # at 1/2 to 1/32 of the input's size
CANONICAL_FOCAL_PX = 360.0
_STRIDE, _FEWEST_ROWS, _MOST_ROWS = 32, 160, 256


def canonical_rows(camera: Camera) -> float:
    """The rows at which things look as large as in training, as far as their limits allow."""
    return min(max(camera.height * CANONICAL_FOCAL_PX / camera.fy, _FEWEST_ROWS), _MOST_ROWS)


def input_shape(camera: Camera, zoom: float = 1.0) -> tuple[int, int]:
    rows = round(zoom * canonical_rows(camera) / _STRIDE) * _STRIDE
    columns = camera.width / camera.fx * rows * camera.fy / camera.height
    return rows, max(2, round(columns / _STRIDE)) * _STRIDE


def imagenet_input(bgr: Tensor) -> Tensor:
    """Scalars, not tensors: copying from the host cannot be part of a CUDA graph."""
    blue, green, red = bgr.unbind(1)
    return torch.stack([(red - 0.485) / 0.229, (green - 0.456) / 0.224, (blue - 0.406) / 0.225], 1)


class _Convolution(nn.Conv2d):
    """A CPU has no quick bfloat16 gradient for a wide or strided depthwise kernel, so those learn in float32."""

    def forward(self, input: Tensor) -> Tensor:
        is_slow = self.groups > 1 and (self.kernel_size[0] > 3 or self.stride[0] > 1)
        if not (self.training and is_slow and input.is_cpu):
            return super().forward(input)
        with in_float32(input):
            return super().forward(input.float()).to(input.dtype)


class _Squeeze(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.conv_reduce, self.conv_expand = nn.Conv2d(channels, squeezed, 1), nn.Conv2d(squeezed, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * F.hardsigmoid(self.conv_expand(F.relu(self.conv_reduce(x.mean((2, 3), keepdim=True)))))


class _FirstBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv_dw = nn.Conv2d(channels, channels, 3, 1, 1, groups=channels, bias=False)
        self.conv_pw = nn.Conv2d(channels, channels, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(channels), nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.bn2(self.conv_pw(F.relu(self.bn1(self.conv_dw(x)))))


class _Block(nn.Module):
    def __init__(self, before: int, kernel: int, wide: int, after: int, squeezed: int, stride: int, hard: bool) -> None:
        super().__init__()
        self.conv_pw, self.bn1 = nn.Conv2d(before, wide, 1, bias=False), nn.BatchNorm2d(wide)
        self.conv_dw = _Convolution(wide, wide, kernel, stride, kernel // 2, groups=wide, bias=False)
        self.bn2 = nn.BatchNorm2d(wide)
        self.se = _Squeeze(wide, squeezed) if squeezed else nn.Identity()
        self.conv_pwl, self.bn3 = nn.Conv2d(wide, after, 1, bias=False), nn.BatchNorm2d(after)
        self.activation = nn.Hardswish() if hard else nn.ReLU()
        self._is_residual = stride == 1 and before == after

    def forward(self, x: Tensor) -> Tensor:
        y = self.activation(self.bn2(self.conv_dw(self.activation(self.bn1(self.conv_pw(x))))))
        y = self.bn3(self.conv_pwl(self.se(y)))
        if self.training and self._is_residual:  # stochastic depth: few pictures are soon learned by heart
            y = y * F.dropout(y.new_ones(len(y), 1, 1, 1), _DROPPED_BLOCKS)
        return x + y if self._is_residual else y


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16)
        self.blocks, channels = nn.ModuleList([nn.Sequential(_FirstBlock(16))]), 16
        for number, stage in enumerate(_STAGES[1:], 1):
            self.blocks.append(blocks := nn.Sequential())
            for layout in stage:
                blocks.append(_Block(channels, *layout, hard=number >= 3))
                channels = layout[2]

    def forward(self, bgr: Tensor) -> list[Tensor]:
        x = imagenet_input(bgr).contiguous(memory_format=torch.channels_last)
        x, features = F.hardswish(self.bn1(self.conv_stem(x))), []
        for stage in self.blocks:
            features.append(x := stage(x))
        return [features[stage] for stage in _TAPPED_STAGES]


def convolution(
    before: int, after: int, kernel: int = 3, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Module:
    layer = _Convolution(before, after, kernel, stride, dilation * (kernel // 2), dilation, groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(after), nn.ReLU())


def upsampled(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[-2:], mode="bilinear")


class Decoder(nn.Module):
    """Climbs back through the encoder's sizes. `widths` are its channels, finest first like its results."""

    def __init__(self, widths: list[int], skips: tuple[int, ...] = CHANNELS) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(convolution(skip, width, 1) for skip, width in zip(skips, widths, strict=True))
        self.narrow = nn.ModuleList(nn.Conv2d(above, width, 1) for width, above in pairwise(widths))
        self.mix = nn.ModuleList(
            convolution(width, width)
            if width < 64
            else nn.Sequential(convolution(width, width, 5, groups=width), convolution(width, width, 1))
            for width in widths
        )

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        results: list[Tensor] = []
        for level in reversed(range(len(features))):
            x = self.lateral[level](features[level])
            if results:
                x = x + upsampled(self.narrow[level](results[0]), x)
            results.insert(0, self.mix[level](x))
        return results


class PreciseHead(nn.Conv2d):
    """A last layer that stays in float32 under mixed precision, whose steps would show in depth."""

    def __init__(self, before: int, after: int, kernel: int = 3) -> None:
        super().__init__(before, after, kernel, padding=kernel // 2, padding_mode="replicate")

    def forward(self, input: Tensor) -> Tensor:
        with in_float32(input):
            return super().forward(input.to(self.weight.dtype))
