"""The solver's view of a family: one unconstrained vector, in which a step of 1 is about one spread of the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import AffineTransform, Transform, biject_to, constraints
from torch.distributions.constraints import Constraint

from imle.errors import UserError
from imle.models.family import LOCATION, Params


class Coordinates:
    """Since everything is measured in the data's own spread, a change of units changes nothing here."""

    def __init__(
        self, domains: Mapping[str, Constraint], fixed: Params, start: Mapping[str, Any], centre: Tensor, spread: Tensor
    ) -> None:
        self.names, self.fixed = list(domains), fixed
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
        parts = self.origin.addcmul(vector, self.units).split(self.sizes)
        free = {
            name: transform(part.view(shape))
            for (name, transform), part, shape in zip(self.transforms.items(), parts, self.shapes, strict=True)
        }
        return {name: free[name] if name in free else self.fixed[name] for name in self.names}

    def vector(self, params: Mapping[str, Any]) -> np.ndarray:
        unconstrained = torch.cat([part.flatten() for part in self._unconstrained(params)])
        return ((unconstrained - self.origin) / self.units).numpy()

    def move(self, vector: np.ndarray, stretch: np.ndarray) -> None:
        """Makes `vector` the origin, and each coordinate's step `stretch` times as long."""
        self.origin, self.units = self.origin + self.units * as_float64(vector), self.units * as_float64(stretch)

    def _unconstrained(self, params: Mapping[str, Any]) -> list[Tensor]:
        return [transform.inv(as_float64(params[name])) for name, transform in self.transforms.items()]


def checked_fixed(fixed: Mapping[str, Any] | None, domains: Mapping[str, Constraint]) -> Params:
    checked = {}
    for name, value in (fixed or {}).items():
        if name not in domains:
            raise UserError(f"cannot fix {name!r}: the model's parameters are {', '.join(domains)}")
        try:
            checked[name] = as_float64(value)
            is_valid = bool(checked[name].isfinite().all() and domains[name].check(checked[name]).all())
        except (IndexError, RuntimeError, TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise UserError(f"cannot fix {name} at {value!r}: its range is {domains[name]}")
    return checked


def as_float64(value: Any) -> Tensor:
    return torch.tensor(np.asarray(value, dtype=float))


def _transform(domain: Constraint, centre: Tensor, spread: Tensor) -> Transform:
    if domain is LOCATION:
        return AffineTransform(centre.squeeze(), spread.squeeze())
    return _Covariance(spread) if domain is constraints.positive_definite else biject_to(domain)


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
