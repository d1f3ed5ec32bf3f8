"""Robust regression by MMD (Alquier and Gerber, 2024)."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, logit
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor
from torch.distributions import constraints

from imle.errors import UserError
from imle.models.family import Params
from imle.models.regression import GammaRegression, Linear, Logistic, PoissonRegression, Regression
from imle.objectives.conditional import ConditionalMMD
from imle.objectives.kernels import Kernel, KernelName, median_distance
from imle.objectives.mmd import MASS
from imle.stats.breakdown import robust_start
from imle.stats.coordinates import Coordinates, LinearMap, as_float64, checked_fixed
from imle.stats.design import Design, leverage_weights
from imle.stats.inputs import as_matrix, check_numeric, named
from imle.stats.regression_problems import Sample, over_pairs, over_rows, penalised
from imle.stats.results import Estimator, kernel_fact
from imle.stats.solver import Descent, Problem, why_not_converged
from imle.stats.uncertainty import estimates_table, sandwich

REGRESSIONS: dict[str, type[Regression]] = {"linear": Linear, "poisson": PoissonRegression, "gamma": GammaRegression}
OUTLIER_WEIGHT = 0.1  # a row with less is an outlier: by default, a residual of over 3.7 standard deviations

_BANDWIDTH = 2.0  # residual spreads: 91% of the efficiency of least squares
_COVARIATE_BANDWIDTH = 0.01  # of the median distance
_STEP = 0.1  # residual spreads. The solver's first step is this long, and must not leave the start's basin
_PENALTY = 0.02  # beside the sum of the losses, on the mean square of η - its start


class RegressionEstimator(Estimator):
    """What the regressor and the classifier share. After `fit`, besides an `Estimator`'s results:

    coef_, intercept_: a column that was left out has the coefficient 0.
    weights_: for each row, from 1 if it counted in full to 0 if it was ignored.
    outliers_: whether that is under 0.1.
    """

    estimator: Literal["tilde", "hat"]
    covariate_bandwidth: float | None
    fit_intercept: bool
    random_state: int | None

    def estimates(self, level: float = 0.95) -> pd.DataFrame:
        check_is_fitted(self)
        table = estimates_table(self._coordinates, self._vector, self._covariance, level, [])
        table.index = ["intercept", *self._columns, *table.index[1 + len(self._columns) :]]
        table.iloc[[1 + column for column in self._dropped], 1:] = np.nan
        return table.iloc[0 if self.fit_intercept else 1 :].drop(index=MASS, errors="ignore")

    def sample(self, X: Any, random_state: int | np.random.Generator | None = None) -> np.ndarray:
        """A response drawn from the fit for each row of X."""
        eta = torch.from_numpy(self._predictor(X))
        noise = torch.from_numpy(np.random.default_rng(random_state).standard_normal(len(eta)))
        return self._family.draw(eta, {name: as_float64(value) for name, value in self.params_.items()}, noise).numpy()

    def _predictor(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        check_numeric(X)
        x = as_matrix(validate_data(self, X, reset=False, ensure_all_finite=False))
        return x @ self.params_["coef"] + self.params_["intercept"]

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
        coordinates.move(self._vector, _STEP * np.where(np.arange(len(self._vector)) < len(start["coef"]), spread, 1))
        self._coordinates = copy(coordinates)  # the same, but in terms of the user's columns
        self._coordinates.transforms = coordinates.transforms | {"coef": LinearMap(torch.from_numpy(design.basis))}
        return coordinates

    def _solve(self, design: Design, sample: Sample, coordinates: Coordinates, shifts: Tensor) -> Params:
        """Descends from the origin. It is local on purpose: under leverage, a wrong fit can have the lower loss."""
        problem: Problem = over_rows(sample, coordinates, shifts)
        self._pairs = None
        if self.estimator == "hat":
            covariates = torch.from_numpy(design.standard)
            self.covariate_bandwidth_ = self.covariate_bandwidth or _COVARIATE_BANDWIDTH * (
                median_distance(covariates) if covariates.any() else 1
            )
            rng = np.random.default_rng(self.random_state)
            problem, thinning = over_pairs(sample, coordinates, covariates / self.covariate_bandwidth_, rng)
            self._pairs = (len(problem.data.values) - len(covariates)) // 2, thinning
        descent = problem.descend(self._vector)
        hessian = problem.hessian(descent.vector)
        trouble = why_not_converged(problem.loss_and_gradient(descent.vector)[1], hessian)
        if trouble and (cause := self._why_unbounded(design, sample, coordinates.params(as_float64(descent.vector)))):
            self._note(f"{cause}. The best fit is infinite, so a small penalty holds it: distrust its size and errors")
            weight, origin = _PENALTY / self.n_samples_, coordinates.params(as_float64(self._vector))["coef"]
            held = replace(problem, losses=partial(penalised, problem.losses, weight, origin))
            descent = held.descend(self._vector)
            hessian = Problem.hessian(held, descent.vector)
            trouble = why_not_converged(held.loss_and_gradient(descent.vector)[1], hessian)
        self._vector, self._covariance = descent.vector, np.full_like(hessian, np.nan)
        if not trouble and self.n_samples_ > len(hessian):
            self._covariance = sandwich(hessian, problem.row_gradients(descent.vector), self.dependent, None)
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


class MMDRegressor(RegressorMixin, RegressionEstimator):
    """Regression that outliers, in the response or the covariates, cannot move far.

    Args:
        model: "linear", or "poisson" or "gamma", whose mean is exp(intercept + x·coef).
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
        gamma = _BANDWIDTH * (spread or 1) if self.bandwidth is None else self.bandwidth
        kernel = Kernel(self.kernel, gamma, torch.ones(1))
        self.bandwidth_ = gamma if spread or self.bandwidth is not None else 0.0
        if not spread:
            return self._fit_exactly(design, y, coef, residuals, fixed)

        coef = design.balance((slopes * (residuals < 3 * spread)).numpy(), coef)
        guess = {"coef": coef, **model.guess(spread), **({MASS: 1.0} if self.free_mass else {})}
        coordinates = self._place(design, guess, fixed, spread)
        objective = ConditionalMMD(model, kernel, is_stabilised=self.bandwidth is None)
        is_weighed = self.bandwidth is None if self.weigh_covariates is None else self.weigh_covariates
        x, weights = torch.from_numpy(design.values), model.admits(y) * as_float64(trust if is_weighed else 1)
        start = coordinates.params(as_float64(self._vector))
        objective = objective.resolving(start, (x @ start["coef"])[residuals < 3 * spread])
        sample = Sample(objective, x, y, weights / weights.mean())
        params = self._solve(design, sample, coordinates, _STEP * spread / slopes.clamp_min(1))
        self._weigh((weights * objective.closeness(params, x @ params["coef"], y)).numpy())

    def _fit_exactly(self, design: Design, y: Tensor, coef: np.ndarray, residuals: Tensor, fixed: Params) -> None:
        """Most rows lie on the start, so their spread is 0 and no kernel is needed."""
        limits = {name: as_float64(value) for name, value in self._family.guess(0).items()}
        self._place(design, {"coef": coef}, limits | fixed, 0)
        self._covariance, self._pairs = np.zeros((len(coef), len(coef))), None
        targets = self._family.stabilise(y).abs()
        is_exact = residuals <= 1e-9 * (targets + targets.median()) + 1e-140
        self._weigh(is_exact.double().numpy())
        if not is_exact.all() and (y[is_exact] == (common := y[is_exact][0])).all():
            self._note(f"{self._target} is {common:g} in most rows, so the fit is that constant, and the rest outliers")
        loss = 1 - 2 * self.weights_.mean()
        self._conclude(Descent(self._vector, loss, [loss]), None)

    def _why_unbounded(self, design: Design, sample: Sample, params: Params) -> str | None:
        is_settled = sample.design @ params["coef"] < -5
        if not isinstance(self._family, PoissonRegression) or not is_settled.any():
            return None
        return f"rows in which {self._target} is 0 are separable from the rest by {self._runaway_columns(design, is_settled)}"

    def _facts(self) -> dict[str, str]:
        if self.bandwidth_ == 0 or not self._covariance.any():
            return super()._facts() | {"Estimator": "none needed: most rows fit exactly"}
        kernel = kernel_fact(self.kernel, self.bandwidth_)
        scale = {PoissonRegression: " on 2√(y + 3/8)", GammaRegression: " on log y"}.get(type(self._family), "")
        return super()._facts() | {"Kernel": kernel + f"{scale} (from the residuals)" * (self.bandwidth is None)}


