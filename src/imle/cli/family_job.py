"""One job for a family of a few parameters: the same fit as in Python, written to a run folder."""

import time
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.exceptions import ConvergenceWarning

from imle.data.splits import Splits
from imle.errors import UserError, unknown_setting
from imle.models.family import Family, Fitted
from imle.report.page import write_report
from imle.report.plots import fit_over_data
from imle.runs.build import build, call
from imle.runs.fitted import save_fitted
from imle.runs.folder import RunFolder, write_scores
from imle.stats import IMLEEstimator, MMDEstimator
from imle.stats.base import FamilyEstimator


def run_family_job(config: dict[str, Any], splits: Splits, path: Path, sweep: str | None) -> float:
    if splits.table is None and len(splits.shape) > 1:
        raise UserError(f"model={config['choices']['model']} fits tables, but the data have shape {splits.shape}")
    remote = build(config["logger"], "logger") if config["logger"] else None
    estimator, started = _build_estimator(config), time.perf_counter()
    data = pd.DataFrame(splits.table.values, columns=splits.table.columns) if splits.table else splits.train[:].numpy()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the summary says it
        estimator.fit(data)
    summary = call(estimator.summary, {"level": config["intervals"]["level"]}, "intervals")
    scores = {"seconds": time.perf_counter() - started, "converged": int(estimator.converged_), "loss": estimator.loss_}
    for name, row in estimator.estimates(config["intervals"]["level"]).iterrows():
        scores |= {f"{column}/{name}": value for column, value in row.items()}

    folder, columns = RunFolder(path), splits.table.columns if splits.table else None
    with folder.writing(config):
        pass
    save_fitted(folder, estimator.model_, columns)
    write_scores(folder.scores_file, scores)
    folder.summary_file.write_text(summary + "\n", encoding="utf-8")
    pd.Series(estimator.loss_curve_, name="train/loss").rename_axis("epoch").to_csv(folder.history_file)
    figures = {"fit": fit_over_data(_plotted_samples(estimator.model_), pd.DataFrame(data).to_numpy(), columns)}
    folder.save_figures(figures)
    write_report(folder)
    with remote.run(path, config, sweep) if remote else nullcontext() as dashboard:
        if remote:
            remote.log_results(dashboard, scores, figures, estimator.n_iter_)
    print(f"{summary}\nPictures: {folder.figures}\nReport:   {folder.report}", flush=True)
    if not estimator.converged_:
        raise UserError("the fit has not converged, so do not rely on these estimates")
    return estimator.loss_


def _plotted_samples(model: Fitted) -> np.ndarray:
    """From quasi-random noise, so that their histogram is a smooth curve."""
    levels = torch.quasirandom.SobolEngine(model.latent_dim, scramble=True, seed=0).draw(2**15, dtype=torch.float64)
    return model(torch.special.ndtri(levels.clamp(1e-9, 1 - 1e-9))).numpy()


def _build_estimator(config: dict[str, Any]) -> FamilyEstimator:
    model, chosen = dict(config["model"]), config["estimator"]
    shared = {"fixed": model.pop("fixed", None), "dependent": config["intervals"]["dependent"]}
    family: Family = build(model, "model")
    # The presets' pools are for networks, so a family takes only one that was typed.
    is_typed = any(override.startswith("estimator.pool_size=") for override in config["overrides"])
    kinds = {
        "imle.MMD": (MMDEstimator, ["kernel", "bandwidth", "free_mass"]),
        "imle.IMLE": (IMLEEstimator, ["pool_size"] * is_typed),
    }
    if chosen["_target_"] not in kinds:
        raise UserError("a family is fitted by estimator=mmd or estimator=imle")
    kind, names = kinds[chosen["_target_"]]
    for override in config["overrides"]:
        if override.startswith("+estimator."):
            raise UserError(unknown_setting(override[1:].partition("=")[0], names))
    return call(kind, {name: chosen[name] for name in names} | shared, "estimator", family, random_state=config["seed"])
