"""The score of the paper's Table 1."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from imle.metrics.scorer import Scorer
from imle.pairwise import logsumexp, nearest
from imle.pairwise.points import as_rows, spread

_TUNING_EXAMPLES = 2000


class ParzenScore(Scorer):
    """The mean over test examples of log p(x) = logmeanexp_j(-‖x - s_j‖² / 2σ²) - d·log(σ√(2π)).

    It rewards blur, so never read it alone. σ is chosen on the validation examples. The standard error is
    over the test examples or, given several (validation, test) folds, over the folds' means.

    >>> ParzenScore([(validation, test)])(samples)["parzen"]  # doctest: +SKIP
    """

    def __init__(self, folds: Sequence[tuple[Tensor, Tensor]], sigma: float | None = None) -> None:
        super().__init__()
        self.folds, self.sigma = folds, sigma

    def score(self, samples: Tensor) -> dict[str, Tensor]:
        sigmas, densities = [], []
        for validation, test in self.folds:
            sigmas.append(self.sigma or best_sigma(validation.to(samples.device), samples))
            densities.append(log_density(test.to(samples.device), samples, sigmas[-1:])[:, 0])
        values = densities[0] if len(densities) == 1 else torch.stack([fold.mean() for fold in densities])
        return {
            "parzen": values.mean(),
            "parzen_stderr": values.std() / math.sqrt(len(values)),
            "parzen_sigma": values.new_tensor(sigmas).mean(),
        }


def log_density(examples: Tensor, samples: Tensor, sigmas: Sequence[float]) -> Tensor:
    """log p(x) for each example and each σ: (n, sigmas)."""
    sigma = torch.tensor(sigmas, dtype=torch.float64, device=samples.device)
    normaliser = math.log(len(samples)) + samples[0].numel() * (sigma * math.sqrt(2 * math.pi)).log()
    return logsumexp(examples, samples, math.sqrt(2) * sigma) - normaliser


def best_sigma(validation: Tensor, samples: Tensor) -> float:
    """The likeliest σ of two significant digits, which on pixels is the customary grid of 0.01."""
    validation = spread(as_rows(validation, "validation examples"), _TUNING_EXAMPLES)
    # At the optimum, d·σ² is a weighted mean of squared distances: at least the nearest, at most the average.
    offset = (validation.mean(0) - samples.mean(0)).square()
    high = (validation.var(0, correction=0) + samples.var(0, correction=0) + offset).mean().sqrt().item() or 1.0
    least = nearest(validation, samples)[0].mean().item() / validation.shape[1]
    low = 0.97 * max(math.sqrt(least), 1e-4 * high)
    # In many dimensions the optimum is close to the lower end, so the grid is finest there.
    grid = sorted({float(f"{low * (high / low) ** (step / 31) ** 2:.2g}") for step in range(32)})
    # A mean of m terms lies between the greatest and an m-th of that, which rules most of the grid out.
    bounds = {sigma: -validation.shape[1] * (least / (2 * sigma**2) + math.log(sigma)) for sigma in grid}
    grid = [sigma for sigma in grid if bounds[sigma] >= max(bounds.values()) - math.log(len(samples))]
    return grid[int(log_density(validation, samples, grid).mean(0).argmax())]
