"""The two losses of a regression, for the solver: θ̃ over single rows, and θ̂ over pairs with close covariates."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from imle.models.families.family import Params, Points
from imle.objectives.conditional import ConditionalMMD
from imle.pairwise.close_pairs import close_pairs
from imle.stats.coordinates import Coordinates
from imle.stats.objective import FINE_STEP, MOST_VALUES, Losses, Objective, Quadratics, mapped
from imle.stats.stencils import derivatives, stencil

_BLOCK_VALUES = 2**19
_REACH = 3.5  # bandwidths, beyond which the covariates' kernel is below 5e-6
_SOFTENING = 10  # a mean square of η
_PAIRS_A_ROW, _PAIR_VALUES = 4, 2**23  # the budget of pairs is the larger that these allow


@dataclass(frozen=True)
class Sample:
    """What both losses are made from."""

    objective: ConditionalMMD
    design: Tensor  # (n, p)
    y: Tensor
    offset: Tensor
    counts: Tensor  # how many cases each row stands for
    weights: Tensor  # of the rows in the loss, with a sum of 1
    shifts: Tensor  # for each row, about the change in η that a step of 1 makes

    def __getitem__(self, rows: Any) -> Sample:
        parts = self.design, self.y, self.offset, self.counts, self.weights, self.shifts
        return Sample(self.objective.at(rows), *(part[rows] for part in parts))

    def eta(self, params: Params) -> Tensor:
        return self.offset.addmv(self.design, params["coef"])


@dataclass(frozen=True, kw_only=True)
class RowObjective(Objective):
    """A row's loss depends on the coefficients through η alone, so the Hessian needs only a few passes."""

    sample: Sample

    def row_gradients(self, vector: np.ndarray) -> np.ndarray:
        gradients = (self._design * self._pulls(vector, 0)[:, None]).numpy()
        if len(vector) > gradients.shape[1]:
            gradients = np.hstack([gradients, self.slopes(self.rows, vector, 1e-5, gradients.shape[1])])
        return gradients

    def hessian(self, vector: np.ndarray) -> np.ndarray:
        design, step = self._design, self.hessian_step
        curvatures = (self._pulls(vector, step) - self._pulls(vector, -step)) / (2 * step * self.sample.shifts)
        hessian, width = np.empty((len(vector), len(vector))), design.shape[1]
        hessian[:width, :width] = (design.T * (curvatures * self.data.weights)) @ design
        if len(vector) > width:
            hessian[:, width:] = self.slopes(lambda at: self.loss_and_gradient(at)[1], vector, step, width)
            hessian[width:, :width] = hessian[:width, width:].T
        return hessian

    def quadratics(self, vectors: np.ndarray, weights: np.ndarray | None = None) -> Quadratics | None:
        """At one vector. One move of every row's η stands for those of all the coefficients."""
        (vector,), sample, width = vectors, self.sample, self.sample.design.shape[1]
        moves = FINE_STEP * stencil(1 + len(vector) - width)
        if not self.is_closed_form or len(moves) * len(sample.y) > MOST_VALUES:
            return None
        eta = sample.eta(self.coordinates.params(torch.from_numpy(vector)))
        weights = self.data.weights.numpy() if weights is None else weights[0]

        def losses(place: Tensor, move: Tensor) -> Tensor:
            return sample.objective.losses(self.coordinates.params(place), eta + move * sample.shifts, sample.y)

        places = vector + np.c_[np.zeros((len(moves), width)), moves[:, 1:]]
        around = mapped(losses, places, moves[:, 0]).T * weights[:, None]
        slopes, curvatures = derivatives(around, moves.shape[1], FINE_STEP)
        design = (self._design / sample.shifts[:, None]).numpy()
        mixed = design.T @ curvatures[:, 0, 1:]
        hessian = np.block([[design.T * curvatures[:, 0, 0] @ design, mixed], [mixed.T, curvatures.sum(0)[1:, 1:]]])
        return around[:, 0].sum(keepdims=True), np.r_[slopes[:, 0] @ design, slopes.sum(0)[1:]][None], hessian[None]

    @property
    def _design(self) -> Tensor:
        return self.sample.design * self.coordinates.units[: self.sample.design.shape[1]]

    @torch.enable_grad()
    def _pulls(self, vector: np.ndarray, step: float) -> Tensor:
        """The slope of each row's loss in its η, `step` further on."""
        params, pulls = self.coordinates.params(torch.from_numpy(vector)), []
        for rows in (self.sample[start : start + self.block] for start in range(0, len(self.sample.y), self.block)):
            eta = (rows.eta(params) + step * rows.shifts).requires_grad_()
            pulls.append(torch.autograd.grad(rows.objective.losses(params, eta, rows.y).sum(), eta)[0])
        return torch.cat(pulls)


