"""Robust regression of numbers, counts and shares by MMD (Alquier and Gerber, 2024)."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from torch import Tensor

from imle.errors import UserError
from imle.models.families.family import Params
from imle.models.families.regression import (
    BetaRegression,
    BinomialRegression,
    GammaRegression,
    Linear,
    NegativeBinomialRegression,
    PoissonRegression,
    Regression,
    with_trials,
)
from imle.objectives.conditional import ConditionalMMD
from imle.objectives.kernels import Kernel, KernelName
from imle.objectives.mmd import MASS
from imle.stats.breakdown import robust_start
from imle.stats.coordinates import as_float64, checked_fixed
from imle.stats.covariates import for_each_row, repeated
from imle.stats.design import Design
from imle.stats.inputs import as_matrix, check_numeric, named
from imle.stats.minimisers import Descent, one_blas_thread
from imle.stats.regression import STEP, RegressionEstimator
from imle.stats.regression_objectives import Sample
from imle.stats.results import kernel_fact

REGRESSIONS: dict[str, type[Regression]] = {
    "linear": Linear,
    "poisson": PoissonRegression,
    "negative_binomial": NegativeBinomialRegression,
    "gamma": GammaRegression,
    "beta": BetaRegression,
    "binomial": BinomialRegression,
}
_BANDWIDTH = 2.0  # residual spreads: 91% of the efficiency of least squares
_WIDE = 50  # columns


class MMDRegressor(RegressorMixin, RegressionEstimator):
    """Regression that outliers, in the response or the covariates, cannot move far.

    Args:
        model: "linear"; "poisson", "negative_binomial" or "gamma", whose mean is exp(η); or "beta" or "binomial",
            whose share is 1 / (1 + exp(-η)), for η = intercept + x·coef + offset.
            Counts that vary more than Poisson's are fitted as negative binomial, unless a bandwidth is given.
        estimator: "tilde" compares each row with its own prediction; "hat" also with those of close rows.
        kernel: as for `MMDEstimator`.
        bandwidth: γ in the response's units. By default it is twice the robust spread of the residuals, on a
            scale where that is constant, such as log y for a gamma response.
        covariate_bandwidth: of "hat", in robust spreads of the columns. By default 0.01 of the median distance.
        weigh_covariates: whether rows count less, down to nothing, that lie far both from the other covariates and
            from the start. By default, unless a bandwidth is given.
        free_mass: as for `MMDEstimator`. It keeps outliers from swelling the scale.
        fixed: a `scale`, `shape` or `precision` to hold.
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, trials: Any = None) -> Self:
        """X is (rows, columns), and as a DataFrame may have categories. y is (rows,). Nothing is changed.

        Args:
            sample_weight: how many cases each row stands for.
            offset: a known part of η, such as the logarithm of an exposure.
            trials: of the binomial, among which y counts the successes.
        """
        check_numeric(y)
        model = self.model
        self._family = model if isinstance(model, Regression) else named(model, REGRESSIONS, ", or MMDClassifier")()
        if self._family.varies_by_row == (trials is None):
            raise UserError("the binomial model needs trials, and no other takes them")
        design, y, counts, offset = self._read(X, y, sample_weight, offset)
        model = with_trials(self._family, None if trials is None else for_each_row(trials, len(y), "trials"))
        with one_blas_thread() if design.values.shape[1] < _WIDE else nullcontext():
            self._fit(model, design, self._response(model, y), counts, offset)
        self.coef_, self.intercept_ = self.params_["coef"], self.params_["intercept"]
        return self

    def predict(self, X: Any, **roles: Any) -> np.ndarray:
        """The mean of the response."""
        model, _, eta = self._new_rows(X, roles)
        return model.mean(eta).numpy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.model != "linear" and not isinstance(self.model, Linear)
        return tags

    def _response(self, model: Regression, values: np.ndarray) -> Tensor:
        y = torch.from_numpy(as_matrix(values)[:, 0]).clamp(-1e100, 1e100)
        needs = f"{type(model).__name__} is for {model.response}, but {self._target}"
        if len(outside := (~model.admits(y)).nonzero()):
            where = f"{needs} is outside that range in {len(outside):,} of {len(y):,} rows, first row {outside[0, 0]}"
            if 2 * len(outside) >= len(y):
                raise UserError(where)
            self._note(f"{where}. They count as outliers")
        if model.least_spread:
            if not (y > 0).any():
                raise UserError(f"{needs} is never above 0, so its mean has no logarithm")
            if len(broken := (y != y.round()).nonzero()):
                self._note(f"{needs} is not a whole number in {len(broken):,} rows, first row {broken[0, 0]}")
        return y

    def _fit(self, model: Regression, design: Design, y: Tensor, counts: Tensor, offset: Tensor) -> None:
        cases, is_default = repeated(counts.numpy()), self.bandwidth is None
        coef, spread, trust = robust_start(model, design, y, offset, cases, np.random.default_rng(self.random_state))
        eta = torch.from_numpy(design.values @ coef) + offset
        centres, slopes = model.centre(eta)
        residuals = (model.stabilise(y) - centres).where(model.admits(y), torch.inf).abs()
        near = torch.from_numpy(cases)[residuals[cases] <= 3 * spread + 1e-9 * centres[cases].abs()]
        if type(model) is PoissonRegression and is_default and _is_overdispersed(y[near], model.mean(eta[near])):
            # A model that is too narrow would follow the mode of these skewed counts, and not their mean.
            self._family = model = NegativeBinomialRegression()
            self._note(f"{self._target} varies more than a Poisson count, so it is fitted as negative binomial")
        fixed, gamma = checked_fixed(self.fixed, model.domains), self.bandwidth
        gamma = _BANDWIDTH * spread if gamma is None else gamma
        kernel = Kernel(self.kernel, 1 if is_default and not spread else gamma, torch.ones(1))
        objective = ConditionalMMD(model, kernel, is_stabilised=is_default)
        if spread:
            coef = design.balance((slopes * (residuals < 3 * spread) * (counts / counts.mean()).sqrt()).numpy(), coef)
        is_weighed = is_default if self.weigh_covariates is None else self.weigh_covariates
        self.bandwidth_, self._trust = gamma, model.admits(y) * as_float64(trust if is_weighed else 1)
        weights, shifts = self._trust * counts, STEP * spread / slopes.clamp_min(1)
        sample = Sample(objective, torch.from_numpy(design.values), y, offset, counts, weights / weights.sum(), shifts)
        guess = {name: as_float64(value) for name, value in model.guess(spread, eta[near] if spread else eta).items()}
        if not spread:
            self._place(design, sample, {"coef": coef}, guess | fixed, 0)
            return self._fit_exactly(y, residuals)

        has_mass = is_default if self.free_mass is None else self.free_mass
        sample = replace(sample, objective=objective.resolving(guess | fixed, eta[near]))
        self._place(design, sample, {"coef": coef, **guess, **({MASS: 1.0} if has_mass else {})}, fixed, spread)
        descent, trouble = self._solve(design)
        if is_default:
            self._widen(eta[near])
        self._conclude(descent, trouble or self._why_not_linear(y))

    def _widen(self, eta: Tensor) -> None:
        """Gives the noise back what the coefficients have taken from the residuals."""
        params = self._solver.params(as_float64(self._vector))
        widened = self._family.widened(params, self._overfit, eta)
        if widened.keys() - self._solver.fixed.keys():
            self._vector = self._solver.vector(params | widened)
            self._weigh(self._closeness(self._sample, params | widened))

    def _fit_exactly(self, y: Tensor, residuals: Tensor) -> None:
        """Most rows lie on the start, so their spread is 0 and no kernel is needed."""
        targets = self._family.stabilise(y).abs()
        is_exact = residuals <= 1e-9 * (targets + targets.median()) + 1e-140
        self._weigh(is_exact.double())
        loss, trouble = 1 - 2 * self.weights_.mean(), None if is_exact.all() else self._why_not_linear(y)
        if not (trouble or is_exact.all()) and (y[is_exact] == (common := y[is_exact][0])).all():
            trouble = f"{self._target} is {common:g} in most rows, so the fit is that constant, and ignores the rest"
        self._conclude(Descent(self._vector, loss, [loss]), trouble)

    def _why_not_linear(self, y: Tensor) -> str | None:
        has_two = isinstance(self._family, Linear) and ((y == y.min()) | (y == y.max())).all()
        return f"{self._target} has only two values: use logistic regression" if has_two else None

    def _closeness(self, sample: Sample, params: Params) -> Tensor:
        return self._trust * sample.objective.closeness(params, sample.eta(params), sample.y)

    def _why_unbounded(self, design: Design, sample: Sample, params: Params) -> str | None:
        eta = sample.eta(params)
        is_settled = (eta.abs() if self._family.varies_by_row else -eta) > 5
        if not self._family.least_spread or not is_settled.any():
            return None
        columns, end = self._runaway_columns(design, is_settled), " or full" * self._family.varies_by_row
        return f"rows in which {self._target} is 0{end} are separable from the rest by {columns}"

    def _facts(self) -> dict[str, str]:
        if not self._objective:
            return super()._facts() | {"Estimator": "none needed: most rows fit exactly"}
        scale = f" on {self._family.compared_as}" * bool(self._family.compared_as) + " (from the residuals)"
        return super()._facts() | {
            "Kernel": kernel_fact(self.kernel, self.bandwidth_) + scale * (self.bandwidth is None)
        }


def _is_overdispersed(counts: Tensor, means: Tensor) -> bool:
    """By Dean's score test, and by enough to matter. The means need be right only up to a factor."""
    means = means * counts.sum() / means.sum()
    excess = ((counts - means).square() - counts).sum()
    return bool(excess > 3 * (2 * means.square().sum()).sqrt() and excess > 0.2 * means.sum())
