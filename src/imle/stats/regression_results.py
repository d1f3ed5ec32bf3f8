"""What a fitted regression tells: predictions with their intervals, and tests of its coefficients."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import fdtrc, stdtr
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from imle.errors import UserError
from imle.models.families.family import Params
from imle.models.families.regression import Regression, linear_predictor, with_trials
from imle.stats.coordinates import as_float64
from imle.stats.covariates import for_each_row, with_indicators
from imle.stats.inputs import as_matrix, check_numeric
from imle.stats.results import StatisticalEstimator

if TYPE_CHECKING:
    from imle.data.formulas import Formula


class JointTest(NamedTuple):
    statistic: float  # Wald's F
    df: int  # the coefficients tested
    pvalue: float


class RegressionResults(StatisticalEstimator):
    """After `fit`, besides a `StatisticalEstimator`'s results:

    coef_, intercept_: a column that was left out has the coefficient 0.
    pvalues_: for each coefficient, of its being 0.

    Methods that take X also take the new rows' `offset`, 0 by default, and `trials`, 1 by default. With a formula, both
    come from X.
    """

    fit_intercept: bool
    formula_: "Formula | None" = None
    _states: dict[str, Any]  # the levels of a DataFrame's categories
    _terms: dict[str, list[str]]  # the coefficients of each

    @property
    def regression_(self) -> Regression:
        check_is_fitted(self)
        return self._family

    @property
    def pvalues_(self) -> pd.Series:
        table = self.estimates().iloc[: self._coefficients]
        return (2 * stdtr(self._uncertainty.freedom, -(table["estimate"] / table["std_error"]).abs())).rename("pvalue")

    def joint_test(self, *names: str) -> JointTest:
        """That all of these are 0: coefficients, or whole terms such as a category, "dose:site" or "poly(age, 2)"."""
        table, chosen = self.estimates().iloc[: self._coefficients], list[str]()
        for name in names or [""]:
            if name not in self._terms and name not in table.index:
                raise UserError(f"there is no term {name!r}: choose from {', '.join(self._terms)}")
            chosen += self._terms.get(name, [name])
        chosen = [*table["std_error"][[*dict.fromkeys(chosen)]].dropna().index]
        if not chosen:
            return JointTest(np.nan, 0, np.nan)
        estimates, errors = table.loc[chosen, ["estimate", "std_error"]].to_numpy().T
        with np.errstate(all="ignore"):
            scores, related = estimates / errors, self.covariance_.loc[chosen, chosen] / np.outer(errors, errors)
            statistic = float(scores @ np.linalg.solve(related, scores)) / len(chosen)
        return JointTest(statistic, len(chosen), float(fdtrc(len(chosen), self._uncertainty.freedom, statistic)))

    def predict_interval(self, X: Any, level: float = 0.95, mean: bool = False, **roles: Any) -> pd.DataFrame:
        """The columns lower and upper, for a new response that is no outlier or, with `mean`, for its mean."""
        model, x, eta = self._new_rows(X, roles)
        reach, width = self._uncertainty.reach(level), self._coefficients
        covariance, x = self.covariance_.to_numpy()[:width, :width], np.c_[np.ones(len(x)), x][:, -width:]
        errors = torch.from_numpy(
            (x @ (np.nan_to_num(covariance) if self.converged_ else covariance) * x).sum(1)
        ).sqrt()
        if mean or self.fits == "classifier":
            ends = [model.mean(eta + side * errors) for side in (-reach, reach)]
        else:
            # On the stabilised scale both are nearly normal, so each takes its part of the reach.
            low, high = (model.stabilise(model.draw(eta, self._params, as_float64(side))) for side in (-1, 1))
            of_fit, of_noise = errors * model.centre(eta)[1], ((high - low) / 2).clamp_min(model.least_spread or 1e-300)
            angles = of_fit.atan2(of_noise)
            ends = [
                model.draw(eta + side * angles.sin() * errors, self._params, side * angles.cos())
                for side in (-reach, reach)
            ]
        return pd.DataFrame(
            {"lower": ends[0].numpy(), "upper": ends[1].numpy()}, X.index if isinstance(X, pd.DataFrame) else None
        )

    def sample(self, X: Any, random_state: int | np.random.Generator | None = None, **roles: Any) -> np.ndarray:
        """A response drawn from the fit for each row of X."""
        model, _, eta = self._new_rows(X, roles)
        noise = torch.from_numpy(np.random.default_rng(random_state).standard_normal(len(eta)))
        return model.draw(eta, self._params, noise).numpy()

    def results(self) -> dict[str, Any]:
        from dataclasses import asdict

        stored = {"terms": self._terms, "has_intercept": self.fit_intercept}
        return super().results() | stored | {"formula": self.formula_ and asdict(self.formula_)}

    def restore(self, family: Any, params: Params, results: Any) -> Any:
        self._states, self._terms = {}, results.get("terms", {})
        self.fit_intercept = results.get("has_intercept", self.fit_intercept)
        if results.get("formula"):
            from imle.data.formulas import Formula

            self.formula_ = Formula(**results["formula"])
        return super().restore(family, params, results)

    @property
    def _params(self) -> Params:
        return {name: as_float64(value) for name, value in self.params_.items()}

    @property
    def _coefficients(self) -> int:
        return len(self.params_["coef"]) + bool(self.fit_intercept)

    def _new_rows(self, X: Any, roles: dict[str, Any]) -> tuple[Regression, np.ndarray, Tensor]:
        """Their model, their covariates and their η."""
        check_is_fitted(self)
        for name in roles.keys() - {"offset", *["trials"] * self._family.varies_by_row}:
            raise UserError(f"this model takes no {name}")
        if self.formula_:
            X, _, own = self.formula_.covariates(X)
            roles = own | roles
        check_numeric(X := with_indicators(X, dict(self._states)))
        x = as_matrix(validate_data(self, X, reset=False, ensure_all_finite=False))
        roles = {name: for_each_row(values, len(x), name) for name, values in roles.items()}
        eta = torch.from_numpy(linear_predictor(self.params_, x) + roles.get("offset", 0))
        return with_trials(self._family, roles.get("trials")), x, eta

    def _further_columns(self) -> dict[str, Any]:
        if self._uncertainty.covariance is None:  # as in a run of format 1
            return {}
        return {"P>|t|": self.pvalues_.map("{:.3f}".format).reindex(self.estimates().index, fill_value="")}

    def _facts(self) -> dict[str, str]:
        tests = {name: self.joint_test(name) for name, columns in self._terms.items() if len(columns) > 1}
        lines = [f"{name}: F = {f:.3g} on {df}, p = {p:.3f}" for name, (f, df, p) in tests.items() if df]
        return {"Joint tests": "; ".join(lines)} if lines else {}
