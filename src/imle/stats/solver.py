"""Minimising a mean loss over the rows, by L-BFGS from several starts. It needs no step size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor

from imle.models.families.family import Params, Points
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
    block: int = 2**40  # rows at a time, for a loss that needs much memory for each

    def rows(self, vector: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            params = self.coordinates.params(torch.from_numpy(vector))
            return np.concatenate([self.losses(params, rows).numpy() for rows in self.data.values.split(self.block)])

    def loss(self, vector: np.ndarray) -> float:
        loss = (self.rows(vector) * self.data.weights.numpy()).sum()
        return loss if np.isfinite(loss) else _FAR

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

    def descend(self, start: np.ndarray, iterations: int = 500) -> Descent:
        tight, loose = {"gtol": 1e-8, "ftol": 1e-14}, {"gtol": 1e-6, "ftol": 1e-9, "maxls": 12}
        return _minimise(self.loss_and_gradient, start, maxiter=iterations, **(tight if self.is_smooth else loose))

    def follow(self, vector: np.ndarray, hessian: np.ndarray | None) -> np.ndarray:
        """The minimum near `vector`, to a hundredth of the way. It had this Hessian before the rows were resampled."""
        before, slope = self.loss_and_gradient(vector)
        curvatures, axes = np.linalg.eigh(np.eye(len(vector)) if hessian is None else hessian)
        axes = axes / np.sqrt(np.abs(curvatures) + 1e-12)
        if hessian is None or not (length := np.linalg.norm(slope @ axes)):
            return self.descend(vector).vector

        def rescaled(at: np.ndarray) -> tuple[float, np.ndarray]:
            """In these units the solver's first step is Newton's, so three evaluations mostly do."""
            loss, gradient = self.loss_and_gradient(vector + length * axes @ at) if at.any() else (before, slope)
            return (loss - before) / length**2, gradient @ axes / length

        found = _minimise(rescaled, np.zeros_like(vector), maxiter=100, maxls=8, gtol=0.01 / len(vector) ** 0.5)
        return vector + length * axes @ found.vector

    def best_start(self, starts: Sequence[np.ndarray]) -> Descent:
        """Descends a little from the most promising starts: enough to tell their basins apart."""
        promising = sorted(starts, key=self.loss)[: 2 + len(starts) // 4]
        iterations = 2 + 2 * len(starts[0])
        return min((self.descend(start, iterations) for start in promising), key=lambda descent: descent.loss)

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

    def hessian(self, vector: np.ndarray) -> np.ndarray:
        hessian = self.slopes(lambda at: self.loss_and_gradient(at)[1], vector, self.hessian_step)
        return (hessian + hessian.T) / 2


def _minimise(
    function: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, **options: float
) -> Descent:
    history: list[float] = []
    # SciPy's BLAS threads have nothing to do here, and would spin against torch's at every step.
    with _thread_pools().limit(limits=1, user_api="blas"):
        result = minimize(
            function,
            start,
            jac=True,
            method="L-BFGS-B",
            callback=lambda intermediate_result: history.append(intermediate_result.fun),
            options={"maxcor": 25, **options},
        )
    return Descent(result.x, result.fun, history or [result.fun])


def why_not_converged(gradient: np.ndarray, hessian: np.ndarray) -> str | None:
    """A small gradient alone proves nothing: it also vanishes far from the data and at the edge of a range."""
    curvatures = np.linalg.eigvalsh(hessian)
    if curvatures[0] <= 1e-9 * max(curvatures[-1], 1e-3):
        return "the loss is flat in some direction, so the data do not determine the parameters"
    if np.abs(np.linalg.solve(hessian, gradient)).max() > 0.05:
        return "the loss is still falling, as when a parameter heads for the edge of its range"
    return None
