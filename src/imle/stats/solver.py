"""Minimising a mean loss over the rows, by L-BFGS from several starts. It needs no step size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor

from imle.models.family import Params, Points
from imle.stats.coordinates import Coordinates

Losses = Callable[[Params, Tensor], Tensor]  # parameters, rows (n, d) -> (n,)

_FAR = 1e30  # the loss of parameters that overflow
_thread_pools = cache(ThreadpoolController)  # finding them takes milliseconds


@dataclass
class Descent:
    vector: np.ndarray
    loss: float
    history: list[float]


@dataclass(frozen=True)
class Problem:
    losses: Losses
    coordinates: Coordinates
    data: Points
    is_smooth: bool  # else the loss has a kink wherever a sample meets an example

    def rows(self, vector: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self.losses(self.coordinates.params(torch.from_numpy(vector)), self.data.values).numpy()

    def loss(self, vector: np.ndarray) -> float:
        loss = (self.rows(vector) * self.data.weights.numpy()).sum()
        return loss if np.isfinite(loss) else _FAR

    @torch.enable_grad()
    def loss_and_gradient(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        free = torch.tensor(vector, requires_grad=True)
        loss = self.losses(self.coordinates.params(free), self.data.values) @ self.data.weights
        if loss.requires_grad:
            gradient = torch.autograd.grad(loss, free)[0].numpy()
            if np.isfinite(loss.item() + gradient.sum()):
                return loss.item(), gradient
        return _FAR, np.zeros_like(vector)

    def descend(self, start: np.ndarray, iterations: int = 500) -> Descent:
        history: list[float] = []
        tight, loose = {"gtol": 1e-8, "ftol": 1e-14}, {"gtol": 1e-6, "ftol": 1e-9, "maxls": 12}
        # SciPy's BLAS threads have nothing to do here, and would spin against torch's at every step.
        with _thread_pools().limit(limits=1, user_api="blas"):
            result = minimize(
                self.loss_and_gradient,
                start,
                jac=True,
                method="L-BFGS-B",
                callback=lambda intermediate_result: history.append(intermediate_result.fun),
                options={"maxiter": iterations, "maxcor": 25, **(tight if self.is_smooth else loose)},
            )
        return Descent(result.x, result.fun, history or [result.fun])

    def best_start(self, starts: Sequence[np.ndarray]) -> Descent:
        """Descends a little from the most promising starts: enough to tell their basins apart."""
        promising = sorted(starts, key=self.loss)[: 2 + len(starts) // 4]
        iterations = 2 + 2 * len(starts[0])
        return min((self.descend(start, iterations) for start in promising), key=lambda descent: descent.loss)

    def slopes(self, function: Callable[[np.ndarray], np.ndarray], vector: np.ndarray, step: float) -> np.ndarray:
        """Central differences of `function`, one column for each coordinate."""
        moves = step * np.eye(len(vector))
        return np.stack([(function(vector + move) - function(vector - move)) / (2 * step) for move in moves], -1)

    def hessian(self, vector: np.ndarray) -> np.ndarray:
        # Autograd would miss the curvature that sits in the kinks; a wide step spans many of them.
        hessian = self.slopes(lambda at: self.loss_and_gradient(at)[1], vector, 1e-4 if self.is_smooth else 0.05)
        return (hessian + hessian.T) / 2


def why_not_converged(gradient: np.ndarray, hessian: np.ndarray) -> str | None:
    """A small gradient alone proves nothing: it also vanishes far from the data and at the edge of a range."""
    curvatures = np.linalg.eigvalsh(hessian)
    if curvatures[0] <= 1e-9 * max(curvatures[-1], 1e-3):
        return "the loss is flat in some direction, so the data do not determine the parameters"
    if np.abs(np.linalg.solve(hessian, gradient)).max() > 0.05:
        return "the loss is still falling, as when a parameter heads for the edge of its range"
    return None
