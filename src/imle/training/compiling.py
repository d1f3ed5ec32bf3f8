"""`torch.compile` for the calls that a fit repeats. Any other would cost a compilation and gain nothing."""

from functools import cached_property
from typing import Any

import lightning
import torch
from torch import nn


class Compile(lightning.Callback):
    """Among a Trainer's callbacks, it has an estimator compile its generator for the steps and the pool."""


class Compiled:
    """Stands for a model that stays as it is, and so can still be copied, saved and exported."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self._call = model, torch.compile(model, dynamic=False)

    def __call__(self, *inputs: Any) -> Any:
        return self._call(*inputs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)

    def __reduce__(self) -> tuple[type, tuple[nn.Module]]:
        return Compiled, (self.model,)

    @cached_property
    def pyramid(self) -> Any:
        return torch.compile(self.model.pyramid, dynamic=False)  # type: ignore[arg-type]
