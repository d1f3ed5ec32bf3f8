"""Rows of a synthetic table in which some columns are held fixed."""

from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from imle.data.schema import Column, Schema
from imle.data.support import possible
from imle.errors import UserError
from imle.models.networks.chain import Chain
from imle.models.sampling import evaluating, seeded

if TYPE_CHECKING:
    import pandas as pd

_BLOCK, _BATCH, _MOST_DRAWS = 1024, 4096, 2**21  # the last is for one block of rows
_TOLERATED = 0.02  # of the probability, in rows that rejection would have to accept more than once


def fixed_batches(chain: Chain, schema: Schema, rows: "pd.DataFrame", n: int, seed: int | None) -> Iterator[Tensor]:
    """n samples for each of these rows, which are as the reader makes them, in the data's units."""
    places = [at for at, column in enumerate(schema.columns) if column.name in rows]
    given = Schema.of_columns([schema.columns[at] for at in places])
    values = torch.from_numpy(given.values(rows))
    for column, cells in zip(given.columns, values.T, strict=True):
        _check_possible(column, cells)
    rng = None if seed is None else seeded(seed)
    for row, encoded in zip(values, given.encode(values).tolist(), strict=True):
        for start in range(0, n, _BLOCK):
            fixed = dict(zip(places, encoded, strict=True))
            with evaluating(chain):
                samples = schema.decode(_accepted(chain, fixed, min(_BLOCK, n - start), rng)).cpu()
            samples[:, places] = row
            yield samples


def _accepted(chain: Chain, fixed: dict[int, float], n: int, rng: torch.Generator | None) -> Tensor:
    """Rejection sampling by the fixed values' likelihood w, whose bound is not known beforehand.

    The n rows of the highest w/U are those that a bound just under them would accept. So it draws until that is one.
    """
    device = chain.means.device
    kept, keys, weights = torch.empty(0, *chain.shape, device=device), torch.empty(0), torch.empty(0)
    for done in count():
        size = _BATCH if done else max(512, n + 1)
        rows, new = chain.draw(torch.randn(size, chain.latent_dim, generator=rng).to(device), fixed)
        weights = torch.cat([weights, new := new.cpu()])
        keys, best = torch.cat([keys, new - torch.rand(size, generator=rng).log()]).topk(n + 1)
        kept = torch.cat([kept, rows])[best]
        if (weights.softmax(0) * -torch.expm1(keys[-1] - weights).clamp(max=0)).sum() <= _TOLERATED:
            break
        if len(weights) >= _MOST_DRAWS:
            raise UserError(
                "the fixed values are too rare to draw that many rows: ask for fewer, or train with these columns first"
            )
    return kept[:n][torch.randperm(n, generator=rng)]


def _check_possible(column: Column, values: Tensor) -> None:
    assert column.support is not None
    (low, high), known = column.support.ends, values[~values.isnan()]
    nearest = possible(known[:, None], [column.support], [column.centre])[:, 0]
    if not column.support.bounds:
        is_possible = torch.isin(nearest, known.new_tensor(column.support.spikes)) & torch.isclose(nearest, known)
    else:  # the bounds lie a little inside the data's extremes
        is_possible = (known - (low + high) / 2).abs() <= 0.6 * (high - low)
    if column.kind == "integer" and (known != known.round()).any():
        raise UserError(f"column {column.name} takes only whole numbers")
    if not is_possible.all():
        seen = (low, high) if column.support.bounds else column.support.spikes[:20]
        shown = Schema.of_columns([column]).frame(known.new_tensor(seen))[column.name].map(str)
        raise UserError(f"column {column.name} takes only {(' to ' if column.support.bounds else ', ').join(shown)}")
