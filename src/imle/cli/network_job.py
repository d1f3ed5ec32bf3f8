"""One job for a network: build everything, so that mistakes show first; then train, score and report."""

import logging
import time
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException

from imle.data.splits import Splits
from imle.errors import UserError
from imle.metrics.evaluation import Evaluation
from imle.models.generator import Generator, is_image
from imle.pairwise import nearest
from imle.report.figures import run_figures
from imle.report.page import write_report
from imle.report.plots import curves
from imle.report.tables import as_text, score_rows
from imle.runs.build import bind, build, call
from imle.runs.folder import RunFolder, write_scores
from imle.training.checkpoints import Checkpoints, ValidationSchedule
from imle.training.datamodule import DataModule
from imle.training.estimator import Diverged, Estimator
from imle.training.loggers import csv_logger
from imle.training.progress import Forecast, ProgressBar
from imle.training.snapshots import Snapshots
from imle.training.trainer import make_trainer


def run_network_job(config: dict[str, Any], splits: Splits, path: Path, sweep: str | None) -> float:
    _quieten_libraries()
    folder, snapshots = RunFolder(path), Snapshots()
    remote = build(config["logger"], "logger") if config["logger"] else None
    lightning.seed_everything(config["seed"], verbose=False)
    estimator = _build_estimator(config, splits)
    callbacks = [
        Forecast(),
        ValidationSchedule(config["validations"]),
        Checkpoints(folder),
        snapshots,
        ProgressBar(),
    ]
    trainer = make_trainer(config["trainer"], is_image(splits.shape), callbacks)
    if not estimator.automatic_optimization and (trainer.accumulate_grad_batches > 1 or trainer.gradient_clip_val):
        raise UserError("the GAN baseline has no gradient accumulation or clipping")
    device = trainer.strategy.root_device
    if config["estimator"].get("matcher") == "keops":  # it finds out what it lacks only when it compiles
        probe = splits.train[:2].to(device)
        nearest(probe, probe, backend="keops")
    evaluation = call(Evaluation, config["evaluation"], "evaluation", splits)

    folder.create(config)
    with remote.run(path, config, sweep) if remote else nullcontext() as dashboard:
        trainer.loggers = [csv_logger(path), *([dashboard] if dashboard else [])]
        progress = _fit(trainer, estimator, splits, folder)
        print("Scoring…", flush=True)
        estimator.to(device)
        samples = evaluation.draw(estimator.sampler)
        scores = progress | evaluation(samples.to(device))
        write_scores(folder.scores_file, scores)
        figures = run_figures(estimator.sampler, samples, splits.train, snapshots.by_epoch)
        figures["curves"] = curves(folder.read_history())
        folder.save_figures(figures)
        if remote:
            remote.log_results(dashboard, scores, figures, trainer.current_epoch - 1)
    write_report(folder)
    print(f"\n{as_text(score_rows(scores))}\n\nOf {scores['samples']:,} samples.")
    print(f"Pictures: {folder.figures}\nReport:   {folder.report}", flush=True)
    return scores["val/match_distance"]


def _build_estimator(config: dict[str, Any], splits: Splits) -> Estimator:
    model = build(config["model"], "model", shape=splits.shape)
    if isinstance(model, Generator):
        model.calibrate(splits.train.at_most(4096)[:])
    build(config["optimizer"], "optimizer", [torch.zeros(1, requires_grad=True)])  # its own range checks
    settings = {
        name: build(value, name) if isinstance(value, dict) else value for name, value in config["estimator"].items()
    }
    if settings.pop("free_mass", None):
        raise UserError("estimator.free_mass is for families, not networks")
    estimator = build(
        settings, "estimator", model, optimizer=bind(config["optimizer"], "optimizer"), seed=config["seed"]
    )
    estimator.sampler.check_fits(splits.shape)
    estimator.sampler.columns = splits.table.columns if splits.table else None
    return estimator


def _fit(trainer: lightning.Trainer, estimator: Estimator, splits: Splits, folder: RunFolder) -> dict[str, float]:
    started = time.perf_counter()
    try:
        trainer.fit(estimator, datamodule=DataModule(splits))
    except MisconfigurationException as error:
        raise UserError(f"trainer: {error}") from error
    except Diverged as error:
        last = folder.checkpoint("last")
        kept = f"The last good checkpoint is {last}." if last.exists() else "No epoch was good enough to save."
        raise UserError(f"training stopped: {error}. {kept} Try a lower optimizer.lr.") from error
    return {
        "epochs": trainer.current_epoch,
        "seconds": time.perf_counter() - started,
        "val/match_distance": estimator.held_out_distance(),
    }


def _quieten_libraries() -> None:
    """Banners and tips, and a deprecation between Lightning and torch that no user can act on."""
    for name in "lightning.pytorch", "lightning.fabric":
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", ".*LeafSpec.*")
