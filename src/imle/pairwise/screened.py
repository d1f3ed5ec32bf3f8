"""The matrix-product search: bound every pair cheaply, then measure the few that could still win."""

import math

import torch
from torch import Tensor

from imle.pairwise.best import Best
from imle.pairwise.plan import VERIFY_COST
from imle.pairwise.screens import GROUP, Bounds, Screen

_TILE_SCORES = {"cpu": 2**22, "cuda": 2**28}
_SHORTLIST = 8


def search_chunk(best: Best, chunk: Tensor, screens: list[Screen]) -> None:
    """Each screen settles the queries that it can, and hands the rest to the next, tighter one."""
    rows = torch.arange(len(best.queries), device=chunk.device)
    tile_rows = max(1, _TILE_SCORES[chunk.device.type] // len(chunk))
    for screen in screens:
        bounds = screen.against(chunk)
        if not chunk.is_cpu:
            rows = rows[torch.cat([shortlist(best, tile, chunk, bounds) for tile in rows.split(tile_rows)])]
        if chunk.is_cpu or screen is screens[-1]:
            rows = _sift_tiles(best, rows, tile_rows, chunk, bounds, may_give_up=screen is not screens[-1])
        if len(rows) == 0:
            return


def shortlist(best: Best, rows: Tensor, chunk: Tensor, bounds: Bounds) -> Tensor:
    """Measures each row's few lowest bounds, and returns a mask of the rows that this leaves open.

    No shape depends on the data, so a GPU never waits for the host.
    """
    floors, scores = bounds(rows)
    lowest, columns = scores.topk(min(_SHORTLIST, len(chunk)), largest=False)
    best.offer(rows.repeat_interleave(columns.shape[1]), chunk, columns.flatten())
    return floors + lowest[:, -1] < best.to_beat(rows)


def _sift_tiles(
    best: Best, rows: Tensor, tile_rows: int, chunk: Tensor, bounds: Bounds, may_give_up: bool
) -> Tensor:
    """Returns the rows left open, where measuring the survivors would cost more than a tighter screen."""
    # Past this many a row, measuring costs more than a full product.
    most = max(4, len(chunk) // VERIFY_COST) if may_give_up else len(chunk)
    left_open = [rows[:0]]
    for start in range(0, len(rows), tile_rows):
        tile = rows[start : start + tile_rows]
        left_open.append(_sift(best, tile, chunk, bounds, most))
        if len(left_open[-1]) > len(tile) // 2:
            left_open.append(rows[start + tile_rows :])
            break
    return torch.cat(left_open)


def _sift(best: Best, rows: Tensor, chunk: Tensor, bounds: Bounds, most: int) -> Tensor:
    floors, scores = bounds(rows)
    # A minimum is several times cheaper than its position, so positions are sought in few groups only.
    groups = scores.view(-1, GROUP)
    minima = groups.amin(1).view(len(rows), -1)
    per_row = minima.shape[1]

    def limits() -> Tensor:
        # Rounded up, so that the cast never rules a candidate out.
        limit = (best.to_beat(rows) - floors).to(scores.dtype)
        return limit.nextafter(limit.new_tensor(math.inf))

    # The lowest bound is usually the winner, and its distance rules most others out.
    lowest, group = minima.min(1)
    row = (lowest < limits()).nonzero()[:, 0]
    column = group[row] * GROUP + groups.index_select(0, row * per_row + group[row]).argmin(1)
    best.offer(rows[row], chunk, column)
    scores[row, column] = math.inf

    limit = limits()
    group = (minima < limit[:, None]).view(-1).nonzero()[:, 0]
    row = group // per_row
    survivor, member = (groups.index_select(0, group) < limit[row, None]).nonzero().T
    row, column = row[survivor], group[survivor] % per_row * GROUP + member
    crowded = torch.zeros_like(rows, dtype=torch.bool)
    if len(row) > most * len(rows):
        crowded = row.bincount(minlength=len(rows)) > most
        row, column = row[~crowded[row]], column[~crowded[row]]
    best.offer(rows[row], chunk, column)
    return rows[crowded]
