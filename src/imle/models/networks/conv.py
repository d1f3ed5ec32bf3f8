"""The convolutional generator: the paper's for CIFAR-10, and smaller ones of the same design."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from imle.errors import UserError
from imle.models.condition import Condition
from imle.models.networks.generator import Generator, mean_logit, require_images
from imle.models.networks.winograd import Conv2d

_STAGES = 4  # resolutions, each twice the one before


class ConvGenerator(Generator):
    """Four stages of `depth` convolutions, each with batch norm and a leaky ReLU, then a sigmoid layer.

    Bilinear upsampling doubles the resolution between stages, and the channels are divided by `taper`.
    The first convolution is a transposed one from the latent, which makes it a linear map.
    """

    def __init__(
        self,
        shape: Sequence[int],
        latent_dim: PositiveInt = 1000,
        width: PositiveInt = 512,
        depth: PositiveInt = 5,
        kernel_size: PositiveInt = 5,
        taper: PositiveInt = 1,
        condition: Condition | None = None,
    ) -> None:
        super().__init__(shape, latent_dim, condition)
        require_images(shape)
        if kernel_size % 2 == 0:
            raise UserError(f"kernel_size must be odd, not {kernel_size}")
        growth = 2 ** (_STAGES - 1)
        self.start = (-(-shape[1] // growth), -(-shape[2] // growth), width)
        self.project = nn.Linear(self.input_dim, self.start[0] * self.start[1] * width, bias=False)
        self.stages = nn.Sequential()
        channels = width
        for stage in range(_STAGES):
            if stage > 0:
                self.stages.append(nn.Upsample(scale_factor=2, mode="bilinear"))
            for layer in range(depth):
                inputs, channels = channels, max(1, width // taper**stage)
                if stage > 0 or layer > 0:
                    self.stages.append(Conv2d(inputs, channels, kernel_size))
                self.stages.extend([nn.BatchNorm2d(channels), nn.LeakyReLU(0.2, inplace=True)])
        self.output = nn.Conv2d(channels, shape[0], kernel_size, padding=kernel_size // 2)

    def forward(self, latents: Tensor, conditions: Tensor | None = None) -> Tensor:
        # Channels last, which is the faster layout on tensor cores and in oneDNN, carries through every layer.
        features = self.project(self.joined(latents, conditions)).unflatten(1, self.start).permute(0, 3, 1, 2)
        images = self.output(self.stages(features))[:, :, : self.shape[1], : self.shape[2]]
        return images.float().sigmoid().contiguous()

    @torch.no_grad()
    def calibrate(self, examples: Tensor) -> None:
        assert self.output.bias is not None
        self.output.bias.copy_(mean_logit(examples.mean((0, 2, 3))))
