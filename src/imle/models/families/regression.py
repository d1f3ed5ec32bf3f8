"""Regressions: the distribution of a response given its linear predictor η = intercept + x·coef."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions.constraints import Constraint, positive

from imle.models.condition import Condition
from imle.models.families.family import Frozen, Params, normal_nodes
from imle.models.families.gaussian import Gaussian
from imle.models.families.univariate import Gamma, Poisson

_WIDEST = 200.0  # of a predictor on the log scale, so that squares of the mean stay finite
_FEWEST_COUNTS = 48


class Regression:
    """Like a family, it holds no parameters. `domains` lists those beside the coefficients."""

    domains: ClassVar[Mapping[str, Constraint]] = {}
    fitted_as = "regression"
    family: ClassVar[type | None] = None  # the one that it stands for, once there is a target
    response = "real numbers"
    is_additive = False  # whether η only shifts the response
    least_spread = 0.0  # of the stabilised residuals, where the model itself fixes the variance

    def mean(self, eta: Tensor) -> Tensor:
        return eta.clamp(-_WIDEST, _WIDEST).exp()

    def draw(self, eta: Tensor, params: Params, noise: Tensor) -> Tensor:
        """Responses for standard normal noise, which broadcasts against η."""
        raise NotImplementedError

    def nodes(self, eta: Tensor, params: Params, count: int) -> tuple[Tensor, Tensor]:
        """Up to `count` values of the response for each η (n,), and their weights: (n, m), and (n, m) or (1, m)"""
        noise, weights = normal_nodes(count)
        return self.draw(eta[:, None], params, noise.T), weights[None]

    def admits(self, y: Tensor) -> Tensor:
        return y.isfinite()

    def stabilise(self, y: Tensor) -> Tensor:
        """The response on a scale where its variance hardly depends on η."""
        return y

    def centre(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        """About the middle of the stabilised response, and the slope of that in η."""
        return eta, torch.ones_like(eta)

    def link(self, y: Tensor) -> Tensor:
        """Roughly the η that would explain y."""
        return self.stabilise(y)

    def guess(self, spread: float) -> dict[str, float]:
        """The other parameters, from the spread of the stabilised residuals."""
        return {}


class Linear(Regression):
    """y ~ N(η, scale²)"""

    domains: ClassVar = {"scale": positive}
    family, is_additive = Gaussian, True

    def mean(self, eta: Tensor) -> Tensor:
        return eta

    def draw(self, eta: Tensor, params: Params, noise: Tensor) -> Tensor:
        return eta + params["scale"] * noise

    def guess(self, spread: float) -> dict[str, float]:
        return {"scale": spread}


class GammaRegression(Regression):
    """A gamma response of the given `shape`, with mean exp(η)."""

    domains: ClassVar = {"shape": positive}
    family, response = Gamma, "positive numbers"

    def draw(self, eta: Tensor, params: Params, noise: Tensor) -> Tensor:
        shape = params["shape"].clamp_max(1e30)
        return self.mean(eta) * Gamma().transform({"shape": shape, "rate": shape}, noise)

    def admits(self, y: Tensor) -> Tensor:
        return y > 0

    def stabilise(self, y: Tensor) -> Tensor:
        return y.clamp_min(1e-300).log()

    def guess(self, spread: float) -> dict[str, float]:
        # The variance of log y is the trigamma function of the shape a, which is near 1/a + 1/2a².
        return {"shape": (1 + (1 + 2 * spread**2) ** 0.5) / (2 * spread**2) if spread else torch.inf}


class PoissonRegression(Regression):
    """A count with mean exp(η)."""

    family, response = Poisson, "counts"
    least_spread = 1.0

    def mean(self, eta: Tensor) -> Tensor:
        return eta.clamp(-_WIDEST, 40).exp()  # beyond, float64 cannot tell neighbouring counts apart

    def draw(self, eta: Tensor, params: Params, noise: Tensor) -> Tensor:
        """With a `shape`, which a fit adds where the counts vary too much, they are negative binomial."""
        from scipy.stats import nbinom, poisson

        levels = torch.special.ndtr(noise).clamp(1e-15, 1 - 1e-15).numpy(force=True)
        mean, shape = self.mean(eta).numpy(force=True), float(params.get("shape", 0))
        counts = nbinom.ppf(levels, shape, shape / (shape + mean)) if shape else poisson.ppf(levels, mean)
        return torch.from_numpy(counts)

    def nodes(self, eta: Tensor, params: Params, count: int) -> tuple[Tensor, Tensor]:
        """Every count of any weight, or every k-th: a sum of so smooth a function loses next to nothing by it."""
        rate = self.mean(eta)[:, None]
        with torch.no_grad():
            low, high = (rate - 6 * rate.sqrt()).floor().relu(), rate + 6 * rate.sqrt() + 7
            steps = torch.arange(min(count, int((high - low).nan_to_num(1).max()) + 1), dtype=eta.dtype)
            values = low + ((high - low) / count).ceil() * steps
            # Far out, the logarithm of the factorial cancels badly, and the normal limit is the more exact.
            shape = values * rate.log() - (values + 1).lgamma()
            shape = shape.where(rate < 1e9, -(values - rate).square() / (2 * rate))
        return values, (shape + (values - low) * (rate.log() - rate.detach().log())).softmax(1)

    def admits(self, y: Tensor) -> Tensor:
        return y >= 0

    def stabilise(self, y: Tensor) -> Tensor:
        return 2 * (y.relu() + 3 / 8).sqrt()  # Anscombe's

    def centre(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        rate = self.mean(eta)
        centre = self.stabilise(rate)
        return centre, 2 * rate / centre

    def link(self, y: Tensor) -> Tensor:
        return (y.relu() + 0.5).log()


class NegativeBinomialRegression(PoissonRegression):
    """A count with mean μ = exp(η) and variance μ + μ²/shape."""

    domains: ClassVar = {"shape": positive}
    family = None  # type: ignore[assignment]

    def nodes(self, eta: Tensor, params: Params, count: int) -> tuple[Tensor, Tensor]:
        """Each of the first counts, then ever wider steps that stand for the counts between them."""
        mean, shape = self.mean(eta)[:, None], params["shape"].clamp(1e-3, 1e7)
        steps = torch.arange(count := max(count, _FEWEST_COUNTS), dtype=eta.dtype)
        spread = (mean + mean.square() / shape).sqrt()
        low, high = (mean - 7 * spread).relu(), mean + 7 * spread + 10 * mean / shape + 7
        stretch = (high - low - count).relu() / count**3
        values, widths = low + steps + stretch * steps**3, 1 + 3 * stretch * steps**2
        logits = (values + shape).lgamma() - (values + 1).lgamma() - values * (shape / mean).log1p()
        return values, (logits + widths.log()).softmax(1)

    def guess(self, spread: float) -> dict[str, float]:
        return {"shape": 3.0}


class Logistic(Regression):
    """y is 1 with probability 1 / (1 + exp(-η)), and else 0."""

    fitted_as = "classifier"

    def mean(self, eta: Tensor) -> Tensor:
        return eta.sigmoid()

    def draw(self, eta: Tensor, params: Params, noise: Tensor) -> Tensor:
        return (torch.special.ndtr(noise) > (-eta).sigmoid()).to(eta.dtype)

    def nodes(self, eta: Tensor, params: Params, count: int) -> tuple[Tensor, Tensor]:
        return eta.new_tensor([0, 1]).expand(len(eta), 2), torch.stack([-eta, eta], 1).sigmoid()


def linear_predictor(params: Mapping[str, Any], x: Any) -> Any:
    return x @ params["coef"] + params["intercept"]


class FittedRegression(Frozen):
    """A regression at given parameters, as a conditional model like any other."""

    latent_dim = 1

    def __init__(self, regression: Regression, params: Params, condition: Condition | None) -> None:
        super().__init__(params)
        self.regression, self.condition = regression, condition

    def forward(self, latents: Tensor, conditions: Tensor) -> Tensor:
        eta = linear_predictor(self.params, conditions.double())
        return self.regression.draw(eta, self.params, latents[:, 0].double())[:, None]
