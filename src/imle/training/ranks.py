"""Everything that crosses between the processes of one fit, other than DDP's gradients."""

from dataclasses import dataclass

import torch
import torch.distributed as distributed
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    """This process among `count`. All draw the same random numbers, and each works on its share of them."""

    index: int = 0
    count: int = 1
    device: torch.device | str = "cpu"

    def share(self, rows: Tensor) -> Tensor:
        return rows[self.index :: self.count]

    def mean(self, losses: Tensor, batch_size: int) -> Tensor:
        """For this rank's share of a batch: DDP's average of these is the batch's mean, however uneven the shares."""
        return losses.mean() * (len(losses) * self.count / batch_size)

    def largest(self, values: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(values, distributed.ReduceOp.MAX)
        return values

    def agree(self, *values: float) -> list[float]:
        """The largest of each value over the ranks: clocks and signals differ, and decisions must not."""
        if self.count == 1:
            return list(values)
        return self.largest(torch.tensor(values, dtype=torch.float64, device=self.device)).tolist()

    def nearest(self, latents: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
        """Of each rank's best latent and distance for every example, the best of all."""
        if self.count == 1:
            return latents, distances
        least = -self.largest(-distances)
        winner = self.largest(torch.where(distances == least, self.index, -1))
        return self.largest(latents.where((winner == self.index)[:, None], -torch.inf)), least
