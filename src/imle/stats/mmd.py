"""Minimum-MMD estimation (Briol et al., 2019; Chérief-Abdellatif and Alquier, 2022)."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from imle.errors import UserError
from imle.models.families.black_box import BlackBox
from imle.models.families.family import Counts, Family, NormalComponents, Params, Points
from imle.models.families.gaussian import Gaussian, GaussianMixture
from imle.objectives.kernels import Kernel, KernelName, Logarithm, median_distance, subsample
from imle.objectives.mmd import MASS, mean_kernel, mmd_losses
from imle.stats.coordinates import Coordinates, bounds
from imle.stats.objective import Objective
from imle.stats.results import kernel_fact
from imle.stats.simulating import SimulatingEstimator

_EXACT_VALUES = 1000  # a column with more distinct values is gathered on a grid
_PILED = 6  # the median distance over their lower quartile, which for a Gaussian is 2.1
_SHARES = 0.35, 0.7, 1.4  # of the median distance, for a black box
_BLOCK = 4096  # rows
_GRID_STEPS = 100  # in a bandwidth or a spread, whichever is less


class GoodnessOfFit(NamedTuple):
    statistic: float  # MMD² between the fit and the data
    pvalue: float


class MMDEstimator(SimulatingEstimator):
    """The parameters that minimise the maximum mean discrepancy to the data. Outliers have bounded influence.

    Args:
        model: a family's name, such as "gaussian", or a `GaussianMixture`, `Simulator` or `BlackBox`.
        kernel: "gaussian" exp(-r²/γ²), "laplace" exp(-r/γ) or "cauchy" 1/(1 + r²/γ²).
        bandwidth: γ in the data's units, or several to average the kernel over. By default it is the median
            distance between rows, after each column is divided by its robust spread.
        fixed: parameters to hold at given values.
        free_mass: lets the model account for only a share of the rows, which is fitted too (see `outlier_share_`).
            Otherwise it spreads out to shed the outliers' share. By default, unless a bandwidth is given.
        dependent: whether rows are a series, whose standard errors must allow for autocorrelation.
        random_state: for the starts and for a simulator's noise.

    For a `Simulator` or a `BlackBox`:
        lags: the rows are one series, and each is compared together with so many before it.
        replicates: with lags, each row is a short series of its own. So is each of data (series, steps, columns).
        summaries: a function of all the rows, which gives a row for each. It applies before the lags.

    For a `BlackBox`:
        simulations: how many, each as large as the data. By default 600, and more for over four parameters.
        n_jobs: of joblib, whose `parallel_config` can also send them to a cluster.
        store: a file that keeps them as they finish, so that the same fit can take them up again.

    >>> MMDEstimator("gaussian").fit([1.9, 2.0, 2.3, 1.7, 2.1, 50.0]).params_["loc"]  # doctest: +ELLIPSIS
    2.0...
    """

    def __init__(
        self,
        model: str | Family = "gaussian",
        *,
        kernel: KernelName = "gaussian",
        bandwidth: float | Sequence[float] | None = None,
        fixed: Mapping[str, Any] | None = None,
        free_mass: bool | None = None,
        dependent: bool = False,
        lags: int = 0,
        replicates: bool = False,
        summaries: Callable[[Any], Any] | None = None,
        simulations: int | None = None,
        n_jobs: int | None = None,
        store: str | Path | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.model, self.kernel, self.bandwidth, self.free_mass = model, kernel, bandwidth, free_mass
        self.fixed, self.dependent, self.random_state = fixed, dependent, random_state
        self.lags, self.replicates, self.summaries = lags, replicates, summaries
        self.simulations, self.n_jobs, self.store = simulations, n_jobs, store

    def mmd(self) -> float:
        """The distance between the fit and the data. With several columns its cost is quadratic in the rows."""
        check_is_fitted(self)
        if self._emulation:
            return max(0.0, self.loss_ + self._emulation.features(self._x).mean(0).square().sum().item()) ** 0.5
        return max(0.0, self.loss_ + mean_kernel(self._kernel, self._objective.data).item()) ** 0.5

    def optimism(self) -> float:
        """How much lower the loss is on the rows that it was fitted to than it would be on new ones."""
        check_is_fitted(self)
        return float(np.trace(self._hessian @ self._covariance))

    def goodness_of_fit(self, draws: int = 199, random_state: int | None = 0) -> GoodnessOfFit:
        """Tests that the data come from the family, by refitting it to `draws` samples of the fit.

        A black box has the simulations of its fit in their place.
        """
        check_is_fitted(self)
        if self._emulation:
            return GoodnessOfFit(*map(float, self._emulation.goodness_of_fit()))
        if self.dependent or draws < 1:
            raise UserError("the parametric bootstrap needs independent rows, and at least one draw")
        rng, observed, simulated = np.random.default_rng(random_state), self.mmd(), []
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for _ in range(draws):
                sample = np.asarray(self.sample(self.n_samples_, rng))
                is_constant = (sample == sample[0]).all()  # counts can be, and the family then fits exactly
                simulated.append(0.0 if is_constant else clone(self).fit(sample).mmd())
        return GoodnessOfFit(observed**2, (1 + sum(distance >= observed for distance in simulated)) / (1 + draws))

    def _prepare(self) -> None:
        # No kernel reaches this far, and the squares of markers such as 1e300 would overflow.
        self._x = self._x.clamp(-1e100 * self._spread, 1e100 * self._spread)
        if self.bandwidth is None and (warp := self._logarithm()):
            self.bandwidth_: Any = median_distance(warp(self._x))
            self._kernel = Kernel(self.kernel, self.bandwidth_, torch.ones_like(self._spread), warp)
        elif self.bandwidth is None:
            distance = median_distance(self._x / self._spread, self._family.components)
            shares = _SHARES if isinstance(self._family, BlackBox) else (1,)
            self._kernel = Kernel(self.kernel, [share * distance for share in shares], self._spread)
            self.bandwidth_ = (distance * self._spread).squeeze().numpy()[()]
        else:
            self._kernel = Kernel(self.kernel, self.bandwidth, torch.ones_like(self._spread))
            self.bandwidth_ = self.bandwidth

    def _logarithm(self) -> Logarithm | None:
        """Where mass piles up at an end of the support, no one bandwidth in the data's units sees all of it."""
        (low, high), x = bounds(self._family.support), subsample(self._x, _EXACT_VALUES)
        if low != 0 or isinstance(self._family, Counts) or not ((x > 0) & (x < high)).any():
            return None
        inside = x[(x > 0) & (x < high)]
        if median_distance(self._x) < _PILED * median_distance(self._x, 2):
            return None
        return Logarithm((max(inside.min().item(), 1e-290), *[max(1 - inside.max().item(), 1e-9)] * (high == 1)))

    def _sets_outliers_aside(self) -> bool:
        by_default = self.bandwidth is None or self._family.has_free_tails
        return by_default if self.free_mass is None else self.free_mass

    def _expected_rows(self, vector: np.ndarray) -> Points | None:
        params = self._objective.coordinates.params(torch.from_numpy(vector))
        mass = float(params.pop(MASS, 1))
        if (
            self.n_features_in_ > 1
            or self._emulation
            or (model := self._family.points(params, 1, self._seed)).is_random
        ):
            return None
        far = model.values.new_full((1, 1), 1e100 * self._spread.item())
        return Points(torch.cat([model.values, far]), torch.cat([mass * model.weights, far.new_tensor([1 - mass])]))

    def _make_objective(self, coordinates: Coordinates, x: Tensor, seed: int) -> Objective:
        if self._emulation:
            return self._emulation.objective(coordinates, x, seed)
        data, width = Points.evenly(x), min(self._kernel.bandwidths) * self._kernel.units[0].item()
        if x.shape[1] == 1 and len(x) > _EXACT_VALUES and self._kernel.warp:
            cells = (self._kernel.view(x)[:, 0] * (10 * _GRID_STEPS / width)).round().numpy()
            _, first, counts = np.unique(cells, return_index=True, return_counts=True)
            data = Points(x[torch.from_numpy(first)], torch.from_numpy(counts / len(x)))
        elif x.shape[1] == 1 and len(x) > _EXACT_VALUES:
            data = _gathered(x[:, 0].numpy(), min(width, self._spread[0].item()) / _GRID_STEPS)
        losses = partial(family_losses, self._family, self._kernel, seed)
        is_column, is_normal = x.shape[1] == 1, type(self._family) in (Gaussian, GaussianMixture)
        is_closed_form = is_column and is_normal and self.kernel == "gaussian"
        return Objective(
            losses, coordinates, data, self.kernel != "laplace", _BLOCK if is_column else len(x), is_closed_form
        )

    def _is_simulated(self) -> bool:
        if self._emulation:
            return True
        params = self._objective.coordinates.params(torch.from_numpy(self._vector))
        model = _describe(self._family, self._kernel, self._seed, params, self.n_features_in_)
        return isinstance(model, Points) and model.is_random

    def _facts(self) -> dict[str, str]:
        kernel = kernel_fact(self.kernel, self.bandwidth_) + " on the logarithm" * bool(self._kernel.warp)
        facts = {"Kernel": kernel + " (median heuristic)" * (self.bandwidth is None)} | super()._facts()
        return facts if self.outlier_share_ is None else facts | {"Outliers": f"{self.outlier_share_:.1%}, set aside"}


def family_losses(family: Family, kernel: Kernel, seed: int, params: Params, x: Tensor) -> Tensor:
    return mmd_losses(kernel, _describe(family, kernel, seed, params, x.shape[1]), x)


def _describe(family: Family, kernel: Kernel, seed: int, params: Params, width: int) -> Points | NormalComponents:
    own = {name: value for name, value in params.items() if name != MASS}
    model = (kernel.name == "gaussian" and family.normal_components(own)) or family.points(own, width, seed)
    return model._replace(weights=params[MASS] * model.weights) if MASS in params else model


def _gathered(x: np.ndarray, step: float) -> Points:
    """The distinct values with their shares or, if there are many, each shared between two points of a fine grid."""
    values, counts = np.unique(x, return_counts=True)
    weights = counts / len(x)
    if len(values) > _EXACT_VALUES:
        origin = values[len(values) // 2]
        below, share = np.divmod((values - origin) / step, 1)
        cells, cell = np.unique(np.concatenate([below, below + 1]), return_inverse=True)
        if len(cells) < len(values):
            values = origin + step * cells
            weights = np.bincount(cell, np.concatenate([weights * (1 - share), weights * share])).astype(float)
    return Points(torch.from_numpy(values)[:, None], torch.from_numpy(weights))
