"""The solver's view of a family: one unconstrained vector, in which a step of 1 is about one spread of the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import AffineTransform, CorrCholeskyTransform, Transform, biject_to, constraints
from torch.distributions.constraints import Constraint

from imle.errors import UserError
from imle.models.families.family import CORRELATION, INVERSE, LOCATION, Closed, Params

_OFF_THE_FOLD = 1e4
INFINITE = 1e6  # what stands for an infinite shape or df


class Coordinates:
    """Since everything is measured in the data's own spread, a change of units changes nothing here."""

    def __init__(
        self, domains: Mapping[str, Constraint], fixed: Params, start: Mapping[str, Any], centre: Tensor, spread: Tensor
    ) -> None:
        self.domains, self.names, self.fixed = domains, list(domains), fixed
        self.transforms = {
            name: _transform(domain, centre, spread) for name, domain in domains.items() if name not in fixed
        }
        for name, value in fixed.items():
            if name in start and value.shape != np.shape(start[name]):
                raise UserError(f"the fixed {name} must have shape {np.shape(start[name])}, not {tuple(value.shape)}")
        unconstrained = self._unconstrained(start)
        self.shapes, self.sizes = [part.shape for part in unconstrained], [part.numel() for part in unconstrained]
        self.origin = torch.cat([part.flatten() for part in unconstrained])
        # Without a location, the other parameters move the whole distribution, by about its distance from 0.
        has_location = any(domain is LOCATION for domain in domains.values())
        self.units = torch.full_like(self.origin, 1 if has_location else min(1, (spread / centre.abs()).min().item()))

    def params(self, vector: Tensor) -> Params:
        free = {name: self.transforms[name](part) for name, part in self.unconstrained(vector).items()}
        return {name: free[name] if name in free else self.fixed[name] for name in self.names}

    def free(self, vector: np.ndarray) -> Params:
        return {name: value for name, value in self.params(torch.from_numpy(vector)).items() if name not in self.fixed}

    def unconstrained(self, vector: Tensor) -> Params:
        parts = self.origin.addcmul(vector, self.units).split(self.sizes)
        return {name: part.view(shape) for name, part, shape in zip(self.transforms, parts, self.shapes, strict=True)}

    def within(self, supports: Mapping[str, Constraint], start: Params, centre: Tensor, spread: Tensor) -> Coordinates:
        """Coordinates from `start` that also keep some parameters within the bounds of their priors."""
        domains, start = dict(self.domains), dict(start)
        for name, support in supports.items():
            (low, high), own = bounds(support), bounds(domains[name])
            if low <= own[0] and own[1] <= high:
                continue
            if (low := max(low, own[0])) >= (high := min(high, own[1])):
                raise UserError(f"the prior for {name} has no weight in its range, {domains[name]}")
            domains[name] = constraints.greater_than(low) if high == np.inf else constraints.interval(low, high)
            inner = biject_to(domains[name])(torch.zeros_like(start[name]))
            start[name] = start[name].where((low < start[name]) & (start[name] < high), inner)
        coordinates = Coordinates(domains, self.fixed, start, centre, spread)
        # A simulator's steps were measured, so parameters whose range is as before keep theirs.
        is_kept = np.repeat([domains[name] is self.domains[name] for name in self.transforms], self.sizes)
        coordinates.units = self.units.where(torch.from_numpy(is_kept), coordinates.units)
        return coordinates

    def vector(self, params: Mapping[str, Any]) -> np.ndarray:
        unconstrained = torch.cat([part.flatten() for part in self._unconstrained(params)])
        return ((unconstrained - self.origin) / self.units).numpy()

    def off_the_fold(self, vector: np.ndarray) -> np.ndarray:
        """A new vector if a reciprocal is near 0, where it has no slope, with that a little way off. Else the same."""
        params = self.params(torch.from_numpy(vector))
        near = [name for name in self.transforms if self.domains[name] is INVERSE and params[name] > _OFF_THE_FOLD]
        return self.vector(params | {name: params[name].clamp_max(_OFF_THE_FOLD) for name in near}) if near else vector

    def bend(self, vector: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The part of a Hessian that comes from the fold of a reciprocal, and so says nothing about the data."""
        is_folded = np.repeat([self.domains[name] is INVERSE for name in self.transforms], self.sizes)
        units, places = self.units.numpy(), self.origin.numpy() + self.units.numpy() * vector
        return np.diag(np.divide(units * gradient, places, np.zeros_like(vector), where=is_folded))

    def move(self, vector: np.ndarray, stretch: np.ndarray) -> None:
        """Makes `vector` the origin, and each coordinate's step `stretch` times as long."""
        self.origin, self.units = self.origin + self.units * as_float64(vector), self.units * as_float64(stretch)

    def _unconstrained(self, params: Mapping[str, Any]) -> list[Tensor]:
        return [transform.inv(as_float64(params[name])) for name, transform in self.transforms.items()]


def checked_fixed(fixed: Mapping[str, Any] | None, domains: Mapping[str, Constraint], verb: str = "fix") -> Params:
    checked = {}
    for name, value in (fixed or {}).items():
        if name not in domains:
            raise UserError(
                f"cannot fix {name!r}: the model's parameters are {', '.join(domains) or 'its coefficients'}"
            )
        try:
            checked[name] = as_float64(value)
            is_valid = bool(checked[name].isfinite().all() and domains[name].check(checked[name]).all())
        except IndexError, RuntimeError, TypeError, ValueError:
            is_valid = False
        if not is_valid:
            raise UserError(f"cannot {verb} {name} at {value!r:.60}: its range is {domains[name]}")
    return checked


def as_float64(value: Any) -> Tensor:
    return torch.tensor(np.asarray(value, dtype=float))


def _transform(domain: Constraint, centre: Tensor, spread: Tensor) -> Transform:
    if domain is LOCATION:
        return AffineTransform(centre.squeeze(), spread.squeeze())
    if isinstance(domain, Closed):
        return _Folded(domain)
    if domain is INVERSE:
        return _Reciprocal()
    if domain is CORRELATION:
        return _Correlation()
    return _Covariance(spread) if domain is constraints.positive_definite else biject_to(domain)


def bounds(domain: Constraint) -> tuple[float, float]:
    domain = getattr(domain, "base_constraint", domain)
    low, high = getattr(domain, "lower_bound", -np.inf), getattr(domain, "upper_bound", np.inf)
    return as_float64(low).max().item(), as_float64(high).min().item()


class _Folded(Transform):
    """A sine, so that a minimum at an end of the range is an ordinary one. Large values move by ratios."""

    domain = codomain = constraints.real

    def __init__(self, closed: Closed) -> None:
        super().__init__()
        low, high = np.arcsinh([closed.lower_bound, closed.upper_bound])
        self.middle, self.radius = (high + low) / 2, (high - low) / 2

    def _call(self, x: Tensor) -> Tensor:
        return (self.middle + self.radius * (x / self.radius).sin()).sinh()

    def _inverse(self, y: Tensor) -> Tensor:
        return self.radius * ((y.asinh() - self.middle) / self.radius).clamp(-1, 1).asin()


class _Reciprocal(Transform):
    """1/x², so that a minimum at infinity is an ordinary one."""

    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return 1 / (x.square() + 1 / INFINITE)

    def _inverse(self, y: Tensor) -> Tensor:
        return (1 / y - 1 / INFINITE).relu().sqrt()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (2 * x.abs() * y.square()).log()


class _Correlation(Transform):
    domain, codomain = constraints.real_vector, CORRELATION

    def _call(self, x: Tensor) -> Tensor:
        root = CorrCholeskyTransform()(x)
        return (root @ root.mT).where(~torch.eye(len(root), dtype=torch.bool), 1)

    def _inverse(self, y: Tensor) -> Tensor:
        return CorrCholeskyTransform().inv(torch.linalg.cholesky_ex(y).L)


class LinearMap(Transform):
    domain = codomain = constraints.real_vector

    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        self.matrix = matrix

    def _call(self, x: Tensor) -> Tensor:
        return x @ self.matrix.T


class _Covariance(Transform):
    """The lower triangle of a Cholesky factor, with its diagonal in logs and its rows in units of `spread`."""

    domain, codomain = constraints.real_vector, constraints.positive_definite

    def __init__(self, spread: Tensor) -> None:
        super().__init__()
        self.spread = spread[:, None]
        self.rows, self.columns = torch.tril_indices(len(spread), len(spread))

    def _call(self, x: Tensor) -> Tensor:
        root = x.new_zeros(*x.shape[:-1], len(self.spread), len(self.spread))
        root[..., self.rows, self.columns] = torch.where(self.rows == self.columns, x.exp(), x)
        return (self.spread * root) @ (self.spread * root).mT

    def _inverse(self, y: Tensor) -> Tensor:
        entries = (torch.linalg.cholesky_ex(y).L / self.spread)[..., self.rows, self.columns]
        return torch.where(self.rows == self.columns, entries.log(), entries)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """Up to a constant."""
        return (x[..., self.rows == self.columns] * torch.arange(len(self.spread) + 1, 1, -1)).sum(-1)
