"""Numba's settings for all kernels."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from torch import Tensor

from fov_extrapolation_ros.backends.kernels.cache import KernelCache

REAL = numba.float32
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)  # a plain literal would make the sum float64
# NaN keeps its meaning, so that the comparisons which guard each index hold for it too.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp", "nsz"}}


def array(values: Tensor) -> np.ndarray:
    return values.detach().contiguous().numpy()


def given(dimensions: int, kind: Any = REAL) -> Any:
    return numba.types.Array(kind, dimensions, "C", readonly=True)


def filled(dimensions: int, kind: Any = REAL) -> Any:
    return numba.types.Array(kind, dimensions, "C")


def kernel(*arguments: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def compiled(function: Callable[..., None]) -> Any:
        dispatcher: Any = numba.njit(**_OPTIONS)(function)
        dispatcher._cache = KernelCache(function, repr(_OPTIONS | {"fastmath": sorted(_OPTIONS["fastmath"])}))
        dispatcher.compile(numba.void(*arguments))
        dispatcher.disable_compile()
        return dispatcher

    return compiled


inlined: Any = numba.njit(inline="always", **_OPTIONS)


@inlined
def clamped(value: Any, least: Any, most: Any) -> Any:
    """NaN becomes `least`."""
    value = value if value > least else least
    return value if value < most else most
