"""The first of the two fits in a code space: a decoder, and a code for each example."""

from functools import partial
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, validate_call
from torch import Tensor, nn

from imle.data.split import Split
from imle.data.splits import Splits
from imle.errors import UserError
from imle.methods.variants import Share
from imle.models.networks.encoder import Encoder
from imle.models.sampling import Sampler, evaluating
from imle.objectives import Distance, Euclidean, Loss
from imle.training.estimator import Estimator, OptimizerFactory

_ADAM = partial(torch.optim.Adam, lr=2e-3, betas=(0.9, 0.99))
_VALIDATED = 1000


class Autoencoder(Estimator):
    """Trains `generator` to rebuild each example from a code, which takes the place of its latent.

    Args:
        noise: the standard deviation of noise added to the codes, whose own is 1. It teaches the decoder
            to make good examples of codes that are slightly off, as a model's will be.
        encoder_width: the channels of the encoder's first layer.

    The other arguments are as for `IMLE`.
    """

    shares_work, takes_conditions = True, False

    @validate_call(config={"arbitrary_types_allowed": True})
    def __init__(
        self,
        generator: nn.Module,
        noise: NonNegativeFloat = 0.1,
        encoder_width: PositiveInt = 32,
        steps: PositiveInt = 50,
        batch_size: PositiveInt = 64,
        optimizer: OptimizerFactory = _ADAM,
        warmup_steps: NonNegativeInt = 50,
        distance: Distance | None = None,
        loss: Loss | None = None,
        average: Share | None = None,
        latent_dim: PositiveInt | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(generator, steps, batch_size, optimizer, warmup_steps, average, latent_dim, seed)
        self.encoder = Encoder(self.network.shape, self.network.latent_dim, encoder_width)
        self.noise, self.distance, self.loss = noise, distance or Euclidean(), loss or Loss()

    def check(self, data: Splits, processes: int) -> None:
        super().check(data, processes)
        self.loss.check(self.generator)
        if min(self.batch_size, len(data.train)) < 2 * processes:
            raise UserError("codes are standardised within a batch, which needs two examples on each device")

    def configure_optimizers(self) -> Any:
        return self.schedule.optimizer(nn.ModuleList([self.encoder, self.generator]), self.trainer)

    def prepare(self) -> None:
        some = self.examples.glimpse()[:].to(self.device)
        self.distance.calibrate(some)
        self.encoder.calibrate(some)

    def training_step(self, batch: int, batch_idx: int) -> Tensor:
        rows, ranks = self.batches[batch_idx], self.round.ranks
        examples, _ = self.take(ranks.share(rows))
        codes = self.encoder(examples) + self.noise * ranks.share(self.network.latents(len(rows), self.rng))
        return ranks.mean(self.loss(self.distance, self.fast_generator, (codes,), examples), len(rows))

    def validate(self, model: Sampler, held_out: Split) -> dict[str, float]:
        """By how well it rebuilds examples. Its samples mean little until a prior draws the codes."""
        some = held_out.at_most(self.network.affordable(_VALIDATED))
        decoder = Sampler(self.average.module, self.network.latent_dim) if self.average else self.network
        errors = decoder.decode(self.encode(some)[:]) - some[:].to(self.device)
        return {"val/reconstruction": errors.flatten(1).square().sum(1).mean().item()}

    def encode(self, split: Split) -> Split:
        """The examples' codes, with their labels and conditions."""
        size, device = self.network.batch_size, self.network.device
        with evaluating(self.encoder):
            codes = [self.encoder(split[start : start + size].to(device)).cpu() for start in range(0, len(split), size)]
        return Split(torch.cat(codes), split.labels, split.conditions)
