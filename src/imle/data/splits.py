"""What every reader returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Split:
    """Examples (n, ...). Bytes stay bytes until they are indexed, and then arrive as floats in [0, 1]."""

    values: Tensor
    labels: Tensor | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: int | slice | Tensor) -> Tensor:
        values = self.values[index]
        return values.float().div_(255) if values.dtype == torch.uint8 else values.float()

    def subset(self, index: slice | Tensor) -> "Split":
        return Split(self.values[index], None if self.labels is None else self.labels[index])

    def at_most(self, count: int) -> "Split":
        """A fixed random subset, so that sorted files give a fair one."""
        if len(self) <= count:
            return self
        return self.subset(torch.randperm(len(self), generator=torch.Generator().manual_seed(0))[:count])

    def to(self, device: torch.device) -> "Split":
        return Split(self.values.to(device), self.labels)


class Table(NamedTuple):
    columns: list[str]
    values: np.ndarray  # (n, d) in float64, in the file's order


@dataclass(frozen=True)
class Splits:
    train: Split
    validation: Split
    test: Split
    folds: list[tuple[Split, Split]] = field(default_factory=list)  # (validation, test), where a set has them
    modes: Tensor | None = None  # (k, d): the centres of a synthetic mixture
    mode_scale: float = 0.0  # the standard deviation around each
    table: Table | None = None  # all rows, if they came from one

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example. Three dimensions mean an image: (channels, height, width), in [0, 1]."""
        return tuple(self.train.values.shape[1:])
