"""A model with its `Schema`, which takes and gives values as the data have them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from imle.data.schema import Dialect, Schema
from imle.errors import UserError
from imle.models.condition import inputs
from imle.models.families.family import Frozen
from imle.models.networks.chain import Chain
from imle.models.sampling import Sampler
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
        if self.schema.given and conditions is not None:
            values = self.outer.given.decode(conditions) if self.outer and self.outer.given else conditions
            conditions = self.schema.given.encode(values).float()
        values = self.schema.decode(self.model(*inputs(latents, conditions)).float())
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

        if not self.schema.is_synthetic:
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

    def encoded_as(self, schema: Schema) -> Sampler:
        """To set beside data that `schema` has encoded."""
        is_plain = not (schema.is_encoded or self.schema.is_encoded or self.schema.is_synthetic)
        return Sampler(
            self.inner if is_plain else Decoding(self.inner, self.schema, self.latent_dim, schema), self.latent_dim
        )
