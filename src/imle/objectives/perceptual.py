"""The distance between a frozen network's activations."""

from collections.abc import Callable

import torch
from pydantic import NonNegativeFloat, PositiveInt, validate_call
from torch import Tensor
from torch.nn.functional import interpolate, pad

from imle.errors import UserError
from imle.memory import is_out_of_memory
from imle.models.networks.pretrained import Pretrained
from imle.models.sampling import ACTIVATION_VALUES, seeded
from imle.objectives.distances import Distance


class Perceptual(Distance):
    """Each layer is scaled to vary over the data as much as the pixels do, and then they are averaged.

    Args:
        network: a vision model of transformers, by its name on Hugging Face or its folder.
        stages: how many of its first stages or layers to compare, beside its stem.
        pixel_weight: of the pixels' own distance, which is added.
        resolution: the side at which the network sees the images; their own by default.
        width: matching uses a fixed random projection to this many values. The steps use all of them.
    """

    @validate_call
    def __init__(
        self,
        network: str = "microsoft/resnet-18",
        stages: PositiveInt = 2,
        pixel_weight: NonNegativeFloat = 0.1,
        resolution: PositiveInt | None = None,
        width: PositiveInt = 768,
    ) -> None:
        super().__init__()
        self.name, self.stages, self.pixel_weight = network, stages, pixel_weight
        self.resolution, self.width = resolution, width
        # In a tuple it is no submodule, so it stays in eval mode and out of checkpoints and DDP.
        self._frozen = (Pretrained(network, setting="distance.network"),)
        self._frozen[0].check_stages(stages, "distance.stages")

    @torch.no_grad()
    def calibrate(self, examples: Tensor) -> None:
        self._frozen[0].check_shape(examples.shape[1:])
        self._frozen[0].to(examples.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        try:
            values = sum(part.numel() for part in self._parts(examples[:1]))
            self.batch_size = max(32, ACTIVATION_VALUES[examples.device.type] // values)
            parts = self._parts(examples[: max(8, min(256, 2**20 // examples[0].numel(), 2**26 // values))])
        except (RuntimeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            raise UserError(f"{self.name} cannot take these images ({error}): set distance.resolution") from error
        pixels, *layers = (part.var(0, correction=0).sum().item() or 1.0 for part in parts)
        self.scales = [self.pixel_weight**0.5, *((pixels / layer / len(layers)) ** 0.5 for layer in layers)]
        self.signs = [
            2.0 * torch.randint(2, part[0].shape, generator=seeded(i)).to(part) - 1 for i, part in enumerate(parts)
        ]

    def embed(self, examples: Tensor) -> Tensor:
        """Random signs, then sums of every `width`-th value: distances are kept on average, at no product's cost."""
        whole = examples.new_zeros(len(examples), self.width, dtype=torch.float32)
        for batch, total in zip(examples.split(self.batch_size), whole.split(self.batch_size), strict=True):
            for part, scale, signs in zip(self._parts(batch), self.scales, self.signs, strict=True):
                total += scale * pad(part * signs, (0, -len(signs) % self.width)).unflatten(1, (-1, self.width)).sum(1)
        return whole

    def forward(self, samples: Tensor, examples: Tensor, rho: Callable[[Tensor], Tensor] = torch.square) -> Tensor:
        if samples.requires_grad:  # at a fixed place, the network's strides would print a grid on the samples
            shift = torch.randint(-4, 4, [2]).tolist()
            samples, examples = (images.roll(shift, (2, 3)) for images in (samples, examples))
        pairs = zip(self._parts(samples), self._parts(examples), self.scales, strict=True)
        return torch.stack([rho(scale * (ours - theirs)).sum(1) for ours, theirs, scale in pairs]).sum(0)

    def _parts(self, images: Tensor) -> list[Tensor]:
        seen = interpolate(images, (self.resolution,) * 2, mode="bilinear") if self.resolution else images
        return [part.flatten(1).float() for part in (images, *self._frozen[0].activations(seen, self.stages))]
