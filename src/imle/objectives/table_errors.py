"""How far two tables' columns, and pairs of them, are apart. Rows are as `Schema.decode` gives them."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from imle.data.schema import Column

_BINS = 10


def column_errors(columns: Sequence[Column], rows: np.ndarray, real: np.ndarray) -> list[float]:
    """Total variation for a category, and else the Kolmogorov distance, with a missing value as the largest."""
    errors = []
    for column, *sides in zip(columns, rows.T, real.T, strict=True):
        distinct, places = np.unique(np.concatenate(sides), return_inverse=True)
        gaps = _gaps(places[: len(rows)], places[len(rows) :], len(distinct))
        errors.append(float(np.abs(gaps).sum() / 2 if column.levels else np.abs(gaps.cumsum()).max()))
    return errors


def pair_errors(columns: Sequence[Column], rows: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Total variation (columns, columns) over each pair's grid of deciles or commonest categories."""
    ours, theirs = zip(*map(_binned, columns, rows.T, real.T, strict=True), strict=True)
    errors, size = np.zeros((len(columns), len(columns))), _BINS + 1
    for a, b in combinations(range(len(columns)), 2):
        gaps = _gaps(ours[a] * size + ours[b], theirs[a] * size + theirs[b], size**2)
        errors[a, b] = errors[b, a] = np.abs(gaps).sum() / 2
    return errors


def _binned(column: Column, values: np.ndarray, real: np.ndarray) -> list[np.ndarray]:
    if column.levels:
        sides = [by_frequency(side, real).clip(max=_BINS - 1) for side in (values, real)]
    else:
        known = real[~np.isnan(real)]
        cuts = np.quantile(known, np.arange(1, _BINS) / _BINS) if len(known) else known
        # The mean of both sides gives a spike a bin of its own.
        sides = [(cuts.searchsorted(x) + cuts.searchsorted(x, "right")) // 2 + 0 * x for x in (values, real)]
    return [np.nan_to_num(side, nan=_BINS).astype(int) for side in sides]


def _gaps(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(first, minlength=size) / len(first) - np.bincount(second, minlength=size) / len(second)


def by_frequency(places: np.ndarray, known: np.ndarray) -> np.ndarray:
    """0 for the category that is commonest among the `known`, and so on."""
    codes, seen = (np.nan_to_num(side, nan=0).astype(int) for side in (places, known))
    ranks = np.argsort(np.argsort(-np.bincount(seen, minlength=codes.max() + 1), stable=True))
    return ranks[codes] + 0 * places
