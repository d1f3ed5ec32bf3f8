"""Examples, with their labels and conditions."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from imle.data.schema import Schema
from imle.errors import UserError
from imle.models.condition import Condition
from imle.pairwise.points import as_tensor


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

    def subset(self, index: slice | Tensor) -> Split:
        labels, conditions = (None if extra is None else extra[index] for extra in (self.labels, self.conditions))
        return Split(self.values[index], labels, conditions)

    def some_rows(self, count: int) -> Tensor:
        """A fixed random choice, so that sorted files give a fair one."""
        return torch.randperm(len(self), generator=torch.Generator().manual_seed(0))[:count]

    def at_most(self, count: int) -> Split:
        return self.subset(slice(None) if len(self) <= count else self.some_rows(count))

    def glimpse(self) -> Split:
        """Enough examples to tell where the data lie, and few enough to hold as floats."""
        return self.at_most(max(16, min(4096, 2**24 // torch.Size(self.shape).numel())))

    def to(self, device: torch.device) -> Split:
        """What training needs of it, which leaves the labels out."""
        conditions = None if self.conditions is None else _narrow(self.conditions).to(device)
        return Split(_narrow(self.values).to(device), conditions=conditions)

    def changed(self, change: Change) -> Split:
        """Examples that are not in memory are changed as they are read."""
        return change(self)

    def recoded(self, old: Schema, new: Schema) -> Split:
        """For a model that encodes the same things otherwise."""
        return self.changed(partial(_recoded, old, new))

    def relabelled(self, places: Callable[[Tensor], Tensor]) -> Split:
        return self.changed(partial(_relabelled, places))


Change = Callable[[Split], Split]


def _recoded(old: Schema, new: Schema, split: Split) -> Split:
    conditions = split.conditions
    if old.given and new.given and conditions is not None:
        conditions = recode(conditions, old.given, new.given)
    return Split(recode(split.values, old, new), split.labels, conditions)


def _relabelled(places: Callable[[Tensor], Tensor], split: Split) -> Split:
    return split if split.conditions is None else replace(split, conditions=places(split.conditions))


def as_split(examples: Any, conditions: Any = None) -> Split:
    """From a user's arrays. Whole numbers of shape (n,) as conditions are labels."""
    values, given = _as_values(examples), None
    if conditions is not None:
        given = as_tensor(conditions).detach()
        given = given.long() if given.ndim == 1 and not given.is_floating_point() else _as_values(given)
        if len(given) != len(values):
            raise UserError(f"there are {len(values):,} examples but {len(given):,} conditions")
    return Split(values, conditions=given)


def joined(parts: Sequence[Split]) -> Split:
    conditions = [part.conditions for part in parts if part.conditions is not None]
    return Split(torch.cat([part.values for part in parts]), conditions=torch.cat(conditions) if conditions else None)


def _as_values(array: Any) -> Tensor:
    """Bytes are kept only as images, and 64 bits until a schema has seen whether they are needed."""
    values = as_tensor(array).detach()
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
    layouts = ([(column.name, [*column.levels], column.has_indicators) for column in s.columns] for s in (old, new))
    if old.columns and new.columns and operator.ne(*layouts):
        from imle.data.table_reader import read_values

        values = read_values(old.frame(values.numpy()), new)
    if values.shape[1:] != new.shape:
        raise UserError(f"the model has shape {new.shape}, where the data have {old.shape}")
    return new.encode(values).float().to(encoded.device)
