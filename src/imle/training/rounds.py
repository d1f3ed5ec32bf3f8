"""One round of training as it goes on: its random stream, its figures, its clock and how far it has come."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import lightning
import torch
from torch import Tensor

from imle.errors import UserError
from imle.models.sampling import seeded
from imle.training.budget import seconds_left, spent
from imle.training.ranks import Ranks

STEPS, BATCH_NORM, VALIDATION, READING = range(4)  # independent random streams


class Diverged(UserError):
    """The loss or the samples are no longer finite."""


class Round:
    """`position` is where training would go on: an epoch, and its batches that are done."""

    def __init__(self, trainer: lightning.Trainer, seed: int, batches: int) -> None:
        self.trainer, self.seed, self.batches, self.epoch = trainer, seed, batches, trainer.current_epoch
        self.device, self.position = trainer.strategy.root_device, (self.epoch, 0)
        self.ranks = Ranks(trainer.global_rank, trainer.world_size)
        self.rng = seeded(seed, STEPS, self.epoch, device=self.device)
        self.figures: dict[str, Any] = {}
        self.losses: list[Tensor] = []
        self.rows: Tensor | None = None  # of the examples that its steps use
        self.steps_started = self.clock()
        self._deadline, self._is_early = time.monotonic() + seconds_left(trainer) / 2, spent(trainer, 0) < 0.8

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "trainer"}

    def autocast(self) -> AbstractContextManager[None]:
        """The Trainer's, which Lightning applies to steps but not to hooks."""
        return self.trainer.precision_plugin.forward_context()

    def clock(self) -> float:
        """Once the device has done all that it was given."""
        torch.get_device_module(self.device).synchronize(*[self.device] * (self.device.type == "cuda"))
        return time.perf_counter()

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        started = self.clock()
        yield
        self.figures[f"time/{name}"] = self.figures.get(f"time/{name}", 0.0) + self.clock() - started

    def may_draw_more(self, drawn: int, size: int) -> bool:
        """A pool leaves half of any time limit for the steps. Every rank must ask equally often.

        It is also where callbacks hear of a long draw, by their `on_pool_progress`.
        """
        for callback in getattr(self.trainer, "callbacks", []):
            if hook := getattr(callback, "on_pool_progress", None):
                hook(self.trainer, self.trainer.lightning_module, drawn, size)
        is_late = self.ranks.agree(time.monotonic() > self._deadline)[0]
        if is_late and self._is_early and drawn < size and self.trainer.is_global_zero:
            self._is_early = False
            logging.getLogger(__name__).warning(f"The time limit cut this pool to {drawn:,} of {size:,} samples.")
        return not is_late

    def record(self, loss: Tensor, done: int) -> None:
        """After each batch."""
        trainer = self.trainer
        self.losses.append(loss.detach())
        if done % trainer.accumulate_grad_batches == 0:
            self.position = self.epoch + done // self.batches, done % self.batches
        # Reading the loss makes the host wait for a GPU, so there it is read once a round.
        is_cheap_to_read = self.device.type == "cpu" and self.ranks.count == 1
        if done == self.batches or trainer.should_stop or (is_cheap_to_read and not math.isfinite(self.losses[-1])):
            # Lightning has divided each loss by the number of accumulated batches.
            mean = torch.stack(self.losses).mean().item() * trainer.accumulate_grad_batches
            self.require_finite(not self.ranks.agree(not math.isfinite(mean))[0], "the loss is")
            rate, seconds = trainer.optimizers[0].param_groups[0]["lr"], self.clock() - self.steps_started
            self.figures |= {"train/loss": mean, "train/learning_rate": rate, "time/steps": seconds}

    def require_finite(self, is_finite: Any, subject: str) -> None:
        if not is_finite:
            raise Diverged(f"{subject} not finite in epoch {self.epoch}")

    def state_dict(self) -> dict[str, Any]:
        within = {"figures": self.figures, "losses": self.losses, "rows": self.rows, "rng": self.rng.get_state()}
        # The global streams too, since a user's model may have dropout.
        streams = {"global_rng": torch.get_rng_state()}
        if self.device.type != "cpu":
            streams[f"{self.device.type}_rng"] = torch.get_device_module(self.device).get_rng_state(self.device)
        return {"position": self.position} | streams | (within if self.position[1] else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch, _ = self.position = state["position"]
        torch.set_rng_state(state["global_rng"])
        if (stream := state.get(f"{self.device.type}_rng")) is not None:
            torch.get_device_module(self.device).set_rng_state(stream, self.device)
        if self.position[1]:
            self.figures, self.rows = state["figures"], state.get("rows")
            self.losses = [loss.to(self.device) for loss in state["losses"]]
            self.rng = seeded(self.seed, STEPS, *self.position, device=self.device)
            if len(state["rng"]) == len(self.rng.get_state()):  # it is another kind on another kind of device
                self.rng.set_state(state["rng"])
