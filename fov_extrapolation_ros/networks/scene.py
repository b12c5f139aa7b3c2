"""What a scene network says of one image, and the small network, which is quick enough for video on a CPU."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.networks.mobilenet import (
    CHANNELS,
    Decoder,
    Encoder,
    PreciseHead,
    convolution,
    input_shape,
    upsampled,
)
from fov_extrapolation_ros.networks.weights import Network

TYPICAL_LOG_PARALLAX, TYPICAL_LOG_ERROR = 3.0, -2.3
_LEAST_SCALE_ERROR, _UNTRAINED_SCALE_ERROR, _MOST_SCALE_ERROR = 0.05, 0.1, 1.0
_UNTRAINED_BORDER_LOGIT = -3.0


class SceneMaps(NamedTuple):
    """Parallax is focal length over depth: the input's pixels of disparity per metre of baseline. Zooming in and moving
    closer change it alike, so a network need not be told the focal length.

    Both errors are expected absolute errors of its logarithm.
    """

    log_parallax: Tensor
    error: Tensor  # of the shape: what remains at each pixel once the scale is right
    logits: Tensor  # of the 19 labels
    scale_error: Tensor  # (N, 1, 1, 1), shared by the whole picture
    borders: Tensor  # the logit that two things meet at a pixel

    def at_one_size(self) -> "SceneMaps":
        logits, borders = (upsampled(each, self.error) for each in (self.logits, self.borders))
        return self._replace(logits=logits, borders=borders)


def border_head(channels: int, kernel: int) -> nn.Conv2d:
    """Until it is trained, it finds no border."""
    head = nn.Conv2d(channels, 1, kernel, padding=kernel // 2)
    nn.init.zeros_(head.weight)
    nn.init.constant_(cast(Tensor, head.bias), _UNTRAINED_BORDER_LOGIT)
    return head


class SceneHeads(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.depth = PreciseHead(widths[0], 2)
        self.coarse_labels = nn.Sequential(convolution(widths[2], widths[2], 1), nn.Conv2d(widths[2], len(Label), 1))
        self.fine_labels = nn.Conv2d(widths[0], len(Label), 1)

    def forward(self, decoded: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        log_parallax, log_error = self.depth(decoded[0]).chunk(2, 1)
        logits = self.fine_labels(decoded[0]) + upsampled(self.coarse_labels(decoded[2]), decoded[0])
        return log_parallax + TYPICAL_LOG_PARALLAX, torch.exp(log_error + TYPICAL_LOG_ERROR), logits


def unfamiliarity(scale_error: Tensor) -> Tensor:
    """The probability that a picture is not of a kind whose metres the network knows."""
    return (scale_error - _LEAST_SCALE_ERROR) / (_MOST_SCALE_ERROR - _LEAST_SCALE_ERROR)


class Familiarity(nn.Module):
    """Tells from a whole picture's mean features how far its metres may be off. At zero it says 0.1 of all."""

    log_error_gains: Tensor

    def __init__(self, channels: int, sharpness: float = 1.0) -> None:
        """`sharpness` multiplies the logit, outside training."""
        super().__init__()
        self.logit, self._sharpness = PreciseHead(channels, 1, 1), sharpness
        for parameter in self.logit.parameters():
            nn.init.zeros_(parameter)
        # They correct the error of shape, in familiar and in unfamiliar pictures, by held-out data.
        self.register_buffer("log_error_gains", torch.zeros(2))

    def forward(self, features: list[Tensor], error: Tensor) -> tuple[Tensor, Tensor]:
        """The corrected error of shape, and that of scale."""
        odds = (_UNTRAINED_SCALE_ERROR - _LEAST_SCALE_ERROR) / (_MOST_SCALE_ERROR - _UNTRAINED_SCALE_ERROR)
        means = torch.cat([each.mean((2, 3), keepdim=True) for each in features], 1)
        unfamiliar = torch.sigmoid((self.logit(means) + math.log(odds)) * (1 if self.training else self._sharpness))
        if not self.training:
            familiar_gain, unfamiliar_gain = self.log_error_gains[:1], self.log_error_gains[1:]
            error = error * torch.exp(familiar_gain + (unfamiliar_gain - familiar_gain) * unfamiliar)
        return error, _LEAST_SCALE_ERROR + (_MOST_SCALE_ERROR - _LEAST_SCALE_ERROR) * unfamiliar


class SceneNetwork(Network):
    name = "scene"
    added = ("familiarity.", "borders.")
    input_shape = staticmethod(input_shape)

    def __init__(self, widths: Sequence[int] = (16, 32, 64, 128, 192)) -> None:
        super().__init__(widths=list(widths))
        self.encoder, self.decoder, self.heads = Encoder(), Decoder(list(widths)), SceneHeads(widths)
        self.familiarity = Familiarity(CHANNELS[-1] + sum(widths[2:]))
        self.borders = nn.Sequential(convolution(widths[1] + widths[2], widths[0], 1), border_head(widths[0], 3))

    def forward(self, bgr: Tensor) -> SceneMaps:
        """Maps have half the input's size."""
        encoded = self.encoder(bgr)
        decoded = self.decoder(encoded)
        log_parallax, error, logits = self.heads.forward(decoded)
        error, scale_error = self.familiarity.forward([encoded[-1], *decoded[2:]], error)
        borders = self.borders(torch.cat([decoded[1], upsampled(decoded[2], decoded[1])], 1))
        return SceneMaps(log_parallax, error, logits, scale_error, upsampled(borders, error))
