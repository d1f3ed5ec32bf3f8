"""Posteriors from the MMD in place of the likelihood."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from imle.errors import UserError
from imle.models.families.family import Family, Params, Points
from imle.objectives.kernels import KernelName
from imle.objectives.mmd import MASS
from imle.stats.batched import reweighted_by_newton
from imle.stats.coordinates import Coordinates, as_float64
from imle.stats.inputs import check_draws
from imle.stats.intervals import Draws
from imle.stats.minimisers import Descent, descend, follow, why_not_converged
from imle.stats.mmd import MMDEstimator
from imle.stats.objective import MOST_VALUES, Losses, Objective
from imle.stats.stencils import stencil
from imle.stats.uncertainty import labelled

_VAGUE = 10.0  # the standard deviation of a missing prior, in the solver's steps: about spreads of the data
_MOST_FREE = 20  # for the variational fit, whose covariance has their square


class _Posterior(MMDEstimator):
    """After `fit`, `draws_` has a column for each free value, `params_` is their mean, and intervals are credible."""

    draws: int

    def restore(self, family: Any, params: Params, results: Mapping[str, Any]) -> Self:
        super().restore(family, params, results)
        self.draws_ = self._uncertainty.values.iloc[:, 1:].T if isinstance(self._uncertainty, Draws) else pd.DataFrame()
        return self

    def plot(self, level: float = 0.95) -> Any:
        """A Matplotlib figure of the posterior, with the credible intervals shaded."""
        from imle.stats.posterior_plot import posterior_figure

        return posterior_figure(self.draws_, self.estimates(level))

    def _solve(self, coordinates: Coordinates, starts: list[np.ndarray]) -> tuple[Params, Descent, str | None]:
        check_draws(self.draws)
        params, descent, self._trouble = super()._solve(coordinates, starts)
        draws, trouble = self._posterior(np.random.default_rng(self._seed))
        draws = [{name: value for name, value in draw.items() if name != MASS} for draw in draws]
        if not coordinates.fixed:
            draws = list(map(self._family.canonical, draws))
        self.draws_ = labelled(draws, self._columns)
        return (
            params | {name: torch.stack([draw[name] for draw in draws]).mean(0) for name in draws[0]},
            descent,
            trouble,
        )

    def _posterior(self, rng: np.random.Generator) -> tuple[list[Params], str | None]:
        """Draws of the free parameters, and why they cannot be relied on, if so."""
        raise NotImplementedError


class MMDPosteriorBootstrap(_Posterior):
    """Each draw minimises the MMD to the rows under Dirichlet(1, …, 1) weights (Dellaporta et al., 2022).

    It has no prior and no temperature. The arguments but `draws` are as for `MMDEstimator`.
    """

    def __init__(
        self,
        model: str | Family = "gaussian",
        *,
        draws: int = 500,
        kernel: KernelName = "gaussian",
        bandwidth: float | Sequence[float] | None = None,
        fixed: Mapping[str, Any] | None = None,
        free_mass: bool | None = None,
        lags: int = 0,
        replicates: bool = False,
        summaries: Callable[[Any], Any] | None = None,
        simulations: int | None = None,
        n_jobs: int | None = None,
        store: str | Path | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.model, self.draws, self.kernel, self.bandwidth = model, draws, kernel, bandwidth
        self.fixed, self.free_mass, self.random_state = fixed, free_mass, random_state
        self.lags, self.replicates, self.summaries = lags, replicates, summaries
        self.simulations, self.n_jobs, self.store = simulations, n_jobs, store

    def _posterior(self, rng: np.random.Generator) -> tuple[list[Params], str | None]:
        objective, draws, is_simulated = self._objective, [], self._is_simulated()
        # Rows that were gathered in one point weigh what they would together.
        counts = len(self._x) * objective.data.weights.numpy()
        run = round(len(self._x) ** 0.5) if self._is_dependent else self._points_a_row  # which keep one weight
        together = (
            max(1, MOST_VALUES // (len(counts) * len(stencil(len(self._vector))))) if objective.is_closed_form else 1
        )
        for first in range(0, self.draws, together):
            if is_simulated:
                objective = self._make_objective(objective.coordinates, self._x, self._seed + 1 + first)
            shapes = np.tile(counts[::run], (min(together, self.draws - first), 1))
            weights = rng.standard_gamma(shapes).repeat(run, 1)[:, : len(counts)]
            weights /= weights.sum(1, keepdims=True)
            for own, vector in zip(weights, reweighted_by_newton(objective, weights, self._vector), strict=True):
                if np.isnan(vector).any():
                    weighted = replace(objective, data=Points(objective.data.values, torch.from_numpy(own)))
                    vector = follow(weighted, self._vector, None if self._trouble else self._hessian)
                draws.append(objective.coordinates.free(vector))
        return draws, self._trouble

    @cached_property
    def _uncertainty(self) -> Draws:  # type: ignore[override]
        return Draws.of(self.draws_, f"posterior bootstrap, {self.draws:,} draws")


class MMDBayes(_Posterior):
    """The Gaussian nearest to the posterior π(θ)·exp(-η·MMD²) (Chérief-Abdellatif and Alquier, 2020).

    It is Gaussian in unconstrained coordinates, such as the logarithm of a scale.

    Args:
        prior: a `torch.distributions.Distribution` for each parameter by name, or one for the only free parameter.
            A parameter without one gets a vague prior around the data.
        eta: η. By default, the one at which the posterior is on average as wide as the MMD estimator's errors.
        draws: from the fitted posterior, for `draws_`. The others are as for `MMDEstimator`.
    """

    _most_free = _MOST_FREE

    def __init__(
        self,
        model: str | Family = "gaussian",
        *,
        prior: Mapping[str, Distribution] | Distribution | None = None,
        eta: float | None = None,
        draws: int = 4000,
        kernel: KernelName = "gaussian",
        bandwidth: float | Sequence[float] | None = None,
        fixed: Mapping[str, Any] | None = None,
        free_mass: bool | None = None,
        lags: int = 0,
        replicates: bool = False,
        summaries: Callable[[Any], Any] | None = None,
        simulations: int | None = None,
        n_jobs: int | None = None,
        store: str | Path | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.model, self.prior, self.eta, self.draws = model, prior, eta, draws
        self.kernel, self.bandwidth = kernel, bandwidth
        self.fixed, self.free_mass, self.random_state = fixed, free_mass, random_state
        self.lags, self.replicates, self.summaries = lags, replicates, summaries
        self.simulations, self.n_jobs, self.store = simulations, n_jobs, store

    def _posterior(self, rng: np.random.Generator) -> tuple[list[Params], str | None]:
        fitted, count = self._objective.coordinates.params(torch.from_numpy(self._vector)), len(self._vector)
        priors, self.eta_ = self._priors(fitted), self._eta()
        coordinates = self._objective.coordinates.within(
            {name: prior.support for name, prior in priors.items() if prior.support},
            fitted,
            self._x.median(0).values,
            self._spread,
        )
        # The mode and its curvature come first, so that the variational fit starts close and in the right units.
        energy = partial(_energy, self._objective.losses, self.eta_, coordinates, priors)
        plain = Coordinates({"at": constraints.real_vector}, {}, {"at": np.zeros(count)}, torch.ones(1), torch.ones(1))
        peaked = replace(self._objective, losses=lambda at, x: energy(at["at"], x) / self.eta_, coordinates=plain)
        mode = descend(peaked, np.zeros(count)).vector
        curvatures, axes = np.linalg.eigh(self.eta_ * peaked.hessian(mode))
        frame = as_float64(mode), as_float64(axes / np.sqrt(np.abs(curvatures).clip(_VAGUE**-2)))

        domains = {"mean": constraints.real_vector, "cov": constraints.positive_definite}
        start, ones = {"mean": np.zeros(count), "cov": np.eye(count)}, torch.ones(count, dtype=torch.float64)
        losses = partial(_free_energy, energy, frame, _balanced_noise(rng, max(16, 4 * count), count))
        objective = Objective(
            losses, Coordinates(domains, {}, start, ones, ones), self._objective.data, is_smooth=False
        )
        vector = descend(objective, objective.coordinates.vector(start)).vector
        trouble = why_not_converged(objective.loss_and_gradient(vector)[1], np.eye(len(vector)))
        if objective.has_overflowed(vector):
            trouble = "the prior or the model cannot be evaluated where the posterior lies"
        points = _points(
            frame, objective.coordinates.free(vector), _balanced_noise(rng, max(self.draws, 4 * count), count)
        )
        return [coordinates.free(point) for point in points[: self.draws].numpy()], trouble

    def _priors(self, fitted: Params) -> dict[str, Distribution]:
        free = [name for name in self._objective.coordinates.transforms if name != MASS]
        priors = self.prior or {}
        if not isinstance(priors, Mapping):
            if len(free) > 1:
                raise UserError(f"say which of {', '.join(free)} the prior is for: prior={{{free[0]!r}: …}}")
            priors = {free[0]: priors}
        for name, prior in priors.items():
            if name not in free:
                raise UserError(f"there is a prior for {name!r}, but the free parameters are {', '.join(free)}")
            if not isinstance(prior, Distribution) or (prior.support and prior.support.is_discrete):
                raise UserError(f"the prior for {name} must be a continuous torch.distributions.Distribution")
            shape, own = prior.batch_shape + prior.event_shape, fitted[name].shape
            if shape.numel() > 1 and shape != own[len(own) - len(shape) :]:
                raise UserError(f"the prior for {name} has shape {tuple(shape)}, but {name} has {tuple(own)}")
        return dict(priors)

    def _eta(self) -> float:
        if self.eta is not None:
            if not (isinstance(self.eta, Real) and 0 < self.eta < np.inf):
                raise UserError(f"eta must be a positive number, not {self.eta!r}")
            return float(self.eta)
        if self._trouble:
            raise UserError(f"give eta: its default comes from the MMD estimate, but {self._trouble}")
        own = slice(count := len(self._vector) - (self.outlier_share_ is not None))  # the mass is of no interest
        ratios = np.linalg.solve(np.linalg.inv(self._hessian)[own, own], self._covariance[own, own])
        return count / float(ratios.trace())

    @cached_property
    def _uncertainty(self) -> Draws:  # type: ignore[override]
        method = f"variational posterior, η = {self.eta_:.5g}" + " (from the sandwich)" * (self.eta is None)
        return Draws.of(self.draws_, method)


def _energy(
    losses: Losses, eta: float, coordinates: Coordinates, priors: Mapping[str, Distribution], at: Tensor, x: Tensor
) -> Tensor:
    """For each row, a term whose mean is minus the log density of the posterior at the solver's vector `at`."""
    params, unconstrained = coordinates.params(at), coordinates.unconstrained(at)
    energy = eta * losses(params, x)
    for (name, transform), part in zip(coordinates.transforms.items(), at.split(coordinates.sizes), strict=True):
        if name not in priors:
            energy = energy + (part / _VAGUE).square().sum() / 2
            continue
        try:
            density = priors[name].log_prob(params[name]).sum()
        except ValueError:  # a step went so far that it rounds to the edge of the support
            return energy * torch.nan
        energy = energy - density - transform.log_abs_det_jacobian(unconstrained[name], params[name]).sum()
    return energy


def _free_energy(energy: Any, frame: tuple[Tensor, Tensor], noise: Tensor, gaussian: Params, x: Tensor) -> Tensor:
    """The Kullback-Leibler divergence from the Gaussian to the posterior, up to a constant."""
    expected = torch.stack([energy(point, x) for point in _points(frame, gaussian, noise)]).mean(0)
    return expected - gaussian["cov"].logdet() / 2


def _points(frame: tuple[Tensor, Tensor], gaussian: Params, noise: Tensor) -> Tensor:
    origin, axes = frame
    return origin + (gaussian["mean"] + noise @ torch.linalg.cholesky_ex(gaussian["cov"]).L.T) @ axes.T


def _balanced_noise(rng: np.random.Generator, count: int, width: int) -> Tensor:
    """Normal draws whose first three moments are exact, so that a few do for a posterior that is nearly Gaussian."""
    half = rng.standard_normal((-(-count // 2), width))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return torch.from_numpy(np.stack([half, -half], 1).reshape(-1, width))
