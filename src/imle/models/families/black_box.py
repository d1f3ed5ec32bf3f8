"""A user's own model that has no gradient: any Python function that draws."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.distributions.constraints import Constraint

from imle.errors import UserError
from imle.models.families.family import Family, Params

_MOST_PARAMETERS = 20
_WIDE = 20  # the ratio of positive bounds from which they are searched on a log scale


class BlackBox(Family):
    """`function(params, n, rng)` gives n rows, from floats by name and a Generator, its only source of chance.

    Args:
        bounds: the least and the greatest value of each parameter.

    >>> BlackBox(lambda params, n, rng: rng.poisson(params["rate"], n), bounds={"rate": (0.1, 20)})  # doctest: +SKIP
    """

    def __init__(
        self,
        function: Callable[[dict[str, float], int, np.random.Generator], Any],
        bounds: Mapping[str, Sequence[float]],
    ) -> None:
        if not 0 < len(bounds) <= _MOST_PARAMETERS:
            raise UserError(f"a black box needs `bounds` for each parameter, and can have up to {_MOST_PARAMETERS}")
        for name, ends in bounds.items():
            if (
                np.shape(ends) != (2,)
                or np.asarray(ends).dtype.kind not in "iuf"
                or not -np.inf < ends[0] < ends[1] < np.inf
            ):
                raise UserError(f"the bounds of {name} must be two finite numbers, the lower first, not {ends!r}")
        self.function, self.bounds = function, {name: (float(low), float(high)) for name, (low, high) in bounds.items()}

    def value(self, name: str, place: Any) -> Any:
        """At a place from 0 to 1 between its bounds."""
        low, high = self.bounds[name]
        return low * (high / low) ** place if 0 < _WIDE * low <= high else low + (high - low) * place

    def place(self, name: str, value: Tensor) -> Tensor:
        low, high = self.bounds[name]
        return (value / low).log() / np.log(high / low) if 0 < _WIDE * low <= high else (value - low) / (high - low)

    def domains_for(self, width: int) -> Mapping[str, Constraint]:
        return {name: constraints.interval(*ends) for name, ends in self.bounds.items()}

    def starts(self, x: np.ndarray, fixed: Mapping[str, Any], rng: np.random.Generator) -> Iterator[Mapping[str, Any]]:
        yield {name: self.value(name, 0.5) for name in self.bounds}

    def transform(self, params: Params, noise: Tensor) -> Tensor:
        """The noise only seeds it."""
        rng = np.random.default_rng(noise[:4].numpy(force=True).ravel().view(np.uint32))
        rows = self.function({name: value.item() for name, value in params.items()}, len(noise), rng)
        return torch.tensor(np.asarray(rows, float).reshape(len(noise), -1))
