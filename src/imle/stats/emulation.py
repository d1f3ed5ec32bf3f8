"""A black box's part in a fit: its simulations, and the emulator that all else is then worked out from."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from imle.errors import UserError
from imle.memory import require_memory
from imle.models.families.black_box import BlackBox
from imle.models.families.family import Params, Points
from imle.objectives.kernels import Kernel
from imle.objectives.mmd import MASS
from imle.stats.coordinates import Coordinates
from imle.stats.emulator import Emulator, weakest_slope
from imle.stats.homing import Homed, default_budget, home_in, least_budget
from imle.stats.objective import Objective
from imle.stats.simulations import Simulations
from imle.stats.verdicts import undetermined
from imle.stats.views import View

_MOST_ROWS = 10_000  # of one simulation
_MOST_POINTS = 500_000  # of the data
_MOST_FAILED = 0.2  # of the simulations near the estimate
_CLEAR = 6  # a squared slope over its error. Without a slope that is about 1, and with a curved ridge up to 5
_VAGUE = 0.2  # a standard error, between bounds that are 1 apart, with which the data say next to nothing


@dataclass
class Budget:
    simulations: int | None
    n_jobs: int | None
    store: str | Path | None


class Emulation:
    """It simulates as it is made. `x` are the data's `rows` as the `view` has them."""

    homed: Homed
    nearest: list[np.ndarray]  # the rows of the simulations nearest to the estimate
    share: float
    _of_data: Tensor

    def __init__(
        self,
        model: BlackBox,
        coordinates: Coordinates,
        view: View,
        kernel: Kernel,
        rows: tuple[int, int],
        x: Tensor,
        budget: Budget,
        seed: int,
    ) -> None:
        self.model, self.view, self.x, self.seed = model, view, x, seed
        self.names = [name for name in coordinates.transforms if name != MASS]
        self.fixed = {name: value.item() for name, value in coordinates.fixed.items()}
        self.count = default_budget(len(self.names)) if budget.simulations is None else budget.simulations
        least = least_budget(len(self.names))
        if not isinstance(self.count, Integral) or self.count < least:
            raise UserError(f"simulations={self.count!r}: these parameters need a whole number, and at least {least}")
        if len(x) > _MOST_POINTS:
            raise UserError(
                f"a black box is fitted to up to {_MOST_POINTS:,} rows or windows, and these are {len(x):,}"
            )
        shape = min(rows[0], _MOST_ROWS), rows[1]
        self.share = shape[0] / rows[0]  # of the data's rows in one simulation
        require_memory({"lower simulations": int(8 * self.count * self.share * (x.numel() + rows[0] * rows[1]))})
        store = None if budget.store is None else Path(budget.store).expanduser()
        simulations = Simulations(model.function, shape, self.count, seed, budget.n_jobs, store)
        self.failures: list[tuple[np.ndarray, str]] = []
        drawn: list[Any] = []
        with simulations.progress:
            simulate = partial(self._simulate, simulations, drawn)
            has_mass = MASS in coordinates.transforms
            self.homed = home_in(
                simulate, x, kernel, len(self.names), self.count, has_mass, np.random.default_rng(seed)
            )
        self.nearest = [drawn[number] for number in self.homed.nearest]
        self._of_data = self.features(x)

    def params(self, place: np.ndarray) -> dict[str, float]:
        free = {name: float(self.model.value(name, at)) for name, at in zip(self.names, place, strict=True)}
        return {name: (free | self.fixed)[name] for name in self.model.bounds}

    def features(self, points: Tensor) -> Tensor:
        whitening = torch.from_numpy(self.homed.whitening)
        return torch.cat([self.homed.features(block).double() @ whitening for block in points.split(2**14)])

    def centre(self, coordinates: Coordinates) -> None:
        """Moves their origin to the estimate, and makes a step of 1 about ten of the region's spreads."""
        step, spreads = self.homed.step, np.linalg.norm(self.homed.emulator.region.root, axis=1)
        ends = (
            coordinates.vector(self.params((step.place + side * spreads).clip(0.01, 0.99)) | {MASS: 1})
            for side in (1, -1)
        )
        stretch = np.minimum(1, 5 * np.abs(np.subtract(*ends)) * coordinates.units.numpy())
        stretch = np.where(stretch > 0, stretch, 1) / coordinates.units.numpy()
        coordinates.move(coordinates.vector(self.params(step.place) | {MASS: step.mass}), stretch)

    def objective(self, coordinates: Coordinates, x: Tensor, seed: int) -> Objective:
        """Another seed than its own stands for other simulations."""
        emulator = (
            self.homed.emulator if seed == self.seed else self.homed.emulator.redrawn(np.random.default_rng(seed))
        )
        return Objective(partial(self._losses, emulator), coordinates, Points.evenly(x), is_smooth=True)

    def meat(self, objective: Objective, vector: np.ndarray) -> np.ndarray:
        """The covariance of the loss's gradient among the simulations, which know all of a series' dependence."""
        emulator, at = self.homed.emulator, objective.coordinates.params
        slopes = objective.slopes(lambda moved: self._mean(emulator, at(torch.from_numpy(moved))).numpy(), vector, 1e-5)
        gradients = 2 * self.homed.step.mass**0.5 * emulator.residuals @ slopes
        return self.share * (gradients.T * emulator.weights) @ gradients / emulator.weights.sum()

    def goodness_of_fit(self) -> tuple[float, float]:
        """What no change of the parameters explains, in the data and in each simulation near the estimate."""
        emulator = self.homed.emulator
        mean, slopes = emulator.expanded(emulator.region.inward(self.homed.step.place[None])[0])
        residuals = np.vstack([self._of_data.mean(0).numpy() - mean, self.share**0.5 * emulator.residuals])
        observed, *others = np.square(residuals - residuals @ np.linalg.pinv(slopes) @ slopes).sum(1)
        return observed, (1 + emulator.weights @ (np.array(others) >= observed)) / (1 + emulator.weights.sum())

    def trouble(self) -> str | None:
        step, emulator = self.homed.step, self.homed.emulator
        sizes, axes = np.linalg.eigh(step.covariance)
        if step.mass <= 0.4:
            return (
                f"no parameters within the bounds simulate data like these. The nearest are {self._spelt(step.place)}"
            )
        at_bounds = [
            (name, round(at)) for name, at in zip(self.names, step.place, strict=True) if not 2e-4 < at < 1 - 2e-4
        ]
        ratio, direction = weakest_slope(
            emulator, emulator.region.inward(step.place[None])[0], np.random.default_rng(0)
        )
        if (is_vague := sizes[-1] > _VAGUE**2) or (ratio < _CLEAR and not at_bounds):
            unknown = undetermined(self.names, axes[:, -1] if is_vague else direction)
            return f"{unknown} within the bounds, as far as {self.count:,} simulations show"
        for name, end in at_bounds:
            return f"{name} is at its bound, {self.model.value(name, end):g}"
        failed = emulator.region.weights(np.reshape([place for place, _ in self.failures], (-1, len(self.names)))).sum()
        if failed > _MOST_FAILED * (failed + emulator.weights.sum()):
            return f"{failed / (failed + emulator.weights.sum()):.0%} of the simulations near the estimate failed"
        if step.length > 0.6 * emulator.region.radius:
            return f"the estimate was still moving after {self.count:,} simulations: allow more, or narrow the bounds"
        return None

    def note(self) -> str | None:
        return f"{len(self.failures):,} simulations failed. {self._first_failure}" if self.failures else None

    @property
    def _first_failure(self) -> str:
        return f"With {self._spelt(self.failures[0][0])}, {self.failures[0][1]}"

    def _spelt(self, place: np.ndarray) -> str:
        return ", ".join(f"{name} = {value:.6g}" for name, value in self.params(place).items())

    def _simulate(self, simulations: Simulations, drawn: list[Any], places: np.ndarray) -> list[Tensor | None]:
        drawn += (outcomes := simulations.run([*map(self.params, places)]))
        found: list[Tensor | None] = []
        for place, outcome in zip(places, outcomes, strict=True):
            points = None if isinstance(outcome, str) else self.view(torch.from_numpy(outcome))
            found.append(points if points is not None and points.isfinite().all() else None)
            if found[-1] is None:
                self.failures.append((place, outcome if isinstance(outcome, str) else "its summaries are not finite"))
        if len(drawn) - len(self.failures) < max(len(self.names) + 3, len(drawn) // 10):
            raise UserError(f"{len(self.failures):,} of {len(drawn):,} simulations failed. {self._first_failure}")
        return found

    def _mean(self, emulator: Emulator, params: Params) -> Tensor:
        return params.get(MASS, 1) * emulator(
            torch.stack([self.model.place(name, params[name]) for name in self.names])
        )

    def _losses(self, emulator: Emulator, params: Params, x: Tensor) -> Tensor:
        is_data = x.shape == self.x.shape and torch.equal(x, self.x)
        mean = self._mean(emulator, params)
        return mean @ mean - 2 * (self._of_data if is_data else self.features(x)) @ mean
