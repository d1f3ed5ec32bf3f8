"""How much of a run's budget is gone, be it in epochs, steps or time."""

import math

import lightning
from lightning.pytorch.callbacks import Timer


def spent(trainer: lightning.Trainer, within_epoch: float) -> float:
    """The share in [0, 1] of whichever limit is nearest."""
    shares = [0.0]
    if trainer.max_epochs and trainer.max_epochs > 0:
        shares.append((trainer.current_epoch + within_epoch) / trainer.max_epochs)
    if trainer.max_steps > 0:
        shares.append(trainer.global_step / trainer.max_steps)
    if timer := _timer(trainer):
        elapsed = timer.time_elapsed()
        shares.append(elapsed / max(elapsed + seconds_left(trainer), 1e-9))
    return min(1.0, max(shares))


def seconds_left(trainer: lightning.Trainer) -> float:
    """Infinite without a limit in time."""
    timer = _timer(trainer)
    remaining = timer.time_remaining() if timer else None
    return math.inf if remaining is None else remaining


def _timer(trainer: lightning.Trainer) -> Timer | None:
    callbacks = getattr(trainer, "callbacks", [])
    return next((callback for callback in callbacks if isinstance(callback, Timer)), None)
