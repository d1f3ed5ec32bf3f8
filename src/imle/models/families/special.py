"""SciPy's special functions with a gradient, where torch has none."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor


def from_scipy(function: Callable[..., np.ndarray], *arguments: Tensor) -> Tensor:
    """An elementwise function of float64 tensors. Its slopes are central differences."""
    return _Differenced.apply(function, *arguments)


class _Differenced(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Callable[..., np.ndarray], *arguments: Tensor) -> Tensor:
        context.function, context.values = function, [argument.numpy(force=True) for argument in arguments]
        return torch.from_numpy(np.asarray(function(*context.values)))

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        def gradient(index: int) -> Tensor:
            before, value, after = context.values[:index], context.values[index], context.values[index + 1 :]
            step = 1e-5 * np.abs(value) + 1e-10
            rise = context.function(*before, value + step, *after) - context.function(*before, value - step, *after)
            return (upstream * torch.from_numpy(rise / (2 * step))).sum_to_size(value.shape)

        return None, *(gradient(index) if needed else None for index, needed in enumerate(context.needs_input_grad[1:]))
