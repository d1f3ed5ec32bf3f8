"""A regression's start, which up to half the rows cannot carry away: an S-estimate, then a reweighted fit.

It is in NumPy, since it needs no gradient and its many small steps would take torch twice as long.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import fdtri
from torch import Tensor

from imle.models.families.regression import PoissonRegression, Regression
from imle.stats.design import Design, leverage_weights

_BISQUARE = 1.5476  # spreads: the reach at which its mean is 1/2 for normal residuals
_CUT, _KEPT_SPREAD = 3.0, 0.9866  # spreads, and the standard deviation of a normal variable cut there
_SMOOTH = 4.685  # spreads: the bisquare's reach at 95% efficiency
_MOST_FAR, _MOST_OFF = 0.32, 0.25  # shares of the rows: far from the core, and also off its fit
_LOOSE = 1.3  # times the spread that the model itself gives
_ROWS, _SCREENING_ROWS = 2000, 300
_SUBSETS, _FINALISTS = 200, 5
_WIDEST_TABULATED = 16  # columns, whose products are kept for each row
_WIDEST_SUBSET = 30  # a larger one is hardly ever free of outliers


class Start(NamedTuple):
    coef: np.ndarray  # of `design.values`
    spread: float  # of the stabilised residuals: 0 if most rows fit exactly
    trust: np.ndarray  # for each row: 1, or its leverage weight if it lies too far from the fit


@np.errstate(all="ignore")
def robust_start(
    model: Regression, design: Design, response: Tensor, offset: Tensor, cases: np.ndarray, rng: np.random.Generator
) -> Start:
    """`cases` has each row's number as often as it counts."""
    whole = _Rows(model, design.values, response.numpy(), offset.numpy(), 0)
    trust, cases = leverage_weights(design.standard, cases), cases[model.admits(response).numpy()[cases]]
    if isinstance(model, PoissonRegression) and 0.25 < (is_zero := response.numpy()[cases] == 0).mean() < 0.75:
        # Zeros fit a rate of 0 exactly, so they would win from well under half the rows.
        start = _start(whole, design, cases[~is_zero], trust.copy(), rng)
        if -_median(whole[cases[is_zero]].residuals(start.coef[None])[0][0]) > _CUT * start.spread:
            return start
    return _start(whole, design, cases, trust, rng)


