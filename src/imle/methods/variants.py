"""Parts that are handed to `IMLE`: whom to rematch, which samples to reject, and which to bring in."""

from collections.abc import Callable
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, validate_call
from torch import Tensor

from imle.data.split import Split
from imle.errors import UserError
from imle.methods.pool import Pool
from imle.pairwise import kth_distance, nearest

Share = Annotated[float, Field(gt=0, lt=1)]

_LEAST_ADMITTED = 0.1  # of each chunk of the pool
_MOST_STRAYS = 256


class Rematching:
    """The paper's rule: every example of a round gets a new latent."""

    def check(self, examples: Split) -> None:
        """Refuses examples that it cannot work with."""

    def reset(self, examples: int, latent_dim: int, device: torch.device) -> None:
        """Called as a fit starts."""

    def due(self, chosen: Tensor, measure: Callable[[Tensor], Tensor]) -> Tensor:
        """Which of the round's examples to match, as a mask. `measure` gives their distances for some latents."""
        return torch.ones_like(chosen, dtype=torch.bool)

    def update(self, chosen: Tensor, due: Tensor, latents: Tensor, distances: Tensor, passes: float) -> Tensor:
        """Takes the matches of those that were due, and gives the latents for `passes` over all the chosen."""
        return latents

    def state_dict(self) -> dict[str, Tensor]:
        return {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, value in self.state_dict().items():
            value.copy_(state[name])


class AdaptiveRematching(Rematching):
    """Adaptive IMLE (Aghabozorgi, Peng and Li, 2023): an example keeps its latent until that has been learned.

    Args:
        tightening: γ. A match at distance d is learned once it is nearer than (1 - γ)·d.
        youngest: passes over a match before it may be replaced.
        oldest: passes after which it is replaced regardless.
    """

    @validate_call
    def __init__(self, tightening: Share = 0.02, youngest: NonNegativeFloat = 5, oldest: PositiveFloat = 20) -> None:
        if youngest > oldest:
            raise UserError(f"youngest ({youngest:g}) cannot exceed oldest ({oldest:g})")
        self.tightening, self.youngest, self.oldest = tightening, youngest, oldest

    def check(self, examples: Split) -> None:
        if not getattr(examples, "has_identity", True):
            raise UserError("adaptive rematching must find each example again, so it needs a Dataset with an index")

    def reset(self, examples: int, latent_dim: int, device: torch.device) -> None:
        self.latents = torch.zeros(examples, latent_dim, device=device)
        self.thresholds = torch.zeros(examples, device=device)
        self.ages = torch.full([examples], torch.inf, device=device)

    def due(self, chosen: Tensor, measure: Callable[[Tensor], Tensor]) -> Tensor:
        is_learned = measure(self.latents[chosen]) < self.thresholds[chosen]
        return (is_learned & (self.ages[chosen] >= self.youngest)) | (self.ages[chosen] >= self.oldest)

    def update(self, chosen: Tensor, due: Tensor, latents: Tensor, distances: Tensor, passes: float) -> Tensor:
        self.latents[chosen[due]], self.ages[chosen[due]] = latents, 0
        self.thresholds[chosen[due]] = (1 - self.tightening) * distances
        self.ages[chosen] += passes
        return self.latents[chosen]

    def state_dict(self) -> dict[str, Tensor]:
        return {"latents": self.latents, "thresholds": self.thresholds, "ages": self.ages}


class Rejection:
    """RS-IMLE (Vashist, Peng and Li, 2024): samples within ε of any example are dropped before the matching.

    Training then pulls on the latents whose samples are not yet good, rather than polishing the best.
    Where each example has candidates of its own, it passes over those within ε of itself, as in IMLE Policy.

    Args:
        radius: ε, as a multiple of the median distance from an example to the nearest other one.
    """

    @validate_call
    def __init__(self, radius: PositiveFloat = 0.5) -> None:
        self.radius = radius

    def calibrate(self, examples: Tensor) -> None:
        """Sees as many embedded examples as a round matches."""
        gaps = kth_distance(examples, examples, min(2, len(examples)))
        gaps = gaps[gaps > 0]  # duplicates say nothing about the spacing
        self.threshold = self.radius**2 * gaps.median().item() if len(gaps) else 0.0

    def admit(self, examples: Tensor, samples: Tensor) -> Tensor:
        """The rows of `samples` to match among. The farthest tenth always stay, so that training cannot stall."""
        distances, _ = nearest(samples, examples)
        count = max(int((distances > self.threshold).sum()), int(_LEAST_ADMITTED * len(samples)), 1)
        return distances.topk(count, sorted=False).indices


def pairs_for_strays(pool: Pool, examples: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor]:
    """Examples' places and latents, for samples that lie farther from the nearest example than its neighbour does.

    No example picks such a sample, so IMLE would leave it there. It is pulled to the one that a one-to-one
    assignment gives it, which also moves the shares to the data's.
    """
    from scipy.optimize import linear_sum_assignment

    examples, labels = examples[:_MOST_STRAYS], None if labels is None else labels[:_MOST_STRAYS]
    latents = pool.latents(len(examples))
    with pool.drawing():
        points = pool.points(latents, labels)
    costs = pool.round.ranks.largest(torch.cdist(points, examples).square())
    if labels is not None:
        costs = costs.where(labels[:, None] == labels, torch.inf)
    least, closest = costs.min(1)
    is_stray = least > kth_distance(examples, examples, min(2, len(examples))).to(least)[closest]
    partners = torch.from_numpy(linear_sum_assignment(costs.cpu())[1]).to(costs.device)
    return partners[is_stray], latents[is_stray]
