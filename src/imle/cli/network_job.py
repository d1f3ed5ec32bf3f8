"""One job for a network: build everything, so that mistakes show first; then train, score and report."""

import shlex
import sys
from contextlib import ExitStack, nullcontext
from typing import Any

import lightning
import torch
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher

from imle.cli.estimators import build_callbacks, build_estimators, build_model
from imle.cli.fits import Done, Fit, Fits, as_codes, plan_fits
from imle.cli.job import Job, objective
from imle.cli.originality import settle_on_original
from imle.data.split import Split
from imle.data.splits import Splits
from imle.errors import UserError
from imle.metrics.evaluation import Evaluation
from imle.models.networks.code_space import CodeSpace
from imle.pairwise import nearest
from imle.report.figures import run_figures
from imle.report.page import write_report
from imle.report.plots import curves, shows_examples
from imle.report.scores import as_text, score_rows
from imle.runs.build import build, call
from imle.runs.folder import RunFolder, write_scores
from imle.runs.networks import frozen_networks, restore_weights
from imle.runs.sampler import DataSampler
from imle.runs.trained import restore
from imle.training.budget import Budget
from imle.training.checkpoints import Interrupted
from imle.training.datamodule import check_device
from imle.training.estimator import Estimator
from imle.training.limits import check_fit
from imle.training.loggers import Dashboard
from imle.training.snapshots import stored_snapshots
from imle.training.trainer import make_trainer, resolved
from imle.training.validation import held_out_scores


def run_network_job(job: Job, splits: Splits) -> float:
    try:
        return _run(job, splits)
    except Interrupted as stop:
        stop.pass_on()  # now that the checkpoint is written and the folder is free
        raise


def _run(job: Job, splits: Splits) -> float:
    config, folder, callbacks = job.config, job.folder, build_callbacks(job.config)
    trainer = make_trainer(config["trainer"], splits.schema.is_image, [])
    is_first, device = trainer.is_global_zero, trainer.strategy.root_device
    if is_first and not job.is_resuming:
        folder.check_unused()
    remote = job.dashboard(splits) if is_first else nullcontext()
    lightning.seed_everything(config["seed"], verbose=False)
    if job.origin:
        start = restore(job.origin, "last", config["trust"])
        model, splits = start.inner.train(), splits.for_model(start.schema, start.condition)
    else:
        model = build_model(config, splits, device, trainer.num_devices)
    splits = splits.augmented(build(config["augmentation"], "augmentation") if config["augmentation"] else None)
    estimators = build_estimators(config, model)
    plan = plan_fits(config, estimators)
    _check(config, estimators, splits, trainer, job.sweep)
    evaluation = call(Evaluation, config["evaluation"], "evaluation", splits, trained_on=frozen_networks(config))
    if job.origin is folder:
        _check_resumable(folder, plan, Budget.of(config["trainer"]))
    elif job.origin and job.origin.checkpoint("codes").exists():
        restore_weights(
            estimators[0].get_submodule("encoder"),
            job.origin.read_checkpoint("codes")["training"]["weights"],
            "encoder.",
        )

    refuses_copies = bool(config["refuse_copies"]) and not estimators[-1].network.has_own_conditions
    with ExitStack() as stack:
        if is_first:
            config["resolved"] = resolved(trainer)
            stack.enter_context(folder.writing(config, is_new=not job.is_resuming))
            print(_announcement(**config["resolved"]), flush=True)
        dashboard = stack.enter_context(remote)
        fits = Fits(
            folder,
            config["trainer"],
            config["validations"],
            splits,
            job.fingerprint,
            callbacks,
            dashboard,
            job.is_resuming,
            is_first,
            refuses_copies,
        )
        try:
            done = fits.run(model, plan)
        except Interrupted:
            if is_first:
                print(f"Stopped. To go on: imle-train {shlex.quote(f'resume={folder.path}')}", file=sys.stderr)
            raise
        if torch.distributed.is_initialized():  # or the metrics would wait for ranks that have left
            torch.distributed.destroy_process_group()
        if not is_first:
            return 0.0
        print("Scoring…", flush=True)
        latent_dim = None if isinstance(model, CodeSpace) else estimators[0].network.latent_dim

        def opened(checkpoint: str) -> DataSampler:
            restore_weights(model, folder.read_checkpoint(checkpoint)["state_dict"])
            return DataSampler(model.to(device), latent_dim, splits.schema)

        if refuses_copies:
            settle_on_original(folder, lambda name: evaluation.copying(opened(name)))
        scores = _report(opened("last"), job, splits, evaluation, done, dashboard)
    print(f"\n{as_text(score_rows(scores))}\n\nOf {scores['samples']:,} samples.")
    print(f"Pictures: {folder.figures}\nReport:   {folder.report}", flush=True)
    return objective(scores)


