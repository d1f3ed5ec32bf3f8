"""Models of a few parameters: what a family supplies, and what it gets for free."""

import math
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution, constraints
from torch.distributions.constraints import Constraint

from imle.errors import UserError

Params = dict[str, Tensor]

_NODES, _REACH = 128, 5.0  # of the quadrature, in standard normal noise
_MOST_COUNTS = 512
_SOBOL_POINTS = 512  # in each half


class Location(type(constraints.real)):  # type: ignore[misc]
    """Real, and in the data's units."""

    def __reduce__(self) -> str:
        return "LOCATION"


class Correlation(type(constraints.positive_definite)):  # type: ignore[misc]
    """With ones on the diagonal."""

    def __reduce__(self) -> str:
        return "CORRELATION"


class Inverse(constraints.greater_than):
    """Positive, with infinity as a proper answer, as for degrees of freedom. It is fitted by its reciprocal."""

    def __reduce__(self) -> str:
        return "INVERSE"


LOCATION, CORRELATION, INVERSE = (
    Location(),
    Correlation(),
    Inverse(0.0),
)  # told apart by identity, which pickling must keep


class Closed(constraints.interval):
    """A range whose ends are proper answers, as independence is for a copula."""

    def is_end(self, value: float) -> bool:
        return any(math.isclose(value, end, rel_tol=1e-3, abs_tol=1e-3) for end in (self.lower_bound, self.upper_bound))


class Points(NamedTuple):
    """A distribution as weighted points: a support, quadrature nodes, or two independent halves of a sample."""

    values: Tensor  # (m, d)
    weights: Tensor  # (m,), summing to 1
    is_random: bool = False
    is_curve: bool = False  # whether they are nodes in order along one continuous column

    @classmethod
    def evenly(cls, values: Tensor, is_random: bool = False) -> Points:
        return cls(values, values.new_full((len(values),), 1 / len(values)), is_random)


class NormalComponents(NamedTuple):
    """A Gaussian mixture, whose expectations of the Gaussian kernel have a closed form."""

    weights: Tensor  # (k,)
    locs: Tensor  # (k, d)
    covs: Tensor  # (k, d, d)


class Family:
    """A set of distributions. It holds no parameters: they are passed in, as float64 tensors.

    A new one-dimensional family needs `domains`, `guess`, and either `distribution` or `transform`.
    """

    domains: ClassVar[Mapping[str, Constraint]]
    support: Constraint = constraints.real
    fitted_as = "family"  # the folder of conf/estimator that holds its estimators
    components = 1  # of a mixture
    has_free_tails = False  # whether some parameter can move mass far out, and so would follow outliers

    def distribution(self, params: Params) -> Distribution:
        raise NotImplementedError

    def guess(self, x: np.ndarray, fixed: Mapping[str, Any]) -> Mapping[str, Any]:
        """Rough, robust parameters for values x (n,) that lie in the support."""
        raise NotImplementedError

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        """Standard normal noise (m, noise_dim) -> samples (m, d)."""
        return self.distribution(params).icdf(torch.special.ndtr(noise))

    def domains_for(self, width: int) -> Mapping[str, Constraint]:
        if width != 1:
            raise UserError(f"{type(self).__name__} models one column, but the data have {width}: choose one")
        return self.domains

    def noise_dim(self, width: int) -> int:
        return 1

    def starts(self, x: np.ndarray, fixed: Mapping[str, Any], rng: np.random.Generator) -> Iterator[Mapping[str, Any]]:
        """Guesses from all the rows (n, d), and from halves of them: outliers cannot spoil every one."""
        values = np.sort(x[:, 0])
        values = values[self.support.check(torch.from_numpy(values)).numpy()]
        if 2 * len(values) < len(x):
            raise UserError(f"most of the data lie outside the support of {type(self).__name__}, {self.support}")
        half = len(values) // 2 + 1
        shortest = (values[half - 1 :] - values[: len(values) - half + 1]).argmin()
        for part in values, values[shortest : shortest + half], values[:half], values[-half:]:
            yield self.guess(part, fixed)

    def points(self, params: Params, width: int, seed: int) -> Points:
        """Quadrature over one-dimensional noise; quasi-random draws of any other."""
        if (dimensions := self.noise_dim(width)) > 1:
            return Points.evenly(self.transform(params, sobol_noise(dimensions, seed)), is_random=True)
        nodes, weights = normal_nodes()
        return Points(self.transform(params, nodes), weights, is_curve=True)

    def normal_components(self, params: Params) -> NormalComponents | None:
        return None

    def canonical(self, params: Params) -> Params:
        """Among parameters that give the same distribution, the ones to report."""
        return params


