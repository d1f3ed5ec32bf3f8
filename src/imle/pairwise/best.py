"""The nearest candidates so far for each query. Only direct differences can change them."""

import math
from functools import cached_property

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
    """The k nearest, in order: `distances` and `indices` are (n, k)."""

    def __init__(self, queries: Tensor, k: int = 1) -> None:
        self.queries, self.k = queries, k
        self.distances = queries.new_full((len(queries), k), math.inf, dtype=torch.float64)
        self.indices = queries.new_full((len(queries), k), -1, dtype=torch.long)
        self.passed = 0  # candidates in earlier chunks: the index of the current chunk's first row

    @cached_property
    def norms(self) -> Tensor:
        return torch.linalg.vector_norm(self.queries, dim=1).square()

    def widen(self) -> None:
        self.queries = self.queries.double()
        vars(self).pop("norms", None)

    def to_beat(self, rows: Tensor | slice) -> Tensor:
        """The squared distance that a candidate must get under to be worth a look."""
        distances = self.distances[:, -1][rows]
        return torch.where(distances > 0, distances * (1 - TOLERANCE), -math.inf)

    def offer_each(self, rows: Tensor, chunk: Tensor, columns: Tensor) -> None:
        """`offer`, for a few columns (rows, ·) in each row."""
        self.offer(rows[:, None].expand_as(columns).flatten(), chunk, columns.flatten())

    def offer(self, rows: Tensor, chunk: Tensor, columns: Tensor) -> None:
        """Measures the pairs (rows[i], columns[i]) and keeps the winners. A row may repeat."""
        keep = self._keep_one if self.k == 1 else self._keep_few
        keep(rows, pair_distances(self.queries, rows, chunk, columns), columns + self.passed)

    def _keep_one(self, rows: Tensor, distances: Tensor, indices: Tensor) -> None:
        """With no sorting, and no wait for a GPU."""
        least, winners = self.distances[:, 0], self.indices[:, 0]
        before = least[rows]
        least.scatter_reduce_(0, rows, distances, "amin")
        after = least[rows]
        # Beaten rows drop to 0 and winners bid their index: ties are settled the same way on any device.
        improved = after < before
        winners[rows] = winners[rows].masked_fill_(improved, 0)
        winners.scatter_reduce_(0, rows, torch.where(improved & (distances == after), indices, 0), "amax")

    def _keep_few(self, rows: Tensor, distances: Tensor, indices: Tensor) -> None:
        """Lays each row's offers out beside what it holds, a bounded number at a time, and takes the least."""
        rows, order = rows.sort(stable=True)
        touched, row, counts = rows.unique_consecutive(return_inverse=True, return_counts=True)
        place = torch.arange(len(rows), device=rows.device) - (counts.cumsum(0) - counts)[row]
        distances, indices = distances[order], indices[order]
        while len(row):
            width = max(self.k, 2 * len(row) // len(touched))
            now = place < width
            offered = distances.new_full((len(touched), width), math.inf).index_put_(
                (row[now], place[now]), distances[now]
            )
            names = indices.new_full(offered.shape, -1).index_put_((row[now], place[now]), indices[now])
            held = self.indices[touched]
            known = held.sort().values  # a tighter screen may offer a pair again
            offered[known.gather(1, torch.searchsorted(known, names).clamp_max(self.k - 1)) == names] = math.inf
            least, at = torch.cat([self.distances[touched], offered], 1).sort(stable=True)
            self.distances[touched] = least[:, : self.k]
            self.indices[touched] = torch.cat([held, names], 1).gather(1, at[:, : self.k])
            left, row = row[~now].unique_consecutive(return_inverse=True)
            touched, place, distances, indices = touched[left], place[~now] - width, distances[~now], indices[~now]
