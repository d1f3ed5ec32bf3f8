"""Everything that crosses between the processes of one fit, other than DDP's gradients."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    """This process among `count`. All draw the same random numbers, and each works on its share of them."""

    index: int = 0
    count: int = 1

    def share(self, rows: Tensor) -> Tensor:
        return rows[self.index :: self.count]

    def mean(self, losses: Tensor, batch_size: int) -> Tensor:
        """For this rank's share of a batch: DDP's average of these is the batch's mean, however uneven the shares."""
        return losses.mean() * (len(losses) * self.count / batch_size)

    def joined(self, share: Tensor, size: int) -> Tensor:
        """All `size` rows, for a loss that each rank takes in full. DDP's average is then that loss's gradient."""
        if self.count == 1:
            return share
        whole = share.new_zeros(size, *share.shape[1:])
        self.share(whole).copy_(share.detach())
        distributed.all_reduce(whole)
        self.share(whole).add_(share - share.detach(), alpha=self.count)
        return whole

    def average(self, values: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(values)
        return values / self.count

    def largest(self, values: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(values, distributed.ReduceOp.MAX)
        return values

    def agree(self, *values: float) -> list[float]:
        """The largest of each value over the ranks: clocks and signals differ, and decisions must not."""
        if self.count == 1:
            return list(values)
        agreed = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(agreed, distributed.ReduceOp.MAX, _between_hosts(distributed.group.WORLD))
        return agreed.tolist()

    def nearest(self, latents: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
        """Of each rank's best latent and distance for every example, the best of all."""
        if self.count == 1:
            return latents, distances
        least = -self.largest(-distances)
        winner = self.largest(torch.where(distances == least, self.index, -1))
        return self.largest(latents.where((winner == self.index)[:, None], -torch.inf)), least


@cache
def _between_hosts(everyone: Any) -> Any:
    """A group for values on the CPU. Through NCCL, each would wait for all that the GPU has still to do."""
    return everyone if distributed.get_backend(everyone) == "gloo" else distributed.new_group(backend="gloo")
