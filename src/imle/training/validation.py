"""The held-out match distance, which is IMLE's objective on validation data, and when to measure it."""

from typing import Any

import lightning
import torch
from torch import Tensor

from imle.data.split import Split
from imle.metrics.conditional import own_distances
from imle.models.sampling import Sampler, seeded
from imle.pairwise import nearest
from imle.training.budget import spent
from imle.training.rounds import VALIDATION

EXAMPLES, SAMPLES = 2000, 4000
_CANDIDATES = 8  # for each input, where every example has its own
_MOST_VALUES = 2**24


def held_out_distance(sampler: Sampler, held_out: Split, seed: int) -> float:
    """With the same latents every time. NaN if the samples are not finite."""
    fitting, rng = max(16, _MOST_VALUES // held_out[0].numel()), seeded(seed, VALIDATION)
    count = max(16, min(fitting, sampler.affordable(10 * SAMPLES) // 10))
    if sampler.has_own_conditions:
        return own_distances(sampler, held_out.at_most(count // _CANDIDATES), _CANDIDATES, rng).amin(0).mean().item()
    samples: Tensor = sampler.decode(sampler.latents(count, rng), sampler.conditions(count, seed=0))
    if not samples.sum().isfinite():
        return torch.nan
    return nearest(held_out.at_most(min(fitting, EXAMPLES))[:].to(samples.device), samples)[0].mean().item()


class ValidationSchedule(lightning.Callback):
    """Validates after the first epoch, and then `count` times at even shares of the budget."""

    def __init__(self, count: int) -> None:
        self.count, self.reached = count, -1

    def on_train_epoch_start(self, trainer: lightning.Trainer, estimator: Any) -> None:
        trainer.check_val_every_n_epoch = 1  # a run that stops within the epoch validates as it stops

    def on_train_batch_end(self, trainer: lightning.Trainer, estimator: Any, *step: Any) -> None:
        if trainer.is_last_batch:
            reached = int(estimator.round.ranks.agree(spent(trainer, 1))[0] * self.count + 1e-9)
            if reached == self.reached:
                trainer.check_val_every_n_epoch = trainer.current_epoch + 2
            self.reached = reached

    def state_dict(self) -> dict[str, Any]:
        return {"reached": self.reached}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.reached = state_dict["reached"]
