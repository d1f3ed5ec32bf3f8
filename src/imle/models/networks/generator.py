"""What the built-in networks share."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from imle.errors import UserError
from imle.models.condition import Condition, ConditionVector


def is_image(shape: Sequence[int]) -> bool:
    return len(shape) == 3


def is_convolutional(model: nn.Module) -> bool:
    return any(weight.ndim == 4 for weight in model.parameters())


def require_images(shape: Sequence[int]) -> None:
    if not is_image(shape):
        raise UserError(f"this model makes images, but the data have shape {tuple(shape)}: try model=mlp")


class Generator(nn.Module):
    """Maps standard normal latents (batch, latent_dim), and any conditions, to examples (batch, *shape)."""

    settings: dict[str, Any]  # its constructor's arguments, by which a run folder can build it again

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        generator = super().__new__(cls)
        given = inspect.signature(cls.__init__).bind_partial(generator, *arguments, **named).arguments
        generator.settings = {
            name: given[name] for name in given if name not in ("self", "shape", "schema", "condition")
        }
        return generator

    def __init__(self, shape: Sequence[int], latent_dim: int, condition: Condition | None) -> None:
        super().__init__()
        self.shape, self.latent_dim, self.condition = tuple(shape), latent_dim, condition
        self.given = ConditionVector(condition) if condition else None
        self.input_dim = latent_dim + (self.given.width if self.given else 0)

    def joined(self, latents: Tensor, conditions: Tensor | None) -> Tensor:
        """What the first layer sees: (batch, input_dim)"""
        if self.given and conditions is None:
            raise UserError("the model is conditional, so it must be called with the examples' conditions too")
        return torch.cat([latents, self.given(conditions)], 1) if self.given else latents

    def calibrate(self, examples: Tensor) -> None:
        """Moves an untrained model's output to where the data lie, which spares it the first rounds."""


class Started(Generator):
    """A network that is built for a schema, reads any condition itself, and starts from a simple fit to the data."""

    is_calibrated: Tensor

    def __init__(self, shape: Sequence[int], latent_dim: int, condition: Condition | None) -> None:
        super().__init__(shape, latent_dim, None)
        self.condition = condition
        self.register_buffer("is_calibrated", torch.tensor(False))

    def start_from(self, examples: Tensor, conditions: Any) -> None:
        """An estimator calls it before the first fit."""
        raise NotImplementedError

    def check_covers(self, examples: Tensor, names: Sequence[str]) -> None:
        """Refuses examples that further training could not bring it to draw."""


def calibrate(model: nn.Module, examples: Tensor, conditions: Tensor | None) -> None:
    """Shows a built-in network some of the data. Other modules are left as they are."""
    if isinstance(model, Generator):
        model.calibrate(examples)
        if model.given and conditions is not None:
            model.given.calibrate(conditions)


def mean_logit(mean: Tensor) -> Tensor:
    return mean.logit(eps=1e-3)
