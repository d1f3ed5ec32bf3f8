"""The matrix-product search: bound every pair cheaply, then measure the few that could still win."""

import math

import torch
from torch import Tensor

from imle.pairwise.best import Best
from imle.pairwise.plan import COSTS
from imle.pairwise.screens import GROUP, Bounds, Screen
from imle.pairwise.sieve import Sieve

_MOST_WAITING = 2**20  # survivors not yet measured


def search_chunk(best: Best, chunk: Tensor, screens: list[Screen]) -> None:
    """Each screen settles the queries that it can, and hands the rest to the next, tighter one."""
    rows = torch.arange(len(best.queries), device=chunk.device)
    # Past this many survivors a query, measuring them costs more than a full product.
    costs, width = COSTS[chunk.device.type], chunk.shape[1]
    most = max(4, 2 * len(chunk) * (width + costs.score) // costs.of_survivor(width)) + 2 * (best.k - 1)
    for screen in screens:
        if bounds := screen.against(chunk):
            rows = _sift(best, rows, chunk, bounds, len(chunk) if screen is screens[-1] else most)
        if len(rows) == 0:
            return


def _sift(best: Best, rows: Tensor, chunk: Tensor, bounds: Bounds, most: int) -> Tensor:
    """Measures all survivors, except in the rows that it returns: those had too many."""
    limits, sieve = _limits(best, rows, bounds), Sieve(best, chunk)
    left_open, waiting = [rows[:0]], []
    for start in range(0, len(rows), bounds.tile_rows):
        end = start + bounds.tile_rows
        tile = rows[start:end]
        row, column = bounds.passing(tile, limits[start:end]) or _survivors(
            best, tile, limits[start:end], chunk, bounds
        )
        if len(row) > most * len(tile):
            crowded = row.bincount(minlength=len(tile)) > most
            row, column = row[~crowded[row]], column[~crowded[row]]
            left_open.append(tile[crowded])
            if 2 * len(left_open[-1]) > len(tile):  # the other tiles would fare no better
                left_open.append(rows[end:])
                end = len(rows)
        waiting.append((tile[row], column))
        if end >= len(rows) or sum(len(columns) for _, columns in waiting) > _MOST_WAITING:
            row, column = sieve(*map(torch.cat, zip(*waiting, strict=True)))
            best.offer(row, chunk, column)
            waiting = []
        if end >= len(rows):
            break
    return torch.cat(left_open)


def _survivors(best: Best, rows: Tensor, limits: Tensor, chunk: Tensor, bounds: Bounds) -> tuple[Tensor, Tensor]:
    """The positions (row of the tile, column) of the scores under their row's limit."""
    scores, size = bounds.scores(rows), GROUP[rows.device.type]
    # A minimum is several times cheaper than its position, so positions are sought in few groups only.
    groups = scores.unflatten(1, (-1, size))
    minima = groups.amin(2) if scores.is_contiguous() else groups.permute(1, 2, 0).amin(1).T
    row, group = (minima < limits).nonzero(as_tuple=True)
    if len(row) > minima.numel() // 4:
        # Earlier chunks rule little out. The lowest bounds are usually the winners, and their distances will.
        each = torch.arange(len(rows), device=rows.device)[:, None]
        group = minima.topk(min(best.k, minima.shape[1]), largest=False).indices
        lowest = groups[each, group].flatten(1).topk(min(best.k, len(chunk)), largest=False).indices
        column = group.gather(1, lowest // size) * size + lowest % size
        best.offer_each(rows, chunk, column)
        scores[each, column] = math.inf
        limits = _limits(best, rows, bounds)
        row, group = (minima < limits).nonzero(as_tuple=True)
    survivor, member = (groups[row, group] < limits.index_select(0, row)).nonzero(as_tuple=True)
    return row[survivor], member.add(group[survivor], alpha=size)


def _limits(best: Best, rows: Tensor, bounds: Bounds) -> Tensor:
    """The score (rows, 1) to get under. It is rounded up, so that the cast never rules a candidate out."""
    limits = ((best.to_beat(rows) - bounds.floors[rows]) / bounds.scale).to(bounds.dtype)[:, None]
    return limits.nextafter(torch.full_like(limits, math.inf))
