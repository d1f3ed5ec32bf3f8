"""The families of one column."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import scipy  # which loads `special` only when it is used
import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, constraints
from torch.distributions.constraints import positive, real, unit_interval

from imle.errors import UserError
from imle.models.families.family import INVERSE, LOCATION, Counts, Family, Params, Points
from imle.models.families.special import from_scipy

Known = Mapping[str, Any]


def middle(x: np.ndarray) -> tuple[float, float]:
    """The median, and a robust standard deviation that is never 0."""
    places = np.array([0.25, 0.5, 0.75]) * (len(x) - 1)
    low, median, high = np.interp(places, np.arange(len(x)), np.sort(x))  # in a fifth of np.quantile's time
    return median, (high - low) / 1.349 or x.std() or 1e-3 * abs(median) or 1.0


class Cauchy(Family):
    domains: ClassVar = {"loc": LOCATION, "scale": positive}

    def distribution(self, params: Params) -> Distribution:
        return distributions.Cauchy(**params, validate_args=False)

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        median, spread = middle(x)
        return {"loc": median, "scale": 0.6745 * spread}


class Student(Family):
    domains: ClassVar = {"loc": LOCATION, "scale": positive, "df": INVERSE}
    has_free_tails = True

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        lower = from_scipy(
            lambda x, level: scipy.special.stdtrit(1 / x, level), 1 / params["df"], torch.special.ndtr(-noise.abs())
        )
        return params["loc"] - params["scale"] * noise.sign() * lower

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        median, spread = middle(x)
        return {"loc": median, "scale": 0.9 * spread, "df": 5.0}


class Uniform(Family):
    domains: ClassVar = {"low": LOCATION, "high": LOCATION}

    def distribution(self, params: Params) -> Distribution:
        return distributions.Uniform(**params, validate_args=False)

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        median, spread = middle(x)
        return {"low": median - 1.349 * spread, "high": median + 1.349 * spread}

    def canonical(self, params: Params) -> Params:
        return dict(zip(("low", "high"), sorted(params.values(), key=float), strict=True))


class Exponential(Family):
    domains: ClassVar = {"rate": positive}
    support = constraints.nonnegative

    def distribution(self, params: Params) -> Distribution:
        return distributions.Exponential(**params, validate_args=False)

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        return {"rate": np.log(2) / max(middle(x)[0], 0.1 * middle(x)[1])}


class Pareto(Family):
    """P(X > x) = (scale / x)^shape, from x = scale on."""

    domains: ClassVar = {"scale": positive, "shape": positive}
    support = positive

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        return params["scale"] * torch.special.ndtr(-noise) ** (-1 / params["shape"])

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        median, spread = middle(np.log(x))
        shape = fixed.get("shape", np.log(3) / 1.349 / spread)
        return {"scale": np.exp(median - np.log(2) / shape), "shape": shape}


class Lognormal(Family):
    """log X ~ N(mu, sigma²)"""

    domains: ClassVar = {"mu": real, "sigma": positive}
    support = positive

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        return (params["mu"] + params["sigma"] * noise).exp()

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        return dict(zip(self.domains, middle(np.log(x)), strict=True))


class Weibull(Family):
    """P(X > x) = exp(-(x / scale)^shape)"""

    domains: ClassVar = {"shape": positive, "scale": positive}
    support = positive

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        return params["scale"] * (-torch.special.log_ndtr(-noise)) ** (1 / params["shape"])

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        median, spread = middle(np.log(x))
        shape = fixed.get("shape", 1.166 / spread)  # the quartiles of log X lie 1.573 / shape apart
        return {"shape": shape, "scale": np.exp(median - np.log(np.log(2)) / shape)}


class Gamma(Family):
    domains: ClassVar = {"shape": positive, "rate": positive}
    support = constraints.nonnegative

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        return from_scipy(scipy.special.gammaincinv, params["shape"], torch.special.ndtr(noise)) / params["rate"]

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        median, spread = middle(x)
        median = max(median, 1e-3 * spread)
        shape = median * fixed["rate"] + 0.3 if "rate" in fixed else (median / spread) ** 2 + 0.3
        shape = fixed.get("shape", shape)
        return {"shape": shape, "rate": scipy.special.gammaincinv(shape, 0.5) / median}


class Beta(Family):
    domains: ClassVar = {"alpha": positive, "beta": positive}
    support = unit_interval

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        return from_scipy(scipy.special.betaincinv, params["alpha"], params["beta"], torch.special.ndtr(noise))

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        median, spread = middle(x)
        if min(median, 1 - median) < 0.1 * x.std():  # the mass piles up at an end
            median, spread = x.mean(), x.std()
        mean = np.clip(median, 1e-6, 1 - 1e-6)
        total = max(mean * (1 - mean) / spread**2 - 1, 0.5)
        total = fixed["alpha"] / mean if "alpha" in fixed else fixed["beta"] / (1 - mean) if "beta" in fixed else total
        return {"alpha": mean * total, "beta": (1 - mean) * total}


class GAndK(Family):
    """a + b(1 + 0.8·tanh(gz/2))(1 + z²)^k·z for z ~ N(0, 1). It has no density in closed form."""

    domains: ClassVar = {"a": LOCATION, "b": positive, "g": real, "k": constraints.greater_than(-0.5)}
    has_free_tails = True

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        skew = 1 + 0.8 * (params["g"] * noise / 2).tanh()
        return params["a"] + params["b"] * skew * (1 + noise.square()) ** params["k"] * noise

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        median, spread = middle(x)
        return {"a": median, "b": spread, "g": 0.0, "k": 0.2}


class Spike(Family):
    """The density exp(-|x - loc|) / 2√(π|x - loc|), whose likelihood is infinite at every data point."""

    domains: ClassVar = {"loc": LOCATION}

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        return params["loc"] + noise * noise.abs() / 2  # |X| is Gamma(1/2, 1), as is z²/2

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        return {"loc": np.median(x)}


class Poisson(Counts):
    domains: ClassVar = {"rate": positive}

    def distribution(self, params: Params) -> Distribution:
        return distributions.Poisson(**params, validate_args=False)

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        return {"rate": _typical_count(x)}


class Binomial(Counts):
    """The number of `trials` must be held fixed."""

    domains: ClassVar = {"trials": constraints.positive_integer, "p": unit_interval}

    def distribution(self, params: Params) -> Distribution:
        return distributions.Binomial(params["trials"], params["p"], validate_args=False)

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        if "trials" not in fixed:
            raise UserError("the binomial needs its number of trials, as in fixed={'trials': 10}")
        return {"p": _typical_count(x.clip(max=fixed["trials"])) / (fixed["trials"] + 0.2)}


class Geometric(Counts):
    """The failures before the first success: 0, 1, 2, …"""

    domains: ClassVar = {"p": unit_interval}

    def distribution(self, params: Params) -> Distribution:
        return distributions.Geometric(params["p"], validate_args=False)

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        return {"p": 1 / (1 + _typical_count(x))}


class NegativeBinomial(Counts):
    """A count with the variance mean + mean² / shape."""

    domains: ClassVar = {"mean": positive, "shape": INVERSE}

    @staticmethod
    def nodes(mean: Tensor, shape: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Each of the first counts, then ever wider steps that stand for the counts between them."""
        steps, spread = torch.arange(count, dtype=mean.dtype), (mean + mean.square() / shape).sqrt()
        low, high = (mean - 7 * spread).relu(), mean + 7 * spread + 10 * mean / shape + 7
        stretch = (high - low - count).relu() / count**3
        values, widths = low + steps + stretch * steps**3, 1 + 3 * stretch * steps**2
        logits = (values + shape).lgamma() - (values + 1).lgamma() - values * (shape / mean).log1p()
        return values, (logits + widths.log()).softmax(-1)

    def points(self, params: Params, width: int, seed: int) -> Points:
        values, weights = self.nodes(params["mean"], params["shape"], 128)
        return Points(values[:, None], weights)

    def distribution(self, params: Params) -> Distribution:
        logits = (params["mean"] / params["shape"]).log()
        return distributions.NegativeBinomial(params["shape"], logits=logits, validate_args=False)

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        mean = _typical_count(x)
        return {"mean": mean, "shape": mean**2 / max(middle(x)[1] ** 2 - mean, 0.3 * mean) + 0.3}


def _typical_count(x: np.ndarray) -> float:
    return max(0.1, x.clip(*np.quantile(x, [0.25, 0.75])).mean())
