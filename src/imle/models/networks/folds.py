"""Which members of a committee never see a row."""

import numpy as np
import torch
from torch import Tensor


def held_out_by(examples: Tensor, conditions: Tensor, count: int) -> Tensor:
    """Two different members for each row: (2, n). Its values decide, so it keeps them when a table grows."""
    import pandas as pd

    rows = pd.DataFrame(torch.cat([examples.flatten(1), conditions.flatten(1)], 1).numpy(force=True))
    hashes = pd.util.hash_pandas_object(rows, index=False)
    # Each further copy has members of its own, or they would never see that response to those inputs.
    keys = pd.util.hash_array(hashes.to_numpy() + hashes.groupby(hashes).cumcount().to_numpy(np.uint64))
    first, onward = keys % count, 1 + keys // count % (count - 1)
    return torch.from_numpy(np.stack([first, (first + onward) % count]).astype(np.int64)).to(examples.device)


def trains_on(pairs: Tensor, count: int) -> Tensor:
    """(members, n)"""
    return (pairs[:, None] != torch.arange(count, device=pairs.device)[:, None]).all(0)
