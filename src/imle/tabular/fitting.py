"""A fit without a run folder, which leaves the caller's random stream alone."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import torch
from sklearn.utils import check_random_state

from imle.data.splits import Splits
from imle.errors import UserError
from imle.models.sampling import keeping_random_streams
from imle.runs.sampler import DataSampler
from imle.training.datamodule import DataModule
from imle.training.estimator import Estimator, OptimizerFactory
from imle.training.trainer import make_trainer


def fit_quietly(make: Callable[[int], Estimator], data: Splits, owner: Any) -> tuple[DataSampler, int]:
    """The model and its epochs. `make` takes a seed; `owner` has `random_state`, `accelerator` and `max_epochs`."""
    if not isinstance(owner.max_epochs, Integral) or owner.max_epochs < 1:
        raise UserError(f"max_epochs={owner.max_epochs}: it must be a whole number, and at least 1")
    settings = {"accelerator": owner.accelerator, "devices": 1, "max_epochs": int(owner.max_epochs)}
    trainer, seed = make_trainer(settings, False, []), seed_of(owner.random_state)
    with keeping_random_streams(trainer.strategy.root_device):
        torch.default_generator.manual_seed(seed)
        estimator = make(seed)
        trainer.limit_val_batches = 0  # it measures by itself what it stops on
        trainer.fit(estimator, datamodule=DataModule(data))
    estimator.sampler.model.eval()
    return estimator.sampler, trainer.current_epoch


def adam(lr: float) -> OptimizerFactory:
    return partial(torch.optim.Adam, lr=lr, betas=(0.9, 0.99))


def seed_of(random_state: Any) -> int:
    return random_state if isinstance(random_state, int) else int(check_random_state(random_state).randint(2**31))
