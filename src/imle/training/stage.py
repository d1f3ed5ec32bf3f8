"""Where a fit stands within its run."""

from collections.abc import Callable
from dataclasses import dataclass

import lightning
from torch import nn

from imle.data.schema import Schema
from imle.training.budget import callback_of


@dataclass
class Stage(lightning.Callback):
    """An estimator finds it among the Trainer's callbacks. Without one, its fit is the whole run."""

    first_epoch: int = 0  # the epochs of an earlier fit, which the history counts too
    complete: Callable[[nn.Module], nn.Module] | None = None  # makes the run's model, if only a part is trained
    schema: Schema | None = None  # of that model, if the fit's examples are only codes
    fingerprint: str | None = None  # of the run's data

    @classmethod
    def of(cls, trainer: lightning.Trainer) -> Stage:
        return callback_of(trainer, cls) or cls()
