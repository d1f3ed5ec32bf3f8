"""Screens: lower bounds on squared distances that cost one matrix product.

With x and y centred, ‖x-y‖² = ‖x‖² + ‖y‖² - 2x·y. A screen overestimates x·y by all that it left out or
rounded, so `floors[i] + scores[i, j]` never exceeds the true squared distance of query i and candidate j.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from imle.pairwise.products import INT8_LEFT_LEVELS, INT8_RIGHT_LEVELS, Int8Product, known_precision, product

GROUP = 64  # scores come in whole groups of columns, padded with ones that never survive
_NEVER = {torch.float32: 1e38, torch.float64: 1e300}
_BLOCK_VALUES = {"cpu": 2**20, "cuda": 2**28}

Bounds = Callable[[Tensor], tuple[Tensor, Tensor]]  # query rows (r,) -> floors (r,), scores (r, columns)


class Screen(Protocol):
    def against(self, chunk: Tensor) -> Bounds: ...


class FloatScreen:
    """x·y ≤ Px·Py + s(x)·s(y), where s(x)² = (1 + ε)‖x‖² - ‖Px‖², by Cauchy-Schwarz.

    P projects on the orthonormal rows of `basis`, or is the identity. ε covers rounding.
    """

    def __init__(
        self,
        queries: Tensor,
        centre: Tensor,
        dtype: torch.dtype,
        basis: Tensor | None = None,
        tf32: bool = False,
    ) -> None:
        self.queries, self.centre, self.dtype, self.basis, self.tf32 = queries, centre, dtype, basis, tf32
        self.rounding = rounding_of_sum(queries.shape[1], dtype) * (1 if basis is None else 4)
        if tf32:  # it keeps 10 bits of each factor
            self.rounding += 2**-9 + 2**-12

    def against(self, chunk: Tensor) -> Bounds:
        left, floors = self._left
        right, norms = self._embed(chunk, _padded(len(chunk)))
        right[:, -1] = _NEVER[self.dtype]
        right[: len(chunk), -1] = norms * (1 - self.rounding)

        def bounds(rows: Tensor) -> tuple[Tensor, Tensor]:
            with known_precision(left.device, self.tf32):
                return floors[rows], product(left.index_select(0, rows), right)

        return bounds

    @cached_property
    def _left(self) -> tuple[Tensor, Tensor]:
        left, norms = self._embed(self.queries, len(self.queries))
        left.mul_(-2)[:, -1] = 1
        return left, _floors(norms)

    def _embed(self, points: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """Rows (Px, s(x), 0) and ‖x‖². The last column is free for the term in ‖y‖²."""
        width = points.shape[1] if self.basis is None else len(self.basis)
        # Tensor cores need rows of whole 16-byte words.
        padding = -(width + 2) % 4 if self.tf32 else 0
        embedded = points.new_empty(length, width + padding + 2, dtype=self.dtype)
        embedded[:, width:] = embedded[len(points) :] = 0
        norms = points.new_empty(len(points), dtype=self.dtype)
        for block, centred in _centred_blocks(points, self.centre, self.dtype):
            kept = centred if self.basis is None else product(centred, self.basis)
            embedded[block, :width] = kept
            norms[block] = centred.square_().sum(1)
            left_out = 0 if self.basis is None else (norms[block] - kept.square_().sum(1)).clamp_min(0)
            embedded[block, -2] = (left_out + self.rounding * norms[block] + _underflow(self.dtype)).sqrt()
        return embedded, norms


class Int8Screen:
    """x·y ≤ x̂·ŷ + ‖x-x̂‖‖ŷ‖ + ‖x‖‖y-ŷ‖, for x̂ and ŷ rounded to bytes.

    It leaves no direction out, so it still prunes where the data have no low-dimensional structure.
    Each product ab of norms is split as (λa² + b²/λ)/2, to become a term per row and a term per column.
    """

    def __init__(self, queries: Tensor, centre: Tensor) -> None:
        self.queries, self.centre = queries, centre

    def against(self, chunk: Tensor) -> Bounds:
        left, step, x_norms, x_errors = self._left
        right = torch.zeros(_padded(len(chunk)), chunk.shape[1], dtype=torch.int8)
        steps, totals, norms, errors = torch.ones(4, len(right))
        for block, centred in _centred_blocks(chunk, self.centre, torch.float32):
            steps[block] = _step(centred.abs().amax(1), INT8_RIGHT_LEVELS)
            levels, norms[block], errors[block] = _quantise(centred, steps[block, None], INT8_RIGHT_LEVELS)
            right[block], totals[block] = levels, levels.sum(1)
        y_norms, y_errors = norms[: len(chunk)].double(), errors[: len(chunk)].double()

        floors, bias = _floors(x_norms), y_norms * (1 - 1e-5)
        for a, b in (x_errors, y_norms.sqrt() + y_errors), (x_norms.double().sqrt(), y_errors):
            balance = (b.mean() + 1e-30) / (a.mean() + 1e-30)
            floors, bias = floors - balance * a.square(), bias - b.square() / balance
        scales = -2 * step * steps
        shifted = torch.full_like(scales, _NEVER[torch.float32])
        shifted[: len(chunk)] = bias - (INT8_LEFT_LEVELS * scales.double() * totals)[: len(chunk)]
        multiply = Int8Product(right, scales, shifted)
        return lambda rows: (floors[rows], multiply(left.index_select(0, rows)))

    @cached_property
    def _left(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The queries as bytes with one common step, then ‖x‖² and ‖x-x̂‖."""
        count, width = self.queries.shape
        reach = [
            centred.abs().amax(1) for _, centred in _centred_blocks(self.queries, self.centre, torch.float32)
        ]
        step = _step(torch.cat(reach).kthvalue(-(-3 * count // 4)).values, INT8_LEFT_LEVELS)
        left = torch.empty(count, width, dtype=torch.uint8)
        norms, errors = torch.empty(2, count)
        for block, centred in _centred_blocks(self.queries, self.centre, torch.float32):
            levels, norms[block], errors[block] = _quantise(centred, step, INT8_LEFT_LEVELS)
            left[block] = levels.add_(INT8_LEFT_LEVELS)
        # The integer sums are exact, but are then scaled and shifted in float32.
        return left, step, norms, errors.double() + 2e-4 * step * width**0.5


def rounding_of_sum(terms: int, dtype: torch.dtype) -> float:
    """The worst relative error of a dot product, with room for centring and the few terms added to it."""
    return (terms + 24) * torch.finfo(dtype).eps / 2


def _floors(norms: Tensor) -> Tensor:
    """‖x‖², less its own rounding. torch sums pairwise, so that does not grow with the width."""
    return norms.double() * (1 - 16 * torch.finfo(norms.dtype).eps) - _underflow(norms.dtype)


def _underflow(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).tiny * 1e8


def _step(reach: Tensor, levels: int) -> Tensor:
    return (reach / levels).clamp_min(1e-17)  # so that a product of two steps is a normal float


def _quantise(centred: Tensor, step: Tensor, levels: int) -> tuple[Tensor, Tensor, Tensor]:
    """The nearest whole numbers of steps, ‖x‖², and an upper bound on ‖x-x̂‖."""
    rounded = (centred / step).round_().clamp_(-levels, levels)
    norms = centred.square().sum(1)
    errors = torch.linalg.vector_norm(centred.addcmul_(rounded, step, value=-1), dim=1)
    return rounded, norms, errors * 1.01 + 1e-6 * norms.sqrt() + 1e-15


def _centred_blocks(points: Tensor, centre: Tensor, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
    step = max(256, _BLOCK_VALUES[points.device.type] // points.shape[1])
    centre = centre.to(torch.promote_types(dtype, points.dtype))
    for start in range(0, len(points), step):
        block = slice(start, min(start + step, len(points)))
        yield block, (points[block] - centre).to(dtype)


def _padded(count: int) -> int:
    return count + -count % GROUP
