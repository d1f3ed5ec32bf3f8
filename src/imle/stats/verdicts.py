"""Why a fit of a differentiable simulator cannot be trusted, though its solver has stopped."""

from collections.abc import Callable, Sequence

import numpy as np

from imle.objectives.mmd import MASS
from imle.stats.objective import Objective

_RISE = 0.03  # of the loss: far above its simulation's noise, and well within its range
_REDRAWS = 6
_MISLEADS = "misleads, as that of a chaotic or a discrete model does"


def undetermined(names: Sequence[str], direction: np.ndarray) -> str:
    parts = np.abs(direction[: len(names)])
    *others, last = dict.fromkeys(name for name, part in zip(names, parts, strict=True) if part >= 0.2 * parts.max())
    return f"the data do not determine {f'{", ".join(others)} and {last} apart' if others else last}"


def fault_of_gradient(objective: Objective, vector: np.ndarray, hessian: np.ndarray | None = None) -> str | None:
    """With the Hessian, `vector` is taken for the minimum."""
    for index, name in enumerate(_names(objective)):
        fault = _fault_along(objective, vector, index)
        if fault or (hessian is not None and _is_overstated(objective, vector, index, hessian[index, index])):
            return f"the simulator's gradient in {name} {fault or _MISLEADS}: fit it as a BlackBox"
    return None


def flat_direction(make: Callable[[int], Objective], vector: np.ndarray, hessian: np.ndarray) -> str | None:
    """One in which the curvature is only the simulation's noise. Each number gives `make` other noise."""
    if not np.isfinite(hessian).all():
        return None
    direction = np.linalg.eigh(hessian)[1][:, 0]

    def curvature(other: Objective) -> float:
        ahead, behind = (other.loss_and_gradient(vector + side * direction)[1] for side in (0.05, -0.05))
        return (ahead - behind) @ direction / 0.1

    curvatures = [curvature(make(draw)) for draw in range(1, 1 + _REDRAWS)]
    is_flat = np.mean(curvatures) < np.std(curvatures, ddof=1) + 1e-9
    return undetermined(_names(make(0)), direction) if is_flat else None


def _names(objective: Objective) -> list[str]:
    """Of each coordinate but the mass, which comes last."""
    sizes = zip(objective.coordinates.transforms, objective.coordinates.sizes, strict=True)
    return [name for name, size in sizes for _ in range(size) if name != MASS]


def _fault_along(objective: Objective, vector: np.ndarray, index: int) -> str | None:
    axis = np.eye(len(vector))[index]
    steps = np.linspace(-0.5, 0.5, 7)
    losses, slopes = np.transpose(
        [(loss, slope[index]) for loss, slope in (objective.loss_and_gradient(vector + step * axis) for step in steps)]
    )
    if not slopes.any():
        return "is missing" if np.ptp(losses) > 1e-12 else None
    # The gradient, added up, must give the loss.
    claimed = np.r_[0, np.cumsum((slopes[1:] + slopes[:-1]) / 2 * np.diff(steps))]
    is_off = losses.max() < 1e20 and np.ptp(claimed - losses) > 0.5 * max(np.ptp(losses), np.ptp(claimed)) + 1e-4
    return _MISLEADS if is_off else None


def _is_overstated(objective: Objective, vector: np.ndarray, index: int, curvature: float) -> bool:
    """Each sample of a chaotic model moves fast, where their distribution hardly does."""
    step, coordinates = (2 * _RISE / max(abs(curvature), 1e-12)) ** 0.5, objective.coordinates
    if step * coordinates.units[index] > 0.01 * (coordinates.origin[index].abs() + 1e-3):
        return False
    rises = [
        objective.loss(vector + side * np.eye(len(vector))[index]) - objective.loss(vector) for side in (step, -step)
    ]
    return bool(np.mean(rises) < _RISE / 4)
