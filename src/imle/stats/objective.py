"""A mean loss over the rows, with its derivatives, as a function of one unconstrained vector."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from imle.models.families.family import Params, Points
from imle.stats.coordinates import Coordinates
from imle.stats.stencils import derivatives, stencil

Losses = Callable[[Params, Tensor], Tensor]  # parameters, rows (n, d) -> (n,)
Quadratics = tuple[np.ndarray, np.ndarray, np.ndarray]  # losses (k,), gradients (k, p) and Hessians (k, p, p)

_FAR = 1e30  # the loss of parameters that overflow
FINE_STEP, MOST_VALUES = 5e-4, 2**19  # of `quadratics`


@torch.inference_mode()
def mapped(function: Callable[..., Tensor], *arguments: np.ndarray) -> np.ndarray:
    return torch.vmap(function)(*map(torch.from_numpy, arguments)).numpy()


@dataclass(frozen=True)
class Objective:
    losses: Losses
    coordinates: Coordinates
    data: Points
    is_smooth: bool  # else the loss has a kink wherever a sample meets an example
    block: int = 2**40  # rows at a time, for a loss that needs much memory for each
    is_closed_form: bool = False  # cheap, smooth, and free of any branch on the parameters

    def rows(self, vector: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            params = self.coordinates.params(torch.from_numpy(vector))
            return np.concatenate([self.losses(params, rows).numpy() for rows in self.data.values.split(self.block)])

    def loss(self, vector: np.ndarray) -> float:
        loss = (self.rows(vector) * self.data.weights.numpy()).sum()
        return loss if np.isfinite(loss) else _FAR

    def quadratics(self, vectors: np.ndarray, weights: np.ndarray | None = None) -> Quadratics | None:
        """At each vector, which may have its own weights of the rows, in one pass. None where that would not pay."""
        offsets = FINE_STEP * stencil(width := vectors.shape[1]) if self.is_closed_form else None
        if offsets is None or len(vectors) * len(offsets) * len(self.data.values) > MOST_VALUES:
            return None
        places = (vectors[:, None] + offsets).reshape(-1, width)
        rows = mapped(lambda vector: self.losses(self.coordinates.params(vector), self.data.values), places)
        around = np.matvec(
            rows.reshape(len(vectors), len(offsets), -1), self.data.weights.numpy() if weights is None else weights
        )
        return around[:, 0], *derivatives(around, width, FINE_STEP)

    @torch.enable_grad()
    def loss_and_gradient(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        free, total, gradient = torch.tensor(vector, requires_grad=True), 0.0, np.zeros_like(vector)
        for rows, weights in zip(self.data.values.split(self.block), self.data.weights.split(self.block), strict=True):
            loss = self.losses(self.coordinates.params(free), rows) @ weights
            total += loss.item() if loss.requires_grad else np.nan
            gradient += torch.autograd.grad(loss, free)[0].numpy() if loss.requires_grad else 0
        return (total, gradient) if np.isfinite(total + gradient.sum()) else (_FAR, np.zeros_like(vector))

    def has_overflowed(self, vector: np.ndarray) -> bool:
        return self.loss(vector) == _FAR

    def slopes(
        self, function: Callable[[np.ndarray], np.ndarray], vector: np.ndarray, step: float, first: int = 0
    ) -> np.ndarray:
        """Central differences of `function`, one column for each coordinate from `first` on."""
        moves = step * np.eye(len(vector))[first:]
        return np.stack([(function(vector + move) - function(vector - move)) / (2 * step) for move in moves], -1)

    def row_gradients(self, vector: np.ndarray) -> np.ndarray:
        return self.slopes(self.rows, vector, 1e-5)

    @property
    def hessian_step(self) -> float:
        """Autograd would miss the curvature that sits in the kinks; a wide step spans many of them."""
        return 1e-4 if self.is_smooth else 0.05

    def information(self, vector: np.ndarray) -> np.ndarray:
        """The Hessian for a sandwich."""
        return self.hessian(vector) - self.coordinates.bend(vector, self.loss_and_gradient(vector)[1])

    def hessian(self, vector: np.ndarray) -> np.ndarray:
        hessian = self.slopes(lambda at: self.loss_and_gradient(at)[1], vector, self.hessian_step)
        return (hessian + hessian.T) / 2
