"""What every reader returns."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from imle.data.schema import Schema
from imle.errors import UserError
from imle.models.condition import Condition
from imle.models.sampling import Sampler

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Split:
    """Examples (n, ...). Bytes stay bytes until they are indexed, and then arrive as floats in [0, 1]."""

    values: Tensor
    labels: Tensor | None = None
    conditions: Tensor | None = None  # what a conditional model is given: labels (n,), or any tensor (n, ...)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: int | slice | Tensor) -> Tensor:
        return _as_floats(self.values, index)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example."""
        return tuple(self.values.shape[1:])

    @property
    def is_given_labels(self) -> bool:
        return self.conditions is not None and self.conditions.ndim == 1 and not self.conditions.is_floating_point()

    def given(self, index: slice | Tensor = slice(None)) -> Tensor | None:
        """The conditions of these examples, if there are any."""
        if self.conditions is None:
            return None
        return self.conditions[index] if self.is_given_labels else _as_floats(self.conditions, index)

    def condition(self, names: tuple[str, ...] = ()) -> Condition | None:
        return None if self.conditions is None else Condition.of(self.conditions, names)

    def hold(self, rows: Tensor, seed: int) -> None:
        """Examples that are not in memory read these rows afresh, and keep them until the next call."""

    def subset(self, index: slice | Tensor) -> "Split":
        labels, conditions = (None if extra is None else extra[index] for extra in (self.labels, self.conditions))
        return Split(self.values[index], labels, conditions)

    def some_rows(self, count: int) -> Tensor:
        """A fixed random choice, so that sorted files give a fair one."""
        return torch.randperm(len(self), generator=torch.Generator().manual_seed(0))[:count]

    def at_most(self, count: int) -> "Split":
        return self.subset(slice(None) if len(self) <= count else self.some_rows(count))

    def glimpse(self) -> "Split":
        """Enough examples to tell where the data lie, and few enough to hold as floats."""
        return self.at_most(max(16, min(4096, 2**24 // torch.Size(self.shape).numel())))

    def to(self, device: torch.device) -> "Split":
        values, conditions = (
            None if part is None else _narrow(part).to(device) for part in (self.values, self.conditions)
        )
        assert values is not None
        return Split(values, None, conditions)

    def recoded(self, old: Schema, new: Schema) -> "Split":
        """For a model that encodes the same things otherwise."""
        conditions = self.conditions
        if old.given and new.given and conditions is not None:
            conditions = recode(conditions, old.given, new.given)
        return Split(recode(self.values, old, new), self.labels, conditions)


def as_split(examples: Any, conditions: Any = None) -> Split:
    """From a user's arrays. Whole numbers of shape (n,) as conditions are labels."""
    values, given = _as_values(examples), None
    if conditions is not None:
        given = _as_tensor(conditions)
        given = given.long() if given.ndim == 1 and not given.is_floating_point() else _as_values(given)
        if len(given) != len(values):
            raise UserError(f"there are {len(values):,} examples but {len(given):,} conditions")
    return Split(values, conditions=given)


def joined(parts: Sequence[Split]) -> Split:
    conditions = [part.conditions for part in parts if part.conditions is not None]
    return Split(torch.cat([part.values for part in parts]), conditions=torch.cat(conditions) if conditions else None)


def _as_tensor(array: Any) -> Tensor:
    return array.detach() if isinstance(array, Tensor) else torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _as_values(array: Any) -> Tensor:
    """Bytes are kept only as images, and 64 bits until a schema has seen whether they are needed."""
    values = _as_tensor(array)
    if values.ndim == 0 or len(values) == 0:
        raise UserError("there are no examples")
    if not values.isfinite().all():
        raise UserError("the examples contain NaN or infinity")
    is_kept = values.dtype == torch.uint8 if values.ndim == 4 else values.dtype in (torch.float64, torch.int64)
    values = values if is_kept else values.float()
    return values[:, None] if values.ndim == 1 else values


def _as_floats(values: Tensor, index: int | slice | Tensor) -> Tensor:
    values = values[index]
    return values.float().div_(255) if values.dtype == torch.uint8 else values.float()


def _narrow(values: Tensor) -> Tensor:
    return values.float() if values.dtype == torch.float64 else values


def recode(encoded: Tensor, old: Schema, new: Schema) -> Tensor:
    """Columns are matched by name, where both have names."""
    if old.columns == new.columns:
        return encoded
    values = old.decode(encoded.cpu()).double()
    if old.columns and new.columns and old.value_names != new.value_names:
        from imle.data.table_reader import read_values

        values = read_values(old.frame(values.numpy()), new)
    if values.shape[1:] != new.shape:
        raise UserError(f"the model has shape {new.shape}, where the data have {old.shape}")
    return new.encode(values).float().to(encoded.device)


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
    table: Table | None = None  # all rows, if they came from one
    label_names: tuple[str, ...] = ()
    schema: Schema = field(default_factory=lambda: Schema(()))
    is_public: bool = False  # whether anyone may see the examples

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

    def map(self, change: Callable[[Split], Split], schema: Schema | None = None) -> "Splits":
        train, validation, test = map(change, (self.train, self.validation, self.test))
        return replace(self, train=train, validation=validation, test=test, schema=schema or self.schema)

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
        if not self.label_names:  # bare numbers mean what they would to `sample`
            return splits if condition.numbers == [*range(len(names))] else splits._relabelled(condition.places, names)
        return splits._relabelled(condition.places(self.label_names).__getitem__, names)

    def _relabelled(self, places: Callable[[Tensor], Tensor], names: tuple[str, ...]) -> "Splits":
        def change(split: Split) -> Split:
            split = split.subset(slice(None))
            return split if split.conditions is None else replace(split, conditions=places(split.conditions))

        return replace(self.map(change), label_names=names)

    def check_fits(self, model: Sampler) -> None:
        for column in (column for column in self.schema.columns if column.kind == "category"):
            advice = "try model=logistic" if self.schema.given else f"data.exclude=[{column.name}] leaves it out"
            raise UserError(f"column {column.name} holds text, and networks draw numbers: {advice}")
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
        digest = hashlib.sha256(repr(self.label_names).encode())
        if self.table:  # without splitting it
            from imle.data.table_splits import row_hashes

            return hashlib.sha256(row_hashes(self.table.frame).data).hexdigest()[:32]
        for split in self.train, self.validation, self.test:
            for tensor in (part for part in (split.values, split.labels, split.conditions) if part is not None):
                digest.update(repr(tuple(tensor.shape)).encode())
                digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()[:32]
