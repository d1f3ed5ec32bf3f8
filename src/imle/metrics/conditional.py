"""Scores that ask whether samples follow their conditions."""

import torch
from torch import Tensor

from imle.data.schema import Schema
from imle.data.split import Split
from imle.models.sampling import seeded
from imle.pairwise import nearest
from imle.runs.forecasts import Forecasts

_MOST_NEIGHBOURS, _MOST_KNOWN, _MOST_VALUES, _MOST_DRAWS = 256, 20_000, 2**25, 64


def baseline_score(train: Split, tuning: Split, scored: Split, schema: Schema) -> float:
    """That of drawing from the examples with the nearest inputs, of which it takes as many as suit `tuning` best."""
    widest = max(schema.size, schema.given.size if schema.given else 1)
    known = train.at_most(max(16, min(_MOST_KNOWN, _MOST_VALUES // widest)))
    inputs, values = _input_points(known, schema), known[:].flatten(1)
    spreads = inputs.std(0, correction=0)
    units = 1 if not schema.given or schema.given.is_image or schema.given.columns else spreads.where(spreads > 0, 1)

    def scores(rows: Split, counts: list[int]) -> list[float]:
        closest = nearest(_input_points(rows, schema) / units, inputs / units, k=counts[-1])[1].T
        picks = torch.rand(min(_MOST_DRAWS, Forecasts.draws_for(schema)), len(rows), generator=seeded(0))
        chosen = (closest.gather(0, (picks * count).long()) for count in counts)
        return [Forecasts(values[places], rows[:].flatten(1), schema).energy() for places in chosen]

    counts = [2**power for power in range(min(_MOST_NEIGHBOURS, len(known)).bit_length())]
    tried = scores(tuning.at_most(len(scored)), counts)
    return scores(scored, [counts[tried.index(min(tried))]])[0]


def label_agreement(samples: Tensor, requested: Tensor | None, real: Tensor, real_labels: Tensor | None) -> float:
    """The share of samples whose nearest real example has the label that was asked for."""
    assert requested is not None and real_labels is not None  # noqa: PT018
    return (real_labels[nearest(samples, real)[1].cpu()] == requested).float().mean().item()


def _input_points(rows: Split, schema: Schema) -> Tensor:
    conditions = rows.given()
    assert conditions is not None
    return schema.given.points(conditions.flatten(1)) if schema.given else conditions[:, None].float()
