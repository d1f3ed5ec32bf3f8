"""What the built-in networks share."""

from collections.abc import Sequence

from torch import Tensor, nn

from imle.errors import UserError


def is_image(shape: Sequence[int]) -> bool:
    return len(shape) == 3


def is_convolutional(model: nn.Module) -> bool:
    return any(weight.ndim == 4 for weight in model.parameters())


def require_images(shape: Sequence[int]) -> None:
    if not is_image(shape):
        raise UserError(f"this model makes images, but the data have shape {tuple(shape)}: try model=mlp")


class Generator(nn.Module):
    """Maps standard normal latents (batch, latent_dim) to examples (batch, *shape) in the data's units."""

    def __init__(self, shape: Sequence[int], latent_dim: int) -> None:
        super().__init__()
        self.shape, self.latent_dim = tuple(shape), latent_dim

    def calibrate(self, examples: Tensor) -> None:
        """Moves an untrained model's output to where the data lie, which spares it the first rounds."""


def mean_logit(mean: Tensor) -> Tensor:
    return mean.logit(eps=1e-3)
