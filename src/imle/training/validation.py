"""Scores on validation data, and when to measure them."""

from typing import Any

import lightning
import torch
from torch import Tensor

from imle.data.schema import Schema
from imle.data.split import Split
from imle.metrics.discrepancy import discrepancy
from imle.models.networks.chain import Chain
from imle.models.sampling import Sampler, evaluating, seeded
from imle.objectives.energy import kernel_scores
from imle.objectives.soft_minimum import soft_minimum
from imle.pairwise import nearest
from imle.runs.forecasts import Forecasts
from imle.training.budget import spent
from imle.training.rounds import VALIDATION

EXAMPLES, SAMPLES = 2000, 4000
_CANDIDATES = 8  # for each input, where every example has its own
_COMPARED, _MOST_VALUES = 1000, 2**24
_MOST_SURPRISE = 30  # at one value, so that a single damaged one does not decide when to stop


def held_out_scores(sampler: Sampler, held_out: Split, seed: int, schema: Schema | None = None) -> dict[str, float]:
    """With the same latents every time. NaN if the samples are not finite."""
    fitting, rng = max(16, _MOST_VALUES // held_out[0].numel()), seeded(seed, VALIDATION)
    count = max(16, min(fitting, sampler.affordable(10 * SAMPLES) // 10))
    if sampler.has_own_conditions:
        some = held_out.at_most(count // _CANDIDATES)
        schema = schema or Schema(held_out.shape)
        forecasts = Forecasts.of(sampler, some, schema, _CANDIDATES if schema.is_image else 4 * _CANDIDATES, rng)
        distance = forecasts.own_distances()[:_CANDIDATES].amin(0).mean().item()
        return {"val/discrepancy": kernel_scores(*forecasts.points()).mean().item(), "val/match_distance": distance}
    samples: Tensor = sampler.decode(sampler.latents(count, rng), sampler.conditions(count, seed=0))
    examples = held_out.at_most(min(fitting, EXAMPLES))[:].to(samples.device)
    if schema:
        samples, examples = schema.points(samples), schema.points(examples)
    if not samples.sum().isfinite():
        return dict.fromkeys(["val/discrepancy", "val/match_distance"], torch.nan)
    chain = next((module for module in sampler.model.modules() if isinstance(module, Chain)), None)
    return ({"val/surprise": _surprise(chain, held_out)} if chain else {}) | {
        "val/discrepancy": discrepancy(samples[: min(_COMPARED, 4 * len(examples))], examples[:_COMPARED]),
        "val/match_distance": nearest(examples, samples)[0].mean().item(),
    }


def loss_to_stop_on(sampler: Sampler, held_out: Split, seed: int) -> float:
    if isinstance(sampler.model, Chain):
        return _surprise(sampler.model, held_out)
    return held_out_scores(sampler, held_out, seed)["val/discrepancy"]


def _surprise(chain: Chain, held_out: Split) -> float:
    """-log of the likelihood, for each example."""
    with evaluating(chain):
        batches = held_out.at_most(EXAMPLES)[:].to(chain.means.device).split(256)
        return (
            torch.cat([soft_minimum(chain.log_terms(batch).clamp(min=-_MOST_SURPRISE)) for batch in batches])
            .mean()
            .item()
        )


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
