"""Predictions with ranges."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from PIL.Image import Image
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, validate_data
from torch import Tensor

from imle.data.schema import Kind
from imle.data.split import Split
from imle.data.splits import Splits
from imle.data.table_reader import read_values
from imle.data.tables import table
from imle.errors import UserError
from imle.methods.imle import IMLE
from imle.methods.mmd import MMD
from imle.models.networks.committee import ChainCommittee, NoiseCommittee
from imle.models.sampling import seeded
from imle.report.forecasts import calibration_plot
from imle.runs.build import checked_settings
from imle.runs.forecasts import Forecasts
from imle.runs.ranges import expectations
from imle.runs.saving import save_run
from imle.tabular.fitting import adam, fit_quietly, seed_of
from imle.tabular.frames import Form, readable
from imle.tabular.responses import Responses
from imle.training.estimator import Estimator

_FEWEST_ROWS = 8
RECIPE: Any = {"steps": 20, "batch_size": 160, "warmup_steps": 30, "average": 0.99, "patience": 10}
ADAM = adam(1e-2)


class Predictor(RegressorMixin, BaseEstimator):
    """Learns the distribution of a response given its inputs: a mean, quantiles and samples for each new row.

    It is `data=table data.target=… model=mlp`: a committee of small networks. Each row is held out from two of them,
    which tells when to stop and how wide the ranges must be. Inputs are numbers, categories, booleans or dates, and
    may be missing. The response is a number, a count, a category, several columns of those, or an array of numbers.

    Args:
        kinds: for columns whose kind is not to be found from their cells, such as {"zip": "category"}.
        loss: by default the soft minimum, and the energy score for over 8 numbers.
        members, width, depth: the committee's.
        max_epochs: of 20 steps each.
        day_first: in dates that are text, such as 01/02/2024.

    >>> Predictor().fit(X, y).predict_quantiles(new, [0.05, 0.95])  # doctest: +SKIP
    """

    def __init__(
        self,
        kinds: Mapping[Any, Kind] | None = None,
        loss: Literal["auto", "soft_minimum", "energy"] = "auto",
        members: int = 12,
        width: int = 64,
        depth: int = 2,
        max_epochs: int = 50,
        day_first: bool | None = None,
        accelerator: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kinds, self.loss, self.day_first = kinds, loss, day_first
        self.members, self.width, self.depth, self.max_epochs = members, width, depth, max_epochs
        self.accelerator, self.random_state = accelerator, random_state

    def fit(self, X: Any, y: Any) -> Self:
        sizes = checked_settings(
            ChainCommittee, {"members": self.members, "width": self.width, "depth": self.depth}, ""
        )
        checked_settings(Predictor, {"loss": self.loss}, "")
        inputs = self._inputs(X, reset=True)
        responses = Responses.of(y, inputs.columns)
        check_consistent_length(inputs, responses.frame)
        if len(inputs) < _FEWEST_ROWS:
            raise UserError(f"it takes at least {_FEWEST_ROWS} rows, not {len(inputs)} sample{'s' * (len(inputs) > 1)}")
        data = _read(inputs, responses, kinds=self.kinds, day_first=self.day_first)
        assert data.table is not None
        built = {"shape": data.shape, "schema": data.schema, "condition": data.condition, **sizes}

        def make(seed: int) -> Estimator:
            if self.loss == "energy" or (self.loss == "auto" and data.schema.is_wide):
                return MMD(NoiseCommittee(**built), optimizer=ADAM, seed=seed, **RECIPE)
            return IMLE(ChainCommittee(**built), matched=8192, optimizer=ADAM, seed=seed, **RECIPE)

        self.sampler_, self.n_epochs_ = fit_quietly(make, data, self)
        self._form, self._shape = Form.of(responses.frame, data.table.frame, data.schema), responses.shape
        if self._classifies():
            self.classes_ = self._values(torch.arange(len(data.schema.columns[0].levels) or 2.0)[:, None]).ravel()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean of a number and the likeliest category, in the shape that y had."""
        conditions = self._conditions(X)
        parts = expectations(self.sampler_, conditions)
        columns = zip(parts, self.sampler_.schema.columns, strict=True)
        values = [part.argmax(1) if c.levels or c.kind == "boolean" else part[:, 0] for part, c in columns]
        return self._values(torch.stack(values, 1))

    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> np.ndarray:
        """(n, quantiles), and then the shape of one response."""
        conditions = self._conditions(X)
        return self._values(self.sampler_.quantiles(quantiles, conditions))

    @available_if(lambda self: self._classifies())
    def predict_proba(self, X: Any) -> np.ndarray:
        """For a response that is one category or boolean: (n, classes), in the order of `classes_`."""
        return expectations(self.sampler_, self._conditions(X))[0].numpy()

    def sample(self, X: Any, n: int = 1, random_state: Any = None) -> np.ndarray:
        """(rows, n), and then the shape of one response."""
        conditions, rng = self._conditions(X), seeded(seed_of(random_state))
        if not isinstance(n, int | np.integer) or n < 1:
            raise UserError(f"cannot draw {n} samples")
        model, parts = self.sampler_, []
        for rows in conditions.split(max(1, 2**16 // n)):
            latents = model.latents(n * len(rows), rng).unflatten(0, (n, -1))
            parts.append(model.decode_several(latents, rows).transpose(0, 1).cpu())
        return self._values(torch.cat(parts))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the mean, or the accuracy for a category."""
        if self._classifies():
            return float(accuracy_score(y, self.predict(X), sample_weight=sample_weight))
        return float(
            r2_score(*(np.reshape(side, (len(side), -1)) for side in (y, self.predict(X))), sample_weight=sample_weight)
        )

    def evaluate(self, X: Any, y: Any) -> dict[str, float]:
        """On rows that it was not fitted to: the CRPS or energy score, and the cover of the intervals."""
        return self._forecasts(X, y).scores()

    def calibration_plot(self, X: Any, y: Any) -> Image:
        """On rows that it was not fitted to."""
        return calibration_plot(self._forecasts(X, y))

    def save(self, path: str | Path) -> None:
        """Writes a run folder that `imle.load`, `imle-sample` and `imle-export` open."""
        check_is_fitted(self)
        save_run(path, self.sampler_, "IMLE" if isinstance(self.sampler_.inner, ChainCommittee) else "MMD")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.target_tags.multi_output = True
        return tags

    def _classifies(self) -> bool:
        columns = self.sampler_.schema.columns
        return len(columns) == 1 and columns[0].kind in ("category", "boolean")

    def _inputs(self, X: Any, reset: bool) -> pd.DataFrame:
        """By the names that it was fitted with, or else by position."""
        if not isinstance(X, pd.DataFrame):
            array = check_array(X, dtype=None, ensure_all_finite=False)
            frame = pd.DataFrame(array).infer_objects()
        validate_data(self, X, reset=reset, skip_check_array=True)
        frame = X if isinstance(X, pd.DataFrame) else frame
        if reset:
            self._names = [*getattr(self, "feature_names_in_", [f"x{at}" for at in range(frame.shape[1])])]
        return readable(frame.set_axis(self._names, axis=1))

    def _conditions(self, X: Any) -> Tensor:
        check_is_fitted(self)
        return self.sampler_.condition_values(self._inputs(X, reset=False))

    def _forecasts(self, X: Any, y: Any) -> Forecasts:
        conditions, schema = self._conditions(X), self.sampler_.schema
        assert schema.given is not None
        values = read_values(
            readable(Responses.of(y, ()).frame.set_axis(self._form.names, axis=1)), schema, schema.dialect
        )
        check_consistent_length(conditions, values)
        rows = Split(schema.encode(values), conditions=schema.given.encode(conditions))
        return Forecasts.of(self.sampler_.encoded_as(schema), rows, schema)

    def _values(self, values: Tensor) -> np.ndarray:
        """(..., columns) as y had them. Numbers stay floats, since a mean of counts is one."""
        schema, rows = self.sampler_.schema, values.flatten(0, -2).double()
        if all(column.kind in ("number", "integer") for column in schema.columns):
            return rows.numpy().reshape(*values.shape[:-1], *self._shape)
        restored = self._form.restored(schema.frame(rows), numbers=False)
        return restored.to_numpy().reshape(*values.shape[:-1], *self._shape)


def _read(inputs: pd.DataFrame, responses: Responses, **settings: Any) -> Splits:
    targets = readable(responses.frame)
    whole = pd.concat([targets, inputs], axis=1)
    return table(whole, target=[*targets], totals="keep", match_case=True, synthetic=True, **settings).all_trained_on()
