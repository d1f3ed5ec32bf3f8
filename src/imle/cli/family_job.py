"""One job for a model of a few parameters: the same fit as in Python, written to a run folder."""

import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL.Image import Image

from imle.cli.family_estimators import build_family_estimator
from imle.cli.job import Job
from imle.data.columns import name_key
from imle.data.schema import Column, Schema
from imle.data.splits import Splits, Table
from imle.errors import UserError
from imle.models.condition import Condition
from imle.models.families.black_box import BlackBox
from imle.models.families.family import Fitted, Frozen
from imle.models.families.regression import FittedRegression
from imle.report.csv_text import csv_text
from imle.report.page import write_report
from imle.report.plots import as_picture, fit_over_data, samples_over_data, shows_examples, with_examples
from imle.report.regression import beside_classical, has_classical_fit
from imle.runs.build import call
from imle.runs.fitted import save_fitted, with_categories
from imle.runs.folder import RunFolder, write_scores
from imle.stats import MMDClassifier, MMDCopula
from imle.stats.coordinates import as_float64
from imle.stats.intervals import check_level
from imle.stats.ranks import normal_scores
from imle.stats.regression import RegressionEstimator


class Results(NamedTuple):
    model: Frozen
    schema: Schema
    figures: dict[str, Image]
    tables: dict[Path, pd.DataFrame]


def run_family_job(job: Job, splits: Splits) -> float:
    config, folder, level, table = job.config, job.folder, job.config.get("intervals", {}).get("level"), splits.table
    if len(splits.shape) > 1 or level is None:
        raise UserError(f"model={config['choices']['model']} fits tables, but the data have shape {splits.shape}")
    if not job.is_resuming:
        folder.check_unused()
    call(check_level, {"level": level}, "intervals")
    remote, schema = job.dashboard(splits), splits.schema.as_written()
    estimator: Any = build_family_estimator(config, schema)
    formula = config["data"].get("formula")
    data = _as_frames(table, schema, formula) if table else (splits.schema.decode(splits.train[:]).numpy(),)
    started = time.perf_counter()
    is_stored = isinstance(estimator.model, BlackBox)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore", category=UserWarning))  # the summary says the same
        if is_stored:
            stack.enter_context(_simulating(job))
            estimator.store = folder.simulations
        (estimator.fit_formula if formula else estimator.fit)(*data)
    summary = estimator.summary(level)
    scores = {"seconds": time.perf_counter() - started, "converged": int(estimator.converged_), "loss": estimator.loss_}
    for name, row in estimator.estimates(level).iterrows():
        scores |= {f"{column}/{name}": value for column, value in row.items()}
    if isinstance(estimator, MMDCopula) and not np.ndim(estimator.tau_):
        ends = estimator.tau_interval(level)
        scores |= {"estimate/tau": float(estimator.tau_), "lower/tau": ends[0], "upper/tau": ends[1]}
    if table and isinstance(estimator, RegressionEstimator):
        results = _of_regression(estimator, table, schema, folder, *data)
    else:
        results = _of_family(estimator, np.asarray(data[0]), schema, folder)

    with folder.writing(config, is_new=not (job.is_resuming or is_stored)):
        save_fitted(folder, results.model, results.schema, estimator, job.fingerprint)
        write_scores(folder.scores_file, scores)
        folder.summary_file.write_text(summary + "\n", encoding="utf-8")
        pd.Series(estimator.loss_curve_, name="train/loss").rename_axis("epoch").to_csv(folder.history_file)
        for path, rows in results.tables.items():
            path.write_bytes(csv_text(rows, with_header=True))
        folder.save_figures(results.figures)
        write_report(folder, [name for name, picture in results.figures.items() if shows_examples(picture)])
    with remote as dashboard:
        if dashboard:
            dashboard.log_results(scores, results.figures, estimator.n_iter_)
    print(f"{summary}\nPictures: {folder.figures}\nReport:   {folder.report}", flush=True)
    if not estimator.converged_:
        raise UserError("the fit has not converged, so do not rely on these estimates")
    return estimator.loss_


