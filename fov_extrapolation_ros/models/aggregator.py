"""FoV-Net's aggregation network. It predicts corrections to the geometric result, which start at zero."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.models.attention import FrameAttention, GatedSelfAttention, zeroed
from fov_extrapolation_ros.models.mobilenet import PreciseHead, upsampled
from fov_extrapolation_ros.models.weights import Network

PYRAMID = (8, 16, 24)  # channels at 1/2, 1/4 and 1/8
HIDDEN = 16  # channels of the state that is carried between frames, at 1/8
FRAME_CUES, PIXEL_CUES, CANDIDATES = 12, 23, 5
STRIDE = 16


def _layer(before: int, after: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(before, after, kernel, stride, (kernel - stride + 1) // 2)
    nn.init.kaiming_normal_(layer.weight, a=1.0)
    return nn.Sequential(layer, nn.LeakyReLU(0.1))


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layer = _layer(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layer(x)


class Pyramid(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = zip((3, *PYRAMID), PYRAMID, strict=False)
        self.levels = nn.ModuleList(nn.Sequential(_layer(a, b, 4, 2), _Residual(b)) for a, b in sizes)

    def forward(self, bgr: Tensor) -> tuple[Tensor, ...]:
        x, features = 4 * bgr - 2, []
        for level in self.levels:
            features.append(x := level(x))
        return tuple(features)


class Generator(nn.Module):
    def __init__(self, widths: Sequence[int], self_attention: bool) -> None:
        super().__init__()
        half, quarter, eighth, sixteenth = widths
        extra = (PYRAMID[0] + len(Label), PYRAMID[1], PYRAMID[2] + HIDDEN, 0)
        self.down = nn.ModuleList(
            _layer(a, b, 2 if a == PIXEL_CUES else 4, 2) for a, b in zip((PIXEL_CUES, *widths), widths, strict=False)
        )
        self.join = nn.ModuleList(
            nn.Sequential(_layer(width + more, width, 1), _Residual(width))
            for width, more in zip(widths, extra, strict=True)
        )
        self.context = nn.Conv2d(sixteenth, sixteenth, 1)
        self.attend = nn.ModuleList(GatedSelfAttention(width, self_attention) for width in (eighth, sixteenth))
        self.narrow = nn.ModuleList(nn.Conv2d(above, width, 1) for width, above in pairwise(widths))
        self.up = nn.ModuleList(nn.Sequential(_Residual(width), _Residual(width)) for width in (half, quarter, eighth))
        self.remember = nn.Conv2d(eighth, HIDDEN, 1)
        self.labels = zeroed(nn.Conv2d(quarter, len(Label), 1))
        self.smooth = zeroed(PreciseHead(half, CANDIDATES + 3, 1))
        self.detail = zeroed(PreciseHead(half, 3 * 4))

    def forward(self, cues: Tensor, half: Tensor, quarter: Tensor, eighth: Tensor) -> tuple[Tensor, ...]:
        """Colour to add; at half size, the candidates' shares with three maps, and label logits; the hidden state."""
        x, skips = cues, []
        for down, join, more in zip(self.down, self.join, ([half], [quarter], [eighth], []), strict=True):
            skips.append(x := join(torch.cat([down(x), *more], 1)))
        x = x + self.context(x.mean(3, keepdim=True))  # streets run along rows
        levels = [x + self.attend[1](x)]
        for level in (2, 1, 0):
            x = self.up[level](skips[level] + upsampled(self.narrow[level](levels[0]), skips[level]))
            levels.insert(0, x + self.attend[0](x) if level == 2 else x)
        detail, logits = 0.1 * F.pixel_shuffle(self.detail(x), 2), upsampled(self.labels(levels[1]), x)
        return detail, 0.3 * self.smooth(x), logits, torch.tanh(self.remember(levels[2]))


class AggregatorNetwork(Network):
    """The switches are the paper's ablations."""

    name = "aggregator"
    calibration: Tensor

    def __init__(
        self,
        widths: Sequence[int] = (32, 48, 96, 128),
        frame_attention: bool = True,
        self_attention: bool = True,
        recurrence: bool = True,
        warping: bool = True,
    ) -> None:
        switches = {"frame_attention": frame_attention, "self_attention": self_attention, "recurrence": recurrence}
        super().__init__(widths=list(widths), warping=warping, **switches)
        self.pyramid, self.generator = Pyramid(), Generator(widths, self_attention)
        self.attention = FrameAttention(PYRAMID[1] + FRAME_CUES, 16)
        # Actual over expected error on held-out frames, for colour and for depth.
        self.register_buffer("calibration", torch.ones(2))
