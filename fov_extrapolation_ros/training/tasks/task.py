"""What the one training loop needs to know about a network."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import fields
from itertools import count
from typing import Any, TypeVar

import numpy as np
import yaml
from torch import Tensor, nn
from torch.utils.data import default_collate

from fov_extrapolation_ros.networks.weights import Network
from fov_extrapolation_ros.settings import Checked, refuse_unknown

Batch = dict[str, Any]
CARRIED = "carried"  # names the tensors of a batch that `forward` changes in place, for a later batch
Recipe = TypeVar("Recipe", bound=Checked)


class Task(nn.Module):
    learning_rate: float
    held_out_batches = 6

    @property
    def networks(self) -> list[Network]:
        """What is saved as weights."""
        raise NotImplementedError

    def batches(self, held_out: bool, size: int, random: np.random.Generator) -> Iterator[Batch]:
        """An endless stream, or none if there is no such data. It runs in the loader's processes."""
        raise NotImplementedError

    def forward(self, batch: Batch, progress: float) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Terms to minimise, but for those named `…_score`, and (N, 1 or 3, H, W) pictures from 0 to 1.

        It may be recorded as a CUDA graph, so it never waits for the device, and draws random numbers only there.
        """
        raise NotImplementedError

    def resumed(self, batch: Batch) -> Batch:
        """The batch as `forward` takes it, with what earlier ones have left for it."""
        return batch

    def regime(self, progress: float) -> Hashable:
        """All that `forward` takes from the progress."""
        return None

    def calibrate(self, held_out: dict[str, float]) -> None:
        """May correct the networks' own estimates of error by the mean terms on held-out data."""

    def rate_share(self, parameter_name: str) -> float:
        return 1.0

    def rate_at(self, progress: float) -> float:
        return warm_then_decay(progress)


def warm_then_decay(progress: float) -> float:
    return float(min(0.02 + progress / 0.04, 0.01 + 0.5 * (1 + np.cos(np.pi * progress)), 1))


def independent_batches(draw: Callable[[], dict[str, Any]], size: int) -> Iterator[Batch]:
    return (default_collate([draw() for _ in range(size)]) for _ in count())


def read_recipe(kind: type[Recipe], words: dict[str, str]) -> Recipe:
    refuse_unknown(words, kind)
    numbers = {each.name for each in fields(kind) if isinstance(each.default, float)}
    # YAML takes 1e-3 for text.
    return kind(**{name: _number(text) if name in numbers else yaml.safe_load(text) for name, text in words.items()})


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
