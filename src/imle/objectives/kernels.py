"""Kernels, and the bandwidth that data suggest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from imle.errors import UserError
from imle.pairwise.kernel_sums import kernel_sum, stretched_sum

KernelName = Literal["gaussian", "laplace", "cauchy"]

_PROFILES = {
    "gaussian": lambda squared, gamma: (squared * -(gamma**-2)).exp(),
    "laplace": lambda squared, gamma: ((squared + 1e-30).sqrt() * (-1 / gamma)).exp(),  # a finite slope at 0
    "cauchy": lambda squared, gamma: 1 / (squared * gamma**-2 + 1),
}
_MEDIAN_SAMPLE = 1000
_OVERLAP = 1.25  # gaps between nodes in a bandwidth, with which the trapezoid rule errs by 2e-7


@dataclass(frozen=True)
class Logarithm:
    """Of the distance from 0, and for shares also from 1. Within its `floors` of those ends it is linear."""

    floors: tuple[float, ...]

    def __call__(self, x: Tensor) -> Tensor:
        first, *second = self.floors
        return _asinh(x / first) - (_asinh((1 - x) / second[0]) if second else 0)


def _asinh(x: Tensor) -> Tensor:
    """Its gradient does not overflow."""
    x = x.clamp(-1e300, 1e300)
    return x.clamp(-1e8, 1e8).asinh() + x.sign() * (x.abs().clamp_min(1e8) / 1e8).log()


class Kernel:
    """The mean over the bandwidths γ of exp(-r²/γ²), exp(-r/γ) or 1/(1 + r²/γ²), for r = ‖(x - y) / units‖.

    With a `warp`, it compares what that makes of x and y.
    """

    def __init__(
        self, name: KernelName, bandwidths: float | Sequence[float], units: Tensor, warp: Logarithm | None = None
    ) -> None:
        if name not in _PROFILES:
            raise UserError(f"there is no kernel {name!r}: choose from {', '.join(_PROFILES)}")
        self.name, self.units, self.warp = name, units, warp
        try:
            self.bandwidths = [float(gamma) for gamma in np.ravel(bandwidths)]
        except ValueError:
            self.bandwidths = []
        if not self.bandwidths or not all(0 < gamma < np.inf for gamma in self.bandwidths):
            raise UserError(f"bandwidth must be a positive number or a list of them, not {bandwidths!r}")

    def mean(self, x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """Σ_j w_j k(x_i, y_j), by default with equal weights: (n, d), (m, d) -> (n,)"""
        return kernel_sum(self.view(x), self.view(y), self.profile, weights)

    def along(self, x: Tensor, nodes: Tensor, weights: Tensor) -> Tensor:
        """`mean` over a quadrature's nodes. Where they lie too far apart, as in a long tail, it is spread out."""
        nodes = self.view(nodes).clamp(-1e150, 1e150)
        gaps = (_OVERLAP * torch.gradient(nodes[:, 0])[0].abs() / min(self.bandwidths)).clamp_max(1e30)
        return stretched_sum(self.view(x), nodes, self.profile, weights, (1 + gaps**8) ** (1 / 8))

    def view(self, x: Tensor) -> Tensor:
        return (self.warp(x) if self.warp else x) / self.units

    def profile(self, squared: Any) -> Any:
        first, *others = (_PROFILES[self.name](squared, gamma) for gamma in self.bandwidths)
        return sum(others, first) / len(self.bandwidths) if others else first


def bandwidth_shares(images: bool) -> tuple[float, ...]:
    """Of the median distance. In few dimensions, detail lies at much smaller distances than in many."""
    return (0.2, 0.3, 0.45, 0.65, 1.0) if images else (0.02, 0.06, 0.2, 0.5, 1.0)


def median_distance(points: Tensor, clusters: int = 1) -> float:
    """The median of the non-zero distances among at most 1,000 of the points (n, d); ties would make it 0.

    With several clusters, of the shortest 1/clusters of them: about those within a cluster.
    """
    distances = torch.pdist(subsample(points, _MEDIAN_SAMPLE).cpu().double()).numpy()
    if not distances.any():  # nearly all rows are the same one
        distances = (points - points[0]).norm(dim=1).cpu().numpy()
    if not distances.any():
        raise UserError("the data are constant, so they suggest no bandwidth")
    return float(np.quantile(distances[distances > 0], 0.5 / clusters))


def column_spreads(points: Tensor) -> Tensor:
    """A robust standard deviation for each column: the scaled median of its non-zero deviations, else 1."""
    values = points.cpu().numpy()
    deviations = np.abs(values - np.median(values, axis=0))
    return points.new_tensor([1.4826 * np.median(column[column > 0]) if column.any() else 1 for column in deviations.T])


def subsample(points: Tensor, count: int) -> Tensor:
    if len(points) <= count:
        return points
    return points[torch.from_numpy(np.random.default_rng(0).choice(len(points), count, replace=False))]
