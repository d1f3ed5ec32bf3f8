"""MMD for a regression (Alquier and Gerber, 2024), in which each row has its own distribution of the response."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from imle.models.families.family import Params
from imle.models.families.regression import Linear, PoissonRegression, Regression
from imle.objectives.kernels import Kernel
from imle.objectives.lattice import Lattice
from imle.objectives.mmd import MASS, expected_kernel

_FEWEST_NODES, _MOST_NODES = 32, 256
_LATTICE = 8  # points in a unit of η
_MANY_ROWS = 1000


@dataclass(frozen=True)
class ConditionalMMD:
    """Y is drawn given the predictor η, and Y' given η'. All of η, η' and y are (n,)."""

    model: Regression
    kernel: Kernel
    is_stabilised: bool  # whether the kernel compares responses on the scale of constant variance
    nodes: int = _FEWEST_NODES  # for each row, where there is no closed form

    @property
    def has_closed_form(self) -> bool:
        return isinstance(self.model, Linear) and self.kernel.name == "gaussian"

    def at(self, rows: Any) -> ConditionalMMD:
        return replace(self, model=self.model.at(rows)) if self.model.varies_by_row else self

    def resolving(self, params: Params, eta: Tensor) -> ConditionalMMD:
        """With nodes close enough for the kernel to see a smooth distribution, at nearly all of these η."""
        if self.has_closed_form:
            return replace(self, nodes=1)
        if self.model.varies_by_row:
            return self
        values, weights = self._nodes(params, eta.kthvalue(1 + 99 * len(eta) // 100, keepdim=True).values)
        gaps = (values.diff() * weights[:, 1:]).sum().item() / min(self.kernel.bandwidths)
        fineness = {"gaussian": 2.5, "cauchy": 6, "laplace": 20}[self.kernel.name]
        return replace(self, nodes=int(min(_MOST_NODES, max(1, fineness * gaps) * _FEWEST_NODES)))

    def closeness(self, params: Params, eta: Tensor, y: Tensor) -> Tensor:
        """E k(Y,y) over its value for a typical y, and at most 1. In the linear model, the weight of the row."""
        ratios = []
        for rows in (slice(start, start + 2**14) for start in range(0, len(y), 2**14)):
            own, model = self.at(rows), self.model.at(rows)
            is_count = bool(model.least_spread)
            typical = model.mean(eta[rows]).floor() if is_count else model.draw(eta[rows], params, eta.new_zeros(1))
            ratios.append(
                own.affinity(params, eta[rows], y[rows]) / own.affinity(params, eta[rows], typical).clamp_min(1e-300)
            )
        return torch.cat(ratios).clamp_max(1)

    def losses(self, params: Params, eta: Tensor, y: Tensor, other: Tensor | None = None) -> Tensor:
        """E k(Y,Y') - 2 E k(Y,y). Without `other` for η', it is η."""
        between = self._within(params, eta) if other is None else self._between(params, eta, other)
        affinity = self.affinity(params, eta, y)
        if MASS in params:
            between, affinity = params[MASS].square() * between, params[MASS] * affinity
        return between - 2 * affinity

    def affinity(self, params: Params, eta: Tensor, y: Tensor) -> Tensor:
        """E k(Y,y)"""
        if self.has_closed_form:
            return self._closed_form(y - eta, params["scale"].square())
        is_tabulated = isinstance(self.model, PoissonRegression) and len(y) >= _MANY_ROWS
        if is_tabulated and (found := self._affinity_of_counts(params, eta, y)) is not None:
            return found
        return self._closeness_to(y, *self._nodes(params, eta))

    def _affinity_of_counts(self, params: Params, eta: Tensor, y: Tensor) -> Tensor | None:
        """Rows of one count share a lattice, unless that takes more sums than they do.

        It is even in η for small means, and in their root for large ones, where a count pins η down more closely.
        """
        unit = max(1, min(self.kernel.bandwidths) / 2) if self.is_stabilised else 1
        counts, kinds = y.unique(return_inverse=True)
        roots = self.model.mean(eta.nan_to_num()).sqrt() / unit
        lattice = Lattice(2 * _LATTICE * (roots + (-(-roots).expm1()).log()), kinds)
        if len(lattice.places) > len(y):
            return None
        places, place = lattice.places.unique(return_inverse=True)
        values, weights = self._nodes(params, 2 * (unit * softplus(places / (2 * _LATTICE), threshold=40)).log())
        return lattice.interpolate(self._closeness_to(counts[lattice.groups], values[place], weights[place]))

    def _closeness_to(self, y: Tensor, values: Tensor, weights: Tensor) -> Tensor:
        return (self._kernel(values - self._warp(y)[:, None]) * weights).sum(1)

    def _between(self, params: Params, eta: Tensor, other: Tensor) -> Tensor:
        if self.has_closed_form:
            return self._closed_form(other - eta, 2 * params["scale"].square())
        (values, weights), (others, other_weights) = self._nodes(params, eta), self._nodes(params, other)
        similarities = self._kernel(values[:, :, None] - others[:, None])
        return ((similarities * other_weights[:, None]).sum(2) * weights).sum(1)

    def _within(self, params: Params, eta: Tensor) -> Tensor:
        """E k(Y,Y') at η' = η is a slow function of η alone, so a lattice saves a double sum for each row."""
        if self.model.is_additive:
            return self._between(params, eta.new_zeros(1), eta.new_zeros(1))
        if self.nodes <= 2 or self.model.varies_by_row:
            return self._between(params, eta, eta)
        lattice = Lattice(_LATTICE * eta.nan_to_num().clamp(-200, 200))
        return lattice.interpolate(self._between(params, lattice.places / _LATTICE, lattice.places / _LATTICE))

    def _closed_form(self, means: Tensor, variance: Tensor) -> Tensor:
        terms = [
            expected_kernel(means[None] / gamma, variance.view(1, 1) / gamma**2) for gamma in self.kernel.bandwidths
        ]
        return terms[0] if len(terms) == 1 else torch.stack(terms).mean(0)

    def _nodes(self, params: Params, eta: Tensor) -> tuple[Tensor, Tensor]:
        values, weights = self.model.nodes(eta, params, self.nodes)
        return self._warp(values.T).T, weights

    def _warp(self, y: Tensor) -> Tensor:
        return self.model.stabilise(y) if self.is_stabilised else y

    def _kernel(self, differences: Tensor) -> Tensor:
        return self.kernel.profile(differences.square())