def _announcement(device: str, name: str, processes: int, precision: str) -> str:
    place = device if processes == 1 else f"{processes} x {torch.device(device).type}"
    return f"Training on {place} ({name}) in {precision}."


def _report(
    sampler: DataSampler, job: Job, splits: Splits, evaluation: Evaluation, done: Done, dashboard: Dashboard | None
) -> dict[str, float]:
    folder, scores = job.folder, {"epochs": done.used.epochs, "seconds": done.used.seconds}
    scores |= held_out_scores(sampler.encoded_as(splits.schema), splits.validation, job.config["seed"], splits.schema)
    scores |= (evaluation.table.validate(sampler) if evaluation.table else {}) | evaluation.score_model(sampler)
    figures = run_figures(sampler, splits, stored_snapshots(folder)) | {
        "curves": curves(folder.read_history(), dict(done.starts))
    }
    write_scores(folder.scores_file, scores)
    folder.save_figures(figures)
    if dashboard:
        dashboard.log_results(scores, figures, int(done.used.epochs) - 1)
    write_report(folder, [name for name, picture in figures.items() if shows_examples(picture)])
    return scores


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
    check_device(trainer, splits.schema)
    sections = [name for name in ("codes", "estimator", "tuning") if config[name]]
    for estimator, section in zip(estimators, sections, strict=True):
        data = splits
        if config["codes"] and section == "estimator":
            codes = torch.zeros(1, *estimator.network.shape).expand(len(splits.train), -1)
            data = as_codes(Split(codes, conditions=splits.train.conditions), splits)
        estimator.check(data, trainer.world_size)
        check_fit(estimator, data.train, device, trainer.num_devices, section)
        if not estimator.automatic_optimization and (trainer.accumulate_grad_batches > 1 or trainer.gradient_clip_val):
            raise UserError(
                f"{type(estimator).__name__} takes its own steps, with no gradient accumulation or clipping"
            )
    Budget.of(config["trainer"]).part(1, len(estimators))
    if config["distance"].get("network") and not splits.schema.is_image:
        raise UserError(f"a perceptual distance is for images, but the data have shape {splits.shape}")
    if config["estimator"].get("matcher") == "keops":  # it finds out what it lacks only when it compiles
        probe = splits.train[:2].to(device)
        nearest(probe, probe, backend="keops")


def _check_resumable(folder: RunFolder, plan: list[Fit], budget: Budget) -> None:
    """Before anything in the folder changes."""
    used, path, stored = Done().used, folder.checkpoint("last"), folder.read_checkpoint("last")
    try:
        index = [type(fit.estimator).__name__ for fit in plan].index(stored["training"]["estimator"])
        if _shapes(plan[index].estimator.state_dict()) != _shapes(stored["training"]["weights"]):
            raise KeyError("weights")
        for checkpoint in *(folder.read_checkpoint(folder.result_of(fit.checkpoint)) for fit in plan[:index]), stored:
            used += Done.of(checkpoint).used
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} does not hold the training state of the model that config.yaml describes") from error
    if used.epochs > budget.epochs or used.steps > budget.steps:
        raise UserError(
            f"the run has done {used.epochs:,} epochs and {used.steps:,} steps: a new budget is the new total"
        )


def _shapes(weights: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}
