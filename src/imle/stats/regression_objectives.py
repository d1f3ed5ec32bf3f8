"""The two losses of a regression, for the solver: θ̃ over single rows, and θ̂ over pairs with close covariates."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from imle.models.families.family import Params, Points
from imle.objectives.conditional import ConditionalMMD
from imle.pairwise.close_pairs import close_pairs
from imle.stats.coordinates import Coordinates
from imle.stats.objective import Losses, Objective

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
    weights: Tensor  # of the rows, with a mean of 1


@dataclass(frozen=True, kw_only=True)
class RowObjective(Objective):
    """A row's loss depends on the coefficients through η alone, so the Hessian needs only a few passes."""

    sample: Sample
    shifts: Tensor  # for each row, about the change in η that a step of 1 makes

    def row_gradients(self, vector: np.ndarray) -> np.ndarray:
        gradients = (self._design * self._pulls(vector, 0)[:, None]).numpy()
        if len(vector) > gradients.shape[1]:
            gradients = np.hstack([gradients, self.slopes(self.rows, vector, 1e-5, gradients.shape[1])])
        return gradients * self.sample.weights.numpy()[:, None]

    def hessian(self, vector: np.ndarray) -> np.ndarray:
        design, step = self._design, self.hessian_step
        curvatures = (self._pulls(vector, step) - self._pulls(vector, -step)) / (2 * step * self.shifts)
        hessian, width = np.empty((len(vector), len(vector))), design.shape[1]
        hessian[:width, :width] = (design.T * (curvatures * self.data.weights)) @ design
        if len(vector) > width:
            hessian[:, width:] = self.slopes(lambda at: self.loss_and_gradient(at)[1], vector, step, width)
            hessian[width:, :width] = hessian[:width, width:].T
        return hessian

    @property
    def _design(self) -> Tensor:
        return self.sample.design * self.coordinates.units[: self.sample.design.shape[1]]

    @torch.enable_grad()
    def _pulls(self, vector: np.ndarray, step: float) -> Tensor:
        """The slope of each row's loss in its η, `step` further on."""
        params, pulls = self.coordinates.params(torch.from_numpy(vector)), []
        moved = self.sample.design @ params["coef"] + step * self.shifts
        for eta, y in zip(moved.split(self.block), self.sample.y.split(self.block), strict=True):
            losses = self.sample.objective.losses(params, eta.requires_grad_(), y)
            pulls.append(torch.autograd.grad(losses.sum(), eta)[0])
        return torch.cat(pulls)


@dataclass(frozen=True)
class PairObjective(Objective):
    """Its rows are pairs (i, j): the model at row i, against the response of row j."""

    def row_gradients(self, vector: np.ndarray) -> np.ndarray:
        """Given the covariates, the pairs that share a response make one independent term."""
        responses, weights = self.data.values[:, 1].numpy(), self.data.weights.numpy()
        gradients = self.slopes(lambda at: np.bincount(responses, weights * self.rows(at)), vector, 1e-5)
        return gradients * len(gradients)


def over_rows(sample: Sample, coordinates: Coordinates, shifts: Tensor) -> RowObjective:
    """θ̃ minimises the mean over i of E k(Y_i,Y_i') - 2 E k(Y_i,y_i)."""
    count, objective = len(sample.y), sample.objective
    return RowObjective(
        partial(_row_losses, sample),
        coordinates,
        Points(torch.arange(count), sample.weights / count),
        objective.kernel.name != "laplace",
        _BLOCK_VALUES // max(8, objective.nodes),
        sample=sample,
        shifts=shifts,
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
    block = slice(int(rows[0]), int(rows[-1]) + 1)  # they are in order, and a slice copies nothing
    return sample.objective.losses(params, sample.design[block] @ params["coef"], sample.y[block])


def _pair_losses(sample: Sample, params: Params, pairs: Tensor) -> Tensor:
    eta, other = (sample.design[rows] @ params["coef"] for rows in pairs.T)
    return sample.objective.losses(params, eta, sample.y[pairs[:, 1]], other)
