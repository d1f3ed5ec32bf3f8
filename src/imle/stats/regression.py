"""What the regressor and the classifier share: the design, the descent, and the weights of the rows."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri_exp
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor
from torch.distributions import constraints

from imle.errors import UserError
from imle.models.families.family import Params
from imle.models.families.regression import Regression
from imle.objectives.kernels import median_distance
from imle.objectives.mmd import MASS
from imle.stats.batched import newton
from imle.stats.coordinates import Coordinates, LinearMap, as_float64
from imle.stats.covariates import for_each_row, with_indicators
from imle.stats.design import Design
from imle.stats.inputs import as_matrix, check_numeric
from imle.stats.intervals import Uncertainty, Wald
from imle.stats.minimisers import Descent, descend, why_not_converged
from imle.stats.objective import Objective
from imle.stats.regression_errors import bread_and_meat, leverages
from imle.stats.regression_objectives import RowObjective, Sample, over_pairs, over_rows, penalised
from imle.stats.regression_results import RegressionResults
from imle.stats.uncertainty import freedom, normal_estimates, sandwich, sandwich_method, variance_of_sum

OUTLIER_WEIGHT = 0.1  # a row with less is an outlier: by default, a residual of over 3.7 standard deviations

_COVARIATE_BANDWIDTH = 0.01  # of the median distance
STEP = 0.1  # residual spreads. The solver's first step is this long, and must not leave the start's basin
_PENALTY = 0.6  # for each coefficient, beside the sum of the losses
_ENOUGH_ROWS = 500  # for each coefficient, with which the penalty would change nothing
_FARTHEST = 38.0  # of a quantile residual, where float64's probabilities end
_OVERFIT = 1.6  # a power of n / (n - p), found by simulation. Least squares has 1
_JITTER_SEED = 86_028_121  # not one that a user's simulated data would share


class RegressionEstimator(RegressionResults):
    """After `fit`, besides what `RegressionResults` has, for each row:

    weights_: from 1 if it counted in full to 0 if it was ignored.
    outliers_: whether that is under 0.1.
    residuals_: the response less its fitted mean.
    quantile_residuals_: standard normal if the model is right. Those of counts are spread over their steps at random.
    leverages_: how far its covariates lie from those of the rows that counted, on the scale of a hat value.
    """

    fits = "regression"
    estimator: Literal["tilde", "hat"]
    covariate_bandwidth: float | None
    random_state: int | None

    @classmethod
    def from_formula(cls, formula: str, data: Any, model: str | Regression | None = None, **settings: Any) -> Self:
        """Fitted, as in `from_formula("y ~ dose * site + offset(log(years))", frame, "poisson")`.

        The other arguments are the constructor's and `fit`'s.
        """
        roles = {name: settings.pop(name) for name in ("sample_weight", "offset", "trials") if name in settings}
        return cls(**settings | ({} if model is None else {"model": model})).fit_formula(formula, data, **roles)

    def fit_formula(self, formula: str, data: Any, **given: Any) -> Self:
        """`fit`, to the columns of a DataFrame. The formula sets `fit_intercept`."""
        from imle.data.formulas import Formula

        rows = pd.DataFrame(data)
        parsed = Formula(formula, [*map(str, rows)])
        x, terms, roles = parsed.covariates(rows, to_fit=True)
        roles = {name.replace("weights", "sample_weight"): values for name, values in roles.items()}
        for name in roles.keys() & given.keys():
            raise UserError(f"give {name} either in the formula or beside it")
        if "trials" in roles | given and self.fits == "classifier":
            raise UserError("for successes among several trials, use the binomial model")
        y, self.fit_intercept = parsed.responses(rows), parsed.has_intercept and self.fit_intercept
        self.fit(x, y, **roles, **given)
        self.formula_, self._terms = parsed, {name: [*map(self._label, own)] for name, own in terms.items()}
        return self

    @property
    def residuals_(self) -> np.ndarray:
        sample, params = self._fitted
        return (sample.y - sample.objective.model.mean(sample.eta(params))).numpy()

    @property
    def quantile_residuals_(self) -> np.ndarray:
        sample, params = self._fitted
        law, y = sample.objective.model.law(sample.eta(params), params), sample.y.numpy()
        with np.errstate(all="ignore"):
            below, above = law.logcdf(y), law.logsf(y)
            if hasattr(law.dist, "pmf"):
                share, step = np.random.default_rng(_JITTER_SEED).random(len(y)), law.logpmf(y.round())
                below = np.logaddexp(law.logcdf(y.round() - 1), step + np.log(share))
                above = np.logaddexp(law.logsf(y.round()), step + np.log1p(-share))
            return np.where(below < above, ndtri_exp(below), -ndtri_exp(above)).clip(-_FARTHEST, _FARTHEST)

    @property
    def leverages_(self) -> np.ndarray:
        return leverages(*self._fitted, self._inliers)[1].numpy()

    def plot(self) -> Any:
        """A Matplotlib figure of the quantile residuals: against normal quantiles, the fitted values and leverage."""
        from imle.stats.residual_plot import residual_figure

        sample, params = self._fitted
        rows = {"residual": self.quantile_residuals_, "eta": sample.eta(params).numpy(), "leverage": self.leverages_}
        return residual_figure(pd.DataFrame(rows | {"outlier": self.outliers_})[sample.counts.numpy() > 1e-100])

    @property
    def _fitted(self) -> tuple[Sample, Params]:
        check_is_fitted(self)
        if not hasattr(self, "_sample"):
            raise AttributeError("a stored run holds no rows: its rows.csv has their residuals")
        return self._sample, self._solver.params(torch.from_numpy(self._vector))

    @property
    def _inliers(self) -> Tensor:
        if self.fits == "classifier":  # in which no residual is large
            return torch.ones_like(self._sample.y)
        return torch.from_numpy(self.weights_ / OUTLIER_WEIGHT).clamp(0.03, 1) ** 4

    @property
    def _overfit(self) -> float:
        """How many times the noise's variance exceeds that of the residuals."""
        width = self._basis.shape[1]
        count = max(width + 1, (self._sample.counts * self._inliers).sum().item())
        return (count / (count - width)) ** _OVERFIT

    @cached_property
    def _covariance(self) -> np.ndarray:
        objective, vector = self._objective, self._solver.off_the_fold(self._vector)
        if self._trouble or not objective:
            return np.full([len(vector)] * 2, np.nan if self._trouble else 0.0)
        if isinstance(objective, RowObjective):
            parts = bread_and_meat(objective, vector, self._inliers, self.dependent, vector is not self._vector)
            factors = np.where(np.arange(len(vector)) < self._basis.shape[1], 1, self._overfit**0.5)
            return sandwich(*parts) * np.outer(factors, factors)
        terms = objective.row_gradients(vector) / self._sample.counts.sqrt().numpy()[:, None]
        meat = variance_of_sum(terms, self.dependent) * self._cases / (self._cases - self._basis.shape[1])
        return sandwich(objective.hessian(vector), meat)

    @cached_property
    def _uncertainty(self) -> Uncertainty:  # type: ignore[override]
        coordinates = copy(self._solver)  # the same, but in terms of the user's columns
        coordinates.transforms = coordinates.transforms | {"coef": LinearMap(self._basis)}
        table, covariance = normal_estimates(coordinates, self._vector, self._covariance, [])
        table.index = ["intercept", *map(self._label, self._columns), *table.index[1 + len(self._columns) :]]
        dropped, first = [1 + column for column in self._dropped], 0 if self.fit_intercept else 1
        table.iloc[dropped, 1] = covariance[dropped] = covariance[:, dropped] = np.nan
        left = freedom(self._cases, self._basis.shape[1])
        return Wald(table[first:], sandwich_method(self.dependent), covariance[first:, first:], left)

    def _label(self, column: str) -> str:
        return f"coef[{column}]" if column in ("intercept", *self._family.domains) else column

    def _read(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Design, np.ndarray, Tensor, Tensor]:
        """The design, the responses, and each row's count and offset."""
        self._forget()
        if self.estimator not in ("tilde", "hat"):
            raise UserError(f"estimator must be 'tilde' or 'hat', not {self.estimator!r}")
        if (gamma := self.covariate_bandwidth) is not None and not (isinstance(gamma, Real) and 0 < gamma < np.inf):
            raise UserError(f"covariate_bandwidth must be a positive number, not {gamma!r}")
        self._states, self._target = {}, str(getattr(y, "name", None) or "y")
        check_numeric(X := with_indicators(X, self._states))
        x, y = validate_data(self, X, y, ensure_all_finite=False)
        counts = for_each_row(1 if sample_weight is None else sample_weight, len(x), "sample_weight")
        self.n_samples_, self._cases = len(x), counts.sum()
        if self.fits == "classifier" and len(pd.unique(y[counts > 0])) == 1:
            raise UserError(f"Only binary classification is supported. {self._target} has one class")
        self._columns = list(getattr(self, "feature_names_in_", [f"x{i}" for i in range(x.shape[1])]))
        if sample_weight is not None and self._cases <= x.shape[1] + self.fit_intercept:
            raise UserError(
                f"sample_weight counts cases, and its sum of {self._cases:g} is zero or too few: scale it up"
            )
        self._terms = {}
        for column in self._columns:
            self._terms.setdefault(column.partition("=")[0], []).append(self._label(column))
        design = Design(as_matrix(x), self._columns, bool(self.fit_intercept), counts > 0)
        self._dropped = list(design.dropped)
        for reason in design.dropped.values():
            self._note(f"{reason}, so it is left out and its coefficient is 0")
        return (
            design,
            y,
            as_float64(counts + 1e-200),
            as_float64(for_each_row(0 if offset is None else offset, len(x), "offset")),
        )

    def _place(self, design: Design, sample: Sample, start: Mapping[str, Any], fixed: Params, spread: float) -> None:
        """Sets coordinates whose origin is the start."""
        domains = {"coef": constraints.real_vector, **self._family.domains}
        domains |= {MASS: constraints.positive} if MASS in start else {}
        self._solver = Coordinates(domains, fixed, start, torch.ones(1), torch.ones(1))
        self._vector = np.zeros(sum(self._solver.sizes))
        self._solver.move(self._vector, STEP * np.where(np.arange(len(self._vector)) < len(start["coef"]), spread, 1))
        self._sample, self._basis = sample, torch.from_numpy(design.basis)
        self._objective: Objective | None = None
        self._pairs: tuple[int, int] | None = None

    def _solve(self, design: Design) -> tuple[Descent, str | None]:
        """Descends from the origin. It is local on purpose: under leverage, a wrong fit can have the lower loss."""
        sample, coordinates, start = self._sample, self._solver, self._vector
        self._objective = objective = (
            self._over_pairs(design) if self.estimator == "hat" else over_rows(sample, coordinates)
        )
        descent, trouble = newton(objective, [start], 1.0) or descend(objective, start), None
        if descent.hessian is None:
            trouble = why_not_converged(
                objective.loss_and_gradient(descent.vector)[1], objective.hessian(descent.vector)
            )
        if cause := trouble and self._why_unbounded(design, sample, coordinates.params(as_float64(descent.vector))):
            self._note(f"{cause}. The best fit is infinite, so a small penalty holds it: distrust its size")
        if cause or (self.fits == "classifier" and (trouble or self._cases < _ENOUGH_ROWS * len(start))):
            origin = coordinates.params(as_float64(start))["coef"]
            weight = _PENALTY * len(origin) / self._cases
            held = replace(objective, losses=partial(penalised, objective.losses, weight, origin))
            descent = descend(held, start)
            trouble = why_not_converged(
                held.loss_and_gradient(descent.vector)[1], Objective.hessian(held, descent.vector)
            )
        self._vector = descent.vector
        self._weigh(self._closeness(sample, coordinates.params(as_float64(descent.vector))))
        if trouble and isinstance(objective, RowObjective):  # a rare category's rows may just have no curvature
            hessian = bread_and_meat(objective, coordinates.off_the_fold(descent.vector), self._inliers, False)[0]
            trouble = why_not_converged(objective.loss_and_gradient(descent.vector)[1], hessian, 1e-14)
        return descent, trouble

    def _over_pairs(self, design: Design) -> Objective:
        sample = self._sample
        if self._family.varies_by_row:
            raise UserError("rows of different trials cannot be paired: use the default estimator, tilde")
        covariates = torch.cat([torch.from_numpy(design.standard), sample.offset[:, None]], 1)
        self.covariate_bandwidth_ = self.covariate_bandwidth or _COVARIATE_BANDWIDTH * (
            median_distance(covariates) if covariates.any() else 1
        )
        rng = np.random.default_rng(self.random_state)
        objective, thinning = over_pairs(sample, self._solver, covariates / self.covariate_bandwidth_, rng)
        self._pairs = (len(objective.data.values) - len(covariates)) // 2, thinning
        return objective

    def _conclude(self, descent: Descent, trouble: str | None) -> None:
        params = self._solver.params(torch.from_numpy(self._vector))
        params.pop(MASS, None)
        coef = self._basis @ params["coef"]
        self._record({"intercept": coef[0], **params, "coef": coef[1:]}, descent, trouble)

    def _weigh(self, weights: Tensor) -> None:
        self.weights_, self.outliers_ = weights.numpy(), weights.numpy() < OUTLIER_WEIGHT

    def _closeness(self, sample: Sample, params: Params) -> Tensor:
        """The `weights_`."""
        raise NotImplementedError

    def _why_unbounded(self, design: Design, sample: Sample, params: Params) -> str | None:
        """If coefficients ran off to infinity, the cause."""
        raise NotImplementedError

    def _runaway_columns(self, design: Design, is_settled: Tensor) -> str:
        """Those in the direction that the other rows, which alone still pull on the fit, say least about."""
        rest = (design.values * design.damping[:, None])[~is_settled.numpy()]
        direction = design.basis[1:] @ np.linalg.eigh(rest.T @ rest)[1][:, 0]
        parts = np.abs(direction) * design.spread
        return ", ".join(name for name, part in zip(self._columns, parts, strict=True) if part >= 0.1 * parts.max())

    def _facts(self) -> dict[str, str]:
        method = "tilde, over single rows"
        if self._pairs:
            method = f"hat, over {self._pairs[0]:,} close pairs"
            method += f" (a random 1 in {self._pairs[1]:,})" * (self._pairs[1] > 1)
            method += f", covariate bandwidth {self.covariate_bandwidth_:.3g}"
        rows = np.flatnonzero(self.outliers_)
        listed = f" (from 0: {', '.join(map(str, rows[:12]))}{', …' * (len(rows) > 12)})" * bool(len(rows))
        outliers = f"{len(rows):,} with a weight under {OUTLIER_WEIGHT}{listed}"
        facts = {"Response": self._target, "Estimator": method, "Outliers": outliers} | super()._facts()
        cases = {"Cases": f"{self._cases:,.10g}"} if self._cases != self.n_samples_ else {}
        return cases | ({"Formula": self.formula_.text} if self.formula_ else {}) | facts
