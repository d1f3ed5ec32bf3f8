"""Regressions: the distribution of a response given its linear predictor η = intercept + x·coef."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions.constraints import Constraint, positive
from torch.nn.functional import logsigmoid

from imle.models.condition import Condition
from imle.models.families.family import INVERSE, Frozen, Params, normal_nodes
from imle.models.families.gaussian import Gaussian
from imle.models.families.univariate import Beta, Binomial, Gamma, NegativeBinomial, Poisson

_WIDEST = 200.0  # of a predictor on the log scale, so that squares of the mean stay finite
_FEWEST_COUNTS = 48


class Regression:
    """Like a family, it holds no parameters. `domains` lists those beside the coefficients."""

    domains: ClassVar[Mapping[str, Constraint]] = {}
    fitted_as = "regression"
    family: ClassVar[type | None] = None  # the one that it stands for, once there is a target
    response, compared_as = "real numbers", ""  # the latter names what `stabilise` gives
    is_additive = False  # whether η only shifts the response
    varies_by_row = False  # whether a row's distribution depends on more than its η
    least_spread = 0.0  # of the stabilised residuals, where the model itself fixes the variance

    def at(self, rows: Any) -> Regression:
        """For some of the rows."""
        return self

    def mean(self, eta: Tensor) -> Tensor:
        return eta.clamp(-_WIDEST, _WIDEST).exp()

    def law(self, eta: Tensor, params: Params) -> Any:
        """SciPy's distribution of the responses."""
        raise NotImplementedError

    def draw(self, eta: Tensor, params: Params, noise: Tensor) -> Tensor:
        """Responses for standard normal noise, which broadcasts against η."""
        return torch.from_numpy(self.law(eta, params).ppf(torch.special.ndtr(noise).clamp(1e-15, 1 - 1e-15)))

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

    def guess(self, spread: float, eta: Tensor) -> dict[str, float]:
        """The other parameters, from the spread of the stabilised residuals."""
        return {}

    def widened(self, params: Params, factor: float, eta: Tensor) -> Params:
        """Those of the other parameters that make the variance so many times as large, at a typical η."""
        return {}


class Linear(Regression):
    """y ~ N(η, scale²)"""

    domains: ClassVar = {"scale": positive}
    family, is_additive = Gaussian, True

    def mean(self, eta: Tensor) -> Tensor:
        return eta

    def law(self, eta: Tensor, params: Params) -> Any:
        return _scipy("norm", eta, params["scale"])

    def draw(self, eta: Tensor, params: Params, noise: Tensor) -> Tensor:
        return eta + params["scale"] * noise

    def guess(self, spread: float, eta: Tensor) -> dict[str, float]:
        return {"scale": spread}

    def widened(self, params: Params, factor: float, eta: Tensor) -> Params:
        return {"scale": params["scale"] * factor**0.5}


class GammaRegression(Regression):
    """A gamma response of the given `shape`, with mean exp(η)."""

    domains: ClassVar = {"shape": positive}
    family, response, compared_as = Gamma, "positive numbers", "log y"

    def law(self, eta: Tensor, params: Params) -> Any:
        return _scipy("gamma", shape := params["shape"].clamp_max(1e30), 0, self.mean(eta) / shape)

    def draw(self, eta: Tensor, params: Params, noise: Tensor) -> Tensor:
        shape = params["shape"].clamp_max(1e30)
        return self.mean(eta) * Gamma().transform({"shape": shape, "rate": shape}, noise)

    def admits(self, y: Tensor) -> Tensor:
        return y > 0

    def stabilise(self, y: Tensor) -> Tensor:
        return y.clamp_min(1e-300).log()

    def guess(self, spread: float, eta: Tensor) -> dict[str, float]:
        # The variance of log y is the trigamma function of the shape a, which is near 1/a + 1/2a².
        return {"shape": (1 + (1 + 2 * spread**2) ** 0.5) / (2 * spread**2) if spread else torch.inf}

    def widened(self, params: Params, factor: float, eta: Tensor) -> Params:
        return {"shape": params["shape"] / factor}


