"""Which family suits a column best."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from imle.errors import UserError
from imle.models.families.family import Counts, Family
from imle.stats.inputs import FAMILIES, as_family, as_matrix
from imle.stats.mmd import MMDEstimator


def compare_families(
    x: Any, models: Sequence[str | Family] | None = None, bandwidth: float | None = None, **settings: Any
) -> pd.DataFrame:
    """A row for each family, the best first. All are fitted at one bandwidth, so that their distances compare.

    `criterion` is `mmd2`, the squared distance from the data, with what fitting has taken off it added back, as in
    Takeuchi's criterion. `fit` is the estimator, and `settings` are further arguments of `MMDEstimator`.

    Args:
        models: by default all that have most rows in their support, and those of counts only for whole numbers.
        bandwidth: by default the widest that any of them takes by itself.
    """
    rows, fits = as_matrix(x), {}
    if rows.shape[1] > 1 and bandwidth is None:
        raise UserError("to compare models of several columns, give a bandwidth")
    is_whole = np.mean(rows == rows.round()) > 0.5
    candidates = models or [name for name, kind in FAMILIES.items() if is_whole or not issubclass(kind, Counts)]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the table says who has not converged
        for model in candidates:
            name = model if isinstance(model, str) else type(model).__name__
            name += f" {len(fits) + 1}" * (name in fits)
            try:
                fits[name] = MMDEstimator(as_family(model), bandwidth=bandwidth, **{"free_mass": True} | settings).fit(
                    x
                )
            except UserError:
                if models:
                    raise
        common = bandwidth or max((f.bandwidth_ for f in fits.values() if f.converged_), default=None)
        for fit in (fit for fit in fits.values() if common and fit.bandwidth_ != common):
            fit.set_params(bandwidth=common).fit(x)
    if not fits:
        MMDEstimator(**settings).fit(x)  # to say why
    table = {
        name: [
            fit.mmd() ** 2,
            fit.mmd() ** 2 + fit.optimism(),
            len(fit.estimates()),
            fit.outlier_share_,
            fit.converged_,
            fit,
        ]
        for name, fit in fits.items()
    }
    columns = ["mmd2", "criterion", "parameters", "outlier_share", "converged", "fit"]
    return pd.DataFrame.from_dict(table, "index", columns=columns).sort_values("criterion")
