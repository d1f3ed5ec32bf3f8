"""Three older universal estimators, for families of one column that have a density in closed form."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from sklearn.utils.validation import check_is_fitted

from imle import models
from imle.errors import UserError
from imle.models.families.family import Counts, Family, Params
from imle.stats.base import FamilyEstimator
from imle.stats.coordinates import Coordinates, as_float64, checked_fixed
from imle.stats.inputs import as_matrix, check_draws
from imle.stats.intervals import Draws
from imle.stats.minimisers import Descent, without_gradient

Values = Mapping[str, Any]  # of the parameters: floats, or a column (g, 1) each for a grid
Found = tuple[dict[str, float], float]

# SciPy's distribution for each family, and its arguments.
_SCIPY: dict[type[Family], tuple[Any, Callable[..., tuple[Any, ...]]]] = {
    models.Gaussian: (stats.norm, lambda loc, scale: (loc, scale)),
    models.Cauchy: (stats.cauchy, lambda loc, scale: (loc, scale)),
    models.Uniform: (stats.uniform, lambda low, high: (np.minimum(low, high), np.abs(high - low))),
    models.Exponential: (stats.expon, lambda rate: (0, 1 / rate)),
    models.Gamma: (stats.gamma, lambda shape, rate: (shape, 0, 1 / rate)),
    models.Beta: (stats.beta, lambda alpha, beta: (alpha, beta)),
    models.Pareto: (stats.pareto, lambda scale, shape: (shape, 0, scale)),
    models.Student: (stats.t, lambda loc, scale, df: (df, loc, scale)),
    models.Lognormal: (stats.lognorm, lambda mu, sigma: (sigma, 0, np.exp(mu))),
    models.Weibull: (stats.weibull_min, lambda shape, scale: (shape, 0, scale)),
    models.NegativeBinomial: (stats.nbinom, lambda mean, shape: (shape, shape / (shape + mean))),
    models.Spike: (stats.dgamma, lambda loc: (0.5, loc)),
    models.Poisson: (stats.poisson, lambda rate: (rate,)),
    models.Binomial: (stats.binom, lambda trials, p: (trials, p)),
    models.Geometric: (stats.geom, lambda p: (p, -1)),
}
_MOST_KEPT = 2**25  # comparisons, for all of a bootstrap's draws
_RUNS = 500  # of the sorted values, at whose ends a Kolmogorov-Smirnov distance is first taken
_CELLS = 512  # of the line, whose unions are Yatracos' sets
_MOST_VALUES = 2000  # for ρ. With more, the middles of equal runs stand for them


class _ClassicalEstimator(FamilyEstimator):
    """Its intervals come from a bootstrap of `draws` refits, which runs when one is first asked for."""

    draws: int

    def score(self, X: Any, y: None = None) -> float:
        """Minus the Kolmogorov-Smirnov distance to X."""
        check_is_fitted(self)
        return -self._distance(self.params_, *_steps(self._checked(as_matrix(X))[:, 0]))

    def _search(self, samples: Iterable[np.ndarray]) -> Iterator[Found]:
        """The parameters and their loss, for each sample (n,) of the data's values."""
        raise NotImplementedError

    def _prepare(self) -> None:
        check_draws(self.draws)
        if type(self._family) not in _SCIPY or self._x.shape[1] > 1:
            known = ", ".join(kind.__name__ for kind in _SCIPY)
            raise UserError(f"{type(self).__name__} fits one column, by one of {known}")

    def _solve(self, coordinates: Coordinates, starts: list[np.ndarray]) -> tuple[Params, Descent, str | None]:
        self._place(coordinates, starts)
        values, loss = next(self._search([self._x[:, 0].numpy()]))
        params = {name: as_float64(values[name]) for name in coordinates.names}
        params = params if coordinates.fixed else self._family.canonical(params)
        return params, Descent(self._start, loss, [loss]), None

    def _place(self, coordinates: Coordinates, starts: list[np.ndarray]) -> None:
        """Settles where to search."""
        self._coordinates, steps = coordinates, _steps(self._x[:, 0].numpy())
        self._start = min(starts, key=lambda start: self._distance(self._at(start), *steps))

    def _nearest(self, x: np.ndarray, **simplex: Any) -> tuple[np.ndarray, float]:
        """The least Kolmogorov-Smirnov distance. As a maximum it has corners, so no gradient is used."""
        steps = _steps(x)
        found = without_gradient(lambda at: self._distance(self._at(at), *steps), self._start, **simplex)
        return found.vector, found.loss

    def _distance(self, values: Values, x: np.ndarray, shares: np.ndarray) -> float:
        """Both functions rise, so the ends of a run of values bound every gap within it. Most runs are ruled out."""

        def widest(at: np.ndarray) -> tuple[float, np.ndarray]:
            reached = self._evaluate("cdf", values, x[at])
            before = self._evaluate("cdf", values, np.ceil(x[at]) - 1) if isinstance(self._family, Counts) else reached
            return max(np.abs(shares[at + 1] - reached).max(), np.abs(shares[at] - before).max()), reached

        run = 1 + len(x) // _RUNS if len(x) > 4 * _RUNS else 1
        distance, reached = widest(ends := np.r_[0 : len(x) - 1 : run, len(x) - 1])
        if run > 1:
            above, below = shares[ends[1:]] - reached[:-1], reached[1:] - shares[ends[:-1] + 1]
            bounds = np.maximum(above, below)
            inner = (ends[:-1][bounds > distance, None] + np.arange(1, run)).clip(max=len(x) - 1)
            distance = max(distance, widest(inner.ravel())[0]) if inner.size else distance
        return distance if np.isfinite(distance) else 2.0

    def _at(self, vector: np.ndarray) -> dict[str, float]:
        return {name: value.item() for name, value in self._coordinates.params(torch.from_numpy(vector)).items()}

    def _evaluate(self, function: str, values: Values, x: np.ndarray) -> np.ndarray:
        distribution, arguments = _SCIPY[type(self._family)]
        function = "logpmf" if function == "logpdf" and isinstance(self._family, Counts) else function
        with np.errstate(all="ignore"):
            return getattr(distribution, function)(x, *arguments(**values))

    @cached_property
    def _uncertainty(self) -> Draws:  # type: ignore[override]
        rng, x = np.random.default_rng(self._seed), self._x[:, 0].numpy()
        draws = pd.DataFrame([values for values, _ in self._search(rng.choice(x, len(x)) for _ in range(self.draws))])
        method = f"bootstrap, {self.draws:,} draws"
        return Draws.of(draws[list(self._coordinates.transforms)], method, pd.Series(self.params_))


