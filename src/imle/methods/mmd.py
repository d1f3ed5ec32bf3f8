"""The MMD estimator on a network: moment matching (Li, Swersky and Zemel, 2015), or with conditions a regression."""

from functools import partial
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn

from imle.errors import UserError
from imle.methods.variants import Share
from imle.models.condition import several
from imle.models.families.family import Points
from imle.models.networks.committee import NoiseCommittee
from imle.objectives.energy import energy_kernel, kernel_scores
from imle.objectives.kernels import Kernel, KernelName, bandwidth_shares, column_spreads, median_distance
from imle.objectives.mmd import mean_kernel, mmd_losses
from imle.training.estimator import Estimator, OptimizerFactory

_ADAM = partial(torch.optim.Adam, lr=3e-3, betas=(0.9, 0.99))


class MMD(Estimator):
    """Minimises the MMD between a batch of samples and a batch of examples: the root of the biased MMD².

    A conditional model is compared with each example alone, as by Alquier and Gerber's θ̃. With the kernel
    -‖x - y‖, "energy", that is the energy score.

    Args:
        kernel: by default "gaussian", and "energy" for a conditional model.
        draws: samples for each example of a conditional model.
        bandwidth: γ in the data's units, or several to average over. By default, five that reach up to the
            median distance; columns that are not pixels are first divided by their spreads.

    The other arguments are as for `IMLE`.
    """

    draws_whole_batches = True

    @validate_call(config={"arbitrary_types_allowed": True})
    def __init__(
        self,
        generator: nn.Module,
        kernel: KernelName | Literal["energy"] | None = None,
        bandwidth: PositiveFloat | list[PositiveFloat] | None = None,
        steps: PositiveInt = 20,
        batch_size: PositiveInt = 500,
        optimizer: OptimizerFactory = _ADAM,
        warmup_steps: NonNegativeInt = 0,
        latent_dim: PositiveInt | None = None,
        seed: int | None = None,
        average: Share | None = None,
        draws: Annotated[int, Field(ge=2)] = 4,
        patience: PositiveInt | None = None,
    ) -> None:
        super().__init__(generator, steps, batch_size, optimizer, warmup_steps, average, latent_dim, seed, patience)
        self.kernel_name = kernel or ("energy" if self.network.condition else "gaussian")
        self.bandwidth, self.draws = bandwidth, draws
        if self.kernel_name == "energy" and (bandwidth or not self.network.condition):
            raise UserError("the energy kernel is for conditional models, and has no bandwidth")

    def prepare(self) -> None:
        some = self.examples.at_most(1000)[:].flatten(1).to(self.device)
        images = self.sampler.schema.is_image
        is_standard = images or self.bandwidth or (self.network.condition and self.sampler.schema.is_encoded)
        self.units = units = torch.ones_like(some[0]) if is_standard else column_spreads(some)
        if self.kernel_name == "energy":
            return
        shares = bandwidth_shares(images)
        median = 0 if self.bandwidth else median_distance(some / units)
        self.kernel = Kernel(self.kernel_name, self.bandwidth or [share * median for share in shares], units)

    def training_step(self, batch: int, batch_idx: int) -> Tensor:
        examples, conditions = self.take(rows := self.batches[batch_idx])
        examples = examples.flatten(1)
        if conditions is not None:
            return self.of_rows(self.scores(examples, conditions), rows).mean()
        samples = self.generator(self.network.latents(self.batch_size, self.rng)).flatten(1).float()
        losses = mmd_losses(self.kernel, Points.evenly(samples), examples)
        return (losses.mean() + mean_kernel(self.kernel, Points.evenly(examples))).clamp_min(1e-12).sqrt()

    def scores(self, examples: Tensor, conditions: Tensor) -> Tensor:
        """½ E k(Y,Y') - E k(Y,y) for each example y, where Y and Y' are drawn for its condition."""
        latents = self.network.latents(self.draws * len(examples), self.rng).unflatten(0, (self.draws, -1))
        if isinstance(self.generator, NoiseCommittee):
            draws = self.generator.draws_of_all(latents, conditions)
        else:
            draws = several(self.generator, latents, conditions).flatten(2).float()
        kernel = energy_kernel if self.kernel_name == "energy" else self.kernel.profile
        return kernel_scores(draws / self.units, examples / self.units, kernel)
