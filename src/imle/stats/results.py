"""What every estimator reports, and how."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from imle.errors import UserError
from imle.models.families.family import Params
from imle.stats.intervals import Draws, Uncertainty, Wald
from imle.stats.minimisers import Descent

_STORED = (
    *("n_samples_", "n_features_in_", "feature_names_in_", "loss_", "converged_", "bandwidth_", "outlier_share_"),
    *("coef_", "intercept_", "classes_", "tau_"),
)
_ON_DEMAND = ("_covariance", "_draws", "_uncertainty", "_heading")


class Summary(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


class StatisticalEstimator(BaseEstimator):
    """After `fit`:

    params_: every parameter, the fixed ones too, as a float or an array.
    std_errors_, covariance_: a Series and a DataFrame, with a row for each free value.
    converged_: if False, a ConvergenceWarning has said why.
    """

    fixed: Mapping[str, Any] | None = None
    dependent = False
    n_samples_: int
    _family: Any
    _uncertainty: Uncertainty  # worked out when it is first asked for

    def estimates(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each free value, with the columns estimate, std_error, lower and upper."""
        check_is_fitted(self)
        return self._uncertainty.table(level)

    @property
    def std_errors_(self) -> pd.Series:
        return self.estimates()["std_error"]

    @property
    def covariance_(self) -> pd.DataFrame:
        names, matrix = self.estimates().index, self._uncertainty.covariance
        if matrix is None:
            raise UserError("this fit holds no covariance matrix")
        return pd.DataFrame(matrix, names, names)

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        return self.estimates(level)[["lower", "upper"]]

    def summary(self, level: float = 0.95) -> Summary:
        table = self.estimates(level)
        table.columns = ["estimate", "std err", f"[{(1 - level) / 2:g}", f"{(1 + level) / 2:g}]"]
        table = table.assign(**self._further_columns())
        lines = [f"{name + ':':14}{fact}" for name, fact in self._heading]
        # Enough digits to show the standard error's first ones, however far the data are from 0.
        digits = np.nan_to_num(np.log10(table["estimate"].abs() / table["std err"] + 1), posinf=0).max()
        body = table.to_string(float_format=f"{{:.{min(15, max(5, 3 + int(digits)))}g}}".format, col_space=10)
        rule = "-" * max(len(line) for line in body.splitlines())
        return Summary("\n".join([type(self).__name__, *lines, rule, body, rule]))

    def results(self) -> dict[str, Any]:
        """What `restore` needs, as plain values. It holds no row of the data."""
        kept = {name: np.asarray(getattr(self, name)).tolist() for name in _STORED if hasattr(self, name)}
        kind, values = type(self._uncertainty).__name__, self._uncertainty.values
        return kept | {
            "heading": self._heading,
            "uncertainty": [kind, self._uncertainty.method, values.to_dict("split")],
            "covariance": None if (matrix := self._uncertainty.covariance) is None else torch.tensor(matrix),
            "freedom": float(self._uncertainty.freedom),
        }

    def restore(self, family: Any, params: Params, results: Mapping[str, Any]) -> Self:
        """A fit that gives its estimates, summary, samples and predictions, but nothing that needs the rows."""
        for name in results.keys() & set(_STORED):
            value = results[name]
            setattr(
                self, name, np.array(value, object if "names" in name else None) if isinstance(value, list) else value
            )
        kind, method, values = results["uncertainty"]
        covariance = None if results.get("covariance") is None else results["covariance"].numpy()
        uncertainty = {"Wald": Wald, "Draws": Draws}.get(kind, Uncertainty)(
            pd.DataFrame(**values), method, covariance, results.get("freedom", np.inf)
        )
        self._family, self._heading, self._uncertainty = family, results["heading"], uncertainty
        self.params_ = _as_numbers(params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "params_")

    def _further_columns(self) -> dict[str, Any]:
        return {}

    def _facts(self) -> dict[str, str]:
        return {}

    @cached_property
    def _heading(self) -> list[tuple[str, str]]:
        facts = {
            "Model": type(self._family).__name__,
            "Observations": f"{self.n_samples_:,}",
            **self._facts(),
            "Std. errors": self._uncertainty.method,
            "Converged": f"NO: {self._trouble}" if self._trouble else "yes",
        }
        if self.fixed:
            facts["Fixed"] = ", ".join(f"{name} = {value}" for name, value in self.fixed.items())
        return [*facts.items(), *(("Note", note) for note in self.notes_)]

    def _forget(self) -> None:
        """Drops an earlier fit, with all that was worked out from it on demand."""
        for name in [name for name in vars(self) if name.endswith("_") or name in _ON_DEMAND]:
            delattr(self, name)
        self.notes_: list[str] = []

    def _note(self, note: str) -> None:
        """Something about the data that the user must know: a warning now, and a line of the summary."""
        self.notes_.append(note)
        warnings.warn(note, UserWarning, stacklevel=4)

    def _record(self, params: Params, descent: Descent, trouble: str | None) -> None:
        self.params_ = _as_numbers(params)
        self.loss_, self.loss_curve_, self.n_iter_ = descent.loss, descent.history, len(descent.history)
        self.converged_, self._trouble = trouble is None, trouble
        if trouble:
            warnings.warn(f"the fit has not converged: {trouble}", ConvergenceWarning, stacklevel=3)


def _as_numbers(params: Params) -> dict[str, Any]:
    return {name: value.numpy().copy() if value.ndim else value.item() for name, value in params.items()}


def kernel_fact(name: str, bandwidths: Any) -> str:
    return f"{name}, bandwidth {', '.join(f'{gamma:.5g}' for gamma in np.ravel(bandwidths))}"
