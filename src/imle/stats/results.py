"""What every estimator reports, and how."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from imle.models.families.family import Params
from imle.stats.solver import Descent


class Summary(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


class StatisticalEstimator(BaseEstimator):
    """After `fit`:

    params_: every parameter, the fixed ones too, as a float or an array.
    std_errors_: a Series with a row for each free value.
    converged_: if False, a ConvergenceWarning has said why.
    """

    fixed: Mapping[str, Any] | None = None
    dependent = False
    n_samples_: int
    _family: Any

    def estimates(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each free value, with the columns estimate, std_error, lower and upper."""
        raise NotImplementedError

    @property
    def std_errors_(self) -> pd.Series:
        return self.estimates()["std_error"]

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        return self.estimates(level)[["lower", "upper"]]

    def summary(self, level: float = 0.95) -> Summary:
        table = self.estimates(level)
        table.columns = ["estimate", "std err", f"[{(1 - level) / 2:g}", f"{(1 + level) / 2:g}]"]
        facts = {
            "Model": type(self._family).__name__,
            "Observations": f"{self.n_samples_:,}",
            **self._facts(),
            "Std. errors": self._uncertainty(),
            "Converged": f"NO: {self._trouble}" if self._trouble else "yes",
        }
        if self.fixed:
            facts["Fixed"] = ", ".join(f"{name} = {value}" for name, value in self.fixed.items())
        lines = [f"{name + ':':14}{fact}" for name, fact in [*facts.items(), *(("Note", n) for n in self.notes_)]]
        # Enough digits to show the standard error's first ones, however far the data are from 0.
        digits = np.nan_to_num(np.log10(table["estimate"].abs() / table["std err"] + 1), posinf=0).max()
        body = table.to_string(float_format=f"{{:.{min(15, max(5, 3 + int(digits)))}g}}".format, col_space=10)
        rule = "-" * max(len(line) for line in body.splitlines())
        return Summary("\n".join([type(self).__name__, *lines, rule, body, rule]))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "params_")

    def _facts(self) -> dict[str, str]:
        return {}

    def _uncertainty(self) -> str:
        return "sandwich, " + ("Newey-West for dependent rows" if self.dependent else "independent rows")

    def _forget(self) -> None:
        """Drops an earlier fit, with all that was worked out from it on demand."""
        for name in [name for name in vars(self) if name.endswith("_") or name in ("_covariance", "_draws")]:
            delattr(self, name)
        self.notes_: list[str] = []

    def _note(self, note: str) -> None:
        """Something about the data that the user must know: a warning now, and a line of the summary."""
        self.notes_.append(note)
        warnings.warn(note, UserWarning, stacklevel=4)

    def _record(self, params: Params, descent: Descent, trouble: str | None) -> None:
        self.params_ = {name: value.numpy().copy() if value.ndim else value.item() for name, value in params.items()}
        self.loss_, self.loss_curve_, self.n_iter_ = descent.loss, descent.history, len(descent.history)
        self.converged_, self._trouble = trouble is None, trouble
        if trouble:
            warnings.warn(f"the fit has not converged: {trouble}", ConvergenceWarning, stacklevel=3)


def kernel_fact(name: str, bandwidths: Any) -> str:
    return f"{name}, bandwidth {', '.join(f'{gamma:.5g}' for gamma in np.ravel(bandwidths))}"
