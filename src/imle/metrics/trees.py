"""What boosted trees make of a synthetic table. Rows are as `Schema.decode` gives them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score

from imle.data.schema import Column
from imle.objectives.table_errors import by_frequency

_MOST_LEVELS, _MOST_CLASSES = 250, 10
_MOST_DETECTED = 200_000  # values on each side


class Trees:
    """Compares rows with `held_out` ones."""

    def __init__(self, columns: Sequence[Column], held_out: np.ndarray) -> None:
        self.held_out = held_out
        self.is_category = np.array([column.kind == "category" for column in columns])

    def detector(self, rows: np.ndarray) -> float:
        """The cross-validated AUC of boosted trees that tell the rows from held-out ones."""
        count = min(len(rows), len(self.held_out), max(500, _MOST_DETECTED // rows.shape[1]))
        both = self._for_trees(np.concatenate([self.held_out[:count], rows[:count]]))
        trees = _trees(HistGradientBoostingClassifier, self.is_category, count)
        folds = StratifiedKFold(4, shuffle=True, random_state=0)
        return float(cross_val_score(trees, both, np.arange(2 * count) >= count, cv=folds, scoring="roc_auc").mean())

    def utility(self, rows: np.ndarray, target: int) -> dict[str, float]:
        """How well boosted trees that learn the target from the rows predict it for held-out ones: AUC or R²."""
        both = self._for_trees(np.concatenate([self.held_out, rows]))
        x, y, is_taught = np.delete(both, target, 1), both[:, target], np.arange(len(both)) >= len(self.held_out)
        taught, tested = is_taught & ~np.isnan(y), ~is_taught & ~np.isnan(y)
        is_category, truth = np.delete(self.is_category, target), y[tested]
        classes, counts = np.unique(truth, return_counts=True)
        if len(classes) < 2 or not (count := int(taught.sum())):
            return {}
        if not (self.is_category[target] or len(classes) == 2):
            trees = _trees(HistGradientBoostingRegressor, is_category, count).fit(x[taught], y[taught])
            return {"utility_r2": float(r2_score(truth, trees.predict(x[tested])))}
        scores = []
        for level in classes[np.argsort(-counts, stable=True)][: min(_MOST_CLASSES, len(classes) - 1)]:
            trees = _trees(HistGradientBoostingClassifier, is_category, count).fit(x[taught], y[taught] == level)
            scores.append(roc_auc_score(truth == level, trees.decision_function(x[tested])))
        return {"utility_auc": float(np.mean(scores))}

    def _for_trees(self, rows: np.ndarray) -> np.ndarray:
        """They take only so many categories, and no column without a value."""
        for at in np.flatnonzero(self.is_category):
            rows[:, at] = by_frequency(rows[:, at], rows[:, at]).clip(max=_MOST_LEVELS)
        return np.where(np.isnan(rows) & ~self.is_category, np.finfo(np.float32).min, rows)


def _trees(kind: Any, is_category: np.ndarray, rows: int) -> Any:
    leaf = int(np.clip(rows // 10, 2, 20))
    return kind(categorical_features=is_category, min_samples_leaf=leaf, early_stopping=False, random_state=0)
