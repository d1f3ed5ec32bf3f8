"""Which family suits a column best."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from imle.errors import UserError
from imle.models.families.family import Counts, Family
from imle.objectives.kernels import median_distance
from imle.stats.inputs import FAMILIES, as_matrix
from imle.stats.mmd import MMDEstimator


def compare_families(
    x: Any, models: Sequence[str | Family] | None = None, bandwidth: float | None = None, **settings: Any
) -> pd.DataFrame:
    """A row for each family, the best first. All are fitted at one bandwidth, so that their distances compare.

    `criterion` is `mmd2`, the squared distance from the data, with what fitting has taken off it added back, as in
    Takeuchi's criterion. `fit` is the estimator, and `settings` are further arguments of `MMDEstimator`.

    Args:
        models: by default all that have most rows in their support, and those of counts only for whole numbers.
        bandwidth: by default the median distance between rows.
    """
    rows, table = as_matrix(x), dict[str, list[Any]]()
    settings = {"free_mass": True, "bandwidth": bandwidth or median_distance(torch.from_numpy(rows))} | settings
    is_whole = np.mean(rows == rows.round()) > 0.5
    for model in models or [name for name, kind in FAMILIES.items() if is_whole or not issubclass(kind, Counts)]:
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # the table says who has not converged
                fit = MMDEstimator(model, **settings).fit(x)
        except UserError:
            if models or model == "gaussian":  # which takes any data that can be fitted
                raise
            continue
        name, distance = model if isinstance(model, str) else type(model).__name__, fit.mmd() ** 2
        row = [distance, distance + fit.optimism(), len(fit.estimates()), fit.outlier_share_, fit.converged_, fit]
        table[name + f" {len(table) + 1}" * (name in table)] = row
    columns = ["mmd2", "criterion", "parameters", "outlier_share", "converged", "fit"]
    return pd.DataFrame.from_dict(table, "index", columns=columns).sort_values("criterion")
