"""Gaussians and their mixtures, in any number of columns: `scale` in one, `cov` in more."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.distributions import Normal, constraints
from torch.distributions.constraints import Constraint

from imle.models.families.family import LOCATION, Family, NormalComponents, Params, Points, normal_nodes, sobol_noise
from imle.models.families.univariate import Known, middle

_MIXTURE_STARTS = 12


class Gaussian(Family):
    domains: ClassVar = {"loc": LOCATION, "scale": constraints.positive}

    def domains_for(self, width: int) -> Mapping[str, Constraint]:
        return self.domains if width == 1 else {"loc": LOCATION, "cov": constraints.positive_definite}

    def noise_dim(self, width: int) -> int:
        return width

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        return params["loc"] + noise @ _root(params).T

    def normal_components(self, params: Params) -> NormalComponents:
        return NormalComponents(torch.ones(1, dtype=torch.float64), params["loc"].view(1, -1), _cov(params)[None])

    def guess(self, x: np.ndarray, fixed: Known) -> Known:
        return dict(zip(("loc", "scale"), middle(x), strict=True))

    def starts(self, x: np.ndarray, fixed: Known, rng: np.random.Generator) -> Iterator[Known]:
        if x.shape[1] == 1:
            yield from super().starts(x, fixed, rng)
            return
        centres, spreads = np.array([middle(column) for column in x.T]).T
        for anchor in centres, *rng.choice(x, 4):
            loc, cov = concentrate(x, anchor, spreads)
            yield {"loc": loc, "cov": 1.5 * cov}


class GaussianMixture(Family):
    """Components are reported in the order of their locations in the first column."""

    def __init__(self, components: PositiveInt = 2) -> None:
        self.components = components

    def domains_for(self, width: int) -> Mapping[str, Constraint]:
        return {"weights": constraints.simplex, **Gaussian().domains_for(width)}

    def noise_dim(self, width: int) -> int:
        return 1 if width == 1 else width + 1  # the last picks the component

    def normal_components(self, params: Params) -> NormalComponents:
        return NormalComponents(params["weights"], params["loc"].view(self.components, -1), _cov(params))

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        levels = torch.special.ndtr(noise[:, -1:])
        if "scale" in params:
            return _mixture_quantile(params, levels)
        chosen = (levels > params["weights"].cumsum(0)[:-1]).sum(1)
        return params["loc"][chosen] + (_root(params)[chosen] @ noise[:, :-1, None])[..., 0]

    def points(self, params: Params, width: int, seed: int) -> Points:
        """Each component gets the same noise, so that the weights have a gradient."""
        noise, weights = normal_nodes() if width == 1 else Points.evenly(sobol_noise(width, seed))[:2]
        values = self.normal_components(params).locs + torch.einsum("kij,mj->mki", _root(params), noise)
        return Points(values.flatten(0, 1), (weights[:, None] * params["weights"]).flatten(), is_random=width > 1)

    def starts(self, x: np.ndarray, fixed: Known, rng: np.random.Generator) -> Iterator[Known]:
        """k-medians from random rows, which unlike k-means is not drawn to outliers."""
        spreads = np.array([middle(column)[1] for column in x.T])
        for _ in range(_MIXTURE_STARTS):
            centres = rng.choice(x, self.components, replace=False)
            if "loc" in fixed:
                centres = np.reshape(fixed["loc"], centres.shape)
            for _ in range(1 if "loc" in fixed else 6):
                distances = np.square((x[:, None] - centres) / spreads).sum(2)
                # The farthest tenth is left out, and no group is left empty.
                is_member = (distances == distances.min(1, keepdims=True)) & (
                    distances <= np.quantile(distances.min(1), 0.9)
                )
                groups = [
                    x[members | (own == own.min())] for members, own in zip(is_member.T, distances.T, strict=True)
                ]
                centres = np.array([np.median(group, axis=0) for group in groups])
            covs, sizes = np.array([moments(group, spreads)[1] for group in groups]), np.array(list(map(len, groups)))
            shape = (
                {"loc": centres[:, 0], "scale": covs[:, 0, 0] ** 0.5}
                if x.shape[1] == 1
                else {"loc": centres, "cov": covs}
            )
            yield {"weights": sizes / sizes.sum(), **shape}

    def canonical(self, params: Params) -> Params:
        order = self.normal_components(params).locs[:, 0].argsort()
        return {name: value[order] for name, value in params.items()}


def concentrate(x: np.ndarray, loc: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The moments of a tight majority of the rows near `loc`, as for the minimum covariance determinant."""
    cov = np.diag(spreads**2)
    for _ in range(4):
        distances = squared_mahalanobis(x, loc, cov)
        loc, cov = moments(x.compress(distances <= np.sort(distances)[(len(x) - 1) * 3 // 5], 0), spreads)
    return loc, cov


def squared_mahalanobis(x: np.ndarray, loc: np.ndarray, cov: np.ndarray) -> np.ndarray:
    whitened = (x - loc) @ np.linalg.inv(np.linalg.cholesky(cov)).T
    return np.einsum("ij,ij->i", whitened, whitened)


def moments(x: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns = x.T.copy()
    columns -= (mean := columns.mean(1))[:, None]
    return mean, columns @ columns.T / len(x) + 1e-4 * np.diag(spreads**2)


def _cov(params: Params) -> Tensor:
    return params["scale"].square()[..., None, None] if "scale" in params else params["cov"]


def _root(params: Params) -> Tensor:
    return params["scale"][..., None, None] if "scale" in params else torch.linalg.cholesky_ex(params["cov"]).L


def _mixture_quantile(params: Params, levels: Tensor) -> Tensor:
    """By bisection. A last step of Newton's method, of length 0, supplies the gradient."""
    components, weights = Normal(params["loc"], params["scale"], validate_args=False), params["weights"][:, None]
    with torch.no_grad():
        low, high = (bound[:, None] for bound in components.icdf(levels.clamp(1e-15, 1 - 1e-15)).aminmax(dim=1))
        for _ in range(44):
            values = (low + high) / 2
            is_below = components.cdf(values) @ weights < levels
            low, high = values.where(is_below, low), high.where(is_below, values)
        density = (components.log_prob(values).exp() @ weights).clamp_min(1e-300)
    reached = components.cdf(values) @ weights
    return values - (reached - reached.detach()) / density
