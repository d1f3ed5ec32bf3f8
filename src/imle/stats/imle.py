"""IMLE for a family of a few parameters."""

from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from imle.errors import UserError
from imle.models.families.family import Counts, Family, Params, Points
from imle.models.families.gaussian import GaussianMixture
from imle.models.sampling import seeded
from imle.objectives import Standardised
from imle.pairwise import nearest
from imle.stats.base import FamilyEstimator
from imle.stats.coordinates import Coordinates
from imle.stats.objective import Objective

_POOLS = 64  # whose mean stands for the expectation over pools
_ROWS_A_POOL = 4096  # with more rows, each meets only some of the pools


class IMLEEstimator(FamilyEstimator):
    """The parameters that minimise the expected squared distance from each row to the nearest of m samples.

    It reaches for every row, so it is not robust: it covers outliers by design. Nor is it maximum likelihood:
    it is least squares at m = 1, and spreads the fit wider than the data as m grows.

    Args:
        pool_size: m. The others are as for `MMDEstimator`.
    """

    def __init__(
        self,
        model: str | Family = "gaussian",
        *,
        pool_size: int = 10,
        fixed: Mapping[str, Any] | None = None,
        dependent: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.model, self.pool_size = model, pool_size
        self.fixed, self.dependent, self.random_state = fixed, dependent, random_state

    def _prepare(self) -> None:
        if not isinstance(self.pool_size, Integral) or not 1 <= self.pool_size <= 10**6:
            raise UserError(f"pool_size must be a whole number from 1 to 1,000,000, not {self.pool_size!r}")
        if isinstance(self._family, Counts):
            raise UserError("counts have no gradient, so IMLE cannot fit them: use the MMD estimator")
        if isinstance(self._family, GaussianMixture) and self._x.shape[1] > 1 and "weights" not in (self.fixed or {}):
            raise UserError("in several columns IMLE has no gradient for a mixture's weights: hold them fixed")

    def _make_objective(self, coordinates: Coordinates, x: Tensor, seed: int) -> Objective:
        dimensions = self._family.noise_dim(x.shape[1])
        shape = _POOLS, self.pool_size * dimensions
        # Each position in a pool is stratified across the pools, and independent of the other positions.
        strata = torch.rand(shape, generator=(rng := seeded(seed))).argsort(0)
        levels = (strata + torch.rand(shape, generator=rng, dtype=torch.float64)) / _POOLS
        noise = torch.special.ndtri(levels.clamp(1e-12, 1 - 1e-12)).view(_POOLS, self.pool_size, dimensions)
        return Objective(
            partial(_losses, self._family, Standardised(self._spread), noise), coordinates, Points.evenly(x), False
        )

    def _is_simulated(self) -> bool:
        return True

    def _facts(self) -> dict[str, str]:
        return {"Pool size": f"{self.pool_size:,}"}


def _losses(family: Family, distance: Standardised, noise: Tensor, params: Params, x: Tensor) -> Tensor:
    pools = family.transform(params, noise.flatten(0, 1)).unflatten(0, noise.shape[:2])
    if not pools.abs().max() < 1e100:
        return x.new_full((len(x),), torch.nan)
    groups = min(_POOLS, 2 ** (len(x) // _ROWS_A_POOL).bit_length())
    losses = torch.empty_like(x[:, 0])
    for group in range(groups):
        rows, own = x[group::groups], pools[group::groups]
        examples, embedded = distance.embed(rows), distance.embed(own.flatten(0, 1)).view_as(own)
        matches = torch.stack([nearest(examples, pool)[1] for pool in embedded.detach()])
        chosen = own[torch.arange(len(own))[:, None], matches]
        losses[group::groups] = distance(chosen.flatten(0, 1), rows.repeat(len(own), 1)).view(len(own), -1).mean(0)
    return losses
