"""What the estimators of a family share: the fit, its uncertainty, and sampling from it."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.distributions.constraints import positive

from imle.errors import UserError
from imle.models.family import Family, Fitted, Points
from imle.models.simulator import Simulator
from imle.objectives.kernels import column_spreads, subsample
from imle.stats.coordinates import Coordinates, checked_fixed
from imle.stats.inputs import as_family, as_matrix, column_names
from imle.stats.solver import Problem, why_not_converged
from imle.stats.starts import match_quantiles
from imle.stats.uncertainty import estimates_table, sandwich

MASS = "inlier mass"  # fitted beside the family's own parameters, where outliers are set aside
_START_ROWS = 2000
_MOST_PARAMETERS = 1000
_SIMULATION_DRAWS = 10


class Summary(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


class FamilyEstimator(BaseEstimator):
    """A subclass says what is minimised. After `fit`:

    params_: every parameter, the fixed ones too, as a float or an array.
    std_errors_: a Series with a row for each free value.
    converged_: if False, a ConvergenceWarning has said why.
    """

    model: str | Family
    fixed: Mapping[str, Any] | None
    dependent: bool
    random_state: int | None

    def fit(self, X: Any, y: None = None) -> Self:
        """X is (rows,) or (rows, columns): an array, a list, a Series or a DataFrame. It is never changed."""
        rows, names = as_matrix(X), column_names(X)
        for name in [name for name in vars(self) if name.endswith("_") or name == "_covariance"]:
            delattr(self, name)
        self._family, self._x = as_family(self.model), torch.from_numpy(rows)
        self._names, self._is_vector = names, np.ndim(X) == 1
        self._spread = column_spreads(subsample(self._x, 50 * _START_ROWS))
        rng = np.random.default_rng(self.random_state)
        self._seed = int(rng.integers(2**30))
        coordinates, starts = self._starts(rows, rng)
        self._prepare()

        self._problem = self._make_problem(coordinates, self._x, self._seed)
        rough = self._problem
        if len(rough.data.values) > _START_ROWS:
            rough = replace(rough, data=Points.evenly(subsample(self._x, _START_ROWS)))
        first = rough.best_start(starts)
        descent = self._problem.descend(first.vector)
        params = coordinates.params(torch.from_numpy(descent.vector))
        mass = {MASS: params.pop(MASS)} if MASS in params else {}
        if not coordinates.fixed:
            params = self._family.canonical(params)
        self._vector = coordinates.vector(params | mass) if not coordinates.fixed else descent.vector
        self.outlier_share_ = max(0.0, 1 - mass[MASS].item()) if mass else None
        self._hessian = self._problem.hessian(self._vector)
        trouble = why_not_converged(self._problem.loss_and_gradient(self._vector)[1], self._hessian)

        self.model_ = Fitted(self._family, params, rows.shape[1])
        self.params_ = {name: value.numpy().copy() if value.ndim else value.item() for name, value in params.items()}
        self.n_samples_, self.n_features_in_ = rows.shape
        self.loss_, self.loss_curve_ = descent.loss, first.history + descent.history
        self.n_iter_ = len(self.loss_curve_)
        self.converged_, self._trouble = trouble is None, trouble
        if names and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        if trouble:
            warnings.warn(f"the fit has not converged: {trouble}", ConvergenceWarning, stacklevel=2)
        return self

    @property
    def std_errors_(self) -> pd.Series:
        return self.estimates()["std_error"]

    def estimates(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each free value, with the columns estimate, std_error, lower and upper."""
        check_is_fitted(self)
        table = estimates_table(self._problem.coordinates, self._vector, self._covariance, level, self._columns)
        return table.drop(index=MASS, errors="ignore")

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        return self.estimates(level)[["lower", "upper"]]

    def summary(self, level: float = 0.95) -> Summary:
        table = self.estimates(level)
        table.columns = ["estimate", "std err", f"[{(1 - level) / 2:g}", f"{(1 + level) / 2:g}]"]
        facts = {
            "Model": type(self._family).__name__,
            "Observations": f"{self.n_samples_:,}",
            **self._facts(),
            "Std. errors": "sandwich, " + ("Newey-West for dependent rows" if self.dependent else "independent rows"),
            "Converged": f"NO: {self._trouble}" if self._trouble else "yes",
        }
        if self.fixed:
            facts["Fixed"] = ", ".join(f"{name} = {value}" for name, value in self.fixed.items())
        # Enough digits to show the standard error's first ones, however far the data are from 0.
        digits = np.nan_to_num(np.log10(table["estimate"].abs() / table["std err"] + 1), posinf=0).max()
        body = table.to_string(float_format=f"{{:.{min(15, max(5, 3 + int(digits)))}g}}".format, col_space=10)
        rule = "-" * max(len(line) for line in body.splitlines())
        return Summary(
            "\n".join(
                [type(self).__name__, *(f"{name + ':':14}{fact}" for name, fact in facts.items()), rule, body, rule]
            )
        )

    def sample(self, n: int = 1, random_state: int | np.random.Generator | None = None) -> Any:
        """n draws from the fit, in the form of the data: pandas objects come back with their names."""
        check_is_fitted(self)
        noise = np.random.default_rng(random_state).standard_normal((n, self.model_.latent_dim))
        samples = self.model_(torch.from_numpy(noise)).numpy()
        if self._is_vector:
            return pd.Series(samples[:, 0], name=self._names[0]) if self._names else samples[:, 0]
        return pd.DataFrame(samples, columns=self._names) if self._names else samples

    def score(self, X: Any, y: None = None) -> float:
        """Minus the mean loss on X, so that higher is better. Compare it only under the same loss."""
        check_is_fitted(self)
        if (rows := as_matrix(X)).shape[1] != self.n_features_in_:
            raise UserError(f"X has {rows.shape[1]} columns, but the fit has {self.n_features_in_}")
        return -replace(self._problem, data=Points.evenly(torch.from_numpy(rows))).loss(self._vector)

    def _prepare(self) -> None:
        """Settles what the loss takes from the data."""

    def _sets_outliers_aside(self) -> bool:
        return False

    def _make_problem(self, coordinates: Coordinates, x: Tensor, seed: int) -> Problem:
        raise NotImplementedError

    def _is_simulated(self) -> bool:
        raise NotImplementedError

    def _facts(self) -> dict[str, str]:
        raise NotImplementedError

    @property
    def _columns(self) -> list[str]:
        return [str(name) for name in self._names or range(self._x.shape[1])]

    def _starts(self, rows: np.ndarray, rng: np.random.Generator) -> tuple[Coordinates, list[np.ndarray]]:
        domains = self._family.domains_for(rows.shape[1])
        fixed = checked_fixed(self.fixed, domains)
        if len(rows) < (fewest := max(3, len(domains) - len(fixed) + 1, self._family.components)):
            raise UserError(f"too few rows: this model needs at least {fewest}, and the data have {len(rows)}")
        for name, is_constant in zip(self._columns, (rows == rows[0]).all(0), strict=True):
            if is_constant:
                raise UserError(
                    f"{f'column {name}' if rows.shape[1] > 1 else 'the sample'} is constant: there is no spread to fit"
                )
        some = subsample(self._x, _START_ROWS).numpy()
        guesses = list(self._family.starts(some, {name: value.numpy() for name, value in fixed.items()}, rng))
        if fixed.keys() == domains.keys():
            raise UserError("every parameter is fixed, so there is nothing to fit")
        if self._sets_outliers_aside():
            domains, guesses = {**domains, MASS: positive}, [{**guess, MASS: 1.0} for guess in guesses]
        coordinates = Coordinates(domains, fixed, guesses[0], torch.from_numpy(np.median(some, axis=0)), self._spread)
        if (free := sum(coordinates.sizes)) > _MOST_PARAMETERS:
            raise UserError(
                f"this model has {free:,} free values; the limit is {_MOST_PARAMETERS:,}. Use fewer columns"
            )
        if len(rows) <= free:
            raise UserError(f"too few rows: this model has {free} free values, and the data have {len(rows)} rows")
        if isinstance(self._family, Simulator):
            match_quantiles(self._family, coordinates, torch.from_numpy(some), self._spread)
            guesses.append(coordinates.params(torch.zeros(free, dtype=torch.float64)))
        return coordinates, [coordinates.vector(guess) for guess in guesses]

    @cached_property
    def _covariance(self) -> np.ndarray:
        problem, vector = self._problem, self._vector
        if not self.converged_:
            return np.full_like(self._hessian, np.nan)
        gradients = problem.slopes(problem.rows, vector, 1e-5)
        if problem.data.values is not self._x:  # one column, gathered on a grid
            grid, x = problem.data.values[:, 0].numpy(), self._x[:, 0].numpy()
            gradients = np.stack([np.interp(x, grid, column) for column in gradients.T], 1)
        simulated = None
        if self._is_simulated():
            redrawn = (
                self._make_problem(problem.coordinates, self._x, self._seed + 1 + draw)
                for draw in range(_SIMULATION_DRAWS)
            )
            simulated = np.array([other.loss_and_gradient(vector)[1] for other in redrawn])
        return sandwich(self._hessian, gradients, self.dependent, simulated)
