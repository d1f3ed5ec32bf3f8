"""MMD² is ‖μ(θ) - μ̂‖² for the mean μ of a kernel's features. A regression of μ on θ stands in for a black box."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.linalg import eigh
from torch import Tensor

from imle.objectives.kernels import Kernel

_RIDGE = 0.004  # on the features' covariance, as a share of its mean diagonal
_GATE = 0.2  # the sum at which it is half open
_NEAR = 1e4
_REDRAWS = 8
_BLOCK = 2048  # rows


@dataclass(frozen=True)
class Features:
    """The kernel at some landmarks, each with one of its bandwidths, so that all are 0 for a far outlier."""

    kernel: Kernel  # of bandwidth 1
    centre: Tensor
    terms: Tensor  # by which (x, ‖x‖², 1) gives the squared distance from each landmark, in its bandwidth
    gate: Tensor | None  # whose sum of features says whether a point lies among the landmarks

    @classmethod
    def at(cls, points: Tensor, count: int, kernel: Kernel, rng: np.random.Generator, gated: bool = False) -> Features:
        """If `gated`, they also fade out for an outlier that only the widest bandwidth reaches."""
        centre, gammas = points.median(0).values, torch.from_numpy(np.resize(kernel.bandwidths, count))
        chosen = points[torch.from_numpy(rng.choice(len(points), count, len(points) < count))]
        y = ((chosen - centre) / kernel.units).clamp(-1e9, 1e9).T
        terms = torch.cat([-2 * y, torch.ones(1, count), y.square().sum(0, keepdim=True)]) / gammas.square()
        gate = (gammas <= gammas.median()).float() / _GATE if gated else None
        is_near = terms[-1].max() < _NEAR  # so that float32 keeps the distances
        return cls(Kernel(kernel.name, 1, kernel.units), centre, terms.float() if is_near else terms, gate)

    def __call__(self, points: Tensor) -> Tensor:
        """(n, d) -> (n, landmarks), in float32"""
        x = ((points - self.centre) / self.kernel.units).clamp_(-1e9, 1e9).to(self.terms.dtype)
        squared = self.terms[-1].addmm(torch.cat([x, x.square().sum(1, keepdim=True)], 1), self.terms[:-1]).float()
        # The Gaussian's in place, and short of where the exponential turns slow.
        values = (
            squared.clamp_(0, 40).neg_().exp_()
            if self.kernel.name == "gaussian"
            else self.kernel.profile(squared.relu_())
        )
        if self.gate is None:
            return values
        openings = (values @ self.gate).clamp_min(1e-4).square()
        return values.mul_((openings / (1 + openings))[:, None])

    def mean(self, points: Tensor) -> np.ndarray:
        return sum(self(block).sum(0).double().numpy() for block in points.split(_BLOCK)) / len(points)  # type: ignore[return-value]

    def whitening(self, points: Tensor) -> np.ndarray:
        """Under it the features of such points are nearly uncorrelated, which is the efficient way to weigh them."""
        sizes, axes = np.linalg.eigh(self(points).T.cov().double().numpy())
        kept = sizes > 1e-3 * _RIDGE * sizes.mean()
        scales = (sizes[kept] + _RIDGE * sizes.mean()) ** -0.5
        return axes[:, kept] * scales / (np.linalg.norm(sizes[kept] ** 0.5 * scales) + 1e-300) if kept.any() else axes


@dataclass(frozen=True)
class Region:
    """Of the unit cube: the places centre + z @ root.T, for z that are about standard normal."""

    centre: np.ndarray
    root: np.ndarray

    def inward(self, places: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.root, (places - self.centre).T).T

    def outward(self, z: np.ndarray) -> np.ndarray:
        return self.centre + z @ self.root.T

    @property
    def radius(self) -> float:
        """Which holds most of them."""
        return (len(self.centre) + 2 * (2 * len(self.centre)) ** 0.5 + 1) ** 0.5

    def weights(self, places: np.ndarray) -> np.ndarray:
        return 1 / (1 + (np.square(self.inward(places)).sum(1) / self.radius**2) ** 6)


@dataclass(frozen=True)
class Emulator:
    """A weighted quadratic regression of simulations' mean features (n, k) on their places (n, p)."""

    region: Region
    places: np.ndarray
    means: np.ndarray
    weights: np.ndarray
    coef: np.ndarray
    residuals: np.ndarray  # each as if its simulation had been left out, but for the regression's own error

    @classmethod
    def fit(cls, region: Region, places: np.ndarray, means: np.ndarray, weights: np.ndarray | None = None) -> Emulator:
        weights = region.weights(places) if weights is None else weights
        terms = _terms(torch.from_numpy(region.inward(places))).numpy()
        ridge = np.where(np.arange(terms.shape[1]) > places.shape[1], 0.5, 1e-6)
        solver = np.linalg.solve((terms.T * weights) @ terms + np.diag(ridge), terms.T * weights)
        coef, own = solver @ means, np.einsum("ij,ji->i", terms, solver)
        return cls(
            region, places, means, weights, coef, (means - terms @ coef) / np.sqrt(1 - own.clip(0, 0.9))[:, None]
        )

    def redrawn(self, rng: np.random.Generator) -> Emulator:
        """As other simulations might have made it."""
        signs = rng.choice([-1, 1], (len(self.places), 1))
        return replace(
            self, coef=self.coef + self.fit(self.region, self.places, signs * self.residuals, self.weights).coef
        )

    def __call__(self, place: Tensor) -> Tensor:
        z = torch.linalg.solve(torch.from_numpy(self.region.root), place - torch.from_numpy(self.region.centre))
        return _terms(z[None])[0] @ torch.from_numpy(self.coef)

    def expanded(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """μ (k,) and its slopes (p, k), which central differences give exactly."""
        steps = np.eye(len(z))
        values = _terms(torch.from_numpy(np.r_[z[None], z + steps, z - steps])).numpy() @ self.coef
        return values[0], (values[1 : len(z) + 1] - values[len(z) + 1 :]) / 2


def weakest_slope(emulator: Emulator, z: np.ndarray, rng: np.random.Generator) -> tuple[float, np.ndarray]:
    """The least ratio of a squared slope to its error, and that direction in the cube. A change of mass is no slope."""
    mean, slopes = emulator.expanded(z)
    aside = np.eye(len(mean)) - np.outer(mean, mean) / (mean @ mean + 1e-300)
    errors = np.concatenate([(emulator.redrawn(rng).expanded(z)[1] - slopes) @ aside for _ in range(_REDRAWS)], 1)
    ratios, axes = eigh(slopes @ aside @ slopes.T, errors @ errors.T / _REDRAWS + 1e-20 * np.eye(len(z)))
    return ratios[0], emulator.region.root @ axes[:, 0]


def _terms(z: Tensor) -> Tensor:
    rows, columns = torch.triu_indices(z.shape[1], z.shape[1])
    return torch.cat([z.new_ones(len(z), 1), z, z[:, rows] * z[:, columns]], 1)