@contextmanager
def _simulating(job: Job) -> Iterator[None]:
    """The folder is written first, so that a killed fit can go on. One that is refused at once leaves nothing."""
    folder = job.folder
    with folder.writing(job.config, is_new=not job.is_resuming):
        try:
            yield
        except UserError:
            if not job.is_resuming and not (folder.simulations.exists() and folder.simulations.stat().st_size):
                folder.config_file.unlink()
                folder.simulations.unlink(missing_ok=True)
                with suppress(OSError):
                    folder.simulations.parent.rmdir()
            raise


def _as_frames(table: Table, schema: Schema, formula: str | None) -> tuple[Any, ...]:
    """The arguments of `fit`, or of `fit_formula`."""
    if formula:
        whole = Schema.of_columns(schema.all_columns)
        return formula, with_categories(whole, whole.values(table.frame))
    if not schema.given:
        return (pd.DataFrame(schema.values(table.frame), columns=schema.value_names, copy=False),)
    response = table.frame[schema.columns[0].name]
    response = response.cat.as_ordered() if schema.columns[0].levels else response.astype(float)
    return pd.DataFrame(schema.given.values(table.frame), columns=schema.given.value_names, copy=False), response


def _of_family(estimator: Any, data: np.ndarray, schema: Schema, folder: RunFolder) -> Results:
    model, columns, figures, tables = estimator.model_, schema.value_names if schema.columns else None, {}, {}
    if isinstance(estimator, MMDCopula):
        names = columns and [f"{name}, normal score" for name in columns]
        drawn = torch.special.ndtri(_even_samples(model)[:2000])
        model = estimator.with_margins_
        figures["copula"] = samples_over_data(drawn, normal_scores(data, np.random.default_rng(0)), names)
    elif getattr(estimator, "lags", 0) or isinstance(estimator.model, BlackBox):
        figures["simulations"] = with_examples(as_picture(estimator.plot_simulations()))
    else:
        figures["fit"] = fit_over_data(_even_samples(model).numpy(), data, columns)
    if hasattr(estimator, "draws_"):
        figures["posterior"], tables[folder.posterior_file] = as_picture(estimator.plot()), estimator.draws_
    return Results(model, schema, figures, tables)


def _of_regression(estimator: Any, table: Table, schema: Schema, folder: RunFolder, x: Any, y: Any) -> Results:
    assert schema.given is not None
    given, roles, target = schema.given, {}, schema.columns[0]
    if formula := estimator.formula_:
        (x, _, roles), y = formula.covariates(y, to_fit=True), formula.responses(y)
        needed = {*map(name_key, formula.columns(to_fit=False))}
        given = Schema.of_columns([column for column in given.columns if name_key(column.name) in needed])
        target = target if name_key(target.name) == name_key(y.name) else Column(y.name)
    if isinstance(estimator, MMDClassifier):  # its samples say whether a row is of the second class
        second = estimator.classes_[1]
        target = Column(f"{target.name}={second if isinstance(second, str) else format(second, 'g')}", "integer")
        y = (y == second).astype(float)
    params = {key: as_float64(value) for key, value in estimator.params_.items()}
    model = FittedRegression(estimator.regression_, params, Condition(given.shape))
    rows = pd.DataFrame({"row": range(len(y))} | ({} if table.lines is None else {"line": table.lines}))
    rows = rows.assign(
        observed=y, fitted=y - estimator.residuals_, weight=estimator.weights_, outlier=estimator.outliers_
    )
    rows = rows.assign(quantile_residual=estimator.quantile_residuals_, leverage=estimator.leverages_)
    figures = {"residuals": with_examples(as_picture(estimator.plot()))}
    if has_classical_fit(model.regression) and not roles:
        figures["regression"] = beside_classical(
            model, x, y.rename(target.name), estimator.outliers_, estimator.fit_intercept
        )
    return Results(
        model, replace(schema, shape=(1,), columns=(target,), given=given), figures, {folder.rows_file: rows}
    )


def _even_samples(model: Fitted) -> torch.Tensor:
    """From quasi-random noise, so that their histogram is a smooth curve."""
    levels = torch.quasirandom.SobolEngine(model.latent_dim, scramble=True, seed=0).draw(2**15, dtype=torch.float64)
    return model(torch.special.ndtri(levels.clamp(1e-9, 1 - 1e-9)))
