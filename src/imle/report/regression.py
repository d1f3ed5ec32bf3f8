"""A robust regression beside the classical one, with the outliers marked."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from PIL.Image import Image
from sklearn import linear_model

from imle.models.families.regression import (
    FittedRegression,
    GammaRegression,
    Linear,
    Logistic,
    PoissonRegression,
    Regression,
)
from imle.report.plots import DATA, SAMPLES, as_picture, axis_labels, with_examples

_CLASSICAL = "#1f6f9f"
_MOST_FITTED, _MOST_DRAWN = 100_000, 5000  # rows


def has_classical_fit(model: Regression) -> bool:
    return isinstance(model, Linear | PoissonRegression | GammaRegression | Logistic)


def beside_classical(
    model: FittedRegression, x: pd.DataFrame, y: pd.Series, outliers: np.ndarray, fit_intercept: bool
) -> Image:
    """For one covariate, both curves over the data. For more, the data against each fit's predictions.

    Outliers that lie far out are drawn at the edge, so that they leave the rest their room.
    """
    covariate, response = axis_labels([x.columns[0], str(y.name)], 2)
    rows = np.random.default_rng(0).permutation(len(x))[:_MOST_FITTED]
    values, observed, outliers = x.to_numpy()[rows], y.to_numpy()[rows], outliers[rows]
    name, classical = _classical_fit(model.regression, values, observed, fit_intercept)
    robust = model.params["coef"].numpy(), model.params["intercept"].item()
    values, observed, outliers = values[:_MOST_DRAWN], observed[:_MOST_DRAWN], outliers[:_MOST_DRAWN]
    heights = _drawn_in(observed, outliers)
    is_single = values.shape[1] == 1
    figure = Figure(figsize=(7 if is_single else 10, 4.6), layout="constrained")
    axes = figure.subplots(1, 1 if is_single else 2, sharey=True, squeeze=False)[0]
    for index, (label, colour, (coef, intercept)) in enumerate(
        [("MMD", SAMPLES, robust), (name, _CLASSICAL, classical)]
    ):
        axis, places = axes[index % len(axes)], values[:, 0] if is_single else values @ coef + intercept
        is_beyond, places = (heights != observed) | (places != _drawn_in(places, outliers)), _drawn_in(places, outliers)
        if index < len(axes):
            for kind, is_shown, style in (
                ("data", ~outliers, {"s": 14, "c": DATA, "lw": 0}),
                ("outliers, by MMD", outliers & ~is_beyond, {"s": 36, "c": "black", "marker": "x", "lw": 1.2}),
                ("outliers beyond the axes", is_beyond, {"s": 36, "c": "black", "marker": "d", "lw": 0}),
            ):
                axis.scatter(
                    places[is_shown], heights[is_shown], label=kind * int(is_shown.any() and not index), **style
                )
            axis.set(xlabel=covariate if is_single else f"linear predictor of {label}", ylabel=response * (not index))
            limits = axis.get_ylim()
        grid = np.linspace(places.min(), places.max(), 200)
        eta = torch.from_numpy(grid * coef[0] + intercept if is_single else grid)
        axis.plot(grid, model.regression.mean(eta), color=colour, lw=2, label=label)
        axis.set_ylim(limits)
    figure.legend(loc="outside upper center", ncols=5 - 2 * is_single, frameon=False)
    return with_examples(as_picture(figure))


def _drawn_in(values: np.ndarray, outliers: np.ndarray) -> np.ndarray:
    rest = values if outliers.all() else values[~outliers]
    room = np.ptp(rest) or np.inf
    return values.clip(rest.min() - room, rest.max() + room)


def _classical_fit(model: Regression, x: np.ndarray, y: np.ndarray, fit_intercept: bool) -> tuple[str, Any]:
    """Its name, and its coefficients and intercept."""
    kinds = {
        PoissonRegression: linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky"),
        GammaRegression: linear_model.GammaRegressor(alpha=0, solver="newton-cholesky"),
        Logistic: linear_model.LogisticRegression(alpha=1e-8, solver="newton-cholesky"),
    }
    own = next((fit for kind, fit in kinds.items() if isinstance(model, kind)), None)
    fit = (own or linear_model.LinearRegression()).set_params(fit_intercept=fit_intercept)
    is_admitted, x = model.admits(torch.from_numpy(y)).numpy(), x.clip(-1e100, 1e100)
    centre, spread = x.mean(0) * fit_intercept, np.where(x.std(0) > 0, x.std(0), 1)
    with warnings.catch_warnings(action="ignore"):  # the robust fit has named any trouble with the design
        fit.fit(((x - centre) / spread)[is_admitted], y[is_admitted].clip(-1e100, 1e100))
    coef = fit.coef_.ravel() / spread
    name = "maximum likelihood" if own else "least squares"
    return name, (coef, np.ravel(fit.intercept_)[0] - centre @ coef)
