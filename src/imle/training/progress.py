"""One progress bar for the whole budget, and a forecast before a slow run."""

import sys
import time
from typing import Any

import lightning
from tqdm import tqdm

from imle.models.networks.generator import is_convolutional
from imle.training.budget import seconds_left, spent
from imle.training.estimator import Estimator

_HEAVY_FLOPS = 1e8  # a sample
_SLOW_SECONDS = 30 * 60


class ProgressBar(lightning.Callback):
    """Covers the pool, the matching, the steps and validation. In a log file it writes every 15 s."""

    def on_train_start(self, trainer: lightning.Trainer, estimator: Any) -> None:
        self.trainer = trainer
        self.bar = tqdm(
            total=1.0,
            bar_format="{percentage:3.0f}%|{bar:16}| {elapsed}, {remaining} left | {desc}",
            mininterval=0.2 if sys.stderr.isatty() else 15,
            miniters=0,
            smoothing=0,
            dynamic_ncols=True,
            disable=not trainer.is_global_zero,
            initial=spent(trainer, 0),
        )
        self.score, self.name = "", type(estimator).__name__

    def on_pool_progress(self, trainer: lightning.Trainer, estimator: Any, drawn: int, size: int) -> None:
        self._show(f"pool {drawn}/{size}", drawn / estimator.passes_per_round)

    def on_train_batch_end(
        self, trainer: lightning.Trainer, estimator: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        left = estimator.round.batches - batch_idx - 1
        self._show(
            f"step {batch_idx + 1}/{estimator.round.batches}",
            1 - 3 * left * estimator.batch_size / estimator.passes_per_round,
        )

    def on_validation_start(self, trainer: lightning.Trainer, estimator: Any) -> None:
        self._show("validation", 1)

    def on_validation_end(self, trainer: lightning.Trainer, estimator: Any) -> None:
        scores = [score for name, score in trainer.callback_metrics.items() if name.startswith("val/")]
        self.score = f", held-out {scores[0]:.4g}" if scores else ""

    def on_train_end(self, trainer: lightning.Trainer, estimator: Any) -> None:
        epochs = f"{trainer.current_epoch} epoch{'s' * (trainer.current_epoch != 1)}"
        self.bar.n, self.bar.desc = 1.0, f"{self.name}, {epochs}{self.score}"
        self.bar.close()

    def on_exception(self, trainer: lightning.Trainer, estimator: Any, exception: BaseException) -> None:
        if hasattr(self, "bar"):
            self.bar.close()

    def _show(self, phase: str, within_epoch: float) -> None:
        self.bar.desc = f"{self.name} epoch {self.trainer.current_epoch}, {phase}{self.score}"
        self.bar.update(max(0.0, spent(self.trainer, within_epoch) - self.bar.n))


class Forecast(lightning.Callback):
    """Before a large model trains on a CPU, times a few samples and says what the run will take."""

    def on_train_start(self, trainer: lightning.Trainer, estimator: Any) -> None:
        is_heavy = estimator.device.type == "cpu" and estimator.network.flops >= _HEAVY_FLOPS
        if not (is_heavy and trainer.is_global_zero):
            return
        rate = _samples_per_second(estimator)
        a_round = estimator.passes_per_round / rate
        whole_run = a_round * trainer.max_epochs if (trainer.max_epochs or 0) > 0 else float("inf")
        limit = seconds_left(trainer)
        message = f"This CPU draws about {rate:,.1f} samples a second, so an epoch will take about {_spoken(a_round)}"
        if min(whole_run, limit) < float("inf"):
            message += f" and the run {_spoken(min(whole_run, limit))}"
        message += "."
        if min(whole_run, limit) > _SLOW_SECONDS or limit < 10 * a_round:
            narrower = (
                "model.width=64 or model=conv_small" if is_convolutional(estimator.generator) else "model=mlp1200"
            )
            message += (
                f"\nThis setting is for a GPU. On a CPU run {narrower} instead, with the default pool, "
                "and a limit such as trainer.max_time=00:00:10:00."
            )
        print(message, flush=True)


def _samples_per_second(estimator: Estimator) -> float:
    sampler = estimator.network
    count = max(16, min(256, int(1e11 / sampler.flops)))
    with estimator.round.autocast():
        sampler.decode(*sampler.blank_inputs(1))
        started = time.perf_counter()
        sampler.decode(*sampler.blank_inputs(count))
    return count / (time.perf_counter() - started)


def _spoken(seconds: float) -> str:
    for unit, size in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
