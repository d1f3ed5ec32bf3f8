"""What a fit does for a user's own model: series and summaries, a black box's emulation, and the verdicts."""

from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from imle.errors import UserError
from imle.models.families.black_box import BlackBox
from imle.models.families.family import Family, Params
from imle.models.families.simulator import Simulator
from imle.objectives.kernels import Kernel, subsample
from imle.stats.base import FamilyEstimator
from imle.stats.coordinates import Coordinates, as_float64
from imle.stats.emulation import Budget, Emulation
from imle.stats.inputs import as_family, as_matrix
from imle.stats.minimisers import Descent
from imle.stats.objective import Objective
from imle.stats.verdicts import fault_of_gradient, flat_direction
from imle.stats.views import View

_SOME_ROWS = 1000


class SimulatingEstimator(FamilyEstimator):
    """After the `fit` of a black box, `failures_` has the parameters and the fault of each simulation that failed."""

    lags: int
    replicates: bool
    summaries: Callable[[Any], Any] | None
    simulations: int | None
    n_jobs: int | None
    store: str | Path | None
    _kernel: Kernel

    def plot_simulations(self) -> Any:
        """A Matplotlib figure of the data beside the fit's samples, or a black box's nearest simulations."""
        from imle.stats.simulation_plot import simulation_figure

        check_is_fitted(self)
        count = min(len(self._rows), _SOME_ROWS)
        drawn = (
            self._emulation.nearest
            if self._emulation
            else [np.reshape(self.sample(count, seed), (count, -1)) for seed in range(20)]
        )
        is_wide = self._seen.replicates or self.n_features_in_ > 4
        return simulation_figure(self._rows, drawn, self._columns, self._seen.is_one_series, is_wide)

    def _as_rows(self, X: Any) -> np.ndarray:
        has_steps = isinstance(self.model, Simulator | BlackBox) and np.ndim(X) == 3
        return as_matrix(np.reshape(X, (len(X), -1)) if has_steps else X)

    def _read(self, rows: np.ndarray) -> Family:
        family, are_series = as_family(self.model), self.replicates or len(self._row_shape) > 1
        self._seen = View(self._row_shape, self.lags, are_series, self.summaries, isinstance(family, Simulator))
        self._rows = rows
        self._emulation: Emulation | None = None
        if (self.lags or self.summaries) and not isinstance(family, BlackBox):
            if not isinstance(family, Simulator):
                raise UserError("lags and summaries are for a simulator. For a family, there is dependent=True")
            family = copy(family)
            family.view, family.is_series = self._seen, self._seen.is_one_series
        return family

    def _view(self, rows: np.ndarray) -> Tensor:
        if not (points := self._seen(torch.from_numpy(rows))).isfinite().all():
            raise UserError("the data's summaries hold NaN or infinity")
        return points

    def _solve(self, coordinates: Coordinates, starts: list[np.ndarray]) -> tuple[Params, Descent, str | None]:
        if isinstance(self._family, BlackBox):
            return self._emulate(self._family, coordinates)
        if not isinstance(self._family, Simulator):
            return self._minimise(coordinates, starts)

        def redrawn(draw: int) -> Objective:
            return self._make_objective(coordinates, subsample(self._x, _SOME_ROWS), self._seed + draw)

        # Along a gradient that misleads, a full descent would take long and lead nowhere.
        fault = fault_of_gradient(redrawn(0), starts[-1])
        params, descent, trouble = (
            self._minimise(coordinates, starts[-1:], 1) if fault else self._minimise(coordinates, starts)
        )
        fault = fault or fault_of_gradient(redrawn(0), self._vector, self._hessian)
        return params, descent, fault or flat_direction(redrawn, self._vector, self._hessian) or trouble

    def _emulate(self, model: BlackBox, coordinates: Coordinates) -> tuple[Params, Descent, str | None]:
        rows, budget = (self.n_samples_, self.n_features_in_), Budget(self.simulations, self.n_jobs, self.store)
        self._emulation = Emulation(model, coordinates, self._seen, self._kernel, rows, self._x, budget, self._seed)
        self._emulation.centre(coordinates)
        if note := self._emulation.note():
            self._note(note)
        self.failures_ = [(self._emulation.params(place), why) for place, why in self._emulation.failures]
        params, descent, trouble = self._minimise(coordinates, [np.zeros(sum(coordinates.sizes))])
        if doubt := self._emulation.trouble():  # the solver may then have left the region that the emulator knows
            params = {
                name: as_float64(value)
                for name, value in self._emulation.params(self._emulation.homed.step.place).items()
            }
        return params, descent, doubt or trouble

    @property
    def _is_dependent(self) -> bool:
        return self.dependent or self._seen.is_one_series

    @property
    def _points_a_row(self) -> int:
        return 1 if self._seen.is_one_series else len(self._x) // self.n_samples_

    def _meat(self, gradients: np.ndarray) -> np.ndarray:
        if self._emulation and self._seen.is_one_series:
            return self._emulation.meat(self._objective, self._vector)
        return super()._meat(gradients.reshape(-1, self._points_a_row, gradients.shape[1]).mean(1))

    def _facts(self) -> dict[str, str]:
        facts = {"Simulations": f"{self._emulation.count:,}"} if self._emulation else {}
        series = f"{'one' if self._seen.is_one_series else 'each row'}, with {self.lags} lag{'s' * (self.lags > 1)}"
        return facts | ({"Series": series} if self.lags else {})
