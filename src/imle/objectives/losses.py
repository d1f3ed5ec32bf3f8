"""What a step minimises for a sample and the example that it was matched with."""

from typing import Literal

from pydantic import PositiveFloat, validate_call
from torch import Tensor, nn
from torch.nn.functional import interpolate

from imle.errors import UserError
from imle.objectives.distances import Distance


class Loss:
    """Σ ρ(r) over the residuals r of a distance. Matching always uses the squares.

    Args:
        penalty: ρ is r², 2c|r|, the pseudo-Huber 2c²(√(1 + r²/c²) - 1), or Geman-McClure's c²r²/(c² + r²).
            "unsquared" is the root of Σ r², the distance itself.
        scale: c, the residual beyond which a robust penalty gives way. For images, 1 is black to white.
        every_stage: also compare each smaller output of the model's `pyramid` with the shrunken example,
            in pixels, and average over the stages (ROMS-IMLE).
    """

    is_soft = False  # whether it weighs all samples itself, and so needs no matching

    @validate_call
    def __init__(
        self,
        penalty: Literal["squared", "absolute", "huber", "geman_mcclure", "unsquared"] = "squared",
        scale: PositiveFloat = 0.2,
        every_stage: bool = False,
    ) -> None:
        self.penalty, self.scale, self.every_stage = penalty, scale, every_stage

    def check(self, model: nn.Module) -> None:
        if hasattr(model, "log_terms"):
            raise UserError("a chain's samples carry their own noise, so it is fitted by loss=soft_minimum")
        if self.every_stage and not hasattr(model, "pyramid"):
            raise UserError("loss.every_stage needs a model with an output at every stage, such as model=residual")

    def __call__(self, distance: Distance, model: nn.Module, inputs: tuple[Tensor, ...], examples: Tensor) -> Tensor:
        """One loss for each pair: (batch,)"""
        *drafts, samples = model.pyramid(*inputs) if self.every_stage else [model(*inputs)]  # type: ignore[operator]
        is_plain = self.penalty in ("squared", "unsquared")
        losses = distance(samples, examples) if is_plain else distance(samples, examples, self.rho)
        for draft in drafts:
            residuals = draft - interpolate(examples, draft.shape[2:], mode="area")
            losses = losses + self.rho(residuals).flatten(1).mean(1) * examples[0].numel()
        losses = losses / (1 + len(drafts))
        return (losses + 1e-12).sqrt() if self.penalty == "unsquared" else losses

    def of_weights(self, model: nn.Module) -> Tensor | float:
        """A term that counts once for all the examples."""
        return 0.0

    def rho(self, residuals: Tensor) -> Tensor:
        if self.penalty == "absolute":
            return 2 * self.scale * residuals.abs()
        squares, bend = residuals.square(), self.scale**2
        if self.penalty == "huber":
            return 2 * bend * ((1 + squares / bend).sqrt() - 1)
        return bend * squares / (bend + squares) if self.penalty == "geman_mcclure" else squares
