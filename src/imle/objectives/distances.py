"""How IMLE measures the distance from an example to a sample."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from imle.objectives.kernels import column_spreads


class Distance(nn.Module):
    """‖φ(x) - φ(y)‖² for an embedding φ. Matching searches among the embedded points."""

    def calibrate(self, examples: Tensor) -> None:
        """Sees some training examples before the first matching."""

    def embed(self, examples: Tensor) -> Tensor:
        """φ: (batch, ...) -> (batch, width)"""
        raise NotImplementedError

    def forward(self, samples: Tensor, examples: Tensor, rho: Callable[[Tensor], Tensor] = torch.square) -> Tensor:
        """One distance for each pair, (batch,), or with `rho` in place of the square."""
        return rho(self.embed(samples) - self.embed(examples)).sum(1)


class Euclidean(Distance):
    """The paper's distance: between the values themselves, which for images are the pixels."""

    def embed(self, examples: Tensor) -> Tensor:
        return examples.reshape(len(examples), -1).float()


class Standardised(Distance):
    """For tables: each column counts in its own robust spread, so that its units do not matter."""

    def __init__(self, spreads: Tensor | None = None) -> None:
        super().__init__()
        self.spreads = spreads

    def calibrate(self, examples: Tensor) -> None:
        self.spreads = column_spreads(examples.flatten(1))

    def embed(self, examples: Tensor) -> Tensor:
        assert self.spreads is not None
        return examples.flatten(1) / self.spreads
