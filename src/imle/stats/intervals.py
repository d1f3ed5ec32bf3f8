"""Estimates with their uncertainty, which give intervals at any level. They hold no data, so a run can store them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from imle.errors import UserError

_MOST_COVARIED = 1000
RECIPROCAL = 2  # as `is_linked`


@dataclass(frozen=True)
class Uncertainty:
    """Intervals at one level only: `values` has the columns estimate, std_error, lower, upper and level."""

    values: pd.DataFrame
    method: str
    covariance: np.ndarray | None = None
    freedom: float = np.inf  # of Student's t

    def table(self, level: float) -> pd.DataFrame:
        """A row for each free value, with the columns estimate, std_error, lower and upper."""
        check_level(level)
        return self._table(level)[["estimate", "std_error", "lower", "upper"]]

    def reach(self, level: float) -> float:
        """Half the width of an interval, in standard errors."""
        check_level(level)
        return stdtrit(self.freedom, (1 + level) / 2)

    def _table(self, level: float) -> pd.DataFrame:
        if level != (own := self.values["level"].iloc[0]):
            raise UserError(f"this run holds its intervals at level={own} only")
        return self.values


class Wald(Uncertainty):
    """A normal estimate. `values` has its estimate, std_error, the low and high of its range, and is_linked.

    One that is linked is normal on the log or logit scale of its range, or as its reciprocal. Any other is cut off at
    its ends.
    """

    @np.errstate(all="ignore")
    def _table(self, level: float) -> pd.DataFrame:
        estimate, error, low, high, is_linked = self.values.to_numpy().T
        margins, above, width = self.reach(level) * error * [[-1], [1]], estimate - low, high - low
        on_log = low + above * np.exp(margins / above)
        on_logit = low + width * expit(logit(above / width) + margins * width / (above * (high - estimate)))
        is_bounded = (is_linked > 0) & np.isfinite(low)
        ends = np.where(is_bounded, np.where(np.isfinite(high), on_logit, on_log), (estimate + margins).clip(low, high))
        ends = np.where(is_linked == RECIPROCAL, estimate / (1 - margins / estimate).clip(0), ends)
        return self.values.assign(lower=ends[0], upper=ends[1])


class Draws(Uncertainty):
    """Of a posterior or a bootstrap. `values` has a row for each free value: its estimate, and then its draws."""

    @classmethod
    def of(cls, draws: pd.DataFrame, method: str, estimate: pd.Series | None = None) -> Draws:
        first = draws.mean() if estimate is None else estimate[draws.columns]
        return cls(
            pd.DataFrame(np.vstack([first, draws]).T, draws.columns),
            method,
            draws.cov().to_numpy() if draws.shape[1] <= _MOST_COVARIED else None,
        )

    def _table(self, level: float) -> pd.DataFrame:
        estimate, draws = self.values.iloc[:, 0], self.values.iloc[:, 1:].T
        lower, upper = draws.quantile((1 - level) / 2), draws.quantile((1 + level) / 2)
        return pd.DataFrame({"estimate": estimate, "std_error": draws.std(), "lower": lower, "upper": upper})


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise UserError(f"level must lie between 0 and 1, such as 0.95, not {level}")
