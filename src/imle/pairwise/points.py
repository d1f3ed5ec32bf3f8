"""Turning what a caller holds into rows that can be compared."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from imle.errors import UserError

_FITS_FLOAT32 = {
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.bool,
}
# Squares of these, summed over any width that fits in memory, stay finite.
LARGEST = {torch.float32: 1e14, torch.float64: 1e140}


def as_tensor(points: Tensor | ArrayLike) -> Tensor:
    return points if isinstance(points, Tensor) else torch.from_numpy(np.require(points, requirements=["C", "W"]))


def exceeds_float64(points: Tensor) -> bool:
    return points.dtype in (torch.int64, torch.uint64) and bool((points.cpu().double().abs() >= 2**53).any())


def as_rows(points: Tensor | ArrayLike, name: str) -> Tensor:
    """(n, ...) of any real type -> (n, d) in a float type that holds every value exactly."""
    points = as_tensor(points)
    if points.requires_grad:
        points = points.detach()
    if points.is_mps:  # it has no float64
        points = points.cpu()
    if points.ndim != 2:
        if points.ndim == 0:
            raise UserError(f"{name} must have one row per point, but is a single number")
        points = points.reshape(len(points), math.prod(points.shape[1:]))
    if points.shape[1] == 0:
        raise UserError(f"{name} have no columns")
    if points.dtype not in LARGEST:
        if points.is_complex():
            raise UserError(f"{name} must be real, not {points.dtype}")
        if exceeds_float64(points):
            raise UserError(f"{name} are whole numbers beyond 2⁵³, which floats would round: subtract a common offset")
        points = points.to(torch.float32 if points.dtype in _FITS_FLOAT32 else torch.float64)
    return points.contiguous()


def check_comparable(queries: Tensor, candidates: Tensor) -> None:
    if queries.shape[1] != candidates.shape[1]:
        raise UserError(f"queries have width {queries.shape[1]} but candidates {candidates.shape[1]}")
    if queries.device != candidates.device:
        raise UserError(f"queries are on {queries.device} but candidates on {candidates.device}")
    if candidates.shape[0] == 0:
        raise UserError("there are no candidates to compare with")


def finite(points: Tensor, name: str) -> Tensor:
    """Refuses NaN and infinity, and moves to float64 where squares would overflow float32."""
    if len(points) == 0:
        return points
    largest = torch.stack(points.aminmax()).abs().max().item()
    if not math.isfinite(largest):
        row = points.isfinite().all(1).logical_not().nonzero()[0].item()
        raise UserError(f"{name} contain NaN or infinity (first in row {row})")
    if largest > LARGEST[torch.float64]:
        raise UserError(f"{name} reach {largest:.1e}: their squared distances would overflow")
    return points.double() if largest > LARGEST[points.dtype] else points


def spread(points: Tensor, count: int) -> Tensor:
    """At most `count` rows at even steps: a subsample that draws no random numbers."""
    return points[:: max(1, -(-len(points) // count))]
