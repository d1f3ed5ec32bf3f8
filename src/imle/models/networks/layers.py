"""Many small networks side by side."""

import torch
from torch import Tensor, nn


class Layers(nn.Module):
    """A linear layer for each of `count` networks: (count, n, inputs) -> (count, n, outputs)"""

    def __init__(self, count: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(count, inputs, outputs) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(count, 1, outputs))

    def forward(self, inputs: Tensor, at: slice | Tensor = slice(None)) -> Tensor:
        return torch.baddbmm(self.bias[at], inputs, self.weight[at])


def ridge(inputs: Tensor, outputs: Tensor, penalty: float) -> Tensor:
    """The slopes (d, k) that predict outputs (n, k) from inputs (n, d). Centre both first."""
    x, y = inputs.cpu().double(), outputs.cpu().double()
    if len(x) < x.shape[1]:
        return (x.T @ torch.linalg.solve(x @ x.T + penalty * torch.eye(len(x)), y)).to(inputs)
    return torch.linalg.solve(x.T @ x + penalty * torch.eye(x.shape[1]), x.T @ y).to(inputs)
