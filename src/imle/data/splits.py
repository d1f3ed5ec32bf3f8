"""What every reader returns."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from imle.data.augmentation import Augmentation
from imle.data.schema import Schema
from imle.data.split import Change, Split, joined
from imle.errors import UserError
from imle.models.condition import Condition
from imle.models.sampling import Sampler

if TYPE_CHECKING:
    import pandas as pd


class Table(NamedTuple):
    """All rows, in the file's order and units."""

    frame: "pd.DataFrame"
    lines: np.ndarray | None = None  # of each row in a text file

    def place(self, row: int) -> str:
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def kept(self, is_kept: np.ndarray) -> "Table":
        if is_kept.all():
            return self
        return Table(self.frame[is_kept].reset_index(drop=True), None if self.lines is None else self.lines[is_kept])


@dataclass(frozen=True)
class Splits:
    """Its examples are as `schema` encodes them. Without one, that is found from the training examples."""

    train: Split
    validation: Split
    test: Split
    folds: list[tuple[Split, Split]] = field(default_factory=list)  # (validation, test), where a set has them
    modes: Tensor | None = None  # (k, d): the centres of a synthetic mixture
    mode_scale: float = 0.0  # the standard deviation around each
    mode_shares: Tensor | None = field(default=None, kw_only=True)
    table: Table | None = None  # all rows, if they came from one
    label_names: tuple[str, ...] = ()
    schema: Schema = field(default_factory=lambda: Schema(()))
    is_public: bool = False  # whether anyone may see the examples
    augmentation: Augmentation | None = None

    def __post_init__(self) -> None:
        if self.table:  # its reader has encoded it
            return
        train, old = self.train, self.schema if self.schema.shape else Schema(self.train.shape)
        new = self.schema if self.schema.shape else Schema.of_array(train.values)
        if not (train.conditions is None or train.is_given_labels or new.given):
            old = replace(old, given=Schema(tuple(train.conditions.shape[1:])))
            new = replace(new, given=Schema.of_array(train.conditions))
        for name in ("train", "validation", "test") if old != new else ():
            if split := getattr(self, name):
                object.__setattr__(self, name, split.recoded(old, new))
        object.__setattr__(self, "schema", new)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example. Three dimensions mean an image: (channels, height, width), in [0, 1]."""
        return self.train.shape

    @property
    def condition(self) -> Condition | None:
        return self.train.condition(self.label_names)

    def map(self, change: Change, schema: Schema | None = None) -> "Splits":
        train, validation, test = map(change, (self.train, self.validation, self.test))
        return replace(self, train=train, validation=validation, test=test, schema=schema or self.schema)

    def augmented(self, augmentation: Augmentation | None) -> "Splits":
        if augmentation and not self.schema.is_image:
            raise UserError(f"flips and crops are for images, but the data have shape {self.shape}")
        given = self.schema.given if augmentation and not self.train.is_given_labels else None
        if (
            augmentation
            and given
            and not (given.is_image and (augmentation.crops == 1 or given.shape[1:] == self.shape[1:]))
        ):
            raise UserError(
                "a condition must change with its image: flips need an image, and crops one of the same size"
            )
        return replace(self, augmentation=augmentation) if augmentation else self

    def all_trained_on(self) -> "Splits":
        none = self.test.subset(slice(0))
        return replace(self, train=joined([self.train, self.validation, self.test]), validation=none, test=none)

    def recoded(self, schema: Schema) -> "Splits":
        if schema.all_columns == self.schema.all_columns:
            return self
        schema = replace(schema, given=schema.given or self.schema.given)
        return self.map(lambda split: split.recoded(self.schema, schema) if split else split, schema)

    def for_model(self, schema: Schema | None, condition: Condition | None) -> "Splits":
        """As a model that has been trained encodes examples, and numbers their classes."""
        splits, names = self.recoded(schema) if schema else self, condition.names if condition else ()
        if not (names and self.train.is_given_labels) or self.label_names == names:
            return splits
        assert condition is not None
        if not self.label_names and condition.numbers == [*range(len(names))]:
            return splits
        # Bare numbers mean what they would to `sample`.
        places = condition.places(self.label_names).take if self.label_names else condition.places
        return replace(splits.map(lambda split: split.relabelled(places)), label_names=names)

    def check_fits(self, model: Sampler) -> None:
        axes = (getattr(module, "axes", None) for module in model.model.modules())
        if self.schema.is_synthetic and self.schema.axes not in axes:
            raise UserError("a table that is read as synthetic needs a chain or a committee that is given its schema")
        for column in (column for column in self.schema.columns if column.has_indicators):
            advice = "try model=committee" if self.schema.given else f"try model=chain, or data.exclude=[{column.name}]"
            raise UserError(f"column {column.name} holds text, and this network draws numbers: {advice}")
        if self.shape != model.shape:
            raise UserError(f"the model makes shape {model.shape}, but the data have {self.shape}")
        given = self.train.conditions
        if model.condition and given is None:
            raise UserError("the model is conditional, but the data have no conditions")
        if model.condition and self.validation and self.validation.conditions is None:
            raise UserError("give conditions for both the training and the validation examples")
        if model.condition and given is not None and tuple(given.shape[1:]) != tuple(model.condition.shape):
            raise UserError(
                f"the model is given shape {model.condition.shape}, but the data give {tuple(given.shape[1:])}"
            )

    def fingerprint(self) -> str:
        """Changes with any example, label or condition."""
        if self.table:  # without splitting it
            from imle.data.table_splits import row_hashes

            return hashlib.sha256(row_hashes(self.table.frame).data).hexdigest()[:32]
        splits = self.train, self.validation, self.test
        parts = (part for split in splits for part in (split.values, split.labels, split.conditions))
        return digest_of(self.label_names, (part for part in parts if part is not None))


def digest_of(settings: object, tensors: Iterable[Tensor]) -> str:
    """Runs store it, so its recipe must stay."""
    digest = hashlib.sha256(repr(settings).encode())
    for tensor in tensors:
        digest.update(repr(tuple(tensor.shape)).encode())
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]
