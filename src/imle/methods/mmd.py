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
from imle.pairwise import keops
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

    draws_whole_batches = shares_work = True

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
        blank = some[:1].expand(self.batch_size, -1).requires_grad_()
        if not self.network.condition and keops.is_faster(blank, self.batch_size):  # it compiles off the clock
            self.discrepancy(blank, blank.detach()).backward()

    def training_step(self, batch: int, batch_idx: int) -> Tensor:
        rows, ranks = self.batches[batch_idx], self.round.ranks
        if self.network.condition:
            return ranks.mean(self.of_rows(self.scores(rows), ranks.share(rows)), len(rows))
        examples = self.take(rows)[0].flatten(1)
        latents = ranks.share(self.network.latents(self.batch_size, self.rng))
        samples = ranks.joined(self.fast_generator(latents).flatten(1).float(), self.batch_size)
        return self.discrepancy(samples, examples)

    def discrepancy(self, samples: Tensor, examples: Tensor) -> Tensor:
        losses = mmd_losses(self.kernel, Points.evenly(samples), examples)
        return (losses.mean() + mean_kernel(self.kernel, Points.evenly(examples))).clamp_min(1e-12).sqrt()

    def scores(self, rows: Tensor) -> Tensor:
        """½ E k(Y,Y') - E k(Y,y) for each of this rank's examples y, where Y and Y' are drawn for its condition."""
        share = self.round.ranks.share
        latents = self.network.latents(self.draws * len(rows), self.rng).unflatten(0, (self.draws, -1))
        latents, (examples, conditions) = share(latents.transpose(0, 1)).transpose(0, 1), self.take(share(rows))
        assert conditions is not None
        if isinstance(self.generator, NoiseCommittee):
            draws = self.generator.draws_of_all(latents, conditions)
        else:
            draws = several(self.fast_generator, latents, conditions).flatten(2).float()
        kernel = energy_kernel if self.kernel_name == "energy" else self.kernel.profile
        return kernel_scores(draws / self.units, examples.flatten(1) / self.units, kernel)
