"""The MMD estimator on a network: a generative moment matching network (Li, Swersky and Zemel, 2015)."""

from functools import partial

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn

from imle.methods.variants import Share
from imle.models.families.family import Points
from imle.objectives.kernels import Kernel, KernelName, bandwidth_shares, column_spreads, median_distance
from imle.objectives.mmd import mean_kernel, mmd_losses
from imle.training.estimator import Estimator, OptimizerFactory

_ADAM = partial(torch.optim.Adam, lr=3e-3, betas=(0.9, 0.99))


class MMD(Estimator):
    """Minimises the MMD between a batch of samples and a batch of examples: the root of the biased MMD².

    Args:
        bandwidth: γ in the data's units, or several to average over. By default, five that reach up to the
            median distance; columns that are not pixels are first divided by their spreads.

    The other arguments are as for `IMLE`.
    """

    draws_whole_batches, takes_conditions = True, False

    @validate_call(config={"arbitrary_types_allowed": True})
    def __init__(
        self,
        generator: nn.Module,
        kernel: KernelName = "gaussian",
        bandwidth: PositiveFloat | list[PositiveFloat] | None = None,
        steps: PositiveInt = 20,
        batch_size: PositiveInt = 500,
        optimizer: OptimizerFactory = _ADAM,
        warmup_steps: NonNegativeInt = 0,
        latent_dim: PositiveInt | None = None,
        seed: int | None = None,
        average: Share | None = None,
    ) -> None:
        super().__init__(generator, steps, batch_size, optimizer, warmup_steps, average, latent_dim, seed)
        self.kernel_name, self.bandwidth = kernel, bandwidth

    def prepare(self) -> None:
        some = self.examples.at_most(1000)[:].flatten(1).to(self.device)
        images = self.sampler.schema.is_image
        units = torch.ones_like(some[0]) if images or self.bandwidth else column_spreads(some)
        shares = bandwidth_shares(images)
        median = 0 if self.bandwidth else median_distance(some / units)
        self.kernel = Kernel(self.kernel_name, self.bandwidth or [share * median for share in shares], units)

    def training_step(self, batch: int, batch_idx: int) -> Tensor:
        examples = self.take(self.batches[batch_idx])[0].flatten(1)
        samples = self.generator(self.network.latents(self.batch_size, self.rng)).flatten(1).float()
        losses = mmd_losses(self.kernel, Points.evenly(samples), examples)
        return (losses.mean() + mean_kernel(self.kernel, Points.evenly(examples))).clamp_min(1e-12).sqrt()
