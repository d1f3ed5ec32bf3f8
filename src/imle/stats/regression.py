"""What the regressor and the classifier share: the design, the descent, and the weights of the rows."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from typing import Any, Literal

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor
from torch.distributions import constraints

from imle.errors import UserError
from imle.models.families.family import Params
from imle.models.families.regression import Regression, linear_predictor
from imle.objectives.kernels import median_distance
from imle.objectives.mmd import MASS
from imle.stats.coordinates import Coordinates, LinearMap, as_float64
from imle.stats.design import Design
from imle.stats.inputs import as_matrix, check_numeric
from imle.stats.intervals import Uncertainty, Wald
from imle.stats.minimisers import Descent, descend, why_not_converged
from imle.stats.objective import Objective
from imle.stats.regression_objectives import Sample, over_pairs, over_rows, penalised
from imle.stats.results import StatisticalEstimator
from imle.stats.uncertainty import normal_estimates, sandwich, sandwich_method

OUTLIER_WEIGHT = 0.1  # a row with less is an outlier: by default, a residual of over 3.7 standard deviations

_COVARIATE_BANDWIDTH = 0.01  # of the median distance
STEP = 0.1  # residual spreads. The solver's first step is this long, and must not leave the start's basin
_PENALTY = 0.6  # for each coefficient, beside the sum of the losses
_ENOUGH_ROWS = 500  # for each coefficient, with which the penalty would change nothing


class RegressionEstimator(StatisticalEstimator):
    """What the regressor and the classifier share. After `fit`, besides a `StatisticalEstimator`'s results:

    coef_, intercept_: a column that was left out has the coefficient 0.
    weights_: for each row, from 1 if it counted in full to 0 if it was ignored.
    outliers_: whether that is under 0.1.
    """

    fits = "regression"
    estimator: Literal["tilde", "hat"]
    covariate_bandwidth: float | None
    fit_intercept: bool
    random_state: int | None

    @property
    def regression_(self) -> Regression:
        check_is_fitted(self)
        return self._family

    @cached_property
    def _uncertainty(self) -> Uncertainty:  # type: ignore[override]
        table = normal_estimates(self._coordinates, self._vector, self._covariance, [])
        others = list(table.index[1 + len(self._columns) :])
        names = [f"coef[{name}]" if name in ("intercept", *others) else name for name in self._columns]
        table.index = ["intercept", *names, *others]
        table.iloc[[1 + column for column in self._dropped], 1] = np.nan
        table = table.iloc[0 if self.fit_intercept else 1 :].drop(index=MASS, errors="ignore")
        return Wald(table, sandwich_method(self.dependent))

    def sample(self, X: Any, random_state: int | np.random.Generator | None = None) -> np.ndarray:
        """A response drawn from the fit for each row of X."""
        eta = torch.from_numpy(self._predictor(X))
        noise = torch.from_numpy(np.random.default_rng(random_state).standard_normal(len(eta)))
        return self._family.draw(eta, {name: as_float64(value) for name, value in self.params_.items()}, noise).numpy()

    def _predictor(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        check_numeric(X)
        x = as_matrix(validate_data(self, X, reset=False, ensure_all_finite=False))
        return linear_predictor(self.params_, x)

    def _read(self, X: Any, y: Any) -> tuple[Design, np.ndarray]:
        self._forget()
        if self.estimator not in ("tilde", "hat"):
            raise UserError(f"estimator must be 'tilde' or 'hat', not {self.estimator!r}")
        if (gamma := self.covariate_bandwidth) is not None and not (isinstance(gamma, Real) and 0 < gamma < np.inf):
            raise UserError(f"covariate_bandwidth must be a positive number, not {gamma!r}")
        check_numeric(X)
        self._target = str(getattr(y, "name", None) or "y")
        x, y = validate_data(self, X, y, ensure_all_finite=False)
        self.n_samples_ = len(x)
        self._columns = list(getattr(self, "feature_names_in_", [f"x{i}" for i in range(x.shape[1])]))
        design = Design(as_matrix(x), self._columns, bool(self.fit_intercept))
        self._dropped = list(design.dropped)
        for reason in design.dropped.values():
            self._note(f"{reason}, so it is left out and its coefficient is 0")
        return design, y

    def _place(self, design: Design, start: Mapping[str, Any], fixed: Params, spread: float) -> Coordinates:
        """Coordinates whose origin is the start."""
        domains = {"coef": constraints.real_vector, **self._family.domains}
        domains |= {MASS: constraints.positive} if MASS in start else {}
        coordinates = Coordinates(domains, fixed, start, torch.ones(1), torch.ones(1))
        self._vector = np.zeros(sum(coordinates.sizes))
        coordinates.move(self._vector, STEP * np.where(np.arange(len(self._vector)) < len(start["coef"]), spread, 1))
        self._coordinates = copy(coordinates)  # the same, but in terms of the user's columns
        self._coordinates.transforms = coordinates.transforms | {"coef": LinearMap(torch.from_numpy(design.basis))}
        return coordinates

    def _solve(self, design: Design, sample: Sample, coordinates: Coordinates, shifts: Tensor) -> Params:
        """Descends from the origin. It is local on purpose: under leverage, a wrong fit can have the lower loss."""
        objective: Objective = over_rows(sample, coordinates, shifts)
        self._pairs = None
        if self.estimator == "hat":
            covariates = torch.from_numpy(design.standard)
            self.covariate_bandwidth_ = self.covariate_bandwidth or _COVARIATE_BANDWIDTH * (
                median_distance(covariates) if covariates.any() else 1
            )
            rng = np.random.default_rng(self.random_state)
            objective, thinning = over_pairs(sample, coordinates, covariates / self.covariate_bandwidth_, rng)
            self._pairs = (len(objective.data.values) - len(covariates)) // 2, thinning
        descent = descend(objective, self._vector)
        hessian = objective.hessian(descent.vector)
        trouble = why_not_converged(objective.loss_and_gradient(descent.vector)[1], hessian)
        params = coordinates.params(as_float64(descent.vector))
        if cause := trouble and self._why_unbounded(design, sample, params):
            self._note(f"{cause}. The best fit is infinite, so a small penalty holds it: distrust its size and errors")
        if cause or (self.fits == "classifier" and (trouble or self.n_samples_ < _ENOUGH_ROWS * len(hessian))):
            origin = coordinates.params(as_float64(self._vector))["coef"]
            weight = _PENALTY * len(origin) / self.n_samples_
            held = replace(objective, losses=partial(penalised, objective.losses, weight, origin))
            descent = descend(held, self._vector)
            hessian = Objective.hessian(held, descent.vector)
            trouble = why_not_converged(held.loss_and_gradient(descent.vector)[1], hessian)
        self._vector, self._covariance = descent.vector, np.full_like(hessian, np.nan)
        if not trouble and self.n_samples_ > len(hessian):
            self._covariance = sandwich(hessian, objective.row_gradients(descent.vector), self.dependent, None)
        self._conclude(descent, trouble)
        return coordinates.params(torch.from_numpy(descent.vector))

    def _conclude(self, descent: Descent, trouble: str | None) -> None:
        params = self._coordinates.params(torch.from_numpy(self._vector))
        params.pop(MASS, None)
        self._record({"intercept": params["coef"][0], **params, "coef": params["coef"][1:]}, descent, trouble)

    def _weigh(self, weights: np.ndarray) -> None:
        self.weights_, self.outliers_ = weights, weights < OUTLIER_WEIGHT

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
        return {"Response": self._target, "Estimator": method, "Outliers": outliers}
