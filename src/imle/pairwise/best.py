"""The nearest candidate so far for each query. Only direct differences can change it."""

import math

import torch
from torch import Tensor

# A candidate may be passed over unless it could be this much nearer. With the rounding of a
# float32 distance (under 2e-6), that keeps the promised 1e-5 and lets ties be skipped.
TOLERANCE = 4e-6
UNDERFLOW = 1e-28  # under this, float32 squares have lost digits
_BLOCK_VALUES = {"cpu": 2**18, "cuda": 2**26}


def pair_distances(queries: Tensor, rows: Tensor, candidates: Tensor, columns: Tensor) -> Tensor:
    """‖queries[rows[i]] - candidates[columns[i]]‖² for each i, as float64, in bounded memory."""
    step = max(1, _BLOCK_VALUES[queries.device.type] // queries.shape[1])
    in_float32 = queries.dtype == torch.float32

    def measure(rows: Tensor, columns: Tensor, dtype: torch.dtype) -> Tensor:
        distances = queries.new_empty(len(rows), dtype=dtype)
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            difference = queries.index_select(0, rows[block]).sub_(candidates.index_select(0, columns[block]))
            torch.sum(difference.to(dtype).square_(), 1, out=distances[block])
        return distances.double()

    distances = measure(rows, columns, torch.float32 if in_float32 else torch.float64)
    if in_float32 and len(tiny := (distances < UNDERFLOW).nonzero()[:, 0]):
        distances[tiny] = measure(rows[tiny], columns[tiny], torch.float64)
    return distances


class Best:
    def __init__(self, queries: Tensor) -> None:
        self.queries = queries
        self.distances = queries.new_full((len(queries),), math.inf, dtype=torch.float64)
        self.indices = queries.new_zeros(len(queries), dtype=torch.long)
        self.passed = 0  # candidates in earlier chunks: the index of the current chunk's first row

    def to_beat(self, rows: Tensor) -> Tensor:
        """The squared distance that a candidate must get under to be worth a look."""
        distances = self.distances[rows]
        return torch.where(distances > 0, distances * (1 - TOLERANCE), -math.inf)

    def offer(self, rows: Tensor, chunk: Tensor, columns: Tensor) -> None:
        """Measures the pairs (rows[i], columns[i]) and keeps the winners. A row may repeat."""
        distances = pair_distances(self.queries, rows, chunk, columns)
        before = self.distances[rows]
        self.distances.scatter_reduce_(0, rows, distances, "amin")
        after = self.distances[rows]
        # Beaten rows drop to 0 and winners bid their index: ties are settled the same way on any device.
        improved = after < before
        self.indices[rows] = self.indices[rows].masked_fill_(improved, 0)
        bids = torch.where(improved & (distances == after), columns + self.passed, 0)
        self.indices.scatter_reduce_(0, rows, bids, "amax")