class BetaRegression(Regression):
    """A share with mean μ = 1 / (1 + exp(-η)) and variance μ(1 - μ) / (1 + precision)."""

    domains: ClassVar = {"precision": positive}
    family, response, compared_as = Beta, "shares between 0 and 1", "the log odds"

    def mean(self, eta: Tensor) -> Tensor:
        return eta.sigmoid()

    def law(self, eta: Tensor, params: Params) -> Any:
        return _scipy("beta", *self._shapes(eta, params))

    def nodes(self, eta: Tensor, params: Params, count: int) -> tuple[Tensor, Tensor]:
        """The trapezoid rule in the log odds, with longer steps in their exponential tails."""
        a, b = self._shapes(eta[:, None], params)
        steps = torch.linspace(-2.3, 2.3, count, dtype=eta.dtype)
        odds = (a / b).log() + 1.6 * (a.polygamma(1) + b.polygamma(1)).sqrt() * steps.sinh()
        return odds.sigmoid(), (a * logsigmoid(odds) + b * logsigmoid(-odds) + steps.cosh().log()).softmax(1)

    def admits(self, y: Tensor) -> Tensor:
        return (y > 0) & (y < 1)

    def stabilise(self, y: Tensor) -> Tensor:
        return y.logit(1e-15)

    def guess(self, spread: float, eta: Tensor) -> dict[str, float]:
        typical = (eta.sigmoid() * (-eta).sigmoid()).median().item()
        return {"precision": 1 + 1 / (spread**2 * typical + 1e-300)}

    def widened(self, params: Params, factor: float, eta: Tensor) -> Params:
        return {"precision": params["precision"] / factor}

    def _shapes(self, eta: Tensor, params: Params) -> tuple[Tensor, Tensor]:
        eta, precision = eta.clamp(-30, 30), params["precision"].clamp_max(1e12)
        return eta.sigmoid() * precision, (-eta).sigmoid() * precision


class PoissonRegression(Regression):
    """A count with mean exp(η)."""

    family, response, compared_as = Poisson, "counts", "2√(y + 3/8)"
    least_spread = 1.0

    def mean(self, eta: Tensor) -> Tensor:
        return eta.clamp(-_WIDEST, 40).exp()  # beyond, float64 cannot tell neighbouring counts apart

    def law(self, eta: Tensor, params: Params) -> Any:
        """With a `shape`, which a fit adds where the counts vary too much, they are negative binomial."""
        mean, shape = self.mean(eta), params.get("shape")
        return _scipy("poisson", mean) if shape is None else _scipy("nbinom", shape, shape / (shape + mean))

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

    domains: ClassVar = {"shape": INVERSE}
    family = NegativeBinomial  # type: ignore[assignment]

    def nodes(self, eta: Tensor, params: Params, count: int) -> tuple[Tensor, Tensor]:
        return NegativeBinomial.nodes(self.mean(eta)[:, None], params["shape"], max(count, _FEWEST_COUNTS))

    def guess(self, spread: float, eta: Tensor) -> dict[str, float]:
        return {"shape": self.mean(eta).median().item() / max(spread**2 - 1, 0.3) + 0.3}

    def widened(self, params: Params, factor: float, eta: Tensor) -> Params:
        return {"shape": 1 / (factor / params["shape"] + (factor - 1) / self.mean(eta).mean())}


