"""The scores of a model of a whole table, each beside that of real rows."""

import numpy as np
from torch import Tensor

from imle.data.columns import name_key
from imle.data.split import Split
from imle.data.splits import Splits
from imle.errors import UserError
from imle.metrics.trees import Trees
from imle.objectives.table_errors import column_errors, pair_errors
from imle.runs.sampler import DataSampler

_MOST_ROWS, _MOST_PAIRS = 10_000, 500


class TableEvaluation:
    def __init__(self, splits: Splits, target: str | int | None) -> None:
        self.splits, self.schema, self.names = splits, splits.schema, splits.schema.value_names
        self.target = None if target is None else self._place_of(str(target))

    def __call__(self, samples: Tensor, split: str) -> dict[str, float]:
        columns, held_out = self.schema.columns, self._rows(getattr(self.splits, split))
        trees, pairs = Trees(columns, held_out), np.transpose(np.triu_indices(len(columns), 1))
        scores: dict[str, float] = {}
        for prefix, side in (split, Split(samples.cpu())), ("real", self.splits.train):
            rows = self._rows(side, len(samples))
            of_columns, of_pairs = column_errors(columns, rows, held_out), pair_errors(columns, rows, held_out)
            named = {"detector": trees.detector(rows), "column_error": float(np.mean(of_columns))}
            named["worst_column"] = max(of_columns)
            if len(pairs):
                named["pair_error"] = of_pairs.sum() / (len(columns) * (len(columns) - 1))
                named["worst_pair"] = of_pairs.max()
            if prefix == split:  # the samples' worst are listed, for both
                pairs = pairs[np.argsort(-of_pairs[*pairs.T], stable=True)[:_MOST_PAIRS]]
            named |= {} if self.target is None else trees.utility(rows, self.target)
            named |= {f"columns/{name}/error": error for name, error in zip(self.names, of_columns, strict=True)}
            named |= {f"pairs/{self.names[a]} & {self.names[b]}/error": of_pairs[a, b] for a, b in pairs}
            scores |= {f"{prefix}/{name}": float(value) for name, value in named.items()}
        return scores

    def validate(self, model: DataSampler) -> dict[str, float]:
        """What a sweeper minimises, whichever network draws the table."""
        held_out = self._rows(self.splits.validation)
        rows = self._rows(Split(model.encoded_as(self.schema).sample(len(held_out), 1)))
        return {"val/detector": Trees(self.schema.columns, held_out).detector(rows)}

    def _rows(self, split: Split, most: int = _MOST_ROWS) -> np.ndarray:
        return self.schema.decode(split.at_most(most)[:]).double().numpy()

    def _place_of(self, name: str) -> int:
        for key, keys in (name, self.names), (name_key(name), list(map(name_key, self.names))):
            if key in keys and len(keys) > 1:
                return keys.index(key)
        raise UserError(f"there is no column {name!r} to predict from others. There are {', '.join(self.names[:50])}")
