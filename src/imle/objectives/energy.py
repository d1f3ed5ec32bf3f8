"""A proper score for samples that are drawn for each example's own condition."""

from collections.abc import Callable

import torch
from torch import Tensor


def energy_kernel(squared: Tensor) -> Tensor:
    return -(squared + 1e-30).sqrt()  # a finite slope at 0


def kernel_scores(draws: Tensor, examples: Tensor, kernel: Callable[[Tensor], Tensor] = energy_kernel) -> Tensor:
    """½ E k(Y,Y') - E k(Y,y), without bias: draws (k, ..., d) and examples (..., d) -> (...)

    With the kernel -‖x - y‖ it is the energy score, and for d = 1 the CRPS. Each draw is paired with the next.
    """
    near, apart = (kernel(torch.square(draws - other).sum(-1)).mean(0) for other in (examples, draws.roll(1, 0)))
    return apart / 2 - near
