"""The network of standard FID."""

import torch
from torch import Tensor, nn

from imle.errors import UserError


class Inception(nn.Module):
    """Its 2,048 features of images in [0, 1]. torch-fidelity downloads the weights on first use."""

    def __init__(self) -> None:
        super().__init__()
        from torchmetrics.image.fid import FrechetInceptionDistance

        try:
            with torch.random.fork_rng(devices=[]):
                self.model = FrechetInceptionDistance(2048).inception
        except ImportError as error:
            raise UserError("features=inception needs torch-fidelity: install imle's `inception` extra") from error
        except OSError as error:
            raise UserError(f"Inception's weights could not be downloaded: {error}") from error

    def forward(self, images: Tensor) -> Tensor:
        return self.model((images.expand(-1, 3, -1, -1) * 255).round().byte())
