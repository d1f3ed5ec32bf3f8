"""What a conditional model is given beside its noise: a class label, or any tensor."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from imle.errors import UserError

_LABEL_WIDTH = 16
_LARGEST_SIDE = 16  # of an image, where it enters as a flat vector


@dataclass(frozen=True)
class Condition:
    """A label, if `shares` gives each class's share of the data; else a tensor of `shape`.

    `names` are the classes'. For a table, `columns` gives each column's categories, or none if it holds numbers;
    the tensor has an indicator for every category but a column's first.
    """

    shape: tuple[int, ...] = ()
    shares: tuple[float, ...] = ()
    names: tuple[str, ...] = ()
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, conditions: Tensor, names: tuple[str, ...] = ()) -> "Condition":
        """Describes the conditions of a data set, (n, ...). Whole numbers of shape (n,) are labels."""
        if conditions.ndim > 1 or conditions.is_floating_point():
            return cls(tuple(conditions.shape[1:]))
        counts = torch.bincount(conditions, minlength=len(names))
        return cls(shares=tuple((counts / len(conditions)).tolist()), names=names)

    @property
    def classes(self) -> int:
        return len(self.shares)

    @property
    def value_names(self) -> list[str]:
        """Of a table's conditions."""
        named = (
            [f"{name}={level}" for level in levels[1:]] if levels else [name] for name, levels in self.columns.items()
        )
        return [name for names in named for name in names]

    def blank(self, n: int) -> Tensor:
        return torch.zeros(n, *self.shape, dtype=torch.long if self.classes else torch.float32)

    def draw(self, n: int, rng: torch.Generator | None) -> Tensor:
        """n labels, as often as the data have them."""
        if not self.classes:
            raise UserError(f"this model needs a condition, of shape {self.shape}")
        return torch.multinomial(torch.tensor(self.shares), max(1, n), replacement=True, generator=rng)[:n]

    def for_samples(self, n: int, given: Any) -> Tensor:
        """A user's one condition for all n samples, or one for each, as the model takes them."""
        values = self._labels(given) if self.classes else torch.as_tensor(given, dtype=torch.float64)
        if values.numel() == math.prod(self.shape) and values.ndim <= len(self.shape) + 1:
            values = values.reshape(self.shape).expand(n, *self.shape)
        elif values.shape == (n,) and self.shape == (1,):
            values = values[:, None]
        if values.shape != (n, *self.shape):
            raise UserError(f"give one condition of shape {self.shape}, or {n} of them, not {tuple(values.shape)}")
        if not values.isfinite().all():
            raise UserError("the conditions contain NaN or infinity")
        return values

    def _labels(self, given: Any) -> Tensor:
        names = self.names or tuple(map(str, range(self.classes)))
        if isinstance(given, str) and given in names:
            return torch.tensor(names.index(given))
        if isinstance(given, str):  # a name wins, since folders may be named 1, 2, 3
            given = int(given) if given.isdecimal() and not any(map(str.isdecimal, names)) else -1
        labels = torch.as_tensor(given)
        if labels.is_floating_point() or ((labels < 0) | (labels >= self.classes)).any():
            raise UserError(f"there is no such label: choose from {', '.join(names[:20])}{', …' * (len(names) > 20)}")
        return labels.long()


class ConditionVector(nn.Module):
    """A condition as `width` values of about unit size, to stand beside the latent."""

    offset: Tensor
    scale: Tensor

    def __init__(self, condition: Condition) -> None:
        super().__init__()
        self.labels = nn.Embedding(condition.classes, _LABEL_WIDTH) if condition.classes else None
        self.is_image = len(condition.shape) == 3
        self.width = _LABEL_WIDTH if self.labels else self._flat(condition.blank(1)).shape[1]
        self.register_buffer("offset", torch.zeros(self.width))
        self.register_buffer("scale", torch.ones(self.width))

    def forward(self, conditions: Tensor) -> Tensor:
        return self.labels(conditions) if self.labels else (self._flat(conditions) - self.offset) / self.scale

    def calibrate(self, conditions: Tensor) -> None:
        if not self.labels:
            values = self._flat(conditions)
            spreads = values.std(None if self.is_image else 0, correction=0)  # pixels share one unit
            self.offset.copy_(values.mean(0))
            self.scale.copy_(spreads.where(spreads > 0, 1))

    def _flat(self, conditions: Tensor) -> Tensor:
        if self.is_image and max(conditions.shape[2:]) > _LARGEST_SIDE:
            conditions = interpolate(
                conditions, [min(side, _LARGEST_SIDE) for side in conditions.shape[2:]], mode="area"
            )
        return conditions.reshape(conditions.shape[0], -1).float()


def inputs(latents: Tensor, conditions: Tensor | None) -> tuple[Tensor, ...]:
    """The arguments of a model's `forward`: an unconditional one takes the latents alone."""
    return (latents,) if conditions is None else (latents, conditions)
