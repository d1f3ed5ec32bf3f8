"""Copulas by MMD (Alquier, Chérief-Abdellatif, Derumigny and Fermanian, 2023)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
import torch
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from imle.models.families.copulas import KINDS, MARGINS, SORTED_VALUES, WHOLE, Copula, smooth_margins
from imle.models.families.family import Closed, Family, Fitted, Params, Points
from imle.objectives.kernels import Kernel, KernelName
from imle.stats.base import FamilyEstimator
from imle.stats.batched import reweighted_on_lattice
from imle.stats.coordinates import Coordinates
from imle.stats.inputs import check_draws, named
from imle.stats.intervals import Draws
from imle.stats.minimisers import Descent, follow
from imle.stats.mmd import family_losses
from imle.stats.objective import Objective
from imle.stats.ranks import has_many_ties, normal_scores
from imle.stats.results import kernel_fact
from imle.stats.uncertainty import labelled

_EXACT_ROWS, _CELLS = 4000, 8  # with more rows, a quadrature meets them gathered in this many cells a bandwidth
_GRID_STEPS = 4  # in a bandwidth, of the grid that a bootstrap's draws share
_WIDEST_GRID, _MOST_GRID = 64, 2**24  # points on a side, and weights of all the draws
_TIGHTEST = 0.8  # τ, beyond which the loss is too flat for that grid
_MOST_DIFFERENCED = 200  # free values, beyond which the Hessian would cost more than the fit


class MMDCopula(FamilyEstimator):
    """The copula nearest to the ranks of the data. After `fit`, `tau_` is its Kendall's τ.

    Args:
        model: "gaussian", "student", "clayton", "gumbel", "frank" or "joe". Only the first joins over two columns.
        rotation: 90 and 270 turn a family's dependence negative, and 180 swaps its tails.
        bandwidth: γ, on the normal scores Φ⁻¹(rank / (n + 1)). By default √(columns / 2).
        draws: of the bootstrap, which runs when an interval is first asked for.
            The others are as for `MMDEstimator`.
    """

    fits, _most_free = "copula", np.inf
    _family: Copula

    def __init__(
        self,
        model: str | Copula = "gaussian",
        *,
        rotation: Literal[0, 90, 180, 270] = 0,
        kernel: KernelName = "gaussian",
        bandwidth: float | Sequence[float] | None = None,
        fixed: Mapping[str, Any] | None = None,
        draws: int = 200,
        random_state: int | None = 0,
    ) -> None:
        self.model, self.rotation, self.kernel, self.bandwidth = model, rotation, kernel, bandwidth
        self.fixed, self.draws, self.random_state = fixed, draws, random_state

    def restore(self, family: Any, params: Params, results: Mapping[str, Any]) -> Self:
        own = {name: value for name, value in params.items() if name not in (MARGINS, WHOLE, SORTED_VALUES)}
        super().restore(family, own, results)
        self.with_margins_ = Fitted(family, params, self.n_features_in_)
        return self

    def tau_interval(self, level: float = 0.95) -> np.ndarray:
        """The lower and the upper end for Kendall's τ: (2,), or (2, d, d) for more than two columns."""
        self.estimates(level)
        taus = [self._family.tau(self._objective.coordinates.params(torch.from_numpy(draw))) for draw in self._draws]
        return np.quantile(taus, [(1 - level) / 2, (1 + level) / 2], axis=0)

    def sample(self, n: int = 1, random_state: int | np.random.Generator | None = None, margins: bool = False) -> Any:
        """n draws, uniform in each column or, with `margins`, distributed like that column of the data."""
        check_is_fitted(self)
        return self._sample(self.with_margins_ if margins else self.model_, n, random_state)

    def _read(self, rows: np.ndarray) -> Family:
        check_draws(self.draws)
        copula = self.model
        if not isinstance(copula, Copula):
            name: Any = named(copula, {name: name for name in KINDS} | {"t": "student"})
            copula = Copula(name, self.rotation)
        self.bandwidth_ = (rows.shape[1] / 2) ** 0.5 if self.bandwidth is None else self.bandwidth
        self._kernel = Kernel(self.kernel, self.bandwidth_, torch.ones(rows.shape[1], dtype=torch.float64))
        self._rows = rows
        self._has_ties = rows.shape[1] > 1 and has_many_ties(rows)
        spacing = np.clip(min(self._kernel.bandwidths) / (1.8 if self.kernel == "gaussian" else 3), 0.15, 0.55)
        return replace(copula, spacing=spacing)

    def _view(self, rows: np.ndarray) -> Tensor:
        return self._scores(rows, np.random.default_rng(self.random_state))

    def _scores(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        is_constant = (rows == rows[0]).all(0).any()
        return torch.from_numpy(normal_scores(rows, rng if self._has_ties and not is_constant else None))

    def _make_objective(self, coordinates: Coordinates, x: Tensor, seed: int) -> Objective:
        data = Points.evenly(x)
        if x.shape[1] == 2 and len(x) > _EXACT_ROWS and (self._family.family, self.kernel) != ("gaussian", "gaussian"):
            data = _gathered(x, min(1, *self._kernel.bandwidths) / _CELLS)
        losses = partial(family_losses, self._family, self._kernel, seed)
        return Objective(losses, coordinates, data, is_smooth=self.kernel != "laplace")

    def _solve(self, coordinates: Coordinates, starts: list[np.ndarray]) -> tuple[Params, Descent, str | None]:
        params, descent, trouble = super()._solve(coordinates, starts)
        self.tau_ = self._family.tau(params)
        self.with_margins_ = Fitted(self._family, params | smooth_margins(self._rows), self._x.shape[1])
        self._is_at_an_end = False
        for name, domain in self._family.domains_for(self._x.shape[1]).items():
            if name not in coordinates.fixed and isinstance(domain, Closed) and domain.is_end(params[name].item()):
                self._is_at_an_end, trouble = True, None
                why = "the tails are no heavier than a Gaussian's" if params[name] > 2 else "the tails are heavier"
                if name != "df":
                    turn = (self._family.rotation + 90) % 360
                    why = (
                        "the ranks all but agree"
                        if abs(self.tau_) > 0.5
                        else f"for the other sign, try rotation={turn}"
                    )
                self._note(f"{name} is at the end of its range, {params[name]:.3g}: {why}")
        return params, descent, trouble

    def _check_convergence(self) -> str | None:
        if len(self._vector) <= _MOST_DIFFERENCED:
            return super()._check_convergence()
        gradient = self._objective.loss_and_gradient(self._vector)[1]
        return "the loss is still falling" if np.abs(gradient).max() > 1e-6 else None

    @cached_property
    def _draws(self) -> np.ndarray:
        """Rows are drawn again, and ranked again."""
        rng, coordinates = np.random.default_rng(self._seed), self._objective.coordinates
        start, hessian = self._vector, self._hessian if len(self._vector) <= _MOST_DIFFERENCED else None
        if self._is_at_an_end:  # the slope vanishes there, so a descent would never leave
            start, hessian = coordinates.vector(self._family.with_tau(self.tau_)), None
        resamples = (self._rows[rng.integers(len(self._x), size=len(self._x))] for _ in range(self.draws))
        scores = (self._scores(rows, rng) for rows in resamples)
        step = min(1, *self._kernel.bandwidths) / _GRID_STEPS
        side = 2 * math.ceil(ndtri(1 - 0.5 / (len(self._x) + 1)) / step) + 5
        is_smooth = self._x.shape[1] == 2 and self._objective.is_smooth and abs(self.tau_) < _TIGHTEST
        if not is_smooth or side > _WIDEST_GRID or side**2 * self.draws > _MOST_GRID:
            return np.array([follow(self._make_objective(coordinates, x, self._seed), start, hessian) for x in scores])
        axis = step * (torch.arange(side, dtype=torch.float64) - side // 2)
        on_grid = replace(self._objective, data=Points.evenly(torch.cartesian_prod(axis, axis)))
        weights = np.array([_spread_over_grid(x.numpy() / step + side // 2, side) for x in scores])
        spacing = 0.3 / np.sqrt(len(self._x) * np.abs(self._hessian.diagonal()) + 1e-9)  # about a standard error
        return reweighted_on_lattice(on_grid, weights, start, spacing.clip(0.005, 0.15))

    def _facts(self) -> dict[str, str]:
        copula = self._family.family + f", rotated by {self._family.rotation}°" * bool(self._family.rotation)
        if np.ndim(self.tau_):
            pairs = self.tau_[np.triu_indices(len(self.tau_), 1)]
            tau = f"from {pairs.min():.4f} to {pairs.max():.4f}"
        else:
            tau = f"{self.tau_:.4f}"
        kernel = f"{kernel_fact(self.kernel, self.bandwidth_)}, on normal scores"
        ties = {"Ties": "many, so they are spread over their ranks at random"} if self._has_ties else {}
        return {"Model": f"Copula, {copula}", "Kernel": kernel, **ties, "Kendall's τ": tau}

    @cached_property
    def _uncertainty(self) -> Draws:  # type: ignore[override]
        both = labelled([self._objective.coordinates.free(at) for at in (self._vector, *self._draws)], self._columns)
        return Draws.of(both[1:], f"bootstrap, {self.draws:,} draws", both.iloc[0])


def _gathered(x: Tensor, step: float) -> Points:
    """The mean and the share of the rows in each cell of a grid."""
    corners = (x / step).floor().numpy()
    _, cell, counts = np.unique(corners[:, 0] * 1e6 + corners[:, 1], return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(cell, column) / counts for column in x.numpy().T], 1)
    return Points(torch.from_numpy(means), torch.from_numpy(counts / len(x)))


def _spread_over_grid(places: np.ndarray, side: int) -> np.ndarray:
    """Weights (side²,) with which a smooth function on the grid has its mean over `places` (n, 2), by cubics."""
    cells, t = np.divmod(places, 1)
    shares = (
        np.stack([-t * (t - 1) * (t - 2), 3 * (t * t - 1) * (t - 2), -3 * t * (t + 1) * (t - 2), t * (t * t - 1)]) / 6
    )
    nodes = cells.astype(int) + np.arange(-1, 3)[:, None, None]
    products = shares[:, None, :, 0] * shares[..., 1]
    return np.bincount((side * nodes[:, None, :, 0] + nodes[..., 1]).ravel(), products.ravel(), side**2) / len(places)