class Counts(Family):
    """A family on the whole numbers, whose expectations are sums over the support."""

    support = constraints.nonnegative_integer

    def points(self, params: Params, width: int, seed: int) -> Points:
        return self._support(params, _MOST_COUNTS)

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        values, weights, *_ = self._support(params, 2**20)
        return values[
            torch.searchsorted(weights.cumsum(0), torch.special.ndtr(noise[:, 0])).clamp_max(len(values) - 1)
        ].round()

    def _support(self, params: Params, most: int) -> Points:
        """All values of any weight. Where there are over `most`, the middles of equal runs stand for them."""
        distribution = self.distribution(params)
        mean, deviation = distribution.mean.item(), distribution.stddev.item()
        if not math.isfinite(mean + deviation):
            return Points.evenly(torch.full((1, 1), math.nan, dtype=torch.float64))
        tail = 9 + 12 * min(1, deviation / (mean + 1e-300))  # longer for a skewed one
        top = min(mean + tail * deviation + 8, float(params.get("trials", math.inf)))
        low = max(0, math.floor(mean - 9 * deviation - 8))
        run = max(1, math.ceil((top - low + 1) / most))
        values = low + (run - 1) / 2 + run * torch.arange(int((top - low + 1) // run), dtype=torch.float64)
        return Points(values[:, None], distribution.log_prob(values).softmax(0))


class Frozen(nn.Module):
    """Holds fitted parameters under any names."""

    def __init__(self, params: Params) -> None:
        super().__init__()
        self.names = list(params)
        self.values = nn.ParameterList(nn.Parameter(value.clone(), requires_grad=False) for value in params.values())

    @property
    def params(self) -> Params:
        return {name: value.data for name, value in zip(self.names, self.values, strict=True)}


class Fitted(Frozen):
    """A family at given parameters, as a model like any other: it maps noise to samples."""

    def __init__(self, family: Family, params: Params, width: int) -> None:
        super().__init__(params)
        self.family, self.latent_dim, self.sample_shape = family, family.noise_dim(width), (width,)

    def forward(self, latents: Tensor) -> Tensor:
        return self.family.transform(self.params, latents.double())


@cache
def normal_nodes(count: int = _NODES) -> tuple[Tensor, Tensor]:
    """The trapezoid rule, which converges very fast for smooth functions of normal noise."""
    nodes = torch.linspace(-_REACH, _REACH, count, dtype=torch.float64)
    return nodes[:, None], (-nodes.square() / 2).softmax(0)


def sobol_noise(dimensions: int, seed: int) -> Tensor:
    """Two independently scrambled halves of standard normal noise."""
    return torch.cat([_sobol_half(dimensions, 2 * seed + half) for half in (0, 1)])


@lru_cache(maxsize=8)
def _sobol_half(dimensions: int, seed: int) -> Tensor:
    uniform = torch.quasirandom.SobolEngine(dimensions, scramble=True, seed=seed).draw(
        _SOBOL_POINTS, dtype=torch.float64
    )
    return torch.special.ndtri(uniform.clamp(1e-9, 1 - 1e-9))
