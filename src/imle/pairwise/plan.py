"""Choosing screens from the data at hand. A poor choice costs time, never exactness.

Costs are counted in float32 multiply-adds of a large matrix product.
"""

import torch
from torch import Tensor

from imle.pairwise.points import spread
from imle.pairwise.products import has_int8, product
from imle.pairwise.screens import FloatScreen, Int8Screen, Screen

VERIFY_COST = 80  # a value of a pair measured by direct differences
_SCORE_COST = 20  # writing a score and reading it back
_PASS_COST = 60  # centring a value and adding up its square
_QUANTISE_COST = 300  # rounding a value to a byte, with its error
_PROBE_QUERIES, _PROBE_CANDIDATES = 64, 2048
_TENSOR_CORE_WIDTH = 128


def choose_screens(queries: Tensor, candidates: Tensor, total: int) -> list[Screen]:
    """Screens from the cheapest to the tightest. `candidates` stands for all `total` that will come."""
    count, width = queries.shape
    # Centred on the candidates, a collapsed pool has small norms and so small rounding errors.
    centre = spread(candidates, 512).mean(0)
    screens: list[Screen] = [FloatScreen(queries, centre, torch.float64)]
    if torch.float64 == queries.dtype and max(queries.abs().max(), candidates.abs().max()) > 1e14:
        return screens
    screens.insert(0, FloatScreen(queries, centre, torch.float32))
    if not queries.is_cpu:
        if width >= _TENSOR_CORE_WIDTH:
            screens.insert(0, FloatScreen(queries, centre, torch.float32, tf32=True))
        return screens

    pairs, values = count * total, (count + total) * width
    cost = pairs * (width + _SCORE_COST) + values * _PASS_COST
    int8_cost = pairs * (width / 2 + _SCORE_COST) + values * _QUANTISE_COST + count * 8 * width * VERIFY_COST
    if has_int8() and int8_cost < cost and width < 2**16:  # wider sums could overflow 32 bits
        screens.insert(0, Int8Screen(queries, centre))
        cost = int8_cost
    basis = _choose_basis(queries, candidates, centre, total, cost)
    if basis is not None:
        screens.insert(0, FloatScreen(queries, centre, torch.float32, basis))
    return screens


def _choose_basis(
    queries: Tensor, candidates: Tensor, centre: Tensor, total: int, cost: float
) -> Tensor | None:
    """The leading principal directions, as many as make the search cheapest, if that beats `cost`."""
    count, width = queries.shape
    most = min(width // 4, 384, count // 8)
    # Finding the directions takes four products with the sample, and may take a twentieth of the cost.
    sample_size = min(2048, len(candidates), int(cost / 20 / (4 * width * max(most, 1))))
    most = min(most, sample_size // 4)
    if most < 8:
        return None
    sample = torch.cat([spread(candidates, sample_size * 3 // 4), spread(queries, sample_size // 4)])
    basis = _principal_directions((sample - centre).float(), most)

    # Offset by one row, so that the directions are not judged on the points that they were fitted to.
    x = (spread(queries[1:], _PROBE_QUERIES) - centre).float()
    y = (spread(candidates[1:], _PROBE_CANDIDATES) - centre).float()
    x_norms, y_norms = x.square().sum(1, keepdim=True), y.square().sum(1)
    least = (y_norms - 2 * product(x, y)).amin(1, keepdim=True)
    x, y = product(x, basis), product(y, basis)
    best_size = 0
    for size in {max(4, most * eighths // 16) for eighths in (1, 2, 3, 4, 6, 8, 11, 16)}:
        x_out = (x_norms - x[:, :size].square().sum(1, keepdim=True)).clamp_min(0).sqrt()
        y_out = (y_norms - y[:, :size].square().sum(1)).clamp_min(0).sqrt()
        bounds = y_norms - 2 * (x[:, :size] @ y[:, :size].T + x_out * y_out)
        # A larger pool has more candidates to rule out, but also a nearer best to rule them out with.
        rivals = max(0.0, (bounds < least).sum().item() / len(x) - 1) * (total / len(y)) ** 0.7
        size_cost = (
            count * total * (size + _SCORE_COST)
            + (count + total) * width * (size + _PASS_COST)
            + count * rivals * width * VERIFY_COST
        )
        if size_cost < cost:
            best_size, cost = size, size_cost
    return basis[:best_size] if best_size else None


def _principal_directions(sample: Tensor, count: int) -> Tensor:
    """Orthonormal rows, roughly by falling variance: two rounds of subspace iteration."""
    sample = sample / sample.abs().max().clamp_min(1e-30)
    noise = torch.randn(len(sample), count, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    basis = torch.linalg.qr(sample.T @ noise).Q
    basis = torch.linalg.qr(sample.T @ (sample @ basis)).Q
    projected = sample @ basis
    rotation = torch.linalg.eigh((projected.T @ projected).double()).eigenvectors.flip(1)
    return rotation.T.float() @ basis.T
