"""`geometry.operations.pointwise` for the CPU: Numba compiles the PyTorch formula itself into one loop over pixels.

On maps this small, PyTorch spends more time on starting an operation than on the pixels. A formula may use arithmetic,
the methods below and other formulas that are marked `shared`. It has no `exp` or `log`, which would
keep the loop from being vectorised.
"""

import math
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np
import torch
from numba import float64, types
from numba.extending import intrinsic, overload_method, register_jitable
from torch import Tensor

from fov_extrapolation_ros.backends.kernels.compiling import filled, given, kernel
from fov_extrapolation_ros.geometry.operations import Formula

shared: Any = register_jitable(error_model="numpy", forceinline=True)


def _method(function: Callable[..., float]) -> None:
    overload_method(types.Float, function.__name__)(wraps(function)(lambda *arguments, **named: function))


@_method
def clamp(value: float, min: float = -math.inf, max: float = math.inf) -> float:
    value = min if value < min else value
    return max if value > max else value


@_method
def relu(value: float) -> float:
    return 0.0 if value < 0 else value


@_method
def square(value: float) -> float:
    return value * value


@_method
def sqrt(value: float) -> float:
    return math.sqrt(value)


@_method
def sign(value: float) -> float:
    return 1.0 if value > 0 else (-1.0 if value < 0 else 0.0)


@intrinsic
def _at(_typing: Any, arguments: Any, index: Any) -> Any:
    """Each flat map's value at the index, and each scalar as it is."""
    result = types.UniTuple(float64, len(arguments))

    def generate(context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        values = [builder.extract_value(given[0], n) for n in range(len(arguments))]
        for n, kind in enumerate(arguments):
            if isinstance(kind, types.Array):
                place = builder.gep(context.make_array(kind)(context, builder, values[n]).data, [given[1]])
                values[n] = context.cast(builder, builder.load(place), kind.dtype, float64)
        return context.make_tuple(builder, result, values)

    return result(arguments, index), generate


@cache
def _compiled(formula: Formula, are_maps: tuple[bool, ...]) -> tuple[Callable[..., None], int]:
    """The loop, and the number of its results."""
    shared(formula)
    count = len(formula(*torch.ones(len(are_maps))))

    def loop(arguments: Any, results: Any) -> None:
        for index in range(results.shape[1]):
            values: Any = formula(*_at(arguments, index))  # type: ignore[call-arg]
            for n in range(count):
                results[n, index] = values[n]

    loop.__qualname__ = f"{formula.__module__}.{formula.__name__}"  # which names its file in the cache
    return kernel(types.Tuple([given(1) if is_map else float64 for is_map in are_maps]), filled(2))(loop), count


def pointwise(formula: Formula, *arguments: Tensor | float) -> Tensor:
    values = [each.numpy() if isinstance(each, Tensor) and each.ndim else float(each) for each in arguments]
    are_maps = tuple(not isinstance(each, float) for each in values)
    (shape,) = {each.shape for each in values if not isinstance(each, float)}
    loop, count = _compiled(formula, are_maps)
    results = np.empty((count, *shape), np.float32)
    loop(tuple(each if isinstance(each, float) else each.ravel() for each in values), results.reshape(count, -1))
    return torch.from_numpy(results)
