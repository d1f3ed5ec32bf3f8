"""Data sets that need no files. Their splits never depend on a run's seed."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from imle.data.split import Split
from imle.data.splits import Splits
from imle.errors import UserError
from imle.memory import require_memory


def digits() -> Splits:
    """scikit-learn's 1,797 digits of 8x8 pixels, shuffled: 1,197 train, 300 validate and 300 test."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    everything = Split(torch.tensor(bunch.images[:, None] / 16, dtype=torch.float32), torch.tensor(bunch.target))
    order = torch.randperm(len(everything), generator=torch.Generator().manual_seed(0))
    train, validation, test = map(everything.subset, order.tensor_split([-600, -300]))
    return Splits(train, validation, test, is_public=True)


def gaussian_grid(
    side: PositiveInt = 5,
    scale: PositiveFloat = 0.05,
    size: Annotated[int, Field(ge=50)] = 10_000,
    rare_modes: NonNegativeInt = 0,
    rare_weight: PositiveFloat = 0.05,
) -> Splits:
    """A 2-D mixture of side x side Gaussians, 2 apart. `size` points train; a quarter as many validate and test.

    `rare_modes` of them, picked at random, are `rare_weight` times as likely as the others.
    """
    if rare_modes > side**2:
        raise UserError(f"rare_modes is {rare_modes}, but there are only {side**2} modes")
    require_memory({"lower data.size": 48 * size, "lower data.side": 32 * side**2})
    rng = torch.Generator().manual_seed(0)
    line = 2.0 * torch.arange(side) - (side - 1)
    modes = torch.cartesian_prod(line, line)
    weights = torch.ones(len(modes))
    weights[torch.randperm(len(modes), generator=rng)[:rare_modes]] = rare_weight

    def draw(count: int) -> Split:
        chosen = torch.multinomial(weights, count, replacement=True, generator=rng)
        return Split(modes[chosen] + scale * torch.randn(count, 2, generator=rng))

    return Splits(
        draw(size), draw(size // 4), draw(size // 4), modes=modes, mode_scale=scale, mode_shares=weights, is_public=True
    )
