"""Evain and Guillemot's monocular view generation: predictor, confidence-based merger and refiner.

Each makes a view to the right. The right-to-left branch is the same weights on mirrored images.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from fov_extrapolation_ros.networks.attention import zeroed
from fov_extrapolation_ros.networks.mobilenet import CHANNELS, Decoder, Encoder, PreciseHead, convolution, upsampled
from fov_extrapolation_ros.networks.scene import TYPICAL_LOG_ERROR, TYPICAL_LOG_PARALLAX, Familiarity, SceneNetwork
from fov_extrapolation_ros.networks.weights import Network

_TYPICAL_FADE_LOGIT = -1.2


class DisparityPredictor(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.encoder, self.decoder, self.head = Encoder(), Decoder(list(widths)), PreciseHead(widths[0], 1)
        self.log_error, self.familiarity = (
            zeroed(PreciseHead(widths[0], 1)),
            Familiarity(CHANNELS[-1] + sum(widths[2:])),
        )

    def forward(self, bgr: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log parallax and its errors of shape and of scale, as the small scene network's."""
        encoded = self.encoder(bgr)
        decoded = self.decoder(encoded)
        error = torch.exp(self.log_error(decoded[0]) + TYPICAL_LOG_ERROR)
        errors = self.familiarity.forward([encoded[-1], *decoded[2:]], error)
        return self.head.forward(decoded[0]) + TYPICAL_LOG_PARALLAX, *errors


class _Hourglass(nn.Module):
    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.down = convolution(6, width, 3, 2)
        self.context = nn.Sequential(
            convolution(width, 2 * width, 3, 2),
            convolution(2 * width, 2 * width, dilation=2),
            convolution(2 * width, 2 * width, dilation=5),
            nn.Conv2d(2 * width, width, 1),
        )
        self.up = nn.Sequential(convolution(width, width), PreciseHead(width, outputs))

    @property
    def head(self) -> nn.Conv2d:
        return cast(nn.Conv2d, self.up[1])

    def forward(self, x: Tensor) -> Tensor:
        fine = self.down(x)
        outputs: Tensor = self.up(fine + upsampled(self.context(fine), fine))
        return outputs


class Mender(nn.Module):
    """The merger and the refiner, which both look at the warped view.

    If they are `joint`, they are heads of one hourglass and answer at half size, in a third of the time.
    """

    def __init__(self, width: int, joint: bool) -> None:
        super().__init__()
        self._joint = joint
        if joint:
            self.both = _Hourglass(width, 5)
        else:
            self.merger, self.refiner = _Hourglass(width, 1), _Hourglass(width, 3)

    def forward(self, warped: Tensor, disparity_px: Tensor, seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """V, which is 1 minus the confidence; what the refiner adds; and the share of fine detail that fades.

        The blend V·REF + (1 − V)·DBP is DBP + V·addition, which keeps a larger view's detail. Where that detail is
        likely to be misplaced, it is nearer to the truth for being fainter.
        """
        slope = disparity_px - torch.cat([disparity_px[..., 1:], disparity_px[..., -1:]], 3)
        x = torch.cat([2 * warped - 1, disparity_px / 16, slope.clamp(-2, 2), seen], 1)
        if self._joint:
            doubt, addition, fade = self.both(x).split((1, 3, 1), 1)
            return torch.sigmoid(doubt), 0.25 * addition, torch.sigmoid(fade + _TYPICAL_FADE_LOGIT)
        doubt, addition = upsampled(torch.cat([self.merger(x), self.refiner(x)], 1), x).split((1, 3), 1)
        return torch.sigmoid(doubt), 0.25 * addition, 0 * doubt


class StereoNetwork(Network):
    name = "stereo"
    added = ("predictor.log_error.", "predictor.familiarity.")

    def __init__(
        self, widths: Sequence[int] = (16, 32, 64, 128, 192), mender_width: int = 12, joint: bool = False
    ) -> None:
        super().__init__(widths=list(widths), mender_width=mender_width, joint=joint)
        self.predictor, self.mender = DisparityPredictor(widths), Mender(mender_width, joint)

    def restart_predictor(self, scene: SceneNetwork) -> None:
        """From the scene network's depth, which has learned from far more."""
        self.predictor, known = DisparityPredictor(scene.architecture["widths"]), scene.state_dict()
        self.architecture["widths"] = scene.architecture["widths"]
        for name, values in scene.heads.depth.state_dict().items():
            known[f"head.{name}"], known[f"log_error.{name}"] = values.chunk(2)
        self.predictor.load_state_dict({name: known[name] for name in self.predictor.state_dict()})

    @classmethod
    def after(cls, scene: SceneNetwork) -> "StereoNetwork":
        network = cls(mender_width=16, joint=True)
        network.restart_predictor(scene)
        zeroed(network.mender.both.head)
        return network
