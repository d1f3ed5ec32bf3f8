"""IMLE's minimum, softened to a likelihood, for samples that carry their own noise."""

import torch
from pydantic import NonNegativeFloat, validate_call
from torch import Tensor, nn

from imle.errors import UserError
from imle.objectives.distances import Distance
from imle.objectives.losses import Loss

_NEGLIGIBLE = 40  # nats under the best sample. The others' gradients would be denormal numbers, which are slow


def soft_minimum(log_terms: Tensor) -> Tensor:
    """-log Σ_j w_j p(x | sample j), summed over the parts of each example: (..., parts, samples) -> (...)

    As the noise shrinks, only the nearest sample's term is left, and this becomes a multiple of its distance.
    """
    return -log_terms.clamp(min=log_terms.detach().amax(-1, keepdim=True) - _NEGLIGIBLE).logsumexp(-1).sum(-1)


class SoftMinimum(Loss):
    """Every sample is pulled to an example as far as it explains it, so shares and spreads come out right.

    Args:
        prior: λ of a Laplace prior exp(-λ|w|) on the weights. It keeps a few examples from being learnt by heart,
            and hardly matters beside many.
    """

    is_soft = True

    @validate_call
    def __init__(self, prior: NonNegativeFloat = 4) -> None:
        super().__init__()
        self.prior = prior

    def check(self, model: nn.Module) -> None:
        if not hasattr(model, "log_terms"):
            raise UserError("the soft minimum needs samples that carry their own noise, as those of model=chain do")

    def __call__(self, distance: Distance, model: nn.Module, inputs: tuple[Tensor, ...], examples: Tensor) -> Tensor:
        return soft_minimum(model.log_terms(examples, *inputs[1:]))  # type: ignore[operator]

    def of_weights(self, model: nn.Module) -> Tensor:
        return self.prior * torch.stack([weight.abs().sum() for weight in model.weights()]).sum()  # type: ignore[operator]
