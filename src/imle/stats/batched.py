"""Many minima at once. A small fit's time goes to calls, and not to arithmetic."""

from functools import cache

import numpy as np

from imle.stats.minimisers import Descent, most_promising, one_blas_thread
from imle.stats.objective import Objective
from imle.stats.stencils import derivatives, stencil

_MOST_ITERATIONS, _SETTLED = 30, 1e-3
_FLATTEST = 1e-4  # of the greatest curvature. Under it, differences cannot tell whether there is a minimum
_FEW_STEPS, _LONGEST_WALK = 6, 300


@one_blas_thread()
def newton(objective: Objective, starts: list[np.ndarray], radius: float) -> Descent | None:
    """The lowest of the minima from the promising starts, by Newton's steps within a radius that adapts.

    None where the objective has no cheap `quadratics`, or the lowest is not clearly a minimum.
    """
    if not (first := objective.quadratics(places := np.array(starts))):
        return None
    kept = most_promising(first[0])
    places, losses, gradients, hessians = (part[kept] for part in (places, *first))
    radii, history = np.full(len(kept), radius), list[float]()
    while len(history) < _MOST_ITERATIONS and np.isfinite(hessians).all():
        history.append(losses[best := losses.argmin()])
        steps, curvatures = _downhill(gradients, hessians)
        lengths = np.abs(steps).max(1)
        # The others get only long enough to tell their basins apart.
        if lengths[best] < _SETTLED and (lengths.max() < 0.1 or len(history) > 2 + places.shape[1]):
            is_clear = curvatures[best, 0] > _FLATTEST * max(curvatures[best, -1], 1e-3)
            loss = losses[best] + gradients[best] @ steps[best] / 2
            return Descent(places[best] + steps[best], loss, history, hessians[best]) if is_clear else None
        trials = places + steps * (radii / np.maximum(lengths, radii))[:, None]
        found = objective.quadratics(trials)
        assert found
        is_lower = found[0] <= losses
        radii = np.where(is_lower, 1.5 * radii, np.minimum(lengths + 1e-9, radii) / 4)
        for held, new in zip((places, losses, gradients, hessians), (trials, *found), strict=True):
            held[is_lower] = new[is_lower]
    return None


@one_blas_thread()
def reweighted_by_newton(objective: Objective, weights: np.ndarray, start: np.ndarray) -> np.ndarray:
    """For each set of the rows' weights (draws, rows), the minimum near `start`. NaN where a few steps miss it."""
    places = np.tile(start, (len(weights), 1))
    for _ in range(_FEW_STEPS):
        if not (found := objective.quadratics(places, weights)) or not np.isfinite(found[2]).all():
            return np.full_like(places, np.nan)
        steps, curvatures = _downhill(*found[1:])
        lengths = np.abs(steps).max(1, keepdims=True)
        places += steps / np.maximum(1, lengths / 0.3)
        if lengths.max() < _SETTLED:
            break
    return np.where((lengths < _SETTLED) & (curvatures[:, :1] > 0), places, np.nan)


@one_blas_thread()
def reweighted_on_lattice(
    objective: Objective, weights: np.ndarray, start: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """The same for one or two coordinates: all walk down one lattice, so each of its points is evaluated once."""
    offsets = stencil(width := len(start))

    @cache
    def losses(*node: float) -> np.ndarray:
        return np.nan_to_num(weights @ objective.rows(start + spacing * node), nan=1e30)

    nodes, around = np.zeros((len(weights), width)), np.empty((len(weights), len(offsets)))
    for draw, node in enumerate(nodes):
        for _ in range(_LONGEST_WALK):
            around[draw] = [losses(*point)[draw] for point in (node + offsets).tolist()]
            if not (lowest := around[draw].argmin()):
                break
            node += offsets[lowest]
    return start + spacing * (nodes + _downhill(*derivatives(around, width))[0].clip(-2, 2))


def _downhill(gradients: np.ndarray, hessians: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Newton's steps, turned round along any negative curvature; and the curvatures."""
    curvatures, axes = np.linalg.eigh(hessians)
    return -np.matvec(axes, np.vecmat(gradients, axes) / (np.abs(curvatures) + 1e-30)), curvatures
