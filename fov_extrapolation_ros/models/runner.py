"""Networks as the stages run them."""

from collections.abc import Callable
from typing import Any

from torch import nn

from fov_extrapolation_ros.devices import choose_device
from fov_extrapolation_ros.models.weights import Loaded, folder_of, load_network
from fov_extrapolation_ros.settings import Settings


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.device = choose_device(settings.device)

    def load(self, kind: type[Loaded]) -> Loaded:
        return load_network(kind, folder_of(self._settings.weights)).to(self.device).requires_grad_(False)

    def compiled(self, module: nn.Module) -> Callable[..., Any]:
        return module
