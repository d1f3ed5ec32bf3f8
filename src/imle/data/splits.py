"""What every reader returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from imle.models.condition import Condition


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

    def given(self, index: slice | Tensor) -> Tensor | None:
        """The conditions of these examples, if there are any."""
        if self.conditions is None:
            return None
        is_labels = self.conditions.ndim == 1 and not self.conditions.is_floating_point()
        return self.conditions[index] if is_labels else _as_floats(self.conditions, index)

    def subset(self, index: slice | Tensor) -> "Split":
        labels, conditions = (None if extra is None else extra[index] for extra in (self.labels, self.conditions))
        return Split(self.values[index], labels, conditions)

    def some_rows(self, count: int) -> Tensor:
        """A fixed random choice, so that sorted files give a fair one."""
        return torch.randperm(len(self), generator=torch.Generator().manual_seed(0))[:count]

    def at_most(self, count: int) -> "Split":
        return self if len(self) <= count else self.subset(self.some_rows(count))

    def glimpse(self) -> "Split":
        """Enough examples to tell where the data lie, and few enough to hold as floats."""
        return self.at_most(max(16, min(4096, 2**24 // self.values[0].numel())))

    def to(self, device: torch.device) -> "Split":
        return Split(
            self.values.to(device), self.labels, None if self.conditions is None else self.conditions.to(device)
        )


def _as_floats(values: Tensor, index: int | slice | Tensor) -> Tensor:
    values = values[index]
    return values.float().div_(255) if values.dtype == torch.uint8 else values.float()


class Table(NamedTuple):
    """All rows, in float64 and in the file's order. With a target, `columns` are the target's."""

    columns: list[str]
    values: np.ndarray
    conditions: np.ndarray | None = None  # the other columns, with text as indicators
    condition: Condition | None = None
    classes: tuple[str, ...] = ()  # of a target that is text, whose values then count them from 0
    lines: np.ndarray | None = None  # of each row in a text file


@dataclass(frozen=True)
class Splits:
    train: Split
    validation: Split
    test: Split
    folds: list[tuple[Split, Split]] = field(default_factory=list)  # (validation, test), where a set has them
    modes: Tensor | None = None  # (k, d): the centres of a synthetic mixture
    mode_scale: float = 0.0  # the standard deviation around each
    table: Table | None = None  # all rows, if they came from one
    label_names: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example. Three dimensions mean an image: (channels, height, width), in [0, 1]."""
        return tuple(self.train.values.shape[1:])

    @property
    def condition(self) -> Condition | None:
        if self.table:
            return self.table.condition
        return None if self.train.conditions is None else Condition.of(self.train.conditions, self.label_names)

    def map(self, change: Callable[[Split], Split]) -> "Splits":
        return replace(self, train=change(self.train), validation=change(self.validation), test=change(self.test))
