"""What a conditional model is given beside its noise: a class label, or any tensor."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from imle.errors import UserError

UNCONDITIONAL = "this model is not conditional: it takes no label or condition"
_LABEL_WIDTH = 16
_LARGEST_SIDE = 16  # of an image, where it enters as a flat vector


@dataclass(frozen=True)
class Condition:
    """A label, if `shares` gives each class's share of the data; else a tensor of `shape`.

    `names` are the classes'.
    """

    shape: tuple[int, ...] = ()
    shares: tuple[float, ...] = ()
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, conditions: Tensor, names: tuple[str, ...] = ()) -> Condition:
        """Describes the conditions of a data set, (n, ...). Whole numbers of shape (n,) are labels."""
        if conditions.ndim > 1 or conditions.is_floating_point():
            return cls(tuple(conditions.shape[1:]))
        if conditions.min() < 0:
            raise UserError("whole numbers of shape (n,) are labels, which cannot be negative: else give (n, 1)")
        counts = torch.bincount(conditions, minlength=len(names))
        return cls(shares=tuple((counts / len(conditions)).tolist()), names=names)

    @property
    def classes(self) -> int:
        return len(self.shares)

    @property
    def numbers(self) -> list[float]:
        """The classes' names, if all are different numbers, as 1, 2 and 3 are. Else each class's place."""
        with suppress(ValueError):
            if len(set(numbers := list(map(float, self.names)))) == self.classes:
                return numbers
        return list(range(self.classes))

    def blank(self, n: int) -> Tensor:
        return torch.zeros(n, *self.shape, dtype=torch.long if self.classes else torch.float32)

    def draw(self, n: int, rng: torch.Generator | None) -> Tensor:
        """n labels, as often as the data have them."""
        if not self.classes:
            raise UserError(f"this model needs a condition, of shape {self.shape}")
        return torch.multinomial(torch.tensor(self.shares), max(1, n), replacement=True, generator=rng)[:n]

    def for_samples(self, n: int, given: Any, may_lack: bool = False) -> Tensor:
        """A user's one condition for all n samples, or one for each, as the model takes them."""
        values = self.places(given) if self.classes else torch.as_tensor(given, dtype=torch.float64)
        if values.numel() == math.prod(self.shape) and values.ndim <= len(self.shape) + 1:
            values = values.reshape(self.shape).expand(n, *self.shape)
        elif values.shape == (n,) and self.shape == (1,):
            values = values[:, None]
        if values.shape != (n, *self.shape):
            raise UserError(f"give one condition of shape {self.shape}, or {n} of them, not {tuple(values.shape)}")
        if values.isinf().any() or (values.isnan().any() and not may_lack):
            raise UserError("the conditions contain NaN or infinity")
        return values

    def places(self, given: Any) -> Tensor:
        """Each class's place. It is asked for by its name or its number, which mean the same if the name is one."""
        labels = np.asarray(given.cpu() if isinstance(given, Tensor) else given)
        known = dict(zip(self.numbers, range(self.classes), strict=True)) | {
            name: i for i, name in enumerate(self.names)
        }
        distinct, which = np.unique(labels, return_inverse=True)
        places = [
            known.get(label, known.get(int(label)) if str(label).isdecimal() else None) for label in distinct.tolist()
        ]
        if any(place is None or not self.shares[place] for place in places):
            names = [
                name for name, share in zip(self.names or map(str, self.numbers), self.shares, strict=True) if share
            ]
            raise UserError(f"there is no such label: choose from {', '.join(names[:20])}{', …' * (len(names) > 20)}")
        return torch.as_tensor(np.array(places, dtype=np.int64)[which]).reshape(labels.shape)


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


def several(model: nn.Module, latents: Tensor, conditions: Tensor) -> Tensor:
    """Samples (k, n, ...) for latents (k, n, ·) and n conditions. A model with `draws` reads each condition once."""
    if draws := getattr(model, "draws", None):
        return draws(latents, conditions)
    repeated = conditions.expand(len(latents), *conditions.shape).flatten(0, 1)
    return model(latents.flatten(0, 1), repeated).unflatten(0, latents.shape[:2])
