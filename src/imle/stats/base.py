"""What the estimators of a family share: the fit, its uncertainty, and sampling from it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.distributions.constraints import positive, unit_interval

from imle.errors import UserError
from imle.models.families.black_box import BlackBox
from imle.models.families.family import Family, Fitted, Params, Points
from imle.models.families.simulator import Simulator
from imle.objectives.kernels import column_spreads, subsample
from imle.objectives.mmd import MASS
from imle.stats.batched import newton
from imle.stats.coordinates import Coordinates, checked_fixed
from imle.stats.inputs import as_family, as_matrix, column_names
from imle.stats.intervals import Uncertainty, Wald
from imle.stats.minimisers import Descent, best_start, descend, why_not_converged
from imle.stats.objective import Objective
from imle.stats.results import StatisticalEstimator
from imle.stats.starts import match_quantiles
from imle.stats.uncertainty import expected_share, freedom, normal_estimates, sandwich, sandwich_method, variance_of_sum

_START_ROWS = 2000
_SIMULATION_DRAWS = 10
_LEAST_MASS = 0.4


class FamilyEstimator(StatisticalEstimator):
    """A subclass says what is minimised."""

    model: str | Family
    random_state: int | None
    fits = "family"  # the models whose `fitted_as` this is
    _most_free: float = 1000  # values, since the Hessian takes two gradients for each

    def fit(self, X: Any, y: None = None) -> Self:
        """X is (rows,) or (rows, columns): an array, a list, a Series or a DataFrame. It is never changed."""
        rows, names = self._as_rows(X), column_names(X)
        self._forget()
        self.n_samples_, self.n_features_in_ = rows.shape
        self._names, self._is_vector = names, np.ndim(X) == 1
        if names and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        self._row_shape = tuple(np.shape(X)[1:])
        self._family, self._x = self._read(rows), self._view(rows)
        self._spread = column_spreads(subsample(self._x, 50 * _START_ROWS))
        rng = np.random.default_rng(self.random_state)
        self._seed = int(rng.integers(2**30))
        coordinates, starts = self._starts(rows, rng)
        self._prepare()
        params, descent, trouble = self._solve(coordinates, starts)
        self.model_ = Fitted(self._family, params, rows.shape[1])
        self._record(params, descent, trouble)
        return self

    def restore(self, family: Any, params: Params, results: Mapping[str, Any]) -> Self:
        super().restore(family, params, results)
        self._names, self._is_vector = list(getattr(self, "feature_names_in_", [])), False
        self.model_ = Fitted(family, params, self.n_features_in_)
        return self

    def sample(self, n: int = 1, random_state: int | np.random.Generator | None = None) -> Any:
        """n draws from the fit, in the form of the data: pandas objects come back with their names."""
        check_is_fitted(self)
        return self._sample(self.model_, n, random_state)

    def score(self, X: Any, y: None = None) -> float:
        """Minus the mean loss on X, so that higher is better. Compare it only under the same loss."""
        check_is_fitted(self)
        data = Points.evenly(self._view(self._checked(self._as_rows(X))))
        return -replace(self._objective, data=data).loss(self._vector)

    def _sample(self, model: Fitted, n: int, random_state: int | np.random.Generator | None) -> Any:
        noise = np.random.default_rng(random_state).standard_normal((n, model.latent_dim))
        samples = model(torch.from_numpy(noise)).numpy()
        if len(shape := getattr(self, "_row_shape", ())) > 1:
            return samples.reshape(n, *shape)
        if self._is_vector:
            return pd.Series(samples[:, 0], name=self._names[0]) if self._names else samples[:, 0]
        return pd.DataFrame(samples, columns=self._names) if self._names else samples

    def _as_rows(self, X: Any) -> np.ndarray:
        return as_matrix(X)

    def _checked(self, rows: np.ndarray) -> np.ndarray:
        if rows.shape[1] != self.n_features_in_:
            raise UserError(f"X has {rows.shape[1]} columns, but the fit has {self.n_features_in_}")
        return rows

    def _view(self, rows: np.ndarray) -> Tensor:
        """The rows as the loss sees them."""
        return torch.from_numpy(rows)

    def _read(self, rows: np.ndarray) -> Family:
        if isinstance(self.model, BlackBox):
            raise UserError("a black box is fitted by MMDEstimator or one of its posteriors")
        return as_family(self.model)

    def _solve(self, coordinates: Coordinates, starts: list[np.ndarray]) -> tuple[Params, Descent, str | None]:
        """The parameters, the way to them, and why it has not converged, if so."""
        return self._minimise(coordinates, starts)

    def _minimise(
        self, coordinates: Coordinates, starts: list[np.ndarray], iterations: int = 500
    ) -> tuple[Params, Descent, str | None]:
        self._objective = self._make_objective(coordinates, self._x, self._seed)
        rough = self._objective
        if len(rough.data.values) > _START_ROWS and len(starts) > 1:
            rough = replace(rough, data=Points.evenly(subsample(self._x, _START_ROWS)))
        if not (descent := newton(self._objective, starts, 0.5)):
            first = best_start(rough, starts)
            descent = descend(self._objective, first.vector, iterations)
            descent.history[:0] = first.history
        params = coordinates.params(torch.from_numpy(descent.vector))
        mass = {MASS: params.pop(MASS)} if MASS in params else {}
        self._vector, hessian = descent.vector, descent.hessian
        if not coordinates.fixed and (canonical := self._family.canonical(params)) is not params:
            params, self._vector, hessian = canonical, coordinates.vector(canonical | mass), None
        self.outlier_share_ = max(0.0, 1 - mass[MASS].item()) if mass else None
        if hessian is None:
            trouble = self._check_convergence()
        else:
            self._hessian, trouble = hessian, None
        if not trouble and mass and mass[MASS] < _LEAST_MASS:
            trouble = f"it accounts for only {mass[MASS]:.0%} of the rows, so the model does not suit them"
        return params, descent, trouble

    def _check_convergence(self) -> str | None:
        self._hessian = self._objective.hessian(self._vector)
        return why_not_converged(self._objective.loss_and_gradient(self._vector)[1], self._hessian)

    def _prepare(self) -> None:
        """Settles what the loss takes from the data."""

    def _sets_outliers_aside(self) -> bool:
        return False

    def _make_objective(self, coordinates: Coordinates, x: Tensor, seed: int) -> Objective:
        raise NotImplementedError

    def _is_simulated(self) -> bool:
        raise NotImplementedError

    @property
    def _columns(self) -> list[str]:
        return [str(name) for name in self._names or range(self.n_features_in_)]

    def _starts(self, rows: np.ndarray, rng: np.random.Generator) -> tuple[Coordinates, list[np.ndarray]]:
        domains = self._family.domains_for(rows.shape[1])
        fixed = checked_fixed(self.fixed, domains)
        if len(rows) < (fewest := max(3, len(domains) - len(fixed) + 1, self._family.components)):
            raise UserError(f"too few rows: this model needs at least {fewest}, and the data have {len(rows)}")
        for name, is_constant in zip(self._columns, (rows == rows[0]).all(0), strict=True):
            if is_constant and (rows.shape[1] == 1 or not isinstance(self._family, Simulator | BlackBox)):
                raise UserError(
                    f"{f'column {name}' if rows.shape[1] > 1 else 'the sample'} is constant: there is no spread to fit"
                )
        some = subsample(self._x, _START_ROWS).numpy()
        guesses = list(self._family.starts(some, {name: value.numpy() for name, value in fixed.items()}, rng))
        if fixed.keys() == domains.keys():
            raise UserError("every parameter is fixed, so there is nothing to fit")
        if self._sets_outliers_aside():
            domains, guesses = {**domains, MASS: positive}, [{**guess, MASS: 1.0} for guess in guesses]
        centre = torch.from_numpy(np.median(some, axis=0))
        centre = centre.minimum(1 - centre) if self._family.support is unit_interval else centre  # from the nearer end
        coordinates = Coordinates(domains, fixed, guesses[0], centre, self._spread)
        if (free := sum(coordinates.sizes)) > self._most_free:
            raise UserError(f"this model has {free:,} free values; the limit is {self._most_free:,}. Use fewer columns")
        if len(rows) <= free:
            raise UserError(f"too few rows: this model has {free} free values, and the data have {len(rows)} rows")
        if isinstance(self._family, Simulator):
            match_quantiles(self._family, coordinates, torch.from_numpy(some), self._spread)
            guesses.append(coordinates.params(torch.zeros(free, dtype=torch.float64)))
        return coordinates, [coordinates.vector(guess) for guess in guesses]

    @cached_property
    def _uncertainty(self) -> Uncertainty:  # type: ignore[override]
        values, covariance = normal_estimates(
            self._objective.coordinates, self._vector, self._covariance, self._columns
        )
        return Wald(
            values, sandwich_method(self._is_dependent), covariance, freedom(self.n_samples_, len(self._vector))
        )

    @cached_property
    def _covariance(self) -> np.ndarray:
        objective, vector, count = (
            self._objective,
            self._objective.coordinates.off_the_fold(self._vector),
            self.n_samples_,
        )
        if self._trouble:
            return np.full_like(self._hessian, np.nan)
        gradients = objective.row_gradients(vector)
        if objective.data.values is not self._x:  # one column, gathered on a grid
            grid, x = objective.data.values[:, 0].numpy(), self._x[:, 0].numpy()
            gradients = np.stack([np.interp(x, grid, column) for column in gradients.T], 1)
        hessian, meat = self._hessian, self._meat(gradients)
        share = expected_share(np.array(len(vector) / count)) if vector is self._vector else 1
        if share and (points := self._expected_rows(vector)):
            expected = replace(objective, data=points)
            gradients = expected.row_gradients(vector) * points.weights.relu().sqrt().numpy()[:, None]
            hessian = hessian + share * (expected.information(vector) - hessian)
            own = gradients.T @ gradients / (count - len(vector))
            meat = meat + share * (own - meat) * (not self._is_dependent)
        if self._is_simulated():
            redrawn = (
                self._make_objective(objective.coordinates, self._x, self._seed + 1 + draw)
                for draw in range(_SIMULATION_DRAWS)
            )
            meat = meat + np.cov([other.loss_and_gradient(vector)[1] for other in redrawn], rowvar=False)
        return sandwich(hessian, meat)

    @property
    def _is_dependent(self) -> bool:
        return self.dependent

    def _meat(self, gradients: np.ndarray) -> np.ndarray:
        """The covariance of their mean."""
        count, width = gradients.shape
        return variance_of_sum(gradients, self._is_dependent) / count / (count - width)

    def _expected_rows(self, vector: np.ndarray) -> Points | None:
        """Data as the fit expects them, where that can be said."""
        return None
