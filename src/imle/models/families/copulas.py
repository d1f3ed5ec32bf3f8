"""Copulas: how columns depend on each other, whatever their own distributions."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy  # which loads `special` only when it is used
import torch
from torch import Tensor
from torch.distributions.constraints import Constraint
from torch.nn.functional import softplus
from torch.special import log_ndtr, ndtr, ndtri

from imle.errors import UserError
from imle.models.families.family import CORRELATION, Closed, Family, NormalComponents, Params, Points, sobol_noise
from imle.models.families.gaussian import concentrate
from imle.models.families.special import from_scipy

# Beside the parameters, if samples are to be in the data's units: see `smooth_margins`. Format 1 has sorted values.
MARGINS, WHOLE, SORTED_VALUES = "quantiles", "is_whole", "margins"
_RUN, _MOST_RUNS = 10, 1024
_REACH = 4.4  # of the quadrature, in standard normal noise
_RHO = Closed(-1 + 1e-9, 1 - 1e-9)


def _gaussian(first: Tensor, noise: Tensor, rho: Tensor) -> Tensor:
    return rho * first + (1 - rho.square()).sqrt() * noise


def _student(first: Tensor, noise: Tensor, rho: Tensor, df: Tensor) -> Tensor:
    x, step = from_scipy(scipy.special.stdtrit, df, ndtr(first)), from_scipy(scipy.special.stdtrit, df + 1, ndtr(noise))
    y = rho * x + ((df + x.square()) * (1 - rho.square()) / (df + 1)).sqrt() * step
    return _score(from_scipy(scipy.special.stdtr, df, y))


def _clayton(first: Tensor, noise: Tensor, theta: Tensor) -> Tensor:
    excess = (-theta / (1 + theta) * log_ndtr(noise)).expm1().log() - theta * log_ndtr(first)
    return _score((-softplus(excess, threshold=40) / theta).exp())


def _gumbel(first: Tensor, noise: Tensor, theta: Tensor) -> Tensor:
    """Solves x(eᵗ - 1) + (θ - 1)t = e by Newton's method. From above it cannot overshoot."""
    x, e = -log_ndtr(first), -log_ndtr(noise)
    t = (e / x).log1p().minimum(e / (x + theta.detach() - 1))
    for shape in [theta.detach() - 1] * 10 + [theta - 1]:  # the last step, of length 0, supplies the gradient
        t = t - (x * t.expm1() + shape * t - e) / (x * t.exp() + shape)
    return _score((-x * (t + (-(-theta * t).expm1()).log() / theta).exp()).exp())


def _frank(first: Tensor, noise: Tensor, theta: Tensor) -> Tensor:
    theta = theta + 1e-4 * (theta.abs() < 1e-5)  # 0, independence, is a limit
    level, rest = log_ndtr(noise), log_ndtr(-noise) - theta * ndtr(first)
    return _score((level.logaddexp(rest) - (level - theta).logaddexp(rest)) / theta)


def _joe(first: Tensor, noise: Tensor, theta: Tensor) -> Tensor:
    """Solves (1/θ - 1) log(1 + ce^t) + log(1 - e^t) = log w for t = θ log(1 - v), by Newton's method from above."""
    t, level = log_ndtr(-noise).expand(torch.broadcast_shapes(first.shape, noise.shape)), log_ndtr(noise)
    for shape in [theta.detach()] * 24 + [theta]:  # as for Gumbel's
        power, odds = 1 / shape - 1, (-(exponent := shape * log_ndtr(-first)).expm1()).log() - exponent
        miss = power * softplus(t + odds, threshold=40) + (-t.expm1()).log() - level
        t = t - miss / (power * (t + odds).sigmoid() - 1 / (-t).expm1())
    return _score(-(t / theta).expm1())


def _joe_tau(theta: float) -> float:
    theta += 2e-6 * (abs(theta - 2) < 1e-6)  # there it is a limit
    return 1 + 2 / (2 - theta) * (scipy.special.digamma(2) - scipy.special.digamma(2 / theta + 1))


