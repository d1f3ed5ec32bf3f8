"""Why a fit of a differentiable simulator cannot be trusted, though its solver has stopped."""

from collections.abc import Callable, Sequence

import numpy as np

from imle.objectives.mmd import MASS
from imle.stats.objective import Objective

_RISE = 0.03  # of the loss: far above its simulation's noise, and well within its range
_REDRAWS = 6


def undetermined(names: Sequence[str], direction: np.ndarray) -> str:
    parts = np.abs(direction[: len(names)])
    *others, last = dict.fromkeys(name for name, part in zip(names, parts, strict=True) if part >= 0.2 * parts.max())
    return f"the data do not determine {f'{", ".join(others)} and {last} apart' if others else last}"


def why_untrusted(make: Callable[[int], Objective], vector: np.ndarray, hessian: np.ndarray) -> str | None:
    """`make(0)` is the fit's objective, and any other number gives it other noise."""
    objective = make(0)
    coordinates = objective.coordinates
    names = [name for name, size in zip(coordinates.transforms, coordinates.sizes, strict=True) for _ in range(size)]
    names = [name for name in names if name != MASS]  # which comes last
    for index, name in enumerate(names):
        if fault := _fault_of_gradient(objective, vector, index, hessian[index, index]):
            return f"the simulator's gradient in {name} {fault}: fit it as a BlackBox"
    direction = np.linalg.eigh(hessian)[1][:, 0]

    def curvature(other: Objective) -> float:
        ahead, behind = (other.loss_and_gradient(vector + side * direction)[1] for side in (0.05, -0.05))
        return (ahead - behind) @ direction / 0.1

    curvatures = [curvature(make(draw)) for draw in range(1, 1 + _REDRAWS)]
    is_flat = np.mean(curvatures) < 2 * np.std(curvatures, ddof=1) + 1e-9
    return undetermined(names, direction) if is_flat else None


def _fault_of_gradient(objective: Objective, vector: np.ndarray, index: int, curvature: float) -> str | None:
    axis, (lowest, _) = np.eye(len(vector))[index], objective.loss_and_gradient(vector)
    misleads = "misleads, as that of a chaotic or a discrete model does"
    if objective.has_overflowed(vector) or np.abs(curvature) > 1e20:
        return misleads
    steps = np.linspace(-0.5, 0.5, 11)
    losses, slopes = np.transpose(
        [(loss, slope[index]) for loss, slope in (objective.loss_and_gradient(vector + step * axis) for step in steps)]
    )
    if not slopes.any():
        return "is missing" if np.ptp(losses) > 1e-12 else None
    # The gradient, added up, must give the loss.
    claimed = np.r_[0, np.cumsum((slopes[1:] + slopes[:-1]) / 2 * np.diff(steps))]
    if losses.max() < 1e20 and np.ptp(claimed - losses) > 0.5 * max(np.ptp(losses), np.ptp(claimed)) + 1e-4:
        return misleads
    # Each sample of a chaotic model moves fast, where their distribution hardly does.
    step, coordinates = (2 * _RISE / max(abs(curvature), 1e-12)) ** 0.5, objective.coordinates
    is_short = step * coordinates.units[index] < 0.01 * (coordinates.origin[index].abs() + 1e-3)
    rise = np.mean([objective.loss(vector + side * axis) for side in (step, -step)]) - lowest
    return misleads if is_short and rise < _RISE / 4 else None
