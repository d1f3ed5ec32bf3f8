"""Muon (Jordan et al., 2024) for convolutions too. torch's takes only matrices, and works in bf16 on any CPU."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_LEAST_SIDE = 16
_MOMENTUM, _STEP_SIZE = 0.8, 0.4  # the latter is a step's root mean square, at a rate of 1
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 4


class Muon(torch.optim.Adam):
    """A large layer steps equally far along each singular direction of its momentum. Adam moves the other weights."""

    def __init__(self, params: Iterable[Tensor], lr: float = 3e-3, betas: Sequence[float] = (0.5, 0.999)) -> None:
        super().__init__(params, lr, (betas[0], betas[1]))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for weight in filter(_is_large, group["params"]):
                gradient, weight.grad = weight.grad, None  # so that Adam passes it by
                # Adam's own `load_state_dict` looks for a count in every state.
                state = self.state[weight] = self.state[weight] or {
                    "momentum": torch.zeros_like(weight),
                    "step": torch.zeros(()),
                }
                ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM).flatten(1)
                size = group["lr"] * _STEP_SIZE * max(ahead.shape) ** 0.5
                weight.detach().sub_(_orthogonalised(ahead).view(weight.shape), alpha=size)
        super().step()
        return loss


def _is_large(weight: Tensor) -> bool:
    return weight.grad is not None and weight.ndim > 1 and min(len(weight), weight[0].numel()) >= _LEAST_SIDE


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Its singular values brought roughly to 1, by Newton and Schulz's iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T.contiguous()
    matrix, (first, third, fifth) = matrix / matrix.norm().clamp_min(1e-30), _QUINTIC
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