def _frank_tau(theta: float) -> float:
    size = abs(theta)
    if size < 0.01:
        return theta / 9
    # Debye's integral of t / (eᵗ - 1), through the dilogarithm.
    integral = math.pi**2 / 6 + size * math.log(-math.expm1(-size)) - scipy.special.spence(-math.expm1(-size))
    return math.copysign(1 - 4 / size + 4 * integral / size**2, theta)


def _score(levels: Tensor) -> Tensor:
    return ndtri(levels.clamp(1e-15, 1 - 1e-15))


class _Kind(NamedTuple):
    domains: Mapping[str, Closed]
    second: Callable[..., Tensor]  # the second column's normal score, given the first's and normal noise
    tau: Callable[..., float]
    guess: Callable[[float], dict[str, float]]  # parameters with about this τ


KINDS = {
    "gaussian": _Kind(
        {"rho": _RHO}, _gaussian, lambda rho: 2 / np.pi * np.arcsin(rho), lambda tau: {"rho": np.sin(np.pi / 2 * tau)}
    ),
    "student": _Kind(
        {"rho": _RHO, "df": Closed(1, 100)},
        _student,
        lambda rho, df: 2 / np.pi * np.arcsin(rho),
        lambda tau: {"rho": np.sin(np.pi / 2 * tau), "df": 6},
    ),
    "clayton": _Kind(
        {"theta": Closed(1e-6, 200)},
        _clayton,
        lambda theta: theta / (theta + 2),
        lambda tau: {"theta": 2 / (1 - max(tau, 0.05)) - 2},
    ),
    "gumbel": _Kind(
        {"theta": Closed(1, 100)}, _gumbel, lambda theta: 1 - 1 / theta, lambda tau: {"theta": 1 / (1 - max(tau, 0.05))}
    ),
    "frank": _Kind(
        {"theta": Closed(-400, 400)}, _frank, _frank_tau, lambda tau: {"theta": 8 * tau / (1 - tau**2) + 0.01}
    ),
    "joe": _Kind({"theta": Closed(1, 100)}, _joe, _joe_tau, lambda tau: {"theta": 2 / (1 - max(tau, 0.05)) - 1}),
}
_FLIPS = {0: (1, 1), 90: (-1, 1), 180: (-1, -1), 270: (1, -1)}


