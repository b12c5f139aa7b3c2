"""FoV-Net's image and temporal discriminators, with least-squares losses (Eq. 11 and 12)."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fov_extrapolation_ros.networks.weights import Network


class Discriminator(nn.Module):
    """Judges patches of `frames` consecutive pictures. Real is 1 and made is 0, the reverse of the paper's print."""

    def __init__(self, frames: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for before, after in ((3 * frames + 1, 16), (16, 32), (32, 48)):
            self.layers.extend([nn.Conv2d(before, after, 4, 2, 1), nn.LeakyReLU(0.2)])
        self.layers.append(nn.Conv2d(48, 1, 3, padding=1))

    def forward(self, made: Tensor, real: Tensor, outside: Tensor) -> tuple[Tensor, Tensor]:
        """The generator's loss and the discriminator's. Each reaches only its own weights, so one step serves."""
        made, real = (torch.cat([4 * x - 2, outside], 1) for x in (made, real))
        fixed = {name: parameter.detach() for name, parameter in self.layers.named_parameters()}
        fooled = functional_call(self.layers, fixed, (made,)).float()
        on_made, on_real = self.layers(torch.cat([made.detach(), real])).float().chunk(2)
        weight = (1 + outside[..., 4::8, 4::8]) / 2
        return (weight * (fooled - 1).square()).mean(), (weight * ((on_real - 1).square() + on_made.square())).mean()


class Discriminators(Network):
    """Saved beside the aggregator, so that a later run meets judges that have learned."""

    name = "discriminators"

    def __init__(self) -> None:
        super().__init__()
        self.image, self.motion = Discriminator(1), Discriminator(3)
