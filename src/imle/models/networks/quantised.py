"""An MLP's forward pass in bytes, for drawing a pool at twice the speed on a CPU."""

from collections.abc import Callable
from functools import partial
from typing import TypeGuard

import torch
from torch import Tensor, nn

from imle.models.networks.generator import is_image
from imle.models.networks.mlp import MLP
from imle.pairwise.products import Int8Product, has_int8

_ACTIVATION_LEVELS, _WEIGHT_LEVELS = 255, 63  # two products of these fit in 16 bits, as x86 needs
_HEADROOM = 1.25  # over the largest activation that calibration saw


def can_quantise(model: nn.Module) -> TypeGuard[MLP]:
    """Images only: bytes are too coarse for other data."""
    is_plain = type(model) is MLP and is_image(model.shape) and not model.condition
    return is_plain and next(model.parameters()).is_cpu and has_int8()


class QuantisedMLP:
    """A snapshot of `model`, calibrated on `latents`. The first layer, which is small, stays in float32."""

    @torch.no_grad()
    def __init__(self, model: MLP, latents: Tensor) -> None:
        hidden = [layer for layer in model.hidden if isinstance(layer, nn.Linear)]
        steps, activations = [], latents
        for layer in hidden:
            activations = layer(activations).relu_()
            steps.append((activations.max() * _HEADROOM / _ACTIVATION_LEVELS).clamp_min(1e-12))
        # The half makes the cast to bytes round instead of truncate.
        self.weight, self.bias = hidden[0].weight.T / steps[0], hidden[0].bias / steps[0] + 0.5
        self.layers = [_in_bytes(layer, *pair) for layer, *pair in zip(hidden[1:], steps, steps[1:], strict=False)]
        self.output, self.shape = _in_bytes(model.output, steps[-1], None), model.shape

    def __call__(self, latents: Tensor) -> Tensor:
        activations = torch.addmm(self.bias, latents, self.weight).clamp_(0, _ACTIVATION_LEVELS).byte()
        for layer in self.layers:
            activations = layer(activations)  # saturating at 0 is the ReLU
        return self.output(activations).sigmoid_().unflatten(1, self.shape)


def _in_bytes(layer: nn.Linear, input_step: Tensor, output_step: Tensor | None) -> Callable[[Tensor], Tensor]:
    weight_steps = (layer.weight.abs().amax(1) / _WEIGHT_LEVELS).clamp_min(1e-12)
    levels = (layer.weight / weight_steps[:, None]).round_().to(torch.int8)
    unit, dtype = (1.0, torch.float32) if output_step is None else (output_step, torch.uint8)
    return partial(Int8Product(levels), scales=weight_steps * input_step / unit, bias=layer.bias / unit, dtype=dtype)
