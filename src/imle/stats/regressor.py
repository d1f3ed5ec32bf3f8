"""Robust linear, Poisson and gamma regression by MMD (Alquier and Gerber, 2024)."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from torch import Tensor

from imle.errors import UserError
from imle.models.families.family import Params
from imle.models.families.regression import (
    GammaRegression,
    Linear,
    NegativeBinomialRegression,
    PoissonRegression,
    Regression,
)
from imle.objectives.conditional import ConditionalMMD
from imle.objectives.kernels import Kernel, KernelName
from imle.objectives.mmd import MASS
from imle.stats.breakdown import robust_start
from imle.stats.coordinates import as_float64, checked_fixed
from imle.stats.design import Design
from imle.stats.inputs import as_matrix, check_numeric, named
from imle.stats.minimisers import Descent
from imle.stats.regression import STEP, RegressionEstimator
from imle.stats.regression_objectives import Sample
from imle.stats.results import kernel_fact

REGRESSIONS: dict[str, type[Regression]] = {
    "linear": Linear,
    "poisson": PoissonRegression,
    "negative_binomial": NegativeBinomialRegression,
    "gamma": GammaRegression,
}
_BANDWIDTH = 2.0  # residual spreads: 91% of the efficiency of least squares


class MMDRegressor(RegressorMixin, RegressionEstimator):
    """Regression that outliers, in the response or the covariates, cannot move far.

    Args:
        model: "linear", or "poisson", "negative_binomial" or "gamma", whose mean is exp(intercept + x·coef).
            Counts that vary more than Poisson's are fitted as negative binomial, unless a bandwidth is given.
        estimator: "tilde" compares each row with its own prediction; "hat" also with those of close rows.
        kernel: as for `MMDEstimator`.
        bandwidth: γ in the response's units. By default it is twice the robust spread of the residuals, and a
            Poisson response is compared as 2√(y + 3/8) and a gamma one as log y, whose spread is constant.
        covariate_bandwidth: of "hat", in robust spreads of the columns. By default 0.01 of the median distance.
        weigh_covariates: whether rows count less, down to nothing, that lie far both from the other covariates and
            from the start. By default, unless a bandwidth is given.
        free_mass: as for `MMDEstimator`. It keeps outliers from swelling the scale.
        fixed: a `scale` or `shape` to hold.
        dependent: whether rows are a series, whose standard errors must allow for autocorrelation.
        random_state: for the start.

    >>> MMDRegressor().fit([[0], [1], [2], [3], [4], [5]], [1, 3, 5, 7, 9, 99]).coef_.round(6)
    array([2.])
    """

    def __init__(
        self,
        model: str | Regression = "linear",
        *,
        estimator: Literal["tilde", "hat"] = "tilde",
        kernel: KernelName = "gaussian",
        bandwidth: float | Sequence[float] | None = None,
        covariate_bandwidth: float | None = None,
        fit_intercept: bool = True,
        weigh_covariates: bool | None = None,
        free_mass: bool | None = None,
        fixed: Mapping[str, Any] | None = None,
        dependent: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.model, self.estimator, self.kernel, self.bandwidth = model, estimator, kernel, bandwidth
        self.covariate_bandwidth, self.fit_intercept = covariate_bandwidth, fit_intercept
        self.weigh_covariates, self.free_mass = weigh_covariates, free_mass
        self.fixed, self.dependent, self.random_state = fixed, dependent, random_state

    def fit(self, X: Any, y: Any) -> Self:
        """X is (rows, columns) and y is (rows,). Neither is changed."""
        check_numeric(y)
        design, y = self._read(X, y)
        model = self.model
        self._family = model if isinstance(model, Regression) else named(model, REGRESSIONS, ", or MMDClassifier")()
        self._fit(design, self._response(y))
        self.coef_, self.intercept_ = self.params_["coef"], self.params_["intercept"]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean of the response."""
        eta = self._predictor(X)
        return self._family.mean(torch.from_numpy(eta)).numpy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.model != "linear" and not isinstance(self.model, Linear)
        return tags

    def _response(self, values: np.ndarray) -> Tensor:
        y, model = torch.from_numpy(as_matrix(values)[:, 0]).clamp(-1e100, 1e100), self._family
        needs = f"{type(model).__name__} is for {model.response}, but {self._target}"
        if len(outside := (~model.admits(y)).nonzero()):
            where = f"{needs} is outside that range in {len(outside):,} of {len(y):,} rows, first row {outside[0, 0]}"
            if 2 * len(outside) >= len(y):
                raise UserError(where)
            self._note(f"{where}. They count as outliers")
        if isinstance(model, PoissonRegression):
            if not (y > 0).any():
                raise UserError(f"{needs} is never above 0, so its mean has no logarithm")
            if len(broken := (y != y.round()).nonzero()):
                self._note(f"{needs} is not a whole number in {len(broken):,} rows, first row {broken[0, 0]}")
        return y

    def _fit(self, design: Design, y: Tensor) -> None:
        model, fixed = self._family, checked_fixed(self.fixed, self._family.domains)
        coef, spread, trust = robust_start(model, design, y, np.random.default_rng(self.random_state))
        centres, slopes = model.centre(torch.from_numpy(design.values @ coef))
        residuals = (model.stabilise(y) - centres).where(model.admits(y), torch.inf).abs()
        if type(model) is PoissonRegression and self.bandwidth is None:
            is_near = residuals < 3 * spread
            if _is_overdispersed(y[is_near], model.mean(torch.from_numpy(design.values @ coef))[is_near]):
                # A model that is too narrow would follow the mode of these skewed counts, and not their mean.
                self._family = model = NegativeBinomialRegression()
                self._note(f"{self._target} varies more than a Poisson count, so it is fitted as negative binomial")
        gamma = _BANDWIDTH * (spread or 1) if self.bandwidth is None else self.bandwidth
        kernel = Kernel(self.kernel, gamma, torch.ones(1))
        self.bandwidth_ = gamma if spread or self.bandwidth is not None else 0.0
        self._is_exact = not spread
        if self._is_exact:
            return self._fit_exactly(design, y, coef, residuals, fixed)

        coef = design.balance((slopes * (residuals < 3 * spread)).numpy(), coef)
        has_mass = isinstance(model, NegativeBinomialRegression) if self.free_mass is None else self.free_mass
        guess = {"coef": coef, **model.guess(spread), **({MASS: 1.0} if has_mass else {})}
        coordinates = self._place(design, guess, fixed, spread)
        objective = ConditionalMMD(model, kernel, is_stabilised=self.bandwidth is None)
        is_weighed = self.bandwidth is None if self.weigh_covariates is None else self.weigh_covariates
        x, weights = torch.from_numpy(design.values), model.admits(y) * as_float64(trust if is_weighed else 1)
        start = coordinates.params(as_float64(self._vector))
        objective = objective.resolving(start, (x @ start["coef"])[residuals < 3 * spread])
        sample = Sample(objective, x, y, weights / weights.mean())
        params = self._solve(design, sample, coordinates, STEP * spread / slopes.clamp_min(1))
        self._weigh((weights * objective.closeness(params, x @ params["coef"], y)).numpy())

    def _fit_exactly(self, design: Design, y: Tensor, coef: np.ndarray, residuals: Tensor, fixed: Params) -> None:
        """Most rows lie on the start, so their spread is 0 and no kernel is needed."""
        limits = {name: as_float64(value) for name, value in self._family.guess(0).items()}
        self._place(design, {"coef": coef}, limits | fixed, 0)
        self._covariance, self._pairs = np.zeros((len(coef), len(coef))), None
        targets = self._family.stabilise(y).abs()
        is_exact = residuals <= 1e-9 * (targets + targets.median()) + 1e-140
        self._weigh(is_exact.double().numpy())
        loss, trouble = 1 - 2 * self.weights_.mean(), None
        if not is_exact.all() and (y[is_exact] == (common := y[is_exact][0])).all():
            trouble = f"{self._target} is {common:g} in most rows, so the fit is that constant, and ignores the rest"
            trouble += ". For two values, use logistic regression" * (len(y.unique()) == 2)
            self._covariance *= np.nan
        self._conclude(Descent(self._vector, loss, [loss]), trouble)

    def _why_unbounded(self, design: Design, sample: Sample, params: Params) -> str | None:
        is_settled = sample.design @ params["coef"] < -5
        if not isinstance(self._family, PoissonRegression) or not is_settled.any():
            return None
        columns = self._runaway_columns(design, is_settled)
        return f"rows in which {self._target} is 0 are separable from the rest by {columns}"

    def _facts(self) -> dict[str, str]:
        if self._is_exact:
            return super()._facts() | {"Estimator": "none needed: most rows fit exactly"}
        kernel = kernel_fact(self.kernel, self.bandwidth_)
        scales = {PoissonRegression: " on 2√(y + 3/8)", GammaRegression: " on log y"}
        scale = "".join(text for kind, text in scales.items() if isinstance(self._family, kind))
        return super()._facts() | {"Kernel": kernel + f"{scale} (from the residuals)" * (self.bandwidth is None)}


def _is_overdispersed(counts: Tensor, means: Tensor) -> bool:
    """By Dean's score test, and by enough to matter. The means need be right only up to a factor."""
    means = means * counts.sum() / means.sum()
    excess = ((counts - means).square() - counts).sum()
    return bool(excess > 3 * (2 * means.square().sum()).sqrt() and excess > 0.2 * means.sum())