@dataclass
class Copula(Family):
    """Its samples are uniform in each column, but a kernel meets them as normal scores Φ⁻¹(u).

    Args:
        rotation: 90 turns (u, v) into (1 - u, v), 180 into (1 - u, 1 - v), and 270 into (u, 1 - v).
        spacing: of the quadrature's nodes, in normal scores.
    """

    family: Literal["gaussian", "student", "clayton", "gumbel", "frank", "joe"] = "gaussian"
    rotation: Literal[0, 90, 180, 270] = 0
    spacing: float = 0.4

    fitted_as = "copula"

    def __post_init__(self) -> None:
        if self.rotation not in tuple(_FLIPS):
            raise UserError(f"rotation must be 0, 90, 180 or 270, not {self.rotation!r}")

    def domains_for(self, width: int) -> Mapping[str, Constraint]:
        if width == 2:
            return KINDS[self.family].domains
        if width < 2:
            raise UserError("a copula joins at least two columns, but the data have one")
        if self.family != "gaussian" or self.rotation:
            raise UserError(f"the data have {width} columns: only the Gaussian copula, unrotated, joins more than two")
        return {"rho": CORRELATION}

    def noise_dim(self, width: int) -> int:
        return width

    def tau(self, params: Params) -> Any:
        """Kendall's τ: a float, or a matrix for more than two columns."""
        kind = KINDS[self.family]
        return self._sign * kind.tau(*(params[name].numpy()[()] for name in kind.domains))

    def with_tau(self, tau: float) -> dict[str, float]:
        """Parameters well inside their range, with about this τ if the family reaches it."""
        return KINDS[self.family].guess(self._sign * np.clip(tau, -0.95, 0.95))

    def starts(self, x: np.ndarray, fixed: Mapping[str, Any], rng: np.random.Generator) -> Iterator[Mapping[str, Any]]:
        if (width := x.shape[1]) == 2:
            yield from map(self.with_tau, (0.1, -0.8, -0.4, 0.4, 0.8))
            return
        for cov in np.cov(x.T), concentrate(x, np.zeros(width), np.ones(width))[1]:
            cov = cov + 0.02 * np.eye(width)
            yield {"rho": cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))}

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        levels = ndtr(self._scores(params, noise))
        if SORTED_VALUES in params:
            values = params[SORTED_VALUES]
            return values.gather(0, (levels * len(values)).long().clamp_max(len(values) - 1))
        if MARGINS not in params:
            return levels
        knots, runs = params[MARGINS], len(params[MARGINS]) - 2
        places = np.r_[0, np.arange(runs) + 0.5, runs] / runs
        values = torch.from_numpy(
            np.stack([np.interp(u, places, x) for u, x in zip(levels.T, knots.T, strict=True)], 1)
        )
        return values.round().where(params[WHOLE] > 0, values)

    def normal_components(self, params: Params) -> NormalComponents | None:
        if self.family != "gaussian":
            return None
        rho = params["rho"]
        matrix = rho if rho.ndim else torch.eye(2) + self._sign * rho * (1 - torch.eye(2, dtype=rho.dtype))
        return NormalComponents(matrix.new_ones(1), matrix.new_zeros(1, len(matrix)), matrix[None])

    def points(self, params: Params, width: int, seed: int) -> Points:
        if width > 2:
            return Points.evenly(self._scores(params, sobol_noise(width, seed)), is_random=True)
        nodes, is_inside, weights = _disc(self.spacing)
        return Points(self._pairs(params, nodes[:, None], nodes)[is_inside], weights)

    @property
    def _sign(self) -> int:
        return math.prod(_FLIPS[self.rotation])

    def _scores(self, params: Params, noise: Tensor) -> Tensor:
        if noise.shape[1] > 2:
            return noise @ torch.linalg.cholesky_ex(params["rho"]).L.T
        return self._pairs(params, *noise.clamp(-7, 7).T)

    def _pairs(self, params: Params, first: Tensor, noise: Tensor) -> Tensor:
        kind = KINDS[self.family]
        second = kind.second(first, noise, *(params[name] for name in kind.domains))
        return torch.stack([first.expand_as(second), second], -1) * torch.tensor(_FLIPS[self.rotation])


@cache
def _disc(spacing: float) -> tuple[Tensor, Tensor, Tensor]:
    """The trapezoid rule in two dimensions, without the corners: one axis, the nodes that are kept, their weights."""
    half = torch.arange(spacing / 2, _REACH, spacing, dtype=torch.float64)
    nodes = torch.cat([-half.flip(0), half])
    squared = nodes[:, None].square() + nodes.square()
    is_inside = squared < _REACH**2
    return nodes, is_inside, (-squared[is_inside] / 2).softmax(0)


def smooth_margins(rows: np.ndarray) -> Params:
    """Quantile functions (k, d) that hold no row's value: the means of runs of ten or more, and two ends."""
    runs = np.array_split(np.sort(rows, axis=0), int(np.clip(len(rows) // _RUN, 2, _MOST_RUNS)))
    # Trimmed, so that an outlier does not stretch its whole run.
    means = np.stack([run[len(run) // 4 : len(run) - len(run) // 4].mean(0) for run in runs])
    ends = 1.5 * means[[0, -1]] - 0.5 * means[[1, -2]]
    # Values keep their sign, and shares stay under 1.
    low, high = rows.min(0), rows.max(0)
    ends = ends.clip(np.where(low >= 0, 0, -np.inf), np.select([high <= 0, high <= 1], [0, 1], np.inf))
    is_whole = (rows == rows.round()).all(0).astype(float)
    return {MARGINS: torch.from_numpy(np.r_[ends[:1], means, ends[1:]]), WHOLE: torch.from_numpy(is_whole)}
