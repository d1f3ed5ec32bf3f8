"""What a kernel compares of a simulator's rows and of the data: the rows, their summaries, or windows of a series."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from imle.errors import UserError


@dataclass(frozen=True)
class View:
    """Args:
    shape: of one row, as the data have it and `summaries` gets it.
    replicates: whether each row is a series of its own. Otherwise, with `lags`, the rows are one series.
    """

    shape: tuple[int, ...]
    lags: int = 0
    replicates: bool = False
    summaries: Callable[[Any], Any] | None = None
    in_torch: bool = False  # whether `summaries` gets tensors, and not arrays

    def __post_init__(self) -> None:
        if not isinstance(self.lags, Integral) or self.lags < 0:
            raise UserError(f"lags must be a whole number, and at least 0, not {self.lags!r}")
        if self.summaries is not None and not callable(self.summaries):
            raise UserError(f"summaries must be a function of the rows, not {self.summaries!r}")

    @property
    def is_one_series(self) -> bool:
        return bool(self.lags) and not self.replicates

    def __call__(self, rows: Tensor) -> Tensor:
        """(n, values) -> points (m, d), of which each replicate's stand together."""
        if self.summaries:
            given = rows.reshape(len(rows), *self.shape).clone()
            found = torch.as_tensor(self.summaries(given if self.in_torch else given.numpy()), dtype=torch.float64)
            if found.shape[:1] != (len(rows),):
                raise UserError(
                    f"summaries must give a row for each of the {len(rows):,}, not shape {tuple(found.shape)}"
                )
            rows = found
        elif self.lags:
            rows = rows.reshape(len(rows), *self.shape)
        if not self.lags:
            return rows.reshape(len(rows), -1)
        series = rows if self.replicates else rows[None]
        if series.ndim < 2 or series.shape[1] <= self.lags:
            raise UserError(f"a series needs more than lags={self.lags} steps")
        return series.unfold(1, self.lags + 1, 1).reshape(len(series) * (series.shape[1] - self.lags), -1)
