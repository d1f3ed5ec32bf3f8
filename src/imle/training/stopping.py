"""Stopping once held-out examples gain no more, with the weights that suited them best."""

from copy import deepcopy

import torch
from torch import Tensor, nn


class Stopping(nn.Module):
    """It waits for `patience` rounds without a lower score, and half as long again as it took to reach the lowest."""

    lowest: Tensor
    reached: Tensor

    def __init__(self, model: nn.Module, patience: int) -> None:
        super().__init__()
        self.module, self.patience = deepcopy(model).requires_grad_(False), patience
        self.register_buffer("lowest", torch.tensor(torch.inf))
        self.register_buffer("reached", torch.tensor(-1))

    @property
    def has_best(self) -> bool:
        return bool(self.reached >= 0)

    def reset(self) -> None:
        """An earlier fit's scores may be of other data."""
        self.lowest.fill_(torch.inf)
        self.reached.fill_(-1)

    def is_over(self, model: nn.Module, score: float, epoch: int) -> bool:
        if score < self.lowest:
            self.module.load_state_dict(model.state_dict())
            self.lowest.fill_(score)
            self.reached.fill_(epoch)
        return bool(epoch - self.reached >= self.patience + self.reached // 2)
