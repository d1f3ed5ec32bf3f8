"""Synthetic tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
from PIL.Image import Image
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from imle.data.schema import Kind
from imle.data.split import joined
from imle.data.splits import Splits
from imle.data.tables import table
from imle.errors import UserError
from imle.methods.imle import IMLE
from imle.models.networks.chain import Chain
from imle.runs.build import checked_settings
from imle.runs.saving import save_run
from imle.tabular.fitting import adam, fit_quietly, seed_of
from imle.tabular.frames import Form, readable
from imle.training.judging import evaluate, figures

_FEWEST_ROWS = 12  # four of which are held out


class Synthesizer(BaseEstimator):
    """Learns a table, and draws new rows with its columns, types, bounds, rounding and missing values.

    It is `data=table model=mlp`: a `Chain` fitted by IMLE's soft minimum, until a tenth of the rows, which it holds
    out, gain no more. Columns of identifiers or free text are left out. This is not differential privacy.

    Args:
        exclude: columns to leave out.
        kinds: for columns whose kind is not to be found from their cells, such as {"zip": "category"}.
        width, depth, cells: the `Chain`'s.
        max_epochs: of 32 steps each.
        day_first: in dates that are text, such as 01/02/2024.

    >>> Synthesizer().fit(frame).sample(1000, random_state=0)  # doctest: +SKIP
    """

    def __init__(
        self,
        exclude: Sequence[Any] = (),
        kinds: Mapping[Any, Kind] | None = None,
        width: int = 64,
        depth: int = 2,
        cells: int = 16,
        max_epochs: int = 80,
        day_first: bool | None = None,
        accelerator: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.exclude, self.kinds, self.day_first = exclude, kinds, day_first
        self.width, self.depth, self.cells, self.max_epochs = width, depth, cells, max_epochs
        self.accelerator, self.random_state = accelerator, random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """X is a DataFrame, or what makes one."""
        frame = pd.DataFrame(X)
        sizes = checked_settings(Chain, {"width": self.width, "depth": self.depth, "cells": self.cells}, "")
        if len(frame) < _FEWEST_ROWS:
            raise UserError(f"it takes at least {_FEWEST_ROWS} rows")
        reading = {"exclude": self.exclude, "kinds": self.kinds, "day_first": self.day_first}
        data = _read(frame, **reading)
        assert data.table is not None

        def make(seed: int) -> IMLE:
            recipe: Any = {"matched": 8192, "steps": 32, "batch_size": 256, "warmup_steps": 30, "patience": 6}
            return IMLE(
                Chain(data.shape, data.schema, **sizes), optimizer=adam(6e-3), average=0.99, seed=seed, **recipe
            )

        self.sampler_, self.n_epochs_ = fit_quietly(make, data, self)
        self._form = Form.of(frame, data.table.frame, data.schema)
        self.columns_ = list(self._form.names.values())
        self.left_out_ = [name for name in frame if name not in self.columns_]
        return self

    def sample(self, n: int = 1, random_state: Any = None, fixed: Mapping[Any, Any] | None = None) -> pd.DataFrame:
        """n new rows; with `fixed`, such as {"sex": "Female"}, of those that have these values."""
        check_is_fitted(self)
        given = self._form.as_read(fixed) if fixed else None
        return self._form.restored(self.sampler_.frame(n, seed_of(random_state), given))

    def evaluate(self, X: Any, target: Any = None) -> dict[str, float]:
        """A run's scores, each beside real rows'. X is the table that was fitted, whose held-out rows are the test."""
        check_is_fitted(self)
        return evaluate(self.sampler_, _read(pd.DataFrame(X), like=self.sampler_.schema), target=target)

    def figures(self, X: Any) -> dict[str, Image]:
        """A run's figures, by their names: `columns`, `pairs` and `samples`."""
        check_is_fitted(self)
        return figures(self.sampler_, _read(pd.DataFrame(X), like=self.sampler_.schema))

    def save(self, path: str | Path) -> None:
        """Writes a run folder that `imle.load`, `imle-sample` and `imle-export` open."""
        check_is_fitted(self)
        save_run(path, self.sampler_, "IMLE")


def _read(frame: pd.DataFrame, **settings: Any) -> Splits:
    """The rows that a run would keep for its test are trained on."""
    data = table(readable(frame), totals="keep", match_case=True, synthetic=True, **settings)
    return replace(data, train=joined([data.train, data.test]), test=data.test.subset(slice(0)))