@dataclass(frozen=True)
class PairObjective(Objective):
    """Its rows are pairs (i, j): the model at row i, against the response of row j."""

    def row_gradients(self, vector: np.ndarray) -> np.ndarray:
        """Given the covariates, the pairs that share a response make one independent term."""
        responses, weights = self.data.values[:, 1].numpy(), self.data.weights.numpy()
        return self.slopes(lambda at: np.bincount(responses, weights * self.rows(at)), vector, 1e-5)


def over_rows(sample: Sample, coordinates: Coordinates) -> RowObjective:
    """θ̃ minimises the mean over i of E k(Y_i,Y_i') - 2 E k(Y_i,y_i)."""
    objective, rows = sample.objective, Points(torch.arange(len(sample.y)), sample.weights)
    block = _BLOCK_VALUES // max(8, objective.nodes ** (1 + objective.model.varies_by_row))
    return RowObjective(
        partial(_row_losses, sample),
        coordinates,
        rows,
        objective.kernel.name != "laplace",
        block,
        objective.has_closed_form,
        sample=sample,
    )


def over_pairs(
    sample: Sample, coordinates: Coordinates, covariates: Tensor, rng: np.random.Generator
) -> tuple[PairObjective, int]:
    """θ̂ minimises Σ_ij exp(-‖x_i - x_j‖²) [E k(Y_i,Y_j') - 2 E k(Y_i,y_j)]. Also: one in how many pairs is used."""
    count, cost = len(sample.y), max(32, sample.objective.nodes**2)
    pairs, thinning = close_pairs(covariates, _REACH, max(_PAIRS_A_ROW * count, _PAIR_VALUES // cost), rng)
    closeness = torch.cat([_closeness(covariates, block) for block in pairs.split(2**16)]) * thinning
    pairs = torch.cat([torch.arange(count)[:, None].expand(-1, 2), pairs, pairs.flip(1)])
    weights = torch.cat([torch.ones(count), closeness, closeness]) * sample.weights[pairs].prod(1).sqrt()
    data, is_smooth = Points(pairs, weights / weights.sum()), sample.objective.kernel.name != "laplace"
    return PairObjective(partial(_pair_losses, sample), coordinates, data, is_smooth, _BLOCK_VALUES // cost), thinning


def penalised(losses: Losses, weight: float, origin: Tensor, params: Params, rows: Tensor) -> Tensor:
    """Far from the origin it grows as a logarithm, like Firth's, so its pull on a strong effect is weak."""
    return losses(params, rows) + weight * ((params["coef"] - origin).square().sum() / _SOFTENING).log1p()


def _closeness(covariates: Tensor, pairs: Tensor) -> Tensor:
    return (covariates[pairs[:, 0]] - covariates[pairs[:, 1]]).square().sum(1).neg().exp()


def _row_losses(sample: Sample, params: Params, rows: Tensor) -> Tensor:
    if len(rows) < len(sample.y):
        sample = sample[int(rows[0]) : int(rows[-1]) + 1]  # they are in order, and a slice copies nothing
    return sample.objective.losses(params, sample.eta(params), sample.y)


def _pair_losses(sample: Sample, params: Params, pairs: Tensor) -> Tensor:
    eta, other = (sample.offset[rows].addmv(sample.design[rows], params["coef"]) for rows in pairs.T)
    return sample.objective.losses(params, eta, sample.y[pairs[:, 1]], other)