def _start(whole: _Rows, design: Design, cases: np.ndarray, trust: np.ndarray, rng: np.random.Generator) -> Start:
    chosen, model, width = _sample(design, cases, rng), whole.model, design.values.shape[1]
    x, targets = whole.x[chosen], whole[chosen].targets
    is_core = trust[chosen] > 0.5
    is_core |= is_core.sum() < max(4 * width, len(x) // 2)
    rounding = 1e-13 * _median(abs(targets)) + 1e-11 * _median(abs(targets - _median(targets))) + 1e-150
    floor = max(model.least_spread, float(rounding))
    rows = replace(whole, floor=floor)[chosen]
    core = rows[is_core]

    candidates = rows.least_deviations(design.damping[chosen] * np.stack([is_core + 1e-6, np.ones(len(x))]))
    inclusive = candidates[1:]
    if width <= _WIDEST_SUBSET:
        few, base = core[:_SCREENING_ROWS], candidates[0]
        subsets = rng.random((_SUBSETS, len(few.x))).argpartition(min(width, len(few.x)) - 1, 1)[:, :width]
        members = np.zeros((_SUBSETS, len(few.x)))
        np.put_along_axis(members, subsets, 1, 1)
        # What a subset leaves open, such as a category that it misses, stays as in the first candidate.
        through = few.refine(base + few.least_squares(few.links - few.x @ base, members), 2)
        candidates = np.r_[candidates, through[few.misfit(through).argsort()[:_FINALISTS]]]
    candidates = rows.refine(candidates, 12)
    # A cluster of leverage points would win the choice, so they get a say only if the core does not object.
    best, spread = core.settle(candidates)
    # So many far rows are likelier a second group than mistakes, and the core must then object strongly.
    is_off = abs(rows.residuals(best)[0][0]) > _CUT * spread
    is_group = (is_off & ~is_core).mean() > _MOST_OFF or (~is_core).mean() > _MOST_FAR
    # Counts that vary more than the model allows make far rows look wrong, so a fit that heeds them comes first.
    is_loose = spread > _LOOSE * model.least_spread > 0
    test = (width, 0.001) if is_group else (1, 0.001 if is_loose else 0.05)
    for rivals in () if is_core.all() else [inclusive] * is_loose + [candidates]:
        if core.accepts((of_all := rows.settle(rivals))[0], best, spread, *test):
            (best, spread), core = of_all, rows
            break

    # Far from the core the fit itself is uncertain, so a leverage point is allowed a larger residual.
    far = whole[is_far := np.flatnonzero(trust < 1)]
    (residuals, slopes), usual = far.residuals(best), np.broadcast_to(core.residuals(best)[1], (1, len(core.x)))
    known = core.x * usual.T
    reach = (far.x @ np.linalg.pinv(known.T @ known, hermitian=True) * far.x).sum(1)
    is_close = residuals**2 <= (_CUT * spread) ** 2 * (1 + slopes**2 * reach)
    if is_loose:  # their spread then grows with their mean
        is_close |= (far.links - best @ far.x.T) ** 2 <= (_CUT * spread) ** 2 * (_median(usual) ** -2 + reach)
    trust[is_far[is_close[0]]] = 1
    return Start(best[0], 0.0 if spread <= 4 * floor and not model.least_spread else spread, trust)


def _sample(design: Design, cases: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows in random order. Those that a direction depends on, such as a rare category's, are among them."""
    count, width = design.values.shape
    leverages = np.einsum("ij,ij->i", design.values, design.values) * design.damping**2 / count
    repeats = np.bincount(cases)[cases]
    chances = np.maximum(max(_ROWS, 20 * width) / len(cases), 10 * leverages[cases] / repeats)
    return rng.permutation(cases[rng.random(len(cases)) < chances])


@dataclass(frozen=True)
class _Rows:
    """Its methods take many candidates (c, p) at once."""

    model: Regression
    x: np.ndarray
    y: np.ndarray
    offset: np.ndarray
    floor: float  # of a spread

    def __getitem__(self, rows: Any) -> _Rows:
        return _Rows(self.model.at(rows), self.x[rows], self.y[rows], self.offset[rows], self.floor)

    @cached_property
    def targets(self) -> np.ndarray:
        return self.model.stabilise(torch.from_numpy(self.y)).numpy()

    @property
    def links(self) -> np.ndarray:
        """About what the covariates have to add up to."""
        return self.model.link(torch.from_numpy(self.y)).numpy() - self.offset

    def refine(self, candidates: np.ndarray, steps: int) -> np.ndarray:
        """Each step lowers the robust spread of the residuals."""
        spreads = None
        for _ in range(steps):
            residuals, slopes = self.residuals(candidates)
            spreads = self._spreads(squares := residuals**2, spreads, 1)
            candidates = self._step(candidates, residuals, slopes, _nearness(squares, _BISQUARE * spreads) ** 2)
        return candidates

    def misfit(self, candidates: np.ndarray) -> np.ndarray:
        """Lowest for the least spread or, among those at its floor, for the closest fit."""
        squares = self.residuals(candidates)[0] ** 2
        rough = self._spreads(squares, None, 1)
        narrowest = rough[:, 0].argsort()[:_FINALISTS]
        return _bisquares(squares, self._spreads(squares[narrowest], rough[narrowest], 7).min())

    def accepts(self, other: np.ndarray, own: np.ndarray, spread: float, directions: int, level: float) -> bool:
        """An F-test of another fit against these rows' own, in which no row counts for more than an outlier does."""
        (count, width), residuals = self.x.shape, self.residuals(np.r_[other, own])[0]
        theirs, ours = np.minimum((residuals / spread) ** 2, _CUT**2).sum(1)
        return theirs - ours < directions * fdtri(directions, max(1, count - width), 1 - level)

    def settle(self, candidates: np.ndarray) -> tuple[np.ndarray, float]:
        """The best, refitted to the rows near it: that is more efficient, and outliers no longer swell the spread."""
        candidate = candidates[self.misfit(candidates).argmin()][None]
        residuals, slopes = self.residuals(candidate)
        spread = self._spreads(residuals**2, None, 20).item()
        least = max(self.floor, spread / 3)
        for _ in range(12):  # smoothly at first, so that candidates of one basin end as one
            candidate = self._step(candidate, residuals, slopes, _nearness(residuals**2, _SMOOTH * spread) ** 2)
            before, (residuals, slopes) = residuals, self.residuals(candidate)
            if abs(residuals - before).max() < 1e-3 * spread:
                break
        for _ in range(4):
            is_near = abs(residuals) <= _CUT * spread
            candidate = self._step(candidate, residuals, slopes, is_near.astype(float))
            residuals, slopes = self.residuals(candidate)
            freedom = max(1, is_near.sum() - self.x.shape[1])
            spread = max(least, float((residuals[is_near] ** 2).sum() / freedom) ** 0.5 / _KEPT_SPREAD)
        return candidate, spread

    def residuals(self, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """And the slope in η of what they are taken from."""
        centres, slopes = candidates @ self._columns + self.offset, np.ones(1)
        if not self.model.is_additive:
            centres, slopes = (part.numpy() for part in self.model.centre(torch.from_numpy(centres)))
        residuals = np.subtract(self.targets, centres, out=centres)
        return np.fmax(np.fmin(residuals, 1e150, out=residuals), -1e150, out=residuals), slopes

    def least_deviations(self, weights: np.ndarray) -> np.ndarray:
        """Near the least sum of absolute residuals, for each row of weights. It needs no luck, in any width."""
        y, weights = self.links, weights**2
        deviations = abs(y - (middle := _median(y)))
        reach = 1e3 * _median(deviations[deviations > 0]) if deviations.any() else 0
        y = y.clip(middle - reach, middle + reach)  # or the first fit, by least squares, would be out of sight
        fits = self.least_squares(y, weights)
        for _ in range(12):
            sizes = abs(residuals := y - fits @ self._columns)
            least = 0.1 * _median(sizes)[:, None] + 1e-3 * self.floor
            fits = fits + self.least_squares(residuals, weights * least / np.maximum(sizes, least))
        return fits

    def least_squares(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each row of weights (c, n) -> (c, p). Directions that the rows leave open come out as 0."""
        width = self.x.shape[1]
        if width <= _WIDEST_TABULATED:
            gram = weights @ self._products
        else:
            gram = (self._columns * weights[:, None] @ self.x).reshape(len(weights), -1)
        diagonal = gram[:, :: width + 1]
        diagonal += 1e-12 / width * diagonal.sum(1, keepdims=True) + 1e-300
        found = np.linalg.solve(gram.reshape(-1, width, width), (weights * y @ self.x)[..., None])[..., 0]
        return np.where(np.isfinite(found), found, 0)

    @cached_property
    def _columns(self) -> np.ndarray:
        return self.x.T.copy()

    @cached_property
    def _products(self) -> np.ndarray:
        return (self._columns[:, None] * self._columns).reshape(-1, len(self.x)).T

    def _spreads(self, squares: np.ndarray, spreads: np.ndarray | None, steps: int) -> np.ndarray:
        """Steps towards the spread at which the bisquare averages 1/2 over the degrees of freedom."""
        count, width = self.x.shape
        if spreads is None:
            rank = min(count - 1, (count + width) // 2)
            spreads = np.sqrt(np.partition(squares, rank)[:, rank, None]) / 0.6745
        for _ in range(steps):
            total = _bisquares(squares, np.maximum(spreads, self.floor))[:, None]
            spreads = spreads * np.sqrt(2 / max(1, count - width) * total)
        return np.maximum(spreads, self.floor)

    def _step(
        self, candidates: np.ndarray, residuals: np.ndarray, slopes: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        if self.model.is_additive:
            return candidates + self.least_squares(residuals, weights)
        steps = self.least_squares(np.where(weights > 0, residuals, 0) / slopes, weights * slopes**2)
        if self.model.least_spread:  # Gauss and Newton's step would overshoot through the exponential
            is_moved = (weights * slopes > 1e-3) | ((weights > 0) & (abs(residuals) > 0.5))
            steps = steps / abs(steps @ self._columns * is_moved).max(1, keepdims=True, initial=1)
        return candidates + steps


def _nearness(squares: np.ndarray, reach: Any) -> np.ndarray:
    """1 - (residual / reach)², down to 0."""
    nearness = squares * -(reach**-2)
    nearness += 1
    return np.maximum(nearness, 0, out=nearness)


def _bisquares(squares: np.ndarray, spread: Any) -> np.ndarray:
    """Their sum for each candidate."""
    nearness = _nearness(squares, _BISQUARE * spread)
    return np.maximum(squares.shape[1] - np.vecdot(nearness**2, nearness), 0)


def _median(values: np.ndarray) -> np.ndarray:
    """The lower one, along the last axis."""
    return np.partition(values, middle := (values.shape[-1] - 1) // 2)[..., middle]
