"""A model with its `Schema`, which takes and gives values as the data have them."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from imle.data.schema import Dialect, Schema
from imle.errors import UserError
from imle.models.condition import UNCONDITIONAL, inputs, several
from imle.models.families.family import Frozen
from imle.models.networks.chain import Chain
from imle.models.sampling import Sampler
from imle.runs import plans, ranges
from imle.runs.fixed import fixed_batches

if TYPE_CHECKING:
    import pandas as pd


class Decoding(nn.Module):
    """`model` works on what `schema` encodes. From outside this works in the data's units, or on `outer`'s encoding."""

    def __init__(self, model: nn.Module, schema: Schema, latent_dim: int, outer: Schema | None = None) -> None:
        super().__init__()
        self.model, self.outer, self.condition = model, outer, getattr(model, "condition", None)
        self.schema: Schema = schema
        self.latent_dim: int = latent_dim

    def forward(self, latents: Tensor, conditions: Tensor | None = None) -> Tensor:
        return self._outward(self.model(*inputs(latents, None if conditions is None else self._inward(conditions))))

    def draws(self, latents: Tensor, conditions: Tensor) -> Tensor:
        samples = several(self.model, latents, self._inward(conditions))
        return self._outward(samples.flatten(0, 1)).unflatten(0, samples.shape[:2])

    def _inward(self, conditions: Tensor) -> Tensor:
        if not self.schema.given:
            return conditions
        values = self.outer.given.decode(conditions) if self.outer and self.outer.given else conditions
        return self.schema.given.encode(values).float()

    def _outward(self, samples: Tensor) -> Tensor:
        values = self.schema.decode(samples.float())
        return self.outer.encode(values) if self.outer else values


class DataSampler(Sampler):
    """What `imle.load` returns. `model` maps latents to examples in the data's units, and `inner` to encoded ones."""

    def __init__(self, inner: nn.Module, latent_dim: int | None = None, schema: Schema | None = None) -> None:
        super().__init__(inner, latent_dim)
        if schema is None:
            given = Schema(self.condition.shape) if self.condition and self.has_own_conditions else None
            schema = Schema(Sampler(inner, latent_dim).shape, given=given)
        self.inner, self.schema = inner, schema
        if self.schema.all_columns and not isinstance(inner, Frozen):
            self.model = Decoding(inner, self.schema, self.latent_dim)

    @property
    def dtype(self) -> torch.dtype:
        return torch.promote_types(super().dtype, self.schema.dtype)

    @property
    def condition_dtype(self) -> torch.dtype:
        return torch.promote_types(super().dtype, (self.schema.given or Schema(())).dtype)

    @property
    def columns(self) -> list[str] | None:
        return self.schema.value_names if self.schema.columns else None

    def frame(self, n: int, seed: int | None = None, fixed: Any = None) -> "pd.DataFrame":
        """n rows of a table, with its categories and dates. `fixed` is a dict, or a DataFrame for n rows each."""
        if fixed is None or n <= 0:
            return self.schema.frame(self.sample(n, seed))
        return self.schema.frame(torch.cat(list(self.fixed_batches(self.read_fixed(fixed), n, seed))))

    def read_fixed(self, source: Any, dialect: Dialect | None = None) -> "pd.DataFrame":
        """Some of a synthetic table's columns, from a dict, a DataFrame or a file."""
        import pandas as pd

        from imle.data.table_reader import read_some

        if not isinstance(self.inner, Chain) or not self.schema.is_synthetic:
            raise UserError("only a model of a synthetic table can hold columns fixed")
        return read_some(pd.DataFrame([source]) if isinstance(source, dict) else source, self.schema, dialect)

    def fixed_batches(self, rows: "pd.DataFrame", n: int, seed: int | None) -> Iterator[Tensor]:
        assert isinstance(self.inner, Chain)
        return fixed_batches(self.inner, self.schema, rows, n, seed)

    def conditions(self, n: int, seed: int | None, given: Any = None) -> Tensor | None:
        return super().conditions(n, seed, self.condition_values(given))

    def condition_values(self, given: Any) -> Any:
        """A model of a table also takes a DataFrame, or a dict for one row, whose columns it finds by name."""
        if not (self.schema.given and self.schema.given.columns and hasattr(given, "keys")):
            return given
        import pandas as pd

        from imle.data.table_reader import read_values

        if isinstance(given, pd.Series) and given.name in self.schema.given.value_names:
            given = given.to_frame()
        is_row = not isinstance(given, pd.DataFrame) and not any(map(pd.api.types.is_list_like, dict(given).values()))
        return read_values(pd.DataFrame([dict(given)] if is_row else given), self.schema.given, self.schema.dialect)

    def each_condition(self, given: Any) -> Tensor:
        """One condition or several, as the model takes them: (n, ...)"""
        if self.condition is None:
            raise UserError(UNCONDITIONAL)
        values = self.condition_values(given)
        count = max(1, math.prod(np.shape(values)) // math.prod(self.condition.shape))
        return self.condition.for_samples(count, values, self.takes_gaps)

    def quantiles(self, levels: Sequence[float], condition: Any, draws: int = ranges.DRAWS) -> Tensor:
        """Of each value, for each condition: (n, levels, *shape). A committee's single response needs no `draws`."""
        return ranges.quantiles(self, self.each_condition(condition), levels, draws)

    def plan(self, states: Any, continuing: Any = None, draws: int = 8, seed: int | None = None) -> np.ndarray:
        """For a model of episodes: the next actions (predicted, columns).

        Args:
            states: the episode's so far, (steps, columns) or a DataFrame. Only the last few are read.
            continuing: the last plan's actions that have not been taken. With them it makes `draws` plans, and gives
                the one whose start lies nearest.
        """
        return plans.plan(self, states, continuing, draws, seed)

    def encoded_as(self, schema: Schema) -> Sampler:
        """To set beside data that `schema` has encoded."""
        is_plain = not (schema.is_encoded or self.schema.is_encoded or self.schema.is_synthetic)
        return Sampler(
            self.inner if is_plain else Decoding(self.inner, self.schema, self.latent_dim, schema), self.latent_dim
        )
