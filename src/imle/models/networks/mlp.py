"""The fully connected generator: the paper's for MNIST and TFD."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from imle.errors import UserError
from imle.models.condition import Condition
from imle.models.networks.generator import Generator, is_image, mean_logit, require_images


class MLP(Generator):
    """`depth` ReLU layers of one `width`, or of a list. Images end in a sigmoid, other data in their own units.

    With `he_init` the layers start as in He et al. (2015), so that even a deep network's first samples vary.
    """

    offset: Tensor
    scale: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        latent_dim: PositiveInt | None = 100,
        width: PositiveInt | list[PositiveInt] = 1200,
        depth: PositiveInt = 2,
        images_only: bool = False,
        condition: Condition | None = None,
        he_init: bool = False,
    ) -> None:
        latent_dim = latent_dim or min(16, math.prod(shape))
        super().__init__(shape, latent_dim, condition)
        if images_only:
            require_images(shape)
        widths = [width] * depth if isinstance(width, int) else width
        if len(widths) != depth:
            raise UserError(f"depth is {depth}, but {len(widths)} widths are listed")
        self.hidden = nn.Sequential()
        for inputs, outputs in pairwise([self.input_dim, *widths]):
            self.hidden.extend([layer := nn.Linear(inputs, outputs), nn.ReLU(inplace=True)])
            if he_init:
                nn.init.kaiming_normal_(layer.weight)
                nn.init.zeros_(layer.bias)
        self.output = nn.Linear(widths[-1], math.prod(shape))
        if not is_image(shape):
            self.register_buffer("offset", torch.zeros(self.shape))
            self.register_buffer("scale", torch.ones(self.shape))

    def forward(self, latents: Tensor, conditions: Tensor | None = None) -> Tensor:
        outputs = self.output(self.hidden(self.joined(latents, conditions))).float().unflatten(1, self.shape)
        return outputs.sigmoid() if is_image(self.shape) else self.offset + self.scale * outputs

    @torch.no_grad()
    def calibrate(self, examples: Tensor) -> None:
        if is_image(self.shape):
            self.output.bias.copy_(mean_logit(examples.mean(0).flatten()))
        else:
            self.offset.copy_(examples.mean(0))
            self.scale.copy_(examples.std(0, correction=0))
