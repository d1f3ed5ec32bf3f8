"""Telling a row of totals from an observation, by its numbers alone."""

import logging
from collections import defaultdict

import numpy as np

from imle.data.splits import Table
from imle.errors import UserError

_FEWEST_TERMS, _ROUNDING = 3, 1e-3


def without_totals(rows: Table, numeric: list[str], totals: str) -> Table:
    """It takes one column that leaves no doubt, or half of them, to mark a row."""
    votes = defaultdict[int, float](float)
    for name in numeric if totals != "keep" else ():
        for row, certainty in _sums(rows.frame[name].to_numpy()).items():
            votes[row] += certainty
    if not (found := [row for row, vote in votes.items() if 2 * vote >= max(2, len(numeric))]):
        return rows
    if totals == "error":
        raise UserError(
            f"{rows.place(found[0])} is the sum of other rows: data.totals=drop leaves it out, and "
            "data.totals=keep takes it for an observation"
        )
    logging.getLogger(__name__).warning(f"Left out {rows.place(found[0])}, which is the sum of other rows.")
    return rows.kept(np.arange(len(rows.frame)) != found[0])


def _sums(values: np.ndarray) -> dict[int, float]:
    """The rows that are the sum of the others, with ½ if that may be chance, 1 if hardly, and ∞ if not."""
    if not np.isfinite(total := values.sum(dtype=float)):
        total = (values := np.where(np.isfinite(values), values, 0)).sum()
    last, largest, found = len(values) - 1, int(values.argmax() if total > 0 else values.argmin()), {}
    for row in {last, last - 1, largest} if last >= _FEWEST_TERMS else ():
        others = total - values[row] - values[last] * (row == last - 1)  # a mean may follow a total
        if (miss := abs(values[row] - others)) >= _ROUNDING * abs(values[row]):
            continue
        terms = np.count_nonzero(values) - 1 - (row == last - 1)
        is_at_end, is_exact = row in (0, last - 1, last), miss < 1e-9 * abs(values[row])
        if terms >= _FEWEST_TERMS and row == largest and abs(total) > 0.9 * np.abs(values).sum():
            found[row] = np.inf if is_at_end and is_exact else 1 if is_at_end or terms > 10 else 0.5
        elif terms >= _FEWEST_TERMS and is_at_end:  # both signs meet their sum by chance, though not to many digits
            found[row] = np.inf if is_exact and float(f"{values[row]:.3g}") != values[row] else 0.5
    return found
