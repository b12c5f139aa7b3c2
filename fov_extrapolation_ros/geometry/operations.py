"""What the dense steps of depth are made of. A step is written once, and is handed one form or another of these."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fov_extrapolation_ros.geometry import projection, sampling, sweep

Formula = Callable[..., Sequence[Tensor]]


def pointwise(formula: Formula, *arguments: Tensor | float) -> Tensor:
    """The results, stacked, of a formula that treats each pixel alone. Arguments are maps of one shape, or scalars."""
    return torch.stack(tuple(formula(*arguments)))


class Operations(NamedTuple):
    """The defaults are the definitions, which run on any device."""

    pointwise: Callable[..., Tensor] = pointwise
    box_blur: Callable[[Tensor, int], Tensor] = sampling.box_blur
    reduced: Callable[[Tensor, int], Tensor] = sampling.reduced
    resize: Callable[[Tensor, tuple[int, ...]], Tensor] = sampling.resize
    project: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] = projection.project
    sweep: Callable[..., tuple[Tensor, Tensor, Tensor]] = sweep.sweep
