"""Where to simulate a black box: all over its bounds, then around the best, and then ever closer around the estimate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from imle.objectives.kernels import Kernel, subsample
from imle.stats.emulator import Emulator, Features, Region

_FIRST, _ROUNDS = 0.16, 12  # the first round's share of the budget, and the further rounds
_LATEST_NEAR, _REFOCUS = 6, 7  # the rounds by which it turns to the emulator, and takes the fit's own landmarks
_ELITE, _NEAR = 0.12, 0.3  # a share of the simulations so far, and their distance from the data as a share of its size
_REACH = 2.0  # the region's spread, in standard errors
_WIDEST = 0.3  # of the region's spread, between bounds that are 1 apart
_MASSES = 0.3, 1.2
_LEVELS = torch.tensor([0.25, 0.5, 0.75], dtype=torch.float64)
_WHITENING_ROWS = 3000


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
    first = round(_FIRST * budget)
    sizes = [first, *map(len, np.array_split(np.arange(budget - first), _ROUNDS))]
    levels = torch.quasirandom.SobolEngine(count, True, int(rng.integers(2**30)))
    features, region, is_near = Features.at(x, kernel, rng), None, False
    target, quartiles = features.mean(x), _quartiles(x)
    numbers, places, points, means, gaps = (
        list[int](),
        np.empty((0, count)),
        list[Tensor](),
        list[np.ndarray](),
        list[float](),
    )
    for turn, size in enumerate(sizes):
        new = levels.draw(size, dtype=torch.float64).clamp(1e-6, 1 - 1e-6)
        new = _reflected(region.outward(torch.special.ndtri(new).numpy())) if region else new.numpy()
        for number, (place, found) in enumerate(zip(new, simulate(new), strict=True), sum(sizes[:turn])):
            if found is not None:
                numbers, places = [*numbers, number], np.r_[places, place[None]]
                points.append(found)
                means.append(features.mean(found))
                gaps += (
                    [] if is_near else [((_quartiles(found) - quartiles) / kernel.units).abs().log1p().mean().item()]
                )
        if not is_near:
            distances = _distances(np.array(means), target, has_mass)
            # Far from the data a kernel is flat, but the quartiles still say which way to go.
            elite = (distances + 0.1 * np.array(gaps)).argsort()[: max(count + 3, round(_ELITE * len(means)))]
            is_near = turn >= _LATEST_NEAR or (turn > 0 and np.median(distances[elite]) < _NEAR)
            region = _around(places[elite].mean(0), 1.5 * np.cov(places[elite].T) + 1e-12 * np.eye(count))
            if not is_near:
                continue
        assert region is not None
        nearest = np.square(region.inward(places)).sum(1).argsort()[:20]
        typical = subsample(torch.cat([points[index] for index in nearest]), _WHITENING_ROWS)
        if turn == _REFOCUS:  # the data's landmarks include its outliers
            features, kept = Features.at(typical, kernel, rng), np.flatnonzero(region.weights(places) > 1e-3)
            kept = np.union1d(kept, nearest)
            numbers, places, points = [numbers[i] for i in kept], places[kept], [points[i] for i in kept]
            target, means = features.mean(x), [features.mean(found) for found in points]
        whitening = features.whitening(typical)
        emulator = Emulator.fit(region, places, np.array(means) @ whitening)
        step = _towards(emulator, target @ whitening, has_mass)
        region = _next_region(region, step)
    nearest = np.square(emulator.region.inward(places) - emulator.region.inward(step.place[None])).sum(1).argsort()
    return Homed(features, whitening, emulator, step, [numbers[index] for index in nearest[:20]])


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
        z, mass = (
            region.inward(region.outward(z + move[:count]).clip(1e-4, 1 - 1e-4)[None])[0],
            np.clip(mass + move[count], *_MASSES),
        )
    ridge = np.r_[np.full(count, 1e-9 * np.trace(gram[:count, :count]) + 1e-300), 1e-12]
    errors = mass * emulator.residuals @ np.linalg.solve(gram + np.diag(ridge), slopes)[:count].T
    covariance = (errors.T * emulator.weights) @ errors / emulator.weights.sum()
    covariance += (
        np.linalg.inv(gram + np.diag(ridge))[:count, :count] @ np.diag(ridge[:count]) * 1e6
    )  # where there is no slope
    return Step(region.outward(z), float(mass), float(np.linalg.norm(z)), region.root @ covariance @ region.root.T)


def _next_region(region: Region, step: Step) -> Region:
    """It changes gradually, since the emulator knows only the old one."""
    inverse, moved = np.linalg.inv(region.root), step.place - region.centre
    sizes, axes = np.linalg.eigh(inverse @ (_REACH**2 * step.covariance + np.outer(moved, moved) / 8) @ inverse.T)
    root = region.root @ axes * np.sqrt(sizes.clip(1 / 9, 4))
    return _around(step.place, root @ root.T)


def _around(centre: np.ndarray, covariance: np.ndarray) -> Region:
    sizes, axes = np.linalg.eigh(covariance)
    return Region(centre, axes * np.sqrt(sizes.clip(1e-20, _WIDEST**2)))


def _distances(means: np.ndarray, target: np.ndarray, has_mass: bool) -> np.ndarray:
    masses = (means @ target / (np.square(means).sum(1) + 1e-300)).clip(0.6, 1)[:, None] if has_mass else 1
    return np.linalg.norm(masses * means - target, axis=1) / np.linalg.norm(target)


def _quartiles(points: Tensor) -> Tensor:
    return points[:: 1 + len(points) // 500].quantile(_LEVELS, 0)


def _reflected(places: np.ndarray) -> np.ndarray:
    return 1 - np.abs(1 - places % 2)