@dataclass(frozen=True, eq=False)
class BinomialRegression(Regression):
    """The successes among each row's `trials`, each with the chance 1 / (1 + exp(-η))."""

    trials: Tensor = torch.tensor(1.0, dtype=torch.float64)  # noqa: RUF009
    family, response, compared_as = Binomial, "counts up to the trials", "the arcsine of the share's root"
    varies_by_row, least_spread = True, 1.0

    def at(self, rows: Any) -> Regression:
        return BinomialRegression(self.trials[rows]) if self.trials.ndim else self

    def mean(self, eta: Tensor) -> Tensor:
        return self.trials * eta.sigmoid()

    def law(self, eta: Tensor, params: Params) -> Any:
        return _scipy("binom", self.trials.long(), eta.sigmoid())

    def nodes(self, eta: Tensor, params: Params, count: int) -> tuple[Tensor, Tensor]:
        """As for a Poisson count."""
        with torch.no_grad():
            mean, trials = self.mean(eta), self.trials[..., None]
            reach = 6 * (mean * (-eta).sigmoid()).sqrt() + 5
            low, high = (mean - reach).floor().relu()[:, None], (mean + reach).minimum(self.trials)[:, None]
            steps = torch.arange(min(count, int((high - low).nan_to_num(1).max()) + 1), dtype=eta.dtype)
            values = low + ((high - low + 1) / count).ceil() * steps
            ways = (-(values + 1).lgamma() - ((trials - values).relu() + 1).lgamma()).where(
                values <= trials, -torch.inf
            )
        return values.minimum(trials), (ways + (values - low) * eta[:, None]).softmax(1)

    def admits(self, y: Tensor) -> Tensor:
        return (y >= 0) & (y <= self.trials)

    def stabilise(self, y: Tensor) -> Tensor:
        return 2 * (self.trials + 0.5).sqrt() * self._share(y).sqrt().asin()  # Anscombe's

    def centre(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        share = self._share(mean := self.mean(eta))
        slope = mean * (-eta).sigmoid() / (self.trials + 0.75) * ((self.trials + 0.5) / share / (1 - share)).sqrt()
        return self.stabilise(mean), slope.clamp_min(1e-100)

    def link(self, y: Tensor) -> Tensor:
        return self._share(y).logit()

    def _share(self, y: Tensor) -> Tensor:
        return (y.relu().minimum(self.trials) + 3 / 8) / (self.trials + 3 / 4)


class Logistic(Regression):
    """y is 1 with probability 1 / (1 + exp(-η)), and else 0."""

    fitted_as = "classifier"

    def mean(self, eta: Tensor) -> Tensor:
        return eta.sigmoid()

    def law(self, eta: Tensor, params: Params) -> Any:
        return _scipy("bernoulli", eta.sigmoid())

    def centre(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        return eta.sigmoid(), (eta.sigmoid() * (-eta).sigmoid()).sqrt()

    def draw(self, eta: Tensor, params: Params, noise: Tensor) -> Tensor:
        return (torch.special.ndtr(noise) > (-eta).sigmoid()).to(eta.dtype)

    def nodes(self, eta: Tensor, params: Params, count: int) -> tuple[Tensor, Tensor]:
        return eta.new_tensor([0, 1]).expand(len(eta), 2), torch.stack([-eta, eta], 1).sigmoid()


def _scipy(name: str, *arguments: Any) -> Any:
    from scipy import stats

    return getattr(stats, name)(*(torch.as_tensor(argument).numpy(force=True) for argument in arguments))


def with_trials(model: Regression, trials: Any) -> Regression:
    return model if trials is None else BinomialRegression(torch.as_tensor(trials, dtype=torch.float64))


def linear_predictor(params: Mapping[str, Any], x: Any) -> Any:
    return x @ params["coef"] + params["intercept"]


class FittedRegression(Frozen):
    """A regression at given parameters, as a conditional model like any other.

    `read` turns conditions into the covariates and the roles, where a formula stands between them.
    """

    latent_dim = 1
    sample_shape = (1,)  # or it would be found from a row of zeros, whose logarithm a formula may take

    def __init__(
        self,
        regression: Regression,
        params: Params,
        condition: Condition | None,
        read: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(params)
        self.regression, self.condition, self.read = regression, condition, read

    def forward(self, latents: Tensor, conditions: Tensor) -> Tensor:
        x, roles = self.read(conditions) if self.read else (conditions.double(), dict[str, Any]())
        eta = linear_predictor(self.params, x) + torch.as_tensor(roles.get("offset", 0))
        return with_trials(self.regression, roles.get("trials")).draw(eta, self.params, latents[:, 0].double())[:, None]
