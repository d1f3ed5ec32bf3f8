"""What a conditional model's samples say for each condition: their mean, their quantiles and the categories' shares."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from imle.errors import UserError
from imle.models.networks.committee import ChainCommittee
from imle.models.networks.one_response import OneResponse
from imle.models.sampling import evaluating, seeded

if TYPE_CHECKING:
    from imle.runs.sampler import DataSampler

DRAWS = 1000
_ROWS, _MOST_VALUES = 256, 2**22


def checked_levels(levels: Any) -> list[float]:
    try:
        checked = np.atleast_1d(np.asarray(levels, float))
    except TypeError, ValueError:
        checked = np.array([])
    if checked.ndim != 1 or not len(checked) or not ((checked > 0) & (checked < 1)).all():
        raise UserError(f"quantiles must lie between 0 and 1, as in [0.05,0.5,0.95], not {levels}")
    return checked.tolist()


def quantiles(sampler: "DataSampler", conditions: Tensor, levels: Sequence[float], draws: int = DRAWS) -> Tensor:
    """(n, levels, *shape) in the data's units. Each is a value that the model can draw."""
    for column in (column for column in sampler.schema.columns if column.levels):
        raise UserError(f"column {column.name} holds categories, which have no quantiles: draw samples")
    shares, parts = torch.tensor(checked_levels(levels), dtype=torch.float64), []
    for response in _exactly(sampler, conditions):
        values = response.quantiles(shares.float().to(sampler.device)).cpu()
        parts.append(sampler.schema.decode(values.reshape(-1, 1)).view(len(values), -1, *sampler.shape))
    places = (shares * (draws + 1) - 1).round().long().clamp(0, draws - 1)
    return torch.cat(parts or [some.sort(1).values[:, places] for some in _drawn(sampler, conditions, draws)])


def expectations(sampler: "DataSampler", conditions: Tensor, draws: int = DRAWS) -> list[Tensor]:
    """For each value of a sample: its mean (n, 1), or the shares (n, levels) of its categories or of false and true."""
    schema, blocks = sampler.schema, []
    sizes = [len(c.levels) or 2 * (c.kind == "boolean") for c in schema.columns] or [0] * schema.size

    def averaged(values: Tensor, weights: Tensor, size: int) -> Tensor:
        if not size:
            return (values * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
        return weights.new_zeros(len(values), size).scatter_add_(1, values.long(), weights) / weights.sum(1, True)

    for response in _exactly(sampler, conditions):
        values, weights = (part.cpu() for part in response.nodes())
        blocks.append([averaged(schema.decode(values.reshape(-1, 1)).view_as(values), weights.double(), sizes[0])])
    for some in () if blocks else _drawn(sampler, conditions, draws):
        each = zip(some.flatten(2).double().unbind(2), sizes, strict=True)
        blocks.append([averaged(values, torch.ones_like(values), size) for values, size in each])
    return list(map(torch.cat, zip(*blocks, strict=True)))


def _exactly(sampler: "DataSampler", conditions: Tensor) -> Iterator[OneResponse]:
    """Nothing, unless the model's distribution can be read off without drawing."""
    model, given = sampler.inner, sampler.schema.given
    if isinstance(model, ChainCommittee) and sampler.schema.size == 1 and given:
        with evaluating(model):
            for rows in conditions.split(_ROWS):
                yield OneResponse.of(model, given.encode(rows).float().to(sampler.device))


def _drawn(sampler: "DataSampler", conditions: Tensor, draws: int) -> Iterator[Tensor]:
    """(rows, draws, *shape). All rows share their latents, so that an answer does not depend on the other rows."""
    half = torch.randn(-(-draws // 2), 1, sampler.latent_dim, generator=seeded(0))
    latents = torch.cat([half, -half])[:draws]
    for rows in conditions.split(max(1, _MOST_VALUES // (draws * max(sampler.schema.size, sampler.latent_dim)))):
        yield sampler.decode_several(latents.expand(-1, len(rows), -1), rows).transpose(0, 1).cpu()
