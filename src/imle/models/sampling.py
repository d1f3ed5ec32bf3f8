"""Drawing from any module that maps latents to examples, in bounded memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from imle.errors import UserError
from imle.models.condition import UNCONDITIONAL, Condition, inputs, several

_LATENT_BLOCK = 1024  # fixed, so that a seed gives the same latents however many are asked for
ACTIVATION_VALUES = {"cpu": 2**21, "cuda": 2**28, "mps": 2**24}
_CPU_PATIENCE = 5e12  # FLOP: under a minute on a laptop


def seeded(*keys: int, device: torch.device | str = "cpu") -> torch.Generator:
    """A private random stream. Different keys give independent ones."""
    seed = np.random.SeedSequence([len(keys), *(key % 2**64 for key in keys)]).generate_state(1, np.uint64)[0]
    return torch.Generator(device).manual_seed(int(seed))


def keeping_random_streams(device: torch.device) -> AbstractContextManager[None]:
    """Puts the global streams of the CPU and of this device back as they were."""
    if device.type == "cpu":
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng([device], device_type=device.type)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode without gradients, so that a sample does not depend on the others in its batch."""
    if training := [module for module in model.modules() if module.training]:
        model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


class Sampler:
    """A model with its prior, N(0, I).

    `latent_dim` defaults to the model's attribute of that name, else to the inputs of its first linear layer.
    A conditional model says what it takes in an attribute `condition`.
    """

    def __init__(self, model: nn.Module, latent_dim: int | None = None) -> None:
        if next(model.parameters(), None) is None:
            raise UserError("the model has no parameters to fit")
        self.model = model
        self.latent_dim: int = latent_dim or getattr(model, "latent_dim", 0) or _first_inputs(model)
        self.condition: Condition | None = getattr(model, "condition", None)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._measured[0]

    @property
    def largest_activation(self) -> int:
        return self._measured[1]

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return torch.promote_types(next(self.model.parameters()).dtype, torch.float32)

    @property
    def condition_dtype(self) -> torch.dtype:
        return self.dtype

    @cached_property
    def takes_gaps(self) -> bool:
        """Whether NaN in a condition is a missing value to it."""
        return any(getattr(module, "takes_gaps", False) for module in self.model.modules())

    @cached_property
    def flops(self) -> int:
        """For one sample."""
        if all(weight.ndim <= 2 for weight in self.model.parameters()):  # torch's counter takes a second to load
            return 2 * sum(weight.numel() for weight in self.model.parameters())
        from torch.utils.flop_counter import FlopCounterMode

        with evaluating(self.model), FlopCounterMode(display=False) as counter:
            self.model(*self.blank_inputs(1))
        return counter.get_total_flops()

    @property
    def has_own_conditions(self) -> bool:
        """Whether it is given a tensor, which differs for every example, rather than a label or nothing."""
        return bool(self.condition and not self.condition.classes)

    @property
    def batch_size(self) -> int:
        fitting = ACTIVATION_VALUES[self.device.type] // self.largest_activation
        return 2 ** min(16, max(5, fitting.bit_length() - 1))

    def sample(self, n: int, seed: int | None = None, condition: Any = None, *, label: Any = None) -> Tensor:
        """n examples (n, *shape) on the CPU. A seed gives the same ones each time; None gives new ones.

        A conditional model takes one `condition` or `label` for all samples, or one for each.
        Without a label, each class is drawn as often as the data have it.
        """
        if n < 0:
            raise UserError(f"cannot draw {n} samples")
        return self.draw(n, seed, self.conditions(n, seed, condition if label is None else label))

    def draw(self, n: int, seed: int | None, conditions: Tensor | None) -> Tensor:
        """`sample`, for conditions as the model takes them."""
        samples, done = torch.empty(n, *self.shape, dtype=self.dtype), 0
        for batch in self.batches(n, seed, conditions):
            samples[done : done + len(batch)] = batch
            done += len(batch)
        return samples

    def conditions(self, n: int, seed: int | None, given: Any = None) -> Tensor | None:
        """The conditions of `sample`, checked."""
        if self.condition is None:
            if given is not None:
                raise UserError(UNCONDITIONAL)
            return None
        if given is None:
            return self.condition.draw(n, None if seed is None else seeded(seed, 0))
        return self.condition.for_samples(n, given, self.takes_gaps)

    def batches(self, n: int, seed: int | None = None, conditions: Any = None) -> Iterator[Tensor]:
        """The samples of `sample`, a batch at a time. `conditions` is anything that gives a tensor for a slice."""
        rng, size = None if seed is None else seeded(seed), min(self.batch_size, _LATENT_BLOCK)
        for block in range(0, n, _LATENT_BLOCK):
            latents = torch.randn(_LATENT_BLOCK, self.latent_dim, generator=rng)[: n - block]
            for start in range(0, len(latents), size):
                given = None if conditions is None else conditions[block + start : block + start + size]
                yield self.decode(latents[start : start + size], given).cpu()

    def latents(self, n: int, rng: torch.Generator) -> Tensor:
        return torch.randn(n, self.latent_dim, generator=rng, device=rng.device).to(self.device)

    def decode(
        self, latents: Tensor, conditions: Tensor | None = None, *, by: Callable[..., Tensor] | None = None
    ) -> Tensor:
        """The examples for these latents, on the model's device. `by` is called in the model's place."""
        device, dtype, model = self.device, self.dtype, by or self.model
        if conditions is not None and conditions.is_floating_point():
            conditions = conditions.to(self.condition_dtype)
        pieces = zip(*(whole.split(self.batch_size) for whole in inputs(latents, conditions)), strict=True)
        with evaluating(self.model):
            batches = [model(*(part.to(device) for part in piece)).to(dtype) for piece in pieces]
        return batches[0] if len(batches) == 1 else torch.cat(batches)

    def decode_several(self, latents: Tensor, conditions: Tensor) -> Tensor:
        """`decode` for k latents (k, n, latent_dim) to each of n conditions: (k, n, *shape)"""
        if conditions.is_floating_point():
            conditions = conditions.to(self.condition_dtype)
        if not hasattr(self.model, "draws"):
            repeated = conditions.expand(len(latents), *conditions.shape).flatten(0, 1)
            return self.decode(latents.flatten(0, 1), repeated).unflatten(0, latents.shape[:2])
        rows = max(1, self.batch_size // len(latents))
        with evaluating(self.model):
            pieces = zip(latents.to(self.device).split(rows, 1), conditions.to(self.device).split(rows), strict=True)
            return torch.cat([several(self.model, *piece).to(self.dtype) for piece in pieces], 1)

    def blank_inputs(self, n: int) -> tuple[Tensor, ...]:
        """Arguments of the right shapes for the model's `forward`."""
        conditions = self.condition.blank(n).to(self.device) if self.condition else None
        conditions = (
            conditions.to(self.condition_dtype) if self.has_own_conditions and conditions is not None else conditions
        )
        return inputs(torch.zeros(n, self.latent_dim, device=self.device), conditions)

    def affordable(self, n: int) -> int:
        """n, or fewer if drawing that many from a large model would keep a CPU busy for over a minute."""
        if self.device.type != "cpu":
            return n
        return min(n, max(16, int(_CPU_PATIENCE / max(1, self.flops))))

    @cached_property
    def _measured(self) -> tuple[tuple[int, ...], int]:
        """The shape of a sample, and the most values that a layer makes for one."""
        if shape := getattr(self.model, "sample_shape", None):
            return shape, self.latent_dim
        sizes = [self.latent_dim]

        def count(_module: nn.Module, _inputs: object, output: object) -> None:
            sizes.append(output.numel() // 2 if isinstance(output, Tensor) else 0)

        hooks = [module.register_forward_hook(count) for module in self.model.modules()]
        try:
            with evaluating(self.model):
                shape = self.model(*self.blank_inputs(2)).shape[1:]
        finally:
            for hook in hooks:
                hook.remove()
        return tuple(shape), max(sizes)


def _first_inputs(model: nn.Module) -> int:
    first = next((module for module in model.modules() if list(module.parameters(recurse=False))), None)
    if not isinstance(first, nn.Linear):
        raise UserError("cannot tell how many noise values the model takes: pass latent_dim")
    return first.in_features
