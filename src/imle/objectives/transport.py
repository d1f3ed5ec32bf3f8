"""Two ways to move the features of a few samples towards those of the data. Each remembers the earlier batches."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

_ROWS_A_VALUE = 16  # that a running covariance remembers
_ROOT_STEPS = 10
_PRICE, _FORGETTING = 0.03, 0.4


class Moments(nn.Module):
    """The squared Wasserstein distance between two Gaussians, fitted to the samples' features and the `real` (n, d).

    Both are whitened by the real ones, after noise with `floor` of their mean variance is added to each.
    """

    centre: Tensor
    whitening: Tensor
    noise: Tensor
    mean: Tensor
    square: Tensor

    def __init__(self, real: Tensor, floor: float) -> None:
        super().__init__()
        variances, axes = torch.linalg.eigh(real.cpu().double().T.cov())
        noise = floor * variances.mean().clamp_min(1e-6)
        whitening = axes * (variances + noise).rsqrt() @ axes.T
        fixed = {"centre": real.mean(0), "whitening": whitening, "noise": noise * whitening @ whitening}
        for name, value in fixed.items():
            self.register_buffer(name, value.float().to(real.device), persistent=False)
        self.register_buffer("mean", torch.zeros_like(self.centre))
        self.register_buffer("square", torch.eye(len(axes), device=real.device) - self.noise)

    def forward(self, features: Tensor, pooled: Callable[[Tensor], Tensor], count: int) -> Tensor:
        """`pooled` averages over the devices, which have `count` rows of features together."""
        points = (features - self.centre) @ self.whitening
        with torch.no_grad():
            share = min(0.5, count / (_ROWS_A_VALUE * len(self.mean)))
            self.mean.lerp_(pooled(points.mean(0)), share)
            self.square.lerp_(pooled(points.T @ points / len(points)), share)
            targets = (points - self.mean) @ _inverse_root(self.square - self.mean.outer(self.mean) + self.noise)
        return (points - targets).square().mean()


class Neighbours(nn.Module):
    """The cosine distance, about the mean, from each point to the best bargain among the `real` (n, d) of its label.

    A real point's price rises each time that it is chosen, and sinks back. So the samples spread over all of them.
    """

    centre: Tensor
    real: Tensor
    labels: Tensor | None
    prices: Tensor

    def __init__(self, real: Tensor, labels: Tensor | None) -> None:
        super().__init__()
        self.register_buffer("centre", real.mean(0), persistent=False)
        self.register_buffer("real", normalize(real - self.centre), persistent=False)
        self.register_buffer("labels", labels, persistent=False)
        self.register_buffer("prices", real.new_zeros(len(real)))

    def forward(self, points: Tensor, labels: Tensor | None, pooled: Callable[[Tensor], Tensor], count: int) -> Tensor:
        points = normalize(points - self.centre)
        with torch.no_grad():
            worth = torch.addmm(-self.prices, points, self.real.T)
            if labels is not None and self.labels is not None:
                worth = worth.where(labels[:, None] == self.labels, worth - 4)
            chosen = worth.max(1).indices
            demand = torch.zeros_like(self.prices).index_add_(0, chosen, points.new_ones(len(points)) / len(points))
            self.prices.mul_(1 - min(0.5, _FORGETTING * count / len(self.prices)))
            self.prices.add_(pooled(demand), alpha=_PRICE * count)
        return 1 - (points * self.real[chosen]).sum(1).mean()


def _inverse_root(matrix: Tensor) -> Tensor:
    """By Newton and Schulz's iteration, since a decomposition would make the host wait for a GPU."""
    size, identity = matrix.norm(), torch.eye(len(matrix), device=matrix.device)
    root, inverse = matrix / size, identity
    for _ in range(_ROOT_STEPS):
        step = torch.addmm(identity, inverse, root, beta=1.5, alpha=-0.5)
        root, inverse = root @ step, step @ inverse
    return inverse / size.sqrt()
