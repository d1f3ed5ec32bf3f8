"""Ways to the minimum of an objective, none of which needs a step size."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController

from imle.stats.objective import Objective

_thread_pools = cache(ThreadpoolController)  # finding them takes milliseconds


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For small matrices. NumPy's and SciPy's other threads would have nothing to do but spin against torch's."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


@dataclass
class Descent:
    vector: np.ndarray
    loss: float
    history: list[float]
    hessian: np.ndarray | None = None  # if that shows a clear minimum


def descend(objective: Objective, start: np.ndarray, iterations: int = 500) -> Descent:
    """By L-BFGS."""
    tight, loose = {"gtol": 1e-8, "ftol": 1e-14}, {"gtol": 1e-6, "ftol": 1e-9, "maxls": 12}
    return _lbfgs(objective.loss_and_gradient, start, maxiter=iterations, **(tight if objective.is_smooth else loose))


def most_promising(losses: np.ndarray) -> np.ndarray:
    """The starts that are worth a descent."""
    return losses.argsort(stable=True)[: 2 + len(losses) // 4]


def best_start(objective: Objective, starts: Sequence[np.ndarray]) -> Descent:
    """Descends a little from the most promising starts: enough to tell their basins apart."""
    kept, iterations = most_promising(np.array([*map(objective.loss, starts)])), 2 + 2 * len(starts[0])
    return min((descend(objective, starts[index], iterations) for index in kept), key=lambda descent: descent.loss)


def follow(objective: Objective, vector: np.ndarray, hessian: np.ndarray | None) -> np.ndarray:
    """The minimum near `vector`, to a hundredth of the way. It had this Hessian before the rows were resampled."""
    before, slope = objective.loss_and_gradient(vector)
    curvatures, axes = np.linalg.eigh(np.eye(len(vector)) if hessian is None else hessian)
    axes = axes / np.sqrt(np.abs(curvatures) + 1e-12)
    if hessian is None or not (length := np.linalg.norm(slope @ axes)):
        return descend(objective, vector).vector

    def rescaled(at: np.ndarray) -> tuple[float, np.ndarray]:
        """In these units the first step is Newton's, so three evaluations mostly do."""
        loss, gradient = objective.loss_and_gradient(vector + length * axes @ at) if at.any() else (before, slope)
        return (loss - before) / length**2, gradient @ axes / length

    found = _lbfgs(rescaled, np.zeros_like(vector), maxiter=100, maxls=8, gtol=0.01 / len(vector) ** 0.5)
    return vector + length * axes @ found.vector


def without_gradient(
    loss: Callable[[np.ndarray], float],
    start: np.ndarray,
    sizes: Sequence[float] = (0.3, 0.03),
    tolerance: float = 1e-4,
) -> Descent:
    """By Nelder and Mead's simplex, for a loss with corners. It can collapse in one, so the next size starts there."""
    for size in sizes:
        simplex = start + size * np.eye(len(start) + 1, len(start), -1)
        found = _minimise(loss, start, "Nelder-Mead", initial_simplex=simplex, xatol=tolerance, fatol=tolerance)
        start = found.vector
    return found


def why_not_converged(gradient: np.ndarray, hessian: np.ndarray, flat: float = 1e-9) -> str | None:
    """A small gradient alone proves nothing: it also vanishes far from the data and at the edge of a range."""
    curvatures = np.linalg.eigvalsh(hessian)
    if curvatures[0] <= flat * max(curvatures[-1], 1e-3):
        return "the loss is flat in some direction, so the data do not determine the parameters"
    if np.abs(np.linalg.solve(hessian, gradient)).max() > 0.05:
        return "the loss is still falling, as when a parameter heads for the edge of its range"
    return None


def _lbfgs(function: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, **options: float) -> Descent:
    return _minimise(function, start, "L-BFGS-B", maxcor=25, **options)


def _minimise(function: Callable[[np.ndarray], Any], start: np.ndarray, method: str, **options: Any) -> Descent:
    history: list[float] = []
    with one_blas_thread():
        result = minimize(
            function,
            start,
            jac=method == "L-BFGS-B",
            method=method,
            callback=lambda intermediate_result: history.append(intermediate_result.fun),
            options=options,
        )
    return Descent(result.x, result.fun, history or [result.fun])
