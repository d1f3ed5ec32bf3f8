"""A smooth function at many positions, from its values at the whole numbers around them."""

import torch
from torch import Tensor

_STENCIL = torch.arange(-2, 4)
_LAGRANGE = torch.linalg.inv(_STENCIL[:, None].double() ** torch.arange(len(_STENCIL)))


class Lattice:
    """Each of the `groups` (n,), numbered from 0, has a function of its own.

    places, groups: (knots,), where values are needed, and of which function.
    """

    def __init__(self, positions: Tensor, groups: Tensor | None = None) -> None:
        floors, count = positions.detach().floor(), 1 if groups is None else int(groups.max()) + 1
        cells, self._cell = (count * floors.long() + (0 if groups is None else groups)).unique(return_inverse=True)
        knots, self._knot = (cells[:, None] + count * _STENCIL).unique(return_inverse=True)
        self.places, self.groups, self._offsets = (knots // count).double(), knots % count, positions - floors

    def interpolate(self, values: Tensor) -> Tensor:
        """(knots,) -> (n,), by polynomials of the fifth degree."""
        polynomials, result = values[self._knot] @ _LAGRANGE.T, torch.zeros_like(self._offsets)
        for coefficient in reversed(polynomials.index_select(0, self._cell).unbind(1)):
            result = coefficient.addcmul(result, self._offsets)
        return result
