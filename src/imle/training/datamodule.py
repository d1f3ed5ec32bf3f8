"""How examples reach an estimator: whole splits, since the estimator owns the batching."""

from collections.abc import Iterable
from typing import Any

import lightning
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import DataLoader

from imle.data.splits import Split, Splits
from imle.errors import UserError
from imle.models.condition import Condition


class DataModule(lightning.LightningDataModule):
    """A data set for an estimator. Its loaders are there for other LightningModules.

    >>> DataModule(imle.data.digits())          # doctest: +SKIP
    >>> DataModule(train_array, held_out_array)  # doctest: +SKIP
    >>> DataModule(targets, conditions=inputs)   # doctest: +SKIP
    """

    def __init__(
        self,
        train: Splits | Split | Tensor | ArrayLike,
        validation: Split | Tensor | ArrayLike | None = None,
        conditions: Tensor | ArrayLike | None = None,
        validation_conditions: Tensor | ArrayLike | None = None,
    ) -> None:
        super().__init__()
        if isinstance(train, Splits):
            validation, train = train.validation, train.train
        self.examples = _as_split(train, conditions)
        self.held_out = None if validation is None else _as_split(validation, validation_conditions)
        if self.held_out and (self.examples.conditions is None) != (self.held_out.conditions is None):
            raise UserError("give conditions for both the training and the validation examples")

    @property
    def condition(self) -> Condition | None:
        """What to build a conditional model with."""
        return None if self.examples.conditions is None else Condition.of(self.examples.conditions)

    def train_dataloader(self) -> DataLoader[Tensor]:
        return _loader(self.examples, shuffle=True)

    def val_dataloader(self) -> DataLoader[Tensor] | list[Tensor]:
        return [] if self.held_out is None else _loader(self.held_out, shuffle=False)


def take_splits(trainer: lightning.Trainer, estimator: lightning.LightningModule) -> tuple[Split, Split | None]:
    """The training and validation examples given to `fit`, as a `DataModule` or as any loaders."""
    # Lightning has no public way to make it iterate over the estimator's steps rather than a loader's batches.
    train, validation = trainer.fit_loop._data_source, trainer.fit_loop.epoch_loop.val_loop._data_source
    if isinstance(train.instance, DataModule):
        examples, held_out = train.instance.examples, train.instance.held_out
    elif train.instance is not estimator and train.is_defined():
        has_validation = validation.instance is not estimator and validation.is_defined()
        examples = _read_loader(train.dataloader())
        held_out = _read_loader(validation.dataloader()) if has_validation else None
    else:
        raise UserError("there are no training examples: pass fit() an imle.DataModule or a DataLoader")
    train.instance = validation.instance = estimator
    return examples, held_out


def within_reach(examples: Split, device: torch.device) -> Split:
    """On the device if they take under a quarter of its memory. Otherwise batches are fetched as they are needed."""
    if device.type == "cuda" and 4 * examples.values.nbytes > torch.cuda.mem_get_info(device)[1]:
        return examples
    return examples.to(device)


def _loader(split: Any, shuffle: bool) -> DataLoader[Tensor]:
    return DataLoader(split, batch_size=128, shuffle=shuffle)


def _read_loader(loader: Iterable[Any]) -> Split:
    batches = [batch[0] if isinstance(batch, list | tuple) else batch for batch in loader]
    if not batches or not isinstance(batches[0], Tensor):
        raise UserError("a loader must yield tensors of examples, or tuples that start with one")
    return _as_split(torch.cat(batches))


def _as_split(examples: Split | Tensor | ArrayLike, conditions: Tensor | ArrayLike | None = None) -> Split:
    if isinstance(examples, Split):
        return examples
    values = torch.as_tensor(examples).detach()
    if values.ndim == 0 or len(values) == 0:
        raise UserError("there are no examples")
    if not values.isfinite().all():
        raise UserError("the examples contain NaN or infinity")
    is_image_bytes = values.dtype == torch.uint8 and values.ndim == 4
    values = values if is_image_bytes else values.float()
    given = None if conditions is None else torch.as_tensor(conditions)
    if given is not None:
        given = given.long() if given.ndim == 1 and not given.is_floating_point() else _as_split(given).values
        if len(given) != len(values):
            raise UserError(f"there are {len(values):,} examples but {len(given):,} conditions")
    return Split(values[:, None] if values.ndim == 1 else values, conditions=given)
