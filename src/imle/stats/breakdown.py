"""A regression's start, which up to half the rows cannot carry away: an S-estimate, then a reweighted fit."""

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
_WIDEST_SUBSET = 30  # a larger one is hardly ever free of outliers


class Start(NamedTuple):
    coef: np.ndarray  # of `design.values`
    spread: float  # of the stabilised residuals: 0 if most rows fit exactly
    trust: np.ndarray  # for each row: 1, or its leverage weight if it lies too far from the fit


def robust_start(
    model: Regression, design: Design, response: Tensor, offset: Tensor, cases: np.ndarray, rng: np.random.Generator
) -> Start:
    """`cases` has each row's number as often as it counts."""
    whole = _Rows(model, torch.from_numpy(design.values), response, offset, 0)
    trust, cases = leverage_weights(design.standard, cases), cases[model.admits(response).numpy()[cases]]
    if isinstance(model, PoissonRegression) and 0.25 < (is_zero := response.numpy()[cases] == 0).mean() < 0.75:
        # Zeros fit a rate of 0 exactly, so they would win from well under half the rows.
        start = _start(whole, design, cases[~is_zero], trust.copy(), rng)
        if -whole[cases[is_zero]].residuals(torch.from_numpy(start.coef[None]))[0].median() > _CUT * start.spread:
            return start
    return _start(whole, design, cases, trust, rng)


