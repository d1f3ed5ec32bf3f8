"""One job for a model of a few parameters: the same fit as in Python, written to a run folder."""

import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL.Image import Image

from imle.cli.family_estimators import build_family_estimator, settle_model
from imle.data.splits import Splits, Table
from imle.errors import UserError
from imle.models.families.family import Fitted, Frozen
from imle.models.families.regression import FittedRegression
from imle.report.page import write_report
from imle.report.plots import as_picture, fit_over_data, samples_over_data
from imle.report.regression import beside_classical
from imle.report.tables import inert
from imle.runs.build import build, call
from imle.runs.fitted import save_fitted
from imle.runs.folder import RunFolder, write_scores
from imle.stats import MMDClassifier, MMDCopula
from imle.stats.coordinates import as_float64
from imle.stats.ranks import normal_scores
from imle.stats.regression import RegressionEstimator
from imle.stats.uncertainty import check_level


class Results(NamedTuple):
    model: Frozen
    columns: list[str] | None  # of its samples
    figures: dict[str, Image]
    tables: dict[str, pd.DataFrame]  # by the names of their files


def run_family_job(config: dict[str, Any], splits: Splits, path: Path, sweep: str | None) -> float:
    if splits.table is None and len(splits.shape) > 1:
        raise UserError(f"model={config['choices']['model']} fits tables, but the data have shape {splits.shape}")
    folder, level, table = RunFolder(path), config["intervals"]["level"], splits.table
    folder.check_unused()
    call(check_level, {"level": level}, "intervals")
    remote = build(config["logger"], "logger") if config["logger"] else None
    settle_model(config, table)
    estimator: Any = build_family_estimator(config, table)
    data, started = _as_frames(table) if table else (splits.train[:].numpy(),), time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the summary says the same
        estimator.fit(*data)
    summary = estimator.summary(level)
    scores = {"seconds": time.perf_counter() - started, "converged": int(estimator.converged_), "loss": estimator.loss_}
    for name, row in estimator.estimates(level).iterrows():
        scores |= {f"{column}/{name}": value for column, value in row.items()}
    if isinstance(estimator, MMDCopula) and not np.ndim(estimator.tau_):
        ends = estimator.tau_interval(level)
        scores |= {"estimate/tau": float(estimator.tau_), "lower/tau": ends[0], "upper/tau": ends[1]}
    if table and isinstance(estimator, RegressionEstimator):
        results = _of_regression(estimator, table, *data)
    else:
        results = _of_family(estimator, np.asarray(data[0]), table.columns if table else None)

    with folder.writing(config):
        save_fitted(folder, results.model, results.columns)
        write_scores(folder.scores_file, scores)
        folder.summary_file.write_text(summary + "\n", encoding="utf-8")
        pd.Series(estimator.loss_curve_, name="train/loss").rename_axis("epoch").to_csv(folder.history_file)
        for name, rows in results.tables.items():
            rows.rename(columns=inert).to_csv(folder.path / name, index=False)
        folder.save_figures(results.figures)
        write_report(folder)
    if remote:
        with remote.run(path, config, sweep) as dashboard:
            remote.log_results(dashboard, scores, results.figures, estimator.n_iter_)
    print(f"{summary}\nPictures: {folder.figures}\nReport:   {folder.report}", flush=True)
    if not estimator.converged_:
        raise UserError("the fit has not converged, so do not rely on these estimates")
    return estimator.loss_


def _as_frames(table: Table) -> tuple[Any, ...]:
    """The arguments of `fit`."""
    values = pd.DataFrame(table.values, columns=table.columns)
    if not table.condition:
        return (values,)
    response = values.iloc[:, 0]
    if table.classes:  # in one letter case, which must not decide whose odds are modelled
        response = response.astype(int).map(dict(enumerate(map(str.casefold, table.classes))))
    return pd.DataFrame(table.conditions, columns=table.condition.value_names), response


def _of_family(estimator: Any, data: np.ndarray, columns: list[str] | None) -> Results:
    model, figures, tables = estimator.model_, {}, {}
    if isinstance(estimator, MMDCopula):
        names = columns and [f"{name}, normal score" for name in columns]
        drawn = torch.special.ndtri(_even_samples(model)[:2000])
        model = estimator.with_margins_
        figures["copula"] = samples_over_data(drawn, normal_scores(data, np.random.default_rng(0)), names)
    else:
        figures["fit"] = fit_over_data(_even_samples(model).numpy(), data, columns)
    if hasattr(estimator, "draws_"):
        figures["posterior"], tables["posterior.csv"] = as_picture(estimator.plot()), estimator.draws_
    return Results(model, columns, figures, tables)


def _of_regression(estimator: Any, table: Table, x: pd.DataFrame, y: pd.Series) -> Results:
    name = table.columns[0]
    if isinstance(estimator, MMDClassifier):  # its samples say whether a row is of the second class
        second = estimator.classes_[1]
        name, y = f"{name}={second if table.classes else format(second, 'g')}", (y == second).astype(float)
    params = {key: as_float64(value) for key, value in estimator.params_.items()}
    model = FittedRegression(estimator.regression_, params, table.condition)
    rows = pd.DataFrame({"row": range(len(y))} | ({} if table.lines is None else {"line": table.lines}))
    fitted = model.regression.mean(as_float64(x.to_numpy()) @ params["coef"] + params["intercept"]).numpy()
    rows = rows.assign(observed=y, fitted=fitted, weight=estimator.weights_, outlier=estimator.outliers_)
    picture = beside_classical(model, x, y.rename(name), estimator.outliers_, estimator.fit_intercept)
    return Results(model, [name], {"regression": picture}, {"rows.csv": rows})


def _even_samples(model: Fitted) -> torch.Tensor:
    """From quasi-random noise, so that their histogram is a smooth curve."""
    levels = torch.quasirandom.SobolEngine(model.latent_dim, scramble=True, seed=0).draw(2**15, dtype=torch.float64)
    return model(torch.special.ndtri(levels.clamp(1e-9, 1 - 1e-9)))
