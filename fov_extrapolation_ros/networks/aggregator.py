"""FoV-Net's aggregation network. It predicts corrections to the geometric result, which start at zero."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.networks.attention import FrameAttention, GatedSelfAttention, zeroed
from fov_extrapolation_ros.networks.mobilenet import PreciseHead, upsampled
from fov_extrapolation_ros.networks.weights import Network

PYRAMID = (8, 12, 16)  # channels at 1/4, 1/8 and 1/16 of the working size
HIDDEN = 16  # channels of the state that is carried between frames, at 1/8
FRAME_CUES = 12
# The generator's channels of input at 1/1 to 1/16.
INPUTS = (14, 11, 2 * PYRAMID[0] + 2 * len(Label), 2 * PYRAMID[1] + HIDDEN, 2 * PYRAMID[2])
_SHARES = 6
STRIDE = 16
# Of a new network. ONNX Runtime pads channels to multiples of 16, so narrower ones would be no faster.
NEW_SIZE = {"widths": (32, 48, 64, 96), "blocks": 2}


def _layer(before: int, after: int, kernel: int = 3, stride: int = 1, gain: float = 1.0) -> nn.Module:
    layer = nn.Conv2d(before, after, kernel, stride, (kernel - stride + 1) // 2)
    nn.init.normal_(layer.weight, std=gain / math.sqrt(before * kernel**2))
    return nn.Sequential(layer, nn.LeakyReLU(0.1))


def _without_grid(x: Tensor) -> Tensor:
    """Removes the chequer that a pixel shuffle can draw, and that the perceptual loss takes for texture."""
    return F.avg_pool2d(F.avg_pool2d(F.pad(x, (1, 1, 1, 1), "replicate"), 2, 1), 2, 1)


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layer = _layer(channels, channels, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layer(x)


class _Block(nn.Module):
    """It adds nothing at the start. Dropout keeps it from learning the few training streets by heart."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        mix = zeroed(nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation))
        self.layers = nn.Sequential(_layer(channels, channels), nn.Dropout2d(0.1), mix)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class Pyramid(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = zip((5, *PYRAMID), PYRAMID, strict=False)
        self.levels = nn.ModuleList(nn.Sequential(_layer(a, b, 4, 2), _Residual(b)) for a, b in sizes)

    def forward(self, frame: Tensor) -> tuple[Tensor, ...]:
        """Colour, and where it is movable and sky, at half the working size."""
        x, features = (4 * frame - 2).contiguous(memory_format=torch.channels_last), []
        for level in self.levels:
            features.append(x := level(x))
        return tuple(features)


class Generator(nn.Module):
    def __init__(self, widths: Sequence[int], blocks: int, self_attention: bool) -> None:
        super().__init__()
        half, quarter, eighth, sixteenth = widths
        self.down = nn.ModuleList([_layer(INPUTS[0], half, 2, 2), *(_layer(a, b, 4, 2) for a, b in pairwise(widths))])
        self.join = nn.ModuleList(
            nn.Sequential(_layer(width + more, width, 1), _Residual(width))
            for width, more in zip(widths, INPUTS[1:], strict=True)
        )
        self.context = nn.Conv2d(sixteenth, sixteenth, 1)
        self.deep = nn.ModuleList(
            nn.Sequential(*(_Block(width, 1 + n % 2) for n in range(blocks))) for width in (eighth, sixteenth)
        )
        self.attend = nn.ModuleList(GatedSelfAttention(width, self_attention) for width in (eighth, sixteenth))
        self.narrow = nn.ModuleList(nn.Conv2d(above, width, 1) for width, above in pairwise(widths))
        self.up = nn.ModuleList(nn.Sequential(_Residual(width), _Residual(width)) for width in (half, quarter, eighth))
        self.remember = nn.Conv2d(eighth, HIDDEN, 1)
        self.labels = zeroed(nn.Conv2d(quarter, len(Label), 1))
        self.smooth = zeroed(PreciseHead(half, _SHARES + 4, 1))
        self.detail = zeroed(PreciseHead(half, 4 * 4))

    def forward(
        self, whole: Tensor, half: Tensor, quarter: Tensor, eighth: Tensor, sixteenth: Tensor
    ) -> tuple[Tensor, ...]:
        """Colour and doubt to add; at half size, shares, doubt and three maps of depth; label logits; hidden state."""
        x, skips = (4 * whole).contiguous(memory_format=torch.channels_last), []
        for down, join, more in zip(self.down, self.join, (half, quarter, eighth, sixteenth), strict=True):
            skips.append(x := join(torch.cat([down(x), more.contiguous(memory_format=torch.channels_last)], 1)))
        x = self.deep[1](x + self.context(x.mean(3, keepdim=True)))  # streets run along rows
        levels = [x + self.attend[1](x)]
        for level in (2, 1, 0):
            x = self.up[level](skips[level] + upsampled(self.narrow[level](levels[0]), skips[level]))
            levels.insert(0, self.deep[0](x + self.attend[0](x)) if level == 2 else x)
        spread, reflected = quarter[:, -2 * len(Label) :].split(len(Label), 1)
        logits = self.labels(levels[1]) + 2 * spread + reflected
        colour, doubt = (0.03 * F.pixel_shuffle(self.detail(x), 2)).split(3, 1)
        detail, smooth = torch.cat([_without_grid(colour), doubt], 1), 2 * torch.tanh(0.1 * self.smooth(x))
        return detail, smooth, logits, torch.tanh(self.remember(levels[2]))


class AggregatorNetwork(Network):
    """The switches are the paper's ablations."""

    name = "aggregator"
    calibration: Tensor

    def __init__(
        self,
        widths: Sequence[int] = (24, 40, 64, 96),
        blocks: int = 0,
        frame_attention: bool = True,
        self_attention: bool = True,
        recurrence: bool = True,
        warping: bool = True,
    ) -> None:
        switches = {"frame_attention": frame_attention, "self_attention": self_attention, "recurrence": recurrence}
        super().__init__(widths=list(widths), blocks=blocks, warping=warping, **switches)
        self.pyramid, self.generator = Pyramid(), Generator(widths, blocks, self_attention)
        self.attention = FrameAttention(PYRAMID[0] + FRAME_CUES, 8)
        # Factors of the expected errors: of remembered colour, of depth, and of imagined colour.
        self.register_buffer("calibration", torch.ones(3))

    def migrated(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Older files have one ratio for all colour."""
        return tensors | {"calibration": tensors["calibration"].repeat(2)[:3]}
