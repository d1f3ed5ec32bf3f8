"""Exact nearest neighbours, for candidates held at once or arriving in chunks."""

from functools import partial
from numbers import Integral
from typing import Literal, Protocol, get_args

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from imle.errors import UserError
from imle.pairwise import kdtree, keops, small
from imle.pairwise.best import Best
from imle.pairwise.integers import nearest_of_large
from imle.pairwise.plan import choose_screens
from imle.pairwise.points import as_rows, as_tensor, check_comparable, exceeds_float64, finite
from imle.pairwise.products import known_precision
from imle.pairwise.screened import search_chunk
from imle.pairwise.screens import Screen

Backend = Literal["auto", "matmul", "keops", "kdtree"]
BACKENDS = get_args(Backend)

_CHUNK_ROWS = {"cpu": 2**12, "cuda": 2**17}  # of the matrix-product search
_CHUNK_VALUES = {"cpu": 2**25, "cuda": 2**28}
_NARROW_CHUNK_VALUES = 2**21  # of a tree or of KeOps, which do best on as many candidates as possible


def nearest(
    queries: Tensor | ArrayLike, candidates: Tensor | ArrayLike, backend: Backend = "auto", k: int | None = None
) -> tuple[Tensor, Tensor]:
    """For each query x, min_j ‖x - y_j‖² and the j that attains it.

    Exact on every backend: the chosen candidate's float64 distance is within 1e-5, relative, of the least.

    Args:
        queries: (n, ...); the trailing dimensions are flattened.
        candidates: (m, ...), of the same width and on the same device.
        backend: "matmul", "keops", "kdtree", or "auto" to choose by device and width.
        k: to find so many, the nearest first. The results are then (n, k), and each of them is as exact.

    Returns:
        Squared distances (n,), without gradient, and indices (n,). The distances are float32 if that holds
        both the points and them, and else float64.

    >>> nearest([[0.0], [9.0]], [[1.0], [5.0], [7.0]])
    (tensor([1., 4.], dtype=torch.float64), tensor([0, 2]))
    """
    queries, candidates = as_tensor(queries), as_tensor(candidates)
    if k is not None and not (isinstance(k, Integral) and 1 <= k <= len(torch.atleast_1d(candidates))):
        raise UserError(f"k must be a whole number from 1 to the number of candidates, not {k}")
    if exceeds_float64(queries) or exceeds_float64(candidates):
        return nearest_of_large(queries, candidates, partial(nearest, backend=backend, k=k))
    x, y = as_rows(queries, "queries"), as_rows(candidates, "candidates")
    check_comparable(x, y)
    if x.dtype != y.dtype:
        x, y = x.double(), y.double()
    if backend == "auto" and (found := small.nearest_if_clear(x, y, k)):
        distances, indices = found
    else:
        search = Search(x, len(y), backend, k)
        search.add(y)
        distances, indices = _narrowed(search.distances, x.dtype), search.indices
    if queries.is_mps:
        return distances.to(queries.device, torch.float32), indices.to(queries.device)
    return distances, indices


class Search:
    """`nearest` for about `total` candidates that arrive in pieces and need not be kept.

    After each `add`, `distances` (float64) and `indices` describe the best of all candidates so far.
    If each piece comes with `tags`, a row for each candidate, `tags` holds the nearest one's row.
    Pieces of `chunk_rows` candidates are searched fastest.
    """

    tags: Tensor

    def __init__(self, queries: Tensor, total: int, backend: Backend = "auto", k: int | None = None) -> None:
        if backend not in BACKENDS:
            raise UserError(f"unknown backend {backend!r}: choose from {', '.join(BACKENDS)}")
        queries = finite(as_rows(queries, "queries"), "queries")
        self.total, self.backend, self._kept = total, backend, slice(None) if k else 0
        kind, width = queries.device.type, queries.shape[1]
        self._matmul_rows = max(64, min(_CHUNK_ROWS[kind], _CHUNK_VALUES[kind] // width))
        self.chunk_rows = max(self._matmul_rows, _NARROW_CHUNK_VALUES // width)
        self._is_few = backend == "auto" and not k and queries.is_cpu and small.is_few(len(queries), total, width)
        self._best = Best(queries, int(k or 1))
        self._screens: list[Screen] = []

    @property
    def distances(self) -> Tensor:
        return self._best.distances[:, self._kept]

    @property
    def indices(self) -> Tensor:
        return self._best.indices[:, self._kept]

    def add(self, candidates: Tensor, tags: Tensor | None = None) -> None:
        best, first = self._best, self._best.passed
        candidates = as_rows(candidates, "candidates")
        check_comparable(best.queries, candidates)
        candidates = finite(candidates, "candidates")
        if candidates.dtype == torch.float64:  # screens were chosen for the range of earlier values
            best.widen()
            self._screens = []
        with known_precision(candidates.device):
            if self.backend == "auto":
                self.backend = _choose_backend(best.queries, candidates.to(best.queries.dtype), self.total, best.k)
            rows = self._matmul_rows if self.backend == "matmul" else self.chunk_rows
            for chunk in candidates.tensor_split(-(-len(candidates) // rows)):
                if len(best.queries):
                    self._search(chunk.to(best.queries.dtype), candidates)
                best.passed += len(chunk)
        if tags is not None:
            winners = (best.indices[:, 0] - first).to(tags.device)
            self.tags = tags[winners.clamp_min(0)].where((winners >= 0)[:, None], self.tags if first else 0)

    def _search(self, chunk: Tensor, all_at_hand: Tensor) -> None:
        best = self._best
        if self._is_few and (found := small.nearest_if_clear(best.queries, chunk, None)):
            columns = found[1][:, None]
        elif self.backend == "matmul":
            self._screens = self._screens or choose_screens(best.queries, all_at_hand, self.total, best.k)
            return search_chunk(best, chunk, self._screens)
        else:
            argmin = keops.argmin if self.backend == "keops" else kdtree.argmin
            columns = argmin(best.queries, chunk, min(best.k, len(chunk)))
        best.offer_each(torch.arange(len(best.queries), device=chunk.device), chunk, columns)


class Indexable(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice | Tensor, /) -> Tensor: ...


def nearest_among(queries: Tensor, candidates: Indexable) -> tuple[Tensor, Tensor]:
    """`nearest` for candidates that are read a slice at a time, such as bytes that become floats."""
    search = Search(queries, len(candidates))
    for start in range(0, len(candidates), search.chunk_rows):
        search.add(candidates[start : start + search.chunk_rows].to(queries.device))
    return search.distances, search.indices


def _narrowed(distances: Tensor, dtype: torch.dtype) -> Tensor:
    """Unless some would become infinite or 0."""
    limits = torch.finfo(dtype)
    is_lost = (distances > limits.max) | ((distances < limits.tiny) & (distances > 0))
    return distances if is_lost.any() else distances.to(dtype)


def _choose_backend(queries: Tensor, candidates: Tensor, total: int, k: int = 1) -> Backend:
    if queries.is_cpu:
        return "kdtree" if kdtree.pays(queries, candidates) else "matmul"
    return "keops" if k == 1 and keops.is_faster(queries, total) else "matmul"
