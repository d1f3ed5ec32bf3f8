"""The samples that are offered for a column: each cell's, with its own noise, and those without any."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from imle.models.networks.cells import cluster
from imle.models.networks.margins import Located

NEVER = -1e4  # a log-probability. With -inf, gradients would be NaN
_VALUES_A_CELL, _BEND, _TWIN = 20, 45, 0.25


class Offers(NamedTuple):
    """Each is (columns, n, cells), on the axis of scores. The `exact` logits are of the samples without noise.

    The noise's distribution function is sigmoid(x√(1 + x²/45)): a Gaussian's tails, but quick and stable in logs.
    """

    logits: Tensor
    centres: Tensor
    scales: Tensor

    def log_terms(self, exact: Sequence[Tensor], found: Located) -> Tensor:
        """(columns, n, cells + 1). Of the samples without noise only one can be the value, and it comes last."""
        inside = self.log_between(found.low, found.high) + found.log_share.clamp(min=NEVER)[..., None]
        never = self.logits.new_full([self.logits.shape[1], 1], NEVER)
        matching, totals = [], []
        for logits, states in zip(exact, found.states, strict=True):
            matching.append(torch.cat([logits, never], 1).gather(1, states[:, None]) if logits.numel() else never)
            totals.append(logits.logsumexp(1, keepdim=True) if logits.numel() else never)
        total = torch.cat([self.logits, torch.stack(totals)], 2).logsumexp(2, keepdim=True)
        return torch.cat([self.logits + inside, torch.stack(matching)], 2) - total

    def pick(self, exact: Tensor, choice: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """For one column and two uniform draws: the sample, counting the cells first, and a cell's score. (1, n)"""
        below = torch.cat([self.logits[0], exact], 1).softmax(1).cumsum(1)[:, :-1]
        chosen = (below < choice[:, None]).sum(1)[None]
        cell = chosen.clamp(max=self.logits.shape[2] - 1)[..., None]
        return chosen, self.centres.gather(2, cell)[..., 0] + self.scales.gather(2, cell)[..., 0] * noise_at(noise)

    def widened(self, widening: Tensor) -> Offers:
        """`widening` (columns, 3): a factor for the noise, the scale of further noise, and a factor for its tails.

        Each cell stays put, and gets a twin that takes a quarter of its weight and the last factor.
        """
        factor, floor, tail = widening.T[..., None, None]
        scales = ((factor * self.scales).square() + floor.square()).sqrt()
        logits = torch.cat([self.logits + math.log(1 - _TWIN), self.logits + math.log(_TWIN)], 2)
        return Offers(logits, self.centres.repeat(1, 1, 2), torch.cat([scales, tail * scales], 2))

    def below(self, scores: Tensor) -> Tensor:
        """The share of each cell's samples that lie under these scores (columns, n)."""
        standard = (scores[..., None] - self.centres) / self.scales
        return (standard * (1 + standard.square() / _BEND).sqrt()).sigmoid()

    def log_between(self, low: Tensor, high: Tensor) -> Tensor:
        """The same between two scores, as a logarithm."""
        start, length = low[..., None] - self.centres, (high - low).clamp(min=1e-6)[..., None]
        return _log_between(start / self.scales, length / self.scales)


def noise_at(shares: Tensor) -> Tensor:
    """The quantiles of a cell's noise."""
    logit = (shares / (1 - shares)).log()
    return logit / (0.5 + (0.25 + logit.square() / _BEND).sqrt()).sqrt()


def as_uniform(latents: Tensor) -> Tensor:
    return (0.5 + 0.5 * torch.erf(latents.float() * 0.5**0.5)).clamp(1e-7, 1 - 1e-7)


def starting_cells(residuals: Tensor, count: int, share: Tensor) -> Tensor:
    """Their logits, centres and log scales: those of k-means' clusters, if there are values enough."""
    even = (torch.arange(count) + 0.5) / count
    weights, centres, scales = torch.ones(count) / count, torch.special.ndtri(even), torch.ones(count) / 4
    if len(residuals) >= _VALUES_A_CELL * count and residuals.std() > 0.1:
        low, high = residuals.quantile(torch.tensor([0.002, 0.998]))
        start = (residuals.quantile(even) + low + (high - low) * even) / 2
        found, members = cluster(residuals[:, None], count, start[:, None])
        weights /= 100  # of those that have lost their values
        for cell, centre in enumerate(found[:, 0]):
            own = residuals[members == cell]
            weights[cell], centres[cell], scales[cell] = len(own) / len(residuals), centre, own.std(correction=0) + 0.01
    return torch.cat([(share * weights).log(), centres, scales.log()])


def _log_between(start: Tensor, length: Tensor) -> Tensor:
    end = start + length
    first, second = ((1 + x.square() / _BEND).sqrt() for x in (start, end))
    rise = length * (first + end * (start + end) / (_BEND * (first + second)))  # without cancellation
    return logsigmoid(end * second) + logsigmoid(-start * first) + (-torch.expm1(-rise)).log()
