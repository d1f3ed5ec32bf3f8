"""Where to simulate a black box: all over its bounds, then around the best, then ever closer to the estimate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from imle.objectives.kernels import Kernel, subsample
from imle.stats.emulator import Emulator, Features, Region

_FIRST, _ROUNDS = 0.16, 24  # the first round's share of the budget, and the further rounds
_GLOBAL = 4, 13  # the first and the last round in which the search may turn from the data's landmarks to the model's
_GATHERING, _REFOCUS = 4, 7  # rounds from then until it follows the emulator, and until it sets the last landmarks
_LAST_WHITENING = 19  # a round. After it the loss stays as it is
_ELITE, _NEAR = 0.12, 0.3  # a share of the first round's size, and a distance from the data as a share of its own
_REACH = 2.0  # the region's spread, in standard errors
_CAUTION = 4  # times that the emulator's own error counts
_WIDEST = 0.3  # of the region's spread, between bounds that are 1 apart
_MASSES = 0.3, 1.1
_LEVELS = torch.tensor([0.1, 0.25, 0.5, 0.75, 0.9], dtype=torch.float64)
_LANDMARKS, _WHITENING_ROWS, _NEAREST = 192, 4000, 20


class Step(NamedTuple):
    place: np.ndarray
    mass: float
    length: float  # in the region's spreads
    covariance: np.ndarray  # of the place, as simulations and the emulator's misfit make it vary


@dataclass
class Homed:
    features: Features
    whitening: np.ndarray
    emulator: Emulator
    step: Step
    nearest: list[int]  # the numbers of the simulations that lie nearest to the estimate


def default_budget(count: int) -> int:
    return max(600, 18 * (count + 1) * (count + 2))


def least_budget(count: int) -> int:
    return max(60, 4 * (count + 1) * (count + 2))


class _Search:
    """The simulations so far that still matter, with their mean features."""

    def __init__(self, x: Tensor, kernel: Kernel, count: int, rng: np.random.Generator) -> None:
        self.x, self.kernel, self.rng, self._gaps = x, kernel, rng, list[float]()
        self.numbers, self.places, self.points = np.empty(0, int), np.empty((0, count)), list[Tensor]()
        wide = Kernel(kernel.name, np.outer([1, 4], kernel.bandwidths).ravel().tolist(), kernel.units)
        self.use(Features.at(x, _LANDMARKS // 3, wide, rng))

    def use(self, features: Features) -> None:
        self.features, self.whitening = features, np.eye(features.terms.shape[1])
        self._target, self._means = features.mean(self.x), [*map(features.mean, self.points)]

    def add(self, number: int, place: np.ndarray, points: Tensor) -> None:
        self.numbers, self.places = np.r_[self.numbers, number], np.r_[self.places, place[None]]
        self.points.append(points)
        if self.features.gate is None:
            gaps = (_quantiles(points) - _quantiles(self.x)) / self.kernel.units
            self._gaps.append(gaps.abs().log1p().mean().item())
        self._means.append(self.features.mean(points))

    def nearest(self, region: Region) -> np.ndarray:
        return np.square(region.inward(self.places)).sum(1).argsort()[:_NEAREST]

    def focus(self, region: Region, landmarks: int | None) -> None:
        """Suits the features to the simulations at the region's centre. Unlike the data, they have no outliers."""
        nearest = self.nearest(region)
        typical = subsample(torch.cat([self.points[index] for index in nearest]), _WHITENING_ROWS)
        if landmarks:
            kept = np.union1d(np.flatnonzero(region.weights(self.places) > 1e-3), nearest)
            self.numbers, self.places, self.points = (
                self.numbers[kept],
                self.places[kept],
                [self.points[i] for i in kept],
            )
            self.use(Features.at(typical, landmarks, self.kernel, self.rng, gated=True))
        self.whitening = self.features.whitening(typical)

    def whitened(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self._means) @ self.whitening, self._target @ self.whitening

    def around_the_best(self, region: Region, has_mass: bool, size: int) -> tuple[Region, float]:
        """And their typical distance from the data, as a share of its size."""
        means, target = self.whitened()
        masses = (means @ target / (np.square(means).sum(1) + 1e-300)).clip(0.6, 1)[:, None] if has_mass else 1
        scores = distances = np.linalg.norm(masses * means - target, axis=1) / (np.linalg.norm(target) + 1e-300)
        if self.features.gate is None:  # far from the data a kernel is flat, but quantiles still say which way to go
            scores = distances + 0.1 * np.array(self._gaps)
        elite = self.places[best := scores.argsort()[:size]]
        covariance = 1.5 * np.cov(elite.T) + region.root @ region.root.T / 25  # so that it cannot collapse by chance
        return _around(elite.mean(0), covariance), np.median(distances[best])


