"""Saving `last.ckpt` and `best.ckpt`, and stopping on a signal without losing a step."""

import math
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch.plugins import TorchCheckpointIO

from imle.runs.folder import RunFolder, read_tensors, write_tensors
from imle.training.estimator import Diverged, Estimator, Interrupted
from imle.training.history import History

_MOST_SECONDS_UNSAVED = 600


class SafeIO(TorchCheckpointIO):
    """Lightning's own saving goes through $TMPDIR, where a kill can leave half a file, and its loading may unpickle."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        write_tensors(Path(path), checkpoint)

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_tensors(Path(path), mmap=False)


class Checkpoints(lightning.Callback):
    """Saves the last state after each validation, every ten minutes, on a signal and at the end, if it is finite."""

    def __init__(self, folder: RunFolder, history: History) -> None:
        self.folder, self.history, self.best = folder, history, math.inf

    def on_train_start(self, trainer: lightning.Trainer, estimator: Any) -> None:
        self.saved_step, self.due_at = trainer.global_step, time.monotonic() + _MOST_SECONDS_UNSAVED

        def ask_to_stop(number: int, _frame: object) -> None:
            estimator.signal = number
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait

        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:  # Lightning puts the old handlers back as the fit ends
                signal.signal(number, ask_to_stop)

    def on_validation_end(self, trainer: lightning.Trainer, estimator: Any) -> None:
        self.due_at = 0  # as the next epoch starts, when this one is in the history
        if (distance := trainer.callback_metrics["val/match_distance"].item()) < self.best:
            self.best = distance
            trainer.save_checkpoint(self.folder.checkpoint("best"), weights_only=True)

    def on_train_epoch_start(self, trainer: lightning.Trainer, estimator: Any) -> None:
        if estimator.ranks.agree(time.monotonic() > self.due_at)[0]:
            self._save_last(trainer, estimator)

    def on_train_end(self, trainer: lightning.Trainer, estimator: Any) -> None:
        self._save_last(trainer, estimator)
        estimator.stop_if_signalled()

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

    def _save_last(self, trainer: lightning.Trainer, estimator: Estimator) -> None:
        if trainer.global_step == self.saved_step:
            return
        if not all(weight.sum().isfinite() for weight in estimator.generator.state_dict().values()):
            raise Diverged(f"the weights are not finite in epoch {estimator.position[0] - (not estimator.position[1])}")
        self.history.write()
        trainer.save_checkpoint(self.folder.checkpoint("last"), weights_only=False)
        self.saved_step, self.due_at = trainer.global_step, time.monotonic() + _MOST_SECONDS_UNSAVED
