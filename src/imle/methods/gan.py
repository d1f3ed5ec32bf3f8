"""The baseline that IMLE is compared with."""

from functools import partial
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, validate_call
from torch import Tensor, nn
from torch.nn.functional import softplus

from imle.methods.variants import Share
from imle.models.networks.discriminator import discriminator_for
from imle.training.estimator import Estimator, OptimizerFactory

_ADAM = partial(torch.optim.Adam, lr=7e-4, betas=(0.5, 0.999))


class GAN(Estimator):
    """The non-saturating GAN (Goodfellow et al., 2014) with the R1 penalty (Mescheder et al., 2018).

    One discriminator step, then one generator step. It shares IMLE's schedule, validation and arguments.

    Args:
        penalty: γ of γ/2 · E‖∇D(x)‖² on real examples. Without it, the paper's MLP collapses on MNIST.
        discriminator: by default one that suits the generator.
    """

    takes_conditions = False

    @validate_call(config={"arbitrary_types_allowed": True})
    def __init__(
        self,
        generator: nn.Module,
        steps: PositiveInt = 100,
        batch_size: PositiveInt = 64,
        penalty: NonNegativeFloat = 0.5,
        optimizer: OptimizerFactory = _ADAM,
        warmup_steps: NonNegativeInt = 0,
        discriminator: nn.Module | None = None,
        latent_dim: PositiveInt | None = None,
        seed: int | None = None,
        average: Share | None = None,
    ) -> None:
        super().__init__(generator, steps, batch_size, optimizer, warmup_steps, average, latent_dim, seed)
        self.discriminator = discriminator or discriminator_for(generator, self.network.shape)
        self.penalty, self.automatic_optimization = penalty, False

    def configure_optimizers(self) -> Any:
        return [self.schedule.optimizer(model, self.trainer) for model in (self.discriminator, self.generator)]

    def training_step(self, batch: int, batch_idx: int) -> Tensor:
        real, _ = self.take(self.batches[batch_idx])
        fake = self.fast_generator(self.network.latents(len(real), self.rng))
        optimizers: Any = self.optimizers()

        real_logits, fake_logits = self.discriminator(real.requires_grad_()), self.discriminator(fake.detach())
        discriminator_loss = softplus(-real_logits.float()).mean() + softplus(fake_logits.float()).mean()
        (slopes,) = torch.autograd.grad(real_logits.sum(), real, create_graph=True)
        r1 = self.penalty / 2 * slopes.square().sum() / len(real)
        self._descend(discriminator_loss + r1, optimizers[0], self.discriminator)

        generator_loss = softplus(-self.discriminator(fake).float()).mean()
        self._descend(generator_loss, optimizers[1], self.generator)
        self.round.figures["train/discriminator_loss"] = discriminator_loss.detach()
        return generator_loss

    def _descend(self, loss: Tensor, optimizer: Any, model: nn.Module) -> None:
        optimizer.zero_grad()
        self.manual_backward(loss, inputs=[weight for weight in model.parameters() if weight.requires_grad])
        optimizer.step()