def _start(whole: _Rows, design: Design, cases: np.ndarray, trust: np.ndarray, rng: np.random.Generator) -> Start:
    chosen, model, width = _sample(design, cases, rng), whole.model, design.values.shape[1]
    x, targets = whole.x[chosen], whole[chosen].targets
    is_core = torch.from_numpy(trust[chosen] > 0.5)
    is_core |= is_core.sum() < max(4 * width, len(x) // 2)
    rounding = 1e-13 * targets.abs().median() + 1e-11 * (targets - targets.median()).abs().median() + 1e-150
    floor = max(model.least_spread, rounding.item())
    rows = replace(whole, floor=floor)[chosen]
    core = rows[is_core]

    damping = torch.from_numpy(design.damping[chosen])
    candidates = _least_deviations(x, rows.links, damping * torch.stack([is_core + 1e-6, torch.ones(len(x))]), floor)
    inclusive = candidates[1:]
    if width <= _WIDEST_SUBSET:
        subsets = torch.from_numpy(rng.random((_SUBSETS, min(len(core.x), _SCREENING_ROWS))).argsort(1)[:, :width])
        picked, base = core.x[subsets], candidates[0]
        # What a subset leaves open, such as a category that it misses, stays as in the first candidate.
        through = base + _least_squares(picked, core.links[subsets] - picked @ base, picked[..., 0] * 0 + 1)
        few = core[:_SCREENING_ROWS]
        through = few.refine(through, 2)
        candidates = torch.cat([candidates, through[few.misfit(through).argsort()[:_FINALISTS]]])
    candidates = rows.refine(candidates, 12)
    # A cluster of leverage points would win the choice, so they get a say only if the core does not object.
    best, spread = core.settle(candidates)
    # So many far rows are likelier a second group than mistakes, and the core must then object strongly.
    is_off = rows.residuals(best)[0][0].abs() > _CUT * spread
    is_group = (is_off & ~is_core).double().mean() > _MOST_OFF or (~is_core).double().mean() > _MOST_FAR
    # Counts that vary more than the model allows make far rows look wrong, so a fit that heeds them comes first.
    is_loose = spread > _LOOSE * model.least_spread > 0
    test = (width, 0.001) if is_group else (1, 0.001 if is_loose else 0.05)
    for rivals in () if is_core.all() else [inclusive] * is_loose + [candidates]:
        if core.accepts((of_all := rows.settle(rivals))[0], best, spread, *test):
            (best, spread), core = of_all, rows
            break

    # Far from the core the fit itself is uncertain, so a leverage point is allowed a larger residual.
    far = whole[is_far := np.flatnonzero(trust < 1)]
    (residuals, slopes), known = far.residuals(best), core.x * (usual := core.residuals(best)[1]).T
    reach = (far.x @ torch.linalg.pinv(known.T @ known, hermitian=True) * far.x).sum(1)
    is_close = residuals.square() <= (_CUT * spread) ** 2 * (1 + slopes.square() * reach)
    if is_loose:  # their spread then grows with their mean
        is_close |= (far.links - best @ far.x.T).square() <= (_CUT * spread) ** 2 * (usual.median() ** -2 + reach)
    trust[is_far[is_close[0].numpy()]] = 1
    return Start(best[0].numpy(), 0.0 if spread <= 4 * floor and not model.least_spread else spread, trust)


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
    x: Tensor
    y: Tensor
    offset: Tensor
    floor: float  # of a spread

    def __getitem__(self, rows: Any) -> _Rows:
        return _Rows(self.model.at(rows), self.x[rows], self.y[rows], self.offset[rows], self.floor)

    @cached_property
    def targets(self) -> Tensor:
        return self.model.stabilise(self.y)

    @property
    def links(self) -> Tensor:
        """About what the covariates have to add up to."""
        return self.model.link(self.y) - self.offset

    def refine(self, candidates: Tensor, steps: int) -> Tensor:
        """Each step lowers the robust spread of the residuals."""
        spreads = None
        for _ in range(steps):
            residuals, slopes = self.residuals(candidates)
            spreads = self._spreads(residuals, spreads, 1)
            weights = (1 - (residuals / (_BISQUARE * spreads)).square()).relu().square()
            candidates = self._step(candidates, residuals, slopes, weights)
        return candidates

    def misfit(self, candidates: Tensor) -> Tensor:
        """Lowest for the least spread or, among those at its floor, for the closest fit."""
        residuals = self.residuals(candidates)[0]
        return _bisquare(residuals / self._spreads(residuals, None, 8).min()).sum(1)

    def accepts(self, other: Tensor, own: Tensor, spread: float, directions: int, level: float) -> bool:
        """An F-test of another fit against these rows' own, in which no row counts for more than an outlier does."""
        (count, width), residuals = self.x.shape, self.residuals(torch.cat([other, own]))[0]
        theirs, ours = (residuals / spread).square().clamp_max(_CUT**2).sum(1).tolist()
        return theirs - ours < directions * fdtri(directions, max(1, count - width), 1 - level)

    def settle(self, candidates: Tensor) -> tuple[Tensor, float]:
        """The best, refitted to the rows near it: that is more efficient, and outliers no longer swell the spread."""
        candidate = candidates[self.misfit(candidates).argmin()][None]
        residuals, slopes = self.residuals(candidate)
        spread = self._spreads(residuals, None, 20).item()
        least = max(self.floor, spread / 3)
        for _ in range(12):  # smoothly at first, so that candidates of one basin end as one
            weights = (1 - (residuals / (_SMOOTH * spread)).square()).relu().square()
            residuals, slopes = self.residuals(candidate := self._step(candidate, residuals, slopes, weights))
        for _ in range(4):
            is_near = residuals.abs() <= _CUT * spread
            candidate = self._step(candidate, residuals, slopes, is_near.double())
            residuals, slopes = self.residuals(candidate)
            freedom = max(1, int(is_near.sum()) - self.x.shape[1])
            spread = max(least, (residuals[is_near].square().sum().item() / freedom) ** 0.5 / _KEPT_SPREAD)
        return candidate, spread

    def residuals(self, candidates: Tensor) -> tuple[Tensor, Tensor]:
        centres, slopes = self.model.centre(self.offset.addmm(candidates, self.x.T))
        return (self.targets - centres).nan_to_num(1e150).clamp(-1e150, 1e150), slopes

    def _spreads(self, residuals: Tensor, spreads: Tensor | None, steps: int) -> Tensor:
        """Steps towards the spread at which the bisquare averages 1/2 over the degrees of freedom."""
        count, width = self.x.shape
        if spreads is None:
            spreads = residuals.abs().kthvalue(min(count, (count + width) // 2 + 1), keepdim=True).values / 0.6745
        for _ in range(steps):
            total = _bisquare(residuals / spreads.clamp_min(self.floor)).sum(1, keepdim=True)
            spreads = spreads * (2 * total / max(1, count - width)).sqrt()
        return spreads.clamp_min(self.floor)

    def _step(self, candidates: Tensor, residuals: Tensor, slopes: Tensor, weights: Tensor) -> Tensor:
        steps = _least_squares(self.x, residuals.where(weights > 0, 0) / slopes, weights * slopes.square())
        if self.model.least_spread:  # Gauss and Newton's step would overshoot through the exponential
            is_moved = (weights * slopes > 1e-3) | ((weights > 0) & (residuals.abs() > 0.5))
            steps = steps / ((steps @ self.x.T) * is_moved).abs().amax(1, keepdim=True).clamp_min(1)
        return candidates + steps


def _bisquare(residuals: Tensor) -> Tensor:
    return 1 - (1 - (residuals / _BISQUARE).square()).relu().pow(3)


def _least_deviations(x: Tensor, y: Tensor, weights: Tensor, floor: float) -> Tensor:
    """Near the least sum of absolute residuals, for each row of weights. It needs no luck, in any width."""
    middle = y.median()
    deviations = (y - middle).abs()
    reach = 1e3 * deviations[deviations > 0].median().nan_to_num()
    y = y.clamp(middle - reach, middle + reach)  # or the first fit, by least squares, would be out of sight
    fits = _least_squares(x, y, weights.square())
    for _ in range(12):
        residuals = y - fits @ x.T
        least = 0.1 * residuals.abs().median(1, keepdim=True).values + 1e-3 * floor
        fits = fits + _least_squares(x, residuals, weights.square() * least / residuals.abs().maximum(least))
    return fits


def _least_squares(x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    """For each row of weights (c, n) -> (c, p). Directions that the rows leave open come out as 0."""
    weighted = x.mT * weights[:, None]
    gram = weighted @ x
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += 1e-12 * diagonal.mean(1, keepdim=True) + 1e-300
    return torch.linalg.solve_ex(gram, weighted @ y[..., None]).result[..., 0].nan_to_num(0, 0, 0)