class MMDClassifier(ClassifierMixin, RegressionEstimator):
    """Logistic regression for two classes, which wrong labels and leverage points cannot move far.

    On two values every kernel gives the same fit: "tilde" minimises the Brier score.

    Args:
        weigh_covariates: whether rows far from the covariates of both classes count less, down to nothing.
            The others are as for `MMDRegressor`.
    """

    def __init__(
        self,
        model: str | Logistic = "logistic",
        *,
        estimator: Literal["tilde", "hat"] = "tilde",
        weigh_covariates: bool = True,
        covariate_bandwidth: float | None = None,
        fit_intercept: bool = True,
        dependent: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.model, self.estimator, self.weigh_covariates = model, estimator, weigh_covariates
        self.covariate_bandwidth, self.fit_intercept = covariate_bandwidth, fit_intercept
        self.dependent, self.random_state = dependent, random_state

    def fit(self, X: Any, y: Any) -> Self:
        """X is (rows, columns) and y holds two different labels. Neither is changed."""
        design, labels = self._read(X, y)
        self._family = self.model if isinstance(self.model, Logistic) else named(self.model, {"logistic": Logistic})()
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if (count := len(self.classes_)) != 2:
            found = "one class" if count == 1 else f"{count} classes"
            raise UserError(f"Only binary classification is supported. {self._target} has {found}")
        weights = np.ones(len(codes))
        if self.weigh_covariates:
            # A cloud for each class, or a small class that lies apart would be dropped whole.
            weights = np.maximum(*(leverage_weights(design.standard, codes == code) for code in (0, 1)))
        design.balance(np.sqrt(weights), np.zeros(design.values.shape[1]))
        share = np.average(codes, weights=weights)
        coef = np.linalg.lstsq(design.basis, np.eye(len(design.basis))[0] * logit(share) * self.fit_intercept)[0]
        objective = ConditionalMMD(self._family, Kernel("gaussian", 0.1, torch.ones(1)), is_stabilised=False, nodes=2)
        sample = Sample(objective, torch.from_numpy(design.values), as_float64(codes), as_float64(weights / weights.mean()))
        coordinates = self._place(design, {"coef": coef}, {}, 1)
        params = self._solve(design, sample, coordinates, torch.full_like(sample.y, _STEP))
        chances = expit((2 * codes - 1) * (design.values @ params["coef"].numpy()))
        self._weigh(weights * np.minimum(1, chances / np.where(codes, share, 1 - share)))
        self.coef_, self.intercept_ = self.params_["coef"][None], np.array([self.params_["intercept"]])
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of the second of `classes_`."""
        return self._predictor(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        return expit(self._predictor(X)[:, None] * [-1, 1])

    def predict(self, X: Any) -> np.ndarray:
        is_second = self._predictor(X) > 0
        return self.classes_[is_second.astype(int)]

    def sample(self, X: Any, random_state: int | np.random.Generator | None = None) -> np.ndarray:
        codes = super().sample(X, random_state)
        return self.classes_[codes.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _why_unbounded(self, design: Design, sample: Sample, params: Params) -> str | None:
        margins = (2 * sample.y - 1) * (sample.design @ params["coef"])
        if not (is_settled := margins.abs() > 5).any():
            return None
        groups = [design.standard[((sample.y == code) & (sample.weights > 0)).numpy()] for code in (0, 1)]
        alone = (groups[0].max(0) <= groups[1].min(0)) | (groups[1].max(0) <= groups[0].min(0))
        names = [name for column, name in enumerate(self._columns) if alone[column] and column not in self._dropped]
        if names:
            return f"the classes are separable by {' and by '.join(names)}"
        wrong = int((margins < -5).sum())
        return f"the classes are separable by {self._runaway_columns(design, is_settled)}" + (
            f", but for {wrong:,} rows" * bool(wrong)
        )

    def _facts(self) -> dict[str, str]:
        return super()._facts() | {"Response": f"{self._target}, the odds of {self.classes_[1]} to {self.classes_[0]}"}
