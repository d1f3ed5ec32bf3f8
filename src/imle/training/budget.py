"""How much of a run's budget is gone, be it in epochs, steps or time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import lightning
from lightning.pytorch.callbacks import Timer

from imle.errors import UserError


@dataclass(frozen=True)
class Budget:
    """Limits, or what has been used of them. Infinite where there is none."""

    epochs: float
    steps: float
    seconds: float

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Budget:
        """From the Trainer's arguments."""
        limits = settings.get("max_epochs"), settings.get("max_steps"), Timer(settings.get("max_time")).time_remaining()
        return cls(*(math.inf if limit is None or limit < 0 else limit for limit in limits))

    def settings(self) -> dict[str, Any]:
        epochs, steps = (int(limit) if limit < math.inf else -1 for limit in (self.epochs, self.steps))
        time = timedelta(seconds=self.seconds) if self.seconds < math.inf else None
        return {"max_epochs": epochs, "max_steps": steps, "max_time": time}

    def part(self, share: float, fits: int) -> Budget:
        """For the first of so many fits. Each gets at least one epoch or step."""
        if min(limits := (self.epochs, self.steps)) < fits:
            raise UserError(f"this run takes {fits} fits, so the budget must be at least {fits} epochs or steps")
        counts = (n if n == math.inf else min(n + 1 - fits, max(1, round(share * n))) for n in limits)
        return Budget(next(counts), next(counts), share * self.seconds)

    def after(self, used: Budget) -> Budget:
        epochs, steps, seconds = self.epochs - used.epochs, self.steps - used.steps, self.seconds - used.seconds
        return Budget(max(1, epochs), max(1, steps), max(1, seconds))

    def __add__(self, other: Budget) -> Budget:
        return Budget(self.epochs + other.epochs, self.steps + other.steps, self.seconds + other.seconds)


def spent(trainer: lightning.Trainer, within_epoch: float) -> float:
    """The share in [0, 1] of whichever limit is nearest."""
    shares = [0.0]
    if trainer.max_epochs and trainer.max_epochs > 0:
        shares.append((trainer.current_epoch + within_epoch) / trainer.max_epochs)
    if trainer.max_steps > 0:
        shares.append(trainer.global_step / trainer.max_steps)
    if timer := callback_of(trainer, Timer):
        elapsed = timer.time_elapsed()
        shares.append(elapsed / max(elapsed + seconds_left(trainer), 1e-9))
    return min(1.0, max(shares))


def seconds_left(trainer: lightning.Trainer) -> float:
    """Infinite without a limit in time."""
    timer = callback_of(trainer, Timer)
    remaining = timer.time_remaining() if timer else None
    return math.inf if remaining is None else remaining


def callback_of[Kind](trainer: lightning.Trainer, kind: type[Kind]) -> Kind | None:
    return next((callback for callback in getattr(trainer, "callbacks", []) if isinstance(callback, kind)), None)