def home_in(
    simulate: Callable[[np.ndarray], Sequence[Tensor | None]],
    x: Tensor,
    kernel: Kernel,
    count: int,
    budget: int,
    has_mass: bool,
    rng: np.random.Generator,
) -> Homed:
    """`simulate` gives points like x for each of some places in the unit cube of `count` dimensions, or None."""
    first, search = round(_FIRST * budget), _Search(x, kernel, count, rng)
    rounds = [np.arange(first), *np.array_split(np.arange(first, budget), _ROUNDS)]
    levels = torch.quasirandom.SobolEngine(count, True, int(rng.integers(2**30)))
    region, elite = Region(np.full(count, 0.5), _WIDEST * np.eye(count)), max(count + 3, round(_ELITE * first))
    reach = _REACH * max(1, default_budget(count) / budget) ** 0.4  # fewer simulations need more to show a slope
    turned = None
    for turn, numbers in enumerate(rounds):
        new = levels.draw(len(numbers), dtype=torch.float64).clamp(1e-6, 1 - 1e-6)
        places = _reflected(region.outward(torch.special.ndtri(new).numpy())) if turn else new.numpy()
        for number, place, points in zip(numbers, places, simulate(places), strict=True):
            if points is not None:
                search.add(int(number), place, points)
        if turned is None:
            # With a free mass it would take a part of the data for outliers.
            region, distance = search.around_the_best(region, False, elite)
            if turn < _GLOBAL[0] or (distance > _NEAR and turn < _GLOBAL[1]):
                continue
            turned = turn
        landmarks = {turned: _LANDMARKS // 3, max(turned + _REFOCUS, _GLOBAL[1]): _LANDMARKS}.get(turn)
        if landmarks or turn in (turned + _GATHERING, _LAST_WHITENING):
            search.focus(region, landmarks)
        if turn < turned + _GATHERING:  # over a wide region no quadratic holds
            region = search.around_the_best(region, has_mass, elite)[0]
            continue
        means, target = search.whitened()
        emulator = Emulator.fit(region, search.places, means)
        region = _next_region(region, step := _towards(emulator, target, has_mass), reach)
    return Homed(search.features, search.whitening, emulator, step, [*search.numbers[search.nearest(region)]])


def _towards(emulator: Emulator, target: np.ndarray, has_mass: bool) -> Step:
    """Gauss and Newton's steps, damped as far as it takes to stay within the region."""
    region, mass = emulator.region, 1.0
    count = len(z := np.zeros_like(region.centre))
    for _ in range(8):
        mean, slopes = emulator.expanded(z)
        slopes = np.r_[mass * slopes, mean[None] * has_mass]
        gram, pull = slopes @ slopes.T, slopes @ (target - mass * mean)
        for damping in np.trace(gram[:count, :count]) * np.logspace(-8, 2, 31) + 1e-300:
            held = np.r_[np.full(count, damping), 1e-12]
            move = np.linalg.solve(gram + np.diag(held), pull - held * np.r_[z, 0])
            if np.linalg.norm(z + move[:count]) <= 0.8 * region.radius:
                break
        z = region.inward(region.outward(z + move[:count]).clip(1e-4, 1 - 1e-4)[None])[0]
        mass = np.clip(mass + move[count], *_MASSES)
    ridge = 1e-9 * np.trace(gram[:count, :count]) + 1e-300
    inverse = np.linalg.inv(gram + np.diag(np.r_[np.full(count, ridge), 1e-12]))[:count]
    errors, inverse = mass * emulator.residuals @ (inverse @ slopes).T, inverse[:, :count]
    covariance = (errors.T * emulator.weights) @ errors / emulator.weights.sum()
    covariance += 1e6 * ridge * inverse  # large only where there is no slope
    # Where the model does not fit, the residual turns the slopes' errors into the estimate's.
    pulls = mass * emulator.residuals @ (target - mass * mean)
    covariance += _CAUTION * inverse @ inverse * (emulator.weights @ pulls**2) / emulator.weights.sum() ** 2
    return Step(region.outward(z), float(mass), float(np.linalg.norm(z)), region.root @ covariance @ region.root.T)


def _next_region(region: Region, step: Step, reach: float) -> Region:
    """It changes gradually, since the emulator knows only the old one."""
    inverse, moved = np.linalg.inv(region.root), step.place - region.centre
    sizes, axes = np.linalg.eigh(inverse @ (reach**2 * step.covariance + np.outer(moved, moved) / 8) @ inverse.T)
    root = region.root @ axes * np.sqrt(sizes.clip(1 / 6, 3))
    return _around(step.place, root @ root.T)


def _around(centre: np.ndarray, covariance: np.ndarray) -> Region:
    sizes, axes = np.linalg.eigh(covariance)
    return Region(centre, axes * np.sqrt(sizes.clip(1e-20, _WIDEST**2)))


def _quantiles(points: Tensor) -> Tensor:
    return points[:: 1 + len(points) // 500].quantile(_LEVELS, 0)


def _reflected(places: np.ndarray) -> np.ndarray:
    return 1 - np.abs(1 - places % 2)
