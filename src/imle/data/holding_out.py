"""Which examples are held out. Each one's own key decides, so adding others never moves it out of training."""

import numpy as np

FEWEST = 4  # in each split, for the scores
_TENTH = 2**64 // 10


def shuffled_order(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order of the examples by their keys, and the keys in it. Each further copy of one has a key of its own."""
    import pandas as pd

    copies = pd.Series(hashes)[lambda all_of_them: all_of_them.duplicated(keep=False)]
    keys = hashes.copy()
    keys[copies.index] += copies.groupby(copies).cumcount().to_numpy(np.uint64)
    order = (keys := pd.util.hash_array(keys)).argsort()
    return order, keys[order]


def held_out_sizes(keys: np.ndarray) -> tuple[int, int]:
    """Validation takes the last of the sorted keys and test the first: those in a tenth of the range, if enough."""
    fewest = min(FEWEST, len(keys) // 3)
    first = int(np.clip((keys < _TENTH).sum(), fewest, len(keys) - 2 * fewest))
    return int(np.clip((keys >= 9 * _TENTH).sum(), fewest, len(keys) - first - fewest)), first
