"""Whether a conditional model's samples are as uncertain as they should be."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from imle.data.schema import Schema
from imle.data.split import Split
from imle.models.sampling import Sampler, seeded
from imle.objectives.energy import kernel_scores

LEVELS = (50, 90)  # per cent
_DRAWS, _DRAWS_OF_LARGE, _LARGE = 399, 19, 32  # so that each rank's chance is a whole part of 5%
_MOST_VALUES, _FEWEST_ROWS = 2**23, 4


@dataclass
class Forecasts:
    """Samples (k, n, values) for each of n held-out examples (n, values), as `schema` encodes them."""

    draws: Tensor
    examples: Tensor
    schema: Schema

    @classmethod
    def of(
        cls, sampler: Sampler, held_out: Split, schema: Schema, draws: int = 0, rng: torch.Generator | None = None
    ) -> Forecasts:
        count, conditions = draws or cls.draws_for(schema), held_out.given()
        assert conditions is not None
        latents = sampler.latents(count * len(held_out), rng or seeded(0)).unflatten(0, (count, -1))
        return cls(sampler.decode_several(latents, conditions).flatten(2).cpu(), held_out[:].flatten(1).cpu(), schema)

    @staticmethod
    def draws_for(schema: Schema) -> int:
        return _DRAWS_OF_LARGE if schema.size >= _LARGE else _DRAWS

    @classmethod
    def rows_for(cls, sampler: Sampler, held_out: Split, schema: Schema, most: int) -> Split:
        """As many as memory and patience allow."""
        draws = cls.draws_for(schema)
        fitting = _MOST_VALUES // (draws * max(sampler.latent_dim, schema.size))
        return held_out.at_most(
            max(_FEWEST_ROWS, min(most, fitting, sampler.affordable(4 * draws * most) // draws // 4))
        )

    def scores(self) -> dict[str, float]:
        named = {self.name: self.energy()}
        if (chances := self.chances) is not None:
            return named | {"accuracy": (chances[0].argmax(1) == chances[1]).float().mean().item()}
        outside = (self.ranks - 0.5).abs()
        for level in LEVELS if len(outside) else ():
            named[f"cover_{level}"] = (outside < level / 200).float().mean().item()
            named[f"cover_{level}_stderr"] = (level * (100 - level) / len(self.examples)) ** 0.5 / 100
        return named

    @property
    def name(self) -> str:
        return "crps" if self.schema.size == 1 and not self.schema.has_corners else "energy_score"

    def energy(self) -> float:
        """For one number it is in the data's units; for several, each is in standard units."""
        unit = self.schema.columns[0].scale if self.name == "crps" and self.schema.columns else 1
        return unit * kernel_scores(*self.points()).mean().item()

    def points(self) -> tuple[Tensor, Tensor]:
        """The draws and the examples, so that distances mean something."""
        points, truth = (self.schema.points(values) for values in (self.draws.flatten(0, 1), self.examples))
        return points.unflatten(0, self.draws.shape[:2]), truth

    def own_distances(self) -> Tensor:
        """Squared, from each example to its samples: (k, n)"""
        return torch.sub(*self.points()).square().sum(2)

    @cached_property
    def ranks(self) -> Tensor:
        """Each real value's place among its samples, from 0 to 1, with ties broken at random. Even, if all is well.

        Categories have none, and neither has a value that all samples hit, such as a blank pixel.
        """
        draws, examples = (self.values(values) for values in (self.draws, self.examples))
        below, tied = (draws < examples).sum(0), (draws == examples).sum(0)
        ranks = (below + (tied + 1) * torch.rand(tied.shape, generator=seeded(1))) / (len(draws) + 1)
        is_ordered = torch.tensor([not column.levels for column in self.schema.columns] or [True])
        return ranks[(tied < len(draws)) & is_ordered]

    @property
    def chances(self) -> tuple[Tensor, Tensor] | None:
        """For a single category or boolean: each one's share of the samples (n, classes), and the real one (n,)."""
        if self.schema.size > 1 or not any(column.levels or column.kind == "boolean" for column in self.schema.columns):
            return None
        draws, examples = (self.values(values)[..., 0].long() for values in (self.draws, self.examples))
        counts = torch.zeros(len(examples), len(self.schema.columns[0].levels) or 2)
        return counts.scatter_add_(1, draws.T, torch.ones(draws.T.shape)) / len(draws), examples

    def values(self, encoded: Tensor) -> Tensor:
        """In the data's units and rounding."""
        if self.schema.is_image:
            return (255 * encoded).round()
        return self.schema.decode(encoded.reshape(-1, *self.schema.shape)).view(encoded.shape)
