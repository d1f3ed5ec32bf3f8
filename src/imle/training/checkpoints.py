"""Saving `last.ckpt` and `best.ckpt`, and stopping on a signal without losing a step."""

import math
import signal
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch.plugins import TorchCheckpointIO

from imle.runs.folder import RunFolder, read_tensors, write_tensors
from imle.training.estimator import Estimator
from imle.training.history import History
from imle.training.rounds import Diverged
from imle.training.stage import Stage

_MOST_SECONDS_UNSAVED = 600
# By which a scheduler says that a job's time is nearly up. Windows has neither.
_WARNINGS = [getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)]
_CRITERIA = ("val/surprise", "val/discrepancy", "val/match_distance")  # the first that is logged chooses `best.ckpt`


class Interrupted(SystemExit):
    """A signal asked training to stop, and it has, at a point from which it can go on."""

    def __init__(self, code: int, warnings: Collection[int] = ()) -> None:
        super().__init__(code)
        self.warnings = warnings

    def pass_on(self) -> None:
        """To any handler that had the scheduler's warning before the fit took it: submitit's requeues the job."""
        for number in self.warnings:
            if callable(signal.getsignal(number)):
                signal.raise_signal(number)


class SafeIO(TorchCheckpointIO):
    """Lightning's own saving goes through $TMPDIR, where a kill can leave half a file, and its loading may unpickle."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        write_tensors(Path(path), checkpoint)

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_tensors(Path(path), mmap=False)


class Checkpoints(lightning.Callback):
    """Saves the last state after each validation, every ten minutes, on a signal and at the end, if it is finite."""

    def __init__(self, folder: RunFolder, history: History, keeps_earlier: bool = False) -> None:
        self.keeps_earlier = keeps_earlier
        self.folder, self.history, self.best = folder, history, math.inf
        self.signals: set[int] = set()

    def on_train_start(self, trainer: lightning.Trainer, estimator: Any) -> None:
        self.saved_step, self.due_at = trainer.global_step, time.monotonic() + _MOST_SECONDS_UNSAVED

        def ask_to_stop(number: int, _frame: object) -> None:
            self.signals.add(number)
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait

        if threading.current_thread() is threading.main_thread():
            # Lightning puts the old handlers back as the fit ends.
            for number in signal.SIGINT, signal.SIGTERM, *_WARNINGS:
                signal.signal(number, ask_to_stop)

    def on_train_epoch_start(self, trainer: lightning.Trainer, estimator: Any) -> None:
        if estimator.round.ranks.agree(time.monotonic() > self.due_at)[0]:
            self._save_last(trainer, estimator)
        self._stop_if_signalled(estimator)

    def on_pool_progress(self, trainer: lightning.Trainer, estimator: Any, drawn: int, size: int) -> None:
        self._stop_if_signalled(estimator)

    def on_train_batch_start(self, trainer: lightning.Trainer, estimator: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx > 0 and batch_idx % trainer.accumulate_grad_batches == 0:
            self._stop_if_signalled(estimator)

    def on_validation_end(self, trainer: lightning.Trainer, estimator: Any) -> None:
        self.due_at = 0  # as the next epoch starts, when this one is in the history
        if self.keeps_earlier:
            self._save(trainer, f"epoch-{Stage.of(trainer).first_epoch + trainer.current_epoch:09}")
        scores = [float(trainer.callback_metrics[name]) for name in _CRITERIA if name in trainer.callback_metrics]
        if scores and scores[0] < self.best:
            self.best = scores[0]
            self._save(trainer, "best")

    def on_train_end(self, trainer: lightning.Trainer, estimator: Any) -> None:
        self._save_last(trainer, estimator)
        self._stop_if_signalled(estimator)

    def on_exception(self, trainer: lightning.Trainer, estimator: Any, exception: BaseException) -> None:
        if isinstance(exception, Interrupted):
            self._save_last(trainer, estimator)
        elif isinstance(exception, Diverged):
            with suppress(OSError):
                self.history.write()

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"]

    def _stop_if_signalled(self, estimator: Estimator) -> None:
        if number := estimator.round.ranks.agree(max(self.signals, default=0))[0]:
            raise Interrupted(128 + int(number), self.signals & {*_WARNINGS})

    def _save_last(self, trainer: lightning.Trainer, estimator: Estimator) -> None:
        if trainer.global_step == self.saved_step:
            return
        model = estimator.generator  # a buffer may be infinite on purpose, as that of an unused cell is
        checks = (
            *(weight.sum().isfinite() for weight in model.parameters()),
            *(~held.sum().isnan() for held in model.buffers()),
        )
        estimator.round.require_finite(all(checks), "the weights are")
        self.history.write()
        self._save(trainer, "last")
        self.saved_step, self.due_at = trainer.global_step, time.monotonic() + _MOST_SECONDS_UNSAVED

    def _save(self, trainer: lightning.Trainer, name: str) -> None:
        if trainer.is_global_zero:
            self.folder.drop_results()  # they are of earlier weights
        trainer.save_checkpoint(self.folder.checkpoint(name), weights_only=name != "last")
