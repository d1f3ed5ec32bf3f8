"""How examples reach an estimator: whole splits, since the estimator owns the batching."""

from dataclasses import replace
from typing import Any

import lightning
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from imle.data.augmentation import Augmentation
from imle.data.items import Items
from imle.data.schema import Schema
from imle.data.split import Split, as_split
from imle.data.splits import Splits
from imle.errors import UserError
from imle.models.condition import Condition

_MOST_HELD_OUT = 10_000  # of a Dataset, which are read once


class DataModule(lightning.LightningDataModule):
    """A data set for an estimator. Its loaders are there for other LightningModules.

    Examples and conditions are arrays or DataFrames, whose columns a model sees in standard units. Or the examples
    are a torch Dataset or loader of tensors, tuples (example, condition) or {"example": …, "condition": …}, which is
    read afresh in each round.

    >>> DataModule(imle.data.digits())          # doctest: +SKIP
    >>> DataModule(train_array, held_out_array)  # doctest: +SKIP
    >>> DataModule(targets, conditions=inputs)   # doctest: +SKIP
    """

    def __init__(
        self,
        train: Any,
        validation: Any = None,
        conditions: Any = None,
        validation_conditions: Any = None,
        augmentation: Augmentation | None = None,
    ):
        super().__init__()
        splits = (
            train if isinstance(train, Splits) else _as_splits(train, validation, conditions, validation_conditions)
        )
        self.splits = splits.augmented(augmentation)

    @property
    def examples(self) -> Split:
        return self.splits.train

    @property
    def held_out(self) -> Split | None:
        return self.splits.validation or None

    @property
    def shape(self) -> tuple[int, ...]:
        """What to build a model with."""
        return self.splits.shape

    @property
    def condition(self) -> Condition | None:
        """What to build a conditional model with."""
        return self.splits.condition

    def train_dataloader(self) -> DataLoader[Tensor]:
        return _loader(self.examples, shuffle=True)

    def val_dataloader(self) -> DataLoader[Tensor] | list[Tensor]:
        return [] if self.held_out is None else _loader(self.held_out, shuffle=False)


def take_splits(trainer: lightning.Trainer, estimator: lightning.LightningModule) -> Splits:
    """The examples given to `fit`, as a `DataModule` or as any loaders."""
    # Lightning has no public way to make it iterate over the estimator's steps rather than a loader's batches.
    train, validation = trainer.fit_loop._data_source, trainer.fit_loop.epoch_loop.val_loop._data_source
    if isinstance(data := train.instance, DataModule):
        splits = data.splits
    elif data is not estimator and train.is_defined():
        has_validation = validation.instance is not estimator and validation.is_defined()
        splits = DataModule(
            Items(train.dataloader()), Items(validation.dataloader()) if has_validation else None
        ).splits
    else:
        raise UserError("there are no training examples: pass fit() an imle.DataModule or a DataLoader")
    train.instance = validation.instance = estimator
    return splits


def check_device(trainer: lightning.Trainer, schema: Schema) -> None:
    if trainer.strategy.root_device.type == "mps" and schema.needs_float64:
        raise UserError("these columns need float64, which Apple's MPS lacks: set the accelerator to cpu")


def _loader(split: Any, shuffle: bool) -> DataLoader[Tensor]:
    return DataLoader(split, batch_size=128, shuffle=shuffle)


def _as_splits(examples: Any, held_out: Any, conditions: Any, held_out_conditions: Any) -> Splits:
    (examples, held_out), schema = _encoded(examples, held_out)
    (conditions, held_out_conditions), given = _encoded(conditions, held_out_conditions)
    train = _as_split(examples, conditions)
    validation = Split(train.values[:0]) if held_out is None else _as_split(held_out, held_out_conditions)
    if isinstance(validation, Items):
        validation = validation.at_most(max(16, min(_MOST_HELD_OUT, 2**26 // validation[0].numel())))
    splits = Splits(train, validation, Split(train.values[:0]), schema=schema or Schema(()))
    return replace(splits, schema=replace(splits.schema, given=given)) if given else splits


def _as_split(examples: Any, conditions: Any) -> Split:
    if isinstance(examples, Dataset | DataLoader) and conditions is not None:
        raise UserError("the items of a Dataset bring their own conditions: (example, condition)")
    if isinstance(examples, Split):
        return examples
    return Items(examples) if isinstance(examples, Dataset | DataLoader) else as_split(examples, conditions)


def _encoded(first: Any, second: Any) -> tuple[tuple[Any, Any], Schema | None]:
    """If the first is a DataFrame, both by its schema. A Series of numbers is an array, so that it may be labels."""
    if hasattr(first, "to_frame") and first.dtype.kind not in "biuf":
        first, second = first.to_frame(), None if second is None else second.to_frame()
    if not hasattr(first, "columns"):
        return (first, second), None
    from imle.data.table_reader import read_values
    from imle.data.tables import table

    schema = table(first, totals="keep").schema
    first, second = (
        None if rows is None else schema.encode(read_values(rows, schema)).float() for rows in (first, second)
    )
    return (first, second), schema
