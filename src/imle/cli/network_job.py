"""One job for a network: build everything, so that mistakes show first; then train, score and report."""

import shlex
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher
from torch import nn

from imle.cli.estimators import build_estimators, build_model
from imle.data.splits import Splits
from imle.errors import UserError
from imle.methods.autoencoder import Autoencoder
from imle.metrics.evaluation import Evaluation
from imle.models.networks.code_space import CodeSpace
from imle.models.networks.generator import is_image
from imle.models.sampling import Sampler
from imle.pairwise import nearest
from imle.report.figures import run_figures
from imle.report.page import write_report
from imle.report.plots import curves
from imle.report.tables import as_text, score_rows
from imle.runs.build import build, call
from imle.runs.folder import RunFolder, write_scores
from imle.runs.networks import restore_weights
from imle.training.budget import Budget
from imle.training.estimator import Estimator, Interrupted
from imle.training.fits import Done, Fits
from imle.training.limits import check_fit
from imle.training.trainer import make_trainer
from imle.training.validation import held_out_distance


def run_network_job(config: dict[str, Any], splits: Splits, path: Path, sweep: str | None, is_resuming: bool) -> float:
    folder, trainer = RunFolder(path), make_trainer(config["trainer"], is_image(splits.shape), [])
    is_first, device = trainer.is_global_zero, trainer.strategy.root_device
    if is_first and not is_resuming:
        folder.check_unused()
    remote = build(config["logger"], "logger") if config["logger"] and is_first else None
    if remote:
        config["logger"]["id"] = remote.id
    lightning.seed_everything(config["seed"], verbose=False)
    model = build_model(config, splits, device, trainer.num_devices)
    estimators = build_estimators(config, model, splits)
    _check(config, estimators, splits, trainer, sweep)
    evaluation = call(
        Evaluation, config["evaluation"], "evaluation", splits, trained_on=config["distance"].get("network")
    )
    if is_resuming:
        _check_resumable(folder, model, estimators, splits, Budget.of(config["trainer"]))

    with ExitStack() as stack:
        if is_first:
            stack.enter_context(folder.writing(config, is_new=not is_resuming))
        dashboard = stack.enter_context(remote.run(path, config, sweep)) if remote else None
        fits = Fits(folder, config["trainer"], config["validations"], splits, dashboard, is_resuming)
        try:
            if isinstance(model, CodeSpace) and isinstance(estimators[0], Autoencoder):
                done = fits.in_code_space(model, estimators[0], estimators[1], config["codes"]["share"])
            else:
                done = fits.directly(estimators[0])
        except Interrupted:
            if is_first:
                print(f"Stopped. To go on: imle-train {shlex.quote(f'resume={path}')}", file=sys.stderr)
            raise
        if torch.distributed.is_initialized():  # or the metrics would wait for ranks that have left
            torch.distributed.destroy_process_group()
        if not is_first:
            return 0.0
        print("Scoring…", flush=True)
        restore_weights(model, folder.read_checkpoint("last")["state_dict"])
        latent_dim = None if isinstance(model, CodeSpace) else estimators[0].sampler.latent_dim
        sampler = Sampler(model.to(device), latent_dim, estimators[0].sampler.columns)
        scores = {"epochs": done.used.epochs, "seconds": done.used.seconds}
        scores["val/match_distance"] = held_out_distance(sampler, splits.validation, config["seed"])
        samples = evaluation.draw(sampler)
        scores |= evaluation.score_model(sampler, samples)
        write_scores(folder.scores_file, scores)
        figures = run_figures(sampler, samples, splits, done.snapshots) | {"curves": curves(folder.read_history())}
        folder.save_figures(figures)
        if remote:
            remote.log_results(dashboard, scores, figures, done.used.epochs - 1)
        write_report(folder)
    print(f"\n{as_text(score_rows(scores))}\n\nOf {scores['samples']:,} samples.")
    print(f"Pictures: {folder.figures}\nReport:   {folder.report}", flush=True)
    return scores["val/match_distance"]


def _check(
    config: dict[str, Any], estimators: list[Estimator], splits: Splits, trainer: lightning.Trainer, sweep: str | None
) -> None:
    """What would fail, or train wrongly, only later."""
    launcher, device = trainer.strategy.launcher, trainer.strategy.root_device
    if (
        sweep
        and isinstance(launcher, _SubprocessScriptLauncher)
        and not launcher.cluster_environment.creates_processes_externally
    ):
        raise UserError(
            "in a multirun, DDP's other processes would each run the whole sweep again: "
            "add trainer.strategy=ddp_spawn, or let SLURM start them with hydra/launcher=submitit_slurm"
        )
    for estimator in estimators:
        examples = splits.train
        if estimator is not estimators[0]:  # it will fit codes
            examples = replace(
                examples, values=torch.zeros(1, *estimator.sampler.footprint.shape).expand(len(examples), -1)
            )
        estimator.check(examples, trainer.world_size)
        check_fit(
            estimator,
            examples,
            device,
            trainer.num_devices,
            "codes" if isinstance(estimator, Autoencoder) else "estimator",
        )
        if not estimator.automatic_optimization and (trainer.accumulate_grad_batches > 1 or trainer.gradient_clip_val):
            raise UserError("the GAN baseline has no gradient accumulation or clipping")
    if len(estimators) > 1:
        Budget.of(config["trainer"]).part(config["codes"]["share"])
    if config["distance"].get("network") and not is_image(splits.shape):
        raise UserError(f"a perceptual distance is for images, but the data have shape {splits.shape}")
    if config["estimator"].get("matcher") == "keops":  # it finds out what it lacks only when it compiles
        probe = splits.train[:2].to(device)
        nearest(probe, probe, backend="keops")


def _check_resumable(
    folder: RunFolder, model: nn.Module, estimators: list[Estimator], splits: Splits, budget: Budget
) -> None:
    """Before anything in the folder changes."""
    used, path = Done().used, folder.checkpoint("last")
    if not path.exists():
        return
    stored = folder.read_checkpoint("last")
    try:
        estimator = {type(estimator).__name__: estimator for estimator in estimators}[stored["training"]["estimator"]]
        for module, weights, prefix in (
            (estimator, stored["training"]["weights"], ""),
            (model, stored["state_dict"], "generator."),
        ):
            if _shapes(module.state_dict(prefix=prefix)) != _shapes(weights):
                raise KeyError(prefix)
        if estimator is not estimators[0]:
            used = Done.of(folder.read_checkpoint("codes")).used
        used += Done.of(stored).used
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} does not hold the training state of the model that config.yaml describes") from error
    if (count := stored["training"]["examples"]) != len(splits.train):
        raise UserError(f"the run trained on {count:,} examples, and its data now have {len(splits.train):,}")
    if used.epochs > budget.epochs or used.steps > budget.steps:
        raise UserError(
            f"the run has done {used.epochs:,} epochs and {used.steps:,} steps: a new budget is the new total"
        )


def _shapes(weights: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}
