"""A start for a simulator, whose own may be far from the data and whose parameters' scales are unknown."""

import numpy as np
import torch
from torch import Tensor

from imle.models.families.family import Params, Points
from imle.models.families.simulator import Simulator
from imle.stats.coordinates import Coordinates
from imle.stats.minimisers import descend
from imle.stats.objective import Objective

_LEVELS = torch.linspace(0.2, 0.8, 7, dtype=torch.float64)


def match_quantiles(simulator: Simulator, coordinates: Coordinates, x: Tensor, spread: Tensor) -> None:
    """Moves the origin to where each column's central quantiles agree: unlike a kernel, they pull from afar."""

    def samples(params: Params) -> Tensor:
        return simulator.points(params, x.shape[1], 0).values / spread

    def mismatch(params: Params, quantiles: Tensor) -> Tensor:
        return (samples(params).quantile(_LEVELS, dim=0) - quantiles).square().mean(1)

    objective = Objective(mismatch, coordinates, Points.evenly((x / spread).quantile(_LEVELS, dim=0)), is_smooth=False)
    origin = np.zeros(sum(coordinates.sizes))

    def samples_at(vector: np.ndarray) -> np.ndarray:
        return samples(coordinates.params(torch.from_numpy(vector))).numpy(force=True)

    for iterations in 0, 50, 50:
        vector = descend(objective, origin, iterations).vector if iterations else origin
        # A step of 1 in each coordinate should move the samples by about one spread.
        slopes = np.abs(objective.slopes(samples_at, vector, 1e-4))
        typical = np.quantile(slopes.max(1), 0.75, axis=0)
        coordinates.move(vector, 1 / np.where(np.isfinite(typical) & (typical > 0), typical, 1))
