"""A user's own model: a differentiable function of parameters and noise."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.distributions import constraints
from torch.distributions.constraints import Constraint

from imle.errors import UserError
from imle.models.families.family import Family, Params, Points, sobol_noise


class Simulator(Family):
    """`function(params, noise)` maps standard normal noise (m, noise_dim) to samples (m,) or (m, d), in torch.

    Args:
        start: a rough value, or an array of them, for each parameter.
        positive: the parameters that must stay above 0.

    >>> Simulator(lambda p, z: (p["mu"] + p["sigma"] * z).exp(), {"mu": 0, "sigma": 1}, positive=["sigma"])
    """

    def __init__(
        self,
        function: Callable[[Params, Tensor], Tensor],
        start: Mapping[str, Any],
        positive: Sequence[str] = (),
        noise_dim: PositiveInt = 1,
    ) -> None:
        if not start:
            raise UserError("a simulator needs a starting value for each parameter, in `start`")
        for name in positive:
            if name not in start or np.min(start[name]) <= 0:
                raise UserError(f"{name} is listed as positive, so `start` must give it a positive value")
        self.function, self.start, self.positive, self.dimensions = function, start, positive, noise_dim
        self.view: Callable[[Tensor], Tensor] | None = None  # what a fit compares of its rows
        self.is_series = False

    def domains_for(self, width: int) -> Mapping[str, Constraint]:
        params = {
            name: torch.tensor(value, dtype=torch.float64, requires_grad=True) for name, value in self.start.items()
        }
        noise = sobol_noise(self.dimensions, 0)
        try:
            with torch.enable_grad():
                samples = self.transform(params, noise)
        except (RuntimeError, TypeError) as error:
            advice = "If it is not written in torch, fit it as a BlackBox"
            raise UserError(f"the simulator raised {type(error).__name__}: {error!s:.200}\n{advice}") from error
        if samples.shape != (len(noise), width):
            raise UserError(
                f"the simulator gives shape {tuple(samples.shape)}, where ({len(noise)}, {width}) is needed"
            )
        if not samples.requires_grad:
            raise UserError(
                "the simulator's samples have no gradient in its parameters: write it in torch, or fit it as a BlackBox"
            )
        return {name: constraints.positive if name in self.positive else constraints.real for name in self.start}

    def noise_dim(self, width: int) -> int:
        return self.dimensions

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        samples = torch.as_tensor(self.function(params, noise.clone()), dtype=torch.float64)
        return samples[:, None] if samples.ndim == 1 else samples.flatten(min(1, samples.ndim - 1))

    def points(self, params: Params, width: int, seed: int) -> Points:
        # Not by quadrature even in one dimension: the function need not be smooth in the noise.
        if not self.view:
            return Points.evenly(self.transform(params, sobol_noise(self.dimensions, seed)), is_random=True)
        rng, halves = torch.Generator().manual_seed(seed), []
        for noise in sobol_noise(self.dimensions, seed).chunk(2):
            # Successive Sobol points are far from independent.
            noise = (
                torch.randn(2 * len(noise), self.dimensions, generator=rng, dtype=noise.dtype)
                if self.is_series
                else noise
            )
            points = self.view(self.transform(params, noise))
            halves.append(points[torch.randperm(len(points), generator=rng)[: len(noise)]])
        return Points.evenly(torch.cat(halves), is_random=True)

    def starts(self, x: np.ndarray, fixed: Mapping[str, Any], rng: np.random.Generator) -> Iterator[Mapping[str, Any]]:
        yield self.start
        for _ in range(3):
            yield {name: value * np.exp(rng.normal(size=np.shape(value))) for name, value in self.start.items()}