class KSEstimator(_ClassicalEstimator):
    """Minimises the Kolmogorov-Smirnov distance, the widest gap between two distribution functions."""

    def __init__(
        self,
        model: str | Family = "gaussian",
        *,
        fixed: Mapping[str, Any] | None = None,
        draws: int = 100,
        random_state: int | None = 0,
    ) -> None:
        self.model, self.fixed, self.draws, self.random_state = model, fixed, draws, random_state

    def _place(self, coordinates: Coordinates, starts: list[np.ndarray]) -> None:
        super()._place(coordinates, starts)
        self._start = self._nearest(self._x[:, 0].numpy())[0]

    def _search(self, samples: Iterable[np.ndarray]) -> Iterator[Found]:
        """A resample's minimum lies about a standard error from the data's, and is needed to a small part of that."""
        error = len(self._x) ** -0.5
        found = (self._nearest(x, sizes=[2 * error], tolerance=error / 30) for x in samples)
        return ((self._at(vector), distance) for vector, distance in found)


class _GridEstimator(_ClassicalEstimator):
    """It compares all pairs of candidates on a grid. After `fit`, `grid_` holds each free parameter's values."""

    _most_candidates: int
    _default_candidates: int

    def __init__(
        self,
        model: str | Family = "gaussian",
        *,
        grid: Mapping[str, Sequence[float]] | None = None,
        fixed: Mapping[str, Any] | None = None,
        draws: int = 100,
        random_state: int | None = 0,
    ) -> None:
        self.model, self.grid, self.fixed, self.draws, self.random_state = model, grid, fixed, draws, random_state

    def _losses(self, candidates: Values, samples: Iterable[np.ndarray]) -> Iterable[np.ndarray]:
        """Of every candidate, for each sample. What the samples share is worked out once."""
        raise NotImplementedError

    def _solve(self, coordinates: Coordinates, starts: list[np.ndarray]) -> tuple[Params, Descent, str | None]:
        for widening in 1, 2, 4:
            self._widening = widening
            params, descent, _ = super()._solve(coordinates, starts)
            ends = [name for name, axis in self.grid_.items() if len(axis) > 2 and params[name].item() in axis[[0, -1]]]
            if set(ends) <= set(self.grid or {}):
                break
        for name in ends:
            self._note(f"{name} is at the end of its grid, {params[name]:.5g}: widen it with grid={{{name!r}: …}}")
        return params, descent, None

    def _place(self, coordinates: Coordinates, starts: list[np.ndarray]) -> None:
        super()._place(coordinates, starts)
        self.grid_ = self._axes(self._x[:, 0].numpy())

    def _search(self, samples: Iterable[np.ndarray]) -> Iterator[Found]:
        columns = (mesh.reshape(-1, 1) for mesh in np.meshgrid(*self.grid_.values(), indexing="ij"))
        candidates, start = dict(zip(self.grid_, columns, strict=True)), self._at(self._start)
        for losses in self._losses(start | candidates, samples):
            best = np.flatnonzero(losses <= losses.min() + 1e-9)
            chosen = best[len(best) // 2]
            yield start | {name: column[chosen].item() for name, column in candidates.items()}, float(losses[chosen])

    def _axes(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """By default, some standard errors to each side of the Kolmogorov-Smirnov estimate and the robust start."""
        free, given = list(self._coordinates.transforms), self.grid or {}
        if unknown := given.keys() - set(free):
            raise UserError(f"there is a grid for {min(unknown)!r}, but the free parameters are {', '.join(free)}")
        ends, reach = np.stack([self._nearest(x)[0], self._start]), self._widening * min(1.5, 0.05 + 8 / len(x) ** 0.5)
        count = min(101, int(self._default_candidates ** (1 / len(free)) + 1e-9))
        line = [self._at(at) for at in np.linspace(ends.min(0) - reach, ends.max(0) + reach, count)]
        axes = {}
        for name in free:
            values = checked_fixed({name: given.get(name, [at[name] for at in line])}, self._family.domains, "search")
            axes[name] = np.unique(values[name].numpy())
        if not 0 < (size := np.prod([float(len(axis)) for axis in axes.values()])) <= self._most_candidates:
            raise UserError(
                f"the grid has {size:,.0f} candidates, and {type(self).__name__} compares all pairs of them: "
                f"it takes from 1 to {self._most_candidates:,}. MMDEstimator needs no grid"
            )
        return axes

    def _facts(self) -> dict[str, str]:
        return {
            "Grid": "; ".join(f"{len(v)} of {name} from {v[0]:.4g} to {v[-1]:.4g}" for name, v in self.grid_.items())
        }


class YatracosEstimator(_GridEstimator):
    """Minimises the largest of |P(A) - Pₙ(A)| over the sets A where one candidate's density exceeds another's.

    Args:
        grid: the values to try for each free parameter, up to 1,000 candidates in all.
    """

    _most_candidates, _default_candidates = 1000, 225

    def _losses(self, candidates: Values, samples: Iterable[np.ndarray]) -> Iterable[np.ndarray]:
        quantiles = self._evaluate("ppf", candidates, stats.norm.cdf(np.linspace(-3.5, 3.5, 64)))
        edges = np.unique(np.nanquantile(quantiles, np.linspace(0, 1, _CELLS), method="nearest"))
        if isinstance(self._family, Counts):
            inner = np.append(edges, edges[-1] + 1)
        else:
            inner = np.convolve(np.pad(edges, 1, "reflect", reflect_type="odd"), [0.5, 0.5], "valid")
        seen = [np.sort(x).searchsorted(edges, "right") / len(x) for x in samples]
        below = np.nan_to_num(self._evaluate("cdf", candidates, edges), nan=1), seen
        expected, observed = (torch.from_numpy(np.diff(shares, prepend=0, append=1)).float() for shares in below)
        densities = torch.from_numpy(self._evaluate("logpdf", candidates, inner))
        losses = torch.zeros(len(observed), len(expected))
        for density in densities:
            sets = (density > densities).T.float()
            losses = losses.maximum(torch.cdist(observed @ sets, expected @ sets, torch.inf))
        return losses.double().numpy()


class RhoEstimator(_GridEstimator):
    """Baraud, Birgé and Sart's: the a that minimises max_b Σ_i tanh((log p_b(x_i) - log p_a(x_i)) / 4).

    Args:
        grid: the values to try for each free parameter, up to 10,000 candidates in all.
    """

    _most_candidates, _default_candidates = 10_000, 961

    def _losses(self, candidates: Values, samples: Iterable[np.ndarray]) -> Iterable[np.ndarray]:
        """Exact for the winner. For another, only the defeat that rules it out, which saves most of the pairs."""
        values = np.unique(self._x.numpy())
        runs = np.array_split(values, min(len(values), _MOST_VALUES))
        firsts, middles = np.array([(run[0], run[len(run) // 2]) for run in runs]).T
        counts = [np.bincount(firsts.searchsorted(x, "right") - 1, minlength=len(runs)) for x in samples]
        shares = torch.from_numpy(np.transpose(counts) / len(self._x))
        # Clipped, so that two densities of 0, or two infinite ones, tie.
        logs = (
            torch.from_numpy(self._evaluate("logpdf", candidates, middles)).nan_to_num(-1e300).clamp(-1e300, 1e300) / 4
        )

        @lru_cache(_MOST_KEPT // len(logs) // len(counts) + 2)
        def defeats_by_all(index: int) -> np.ndarray:
            return ((logs - logs[index]).tanh_() @ shares).T.numpy()

        best = len(logs) // 2
        for sample in range(len(counts)):
            losses, is_exact = np.zeros(len(logs)), np.zeros(len(logs), dtype=bool)
            while not is_exact[best]:
                defeats = defeats_by_all(best)[sample]
                # The comparison is antisymmetric, so this one and its strongest rival bound everyone's loss.
                losses = np.maximum.reduce([losses, -defeats, -defeats_by_all(int(defeats.argmax()))[sample]])
                losses[best], is_exact[best] = defeats.max(), True
                best = int(losses.argmin())
            yield np.where(is_exact, losses, np.inf)


def _steps(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values (k,), and the share of x below the first and up to each (k + 1,)."""
    values, counts = np.unique(x, return_counts=True)
    return values, np.append(0, counts.cumsum()) / len(x)
