"""The matrix-product search: bound every pair cheaply, then measure the few that could still win."""

import math

import torch
from torch import Tensor

from imle.pairwise.best import Best
from imle.pairwise.plan import COSTS
from imle.pairwise.screens import GROUP, Bounds, Screen

_CPU_TILE_SCORES = 2**21
_GPU_BYTES_A_SCORE = 64  # of all its memory: larger tiles mean fewer waits
_MOST_WAITING = 2**20  # survivors not yet measured


def search_chunk(best: Best, chunk: Tensor, screens: list[Screen]) -> None:
    """Each screen settles the queries that it can, and hands the rest to the next, tighter one."""
    rows = torch.arange(len(best.queries), device=chunk.device)
    tile_rows = max(1, _tile_scores(chunk.device) // len(chunk))
    for screen in screens:
        if bounds := screen.against(chunk):
            # Past this many survivors a query, measuring them costs more than a full product.
            most = len(chunk) if screen is screens[-1] else max(4, 2 * len(chunk) // COSTS[chunk.device.type].verify)
            rows = _sift(best, rows, tile_rows, chunk, bounds, most)
        if len(rows) == 0:
            return


def _tile_scores(device: torch.device) -> int:
    if device.type == "cpu":
        return _CPU_TILE_SCORES
    return min(2**30, torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_A_SCORE)


def _sift(best: Best, rows: Tensor, tile_rows: int, chunk: Tensor, bounds: Bounds, most: int) -> Tensor:
    """Measures all survivors, except in the rows that it returns: those had too many."""
    limits = _limits(best, rows, bounds)
    left_open, waiting = [rows[:0]], []
    for start in range(0, len(rows), tile_rows):
        end = start + tile_rows
        tile = rows[start:end]
        row, column = _survivors(best, tile, limits[start:end], chunk, bounds)
        if len(row) > most * len(tile):
            crowded = row.bincount(minlength=len(tile)) > most
            row, column = row[~crowded[row]], column[~crowded[row]]
            left_open.append(tile[crowded])
            if 2 * len(left_open[-1]) > len(tile):  # the other tiles would fare no better
                left_open.append(rows[end:])
                end = len(rows)
        waiting.append((tile[row], column))
        if end >= len(rows) or sum(len(columns) for _, columns in waiting) > _MOST_WAITING:
            row, column = map(torch.cat, zip(*waiting, strict=True))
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
        # Earlier chunks rule little out. The lowest bound is usually the winner, and its distance will.
        each, group = torch.arange(len(rows), device=rows.device), minima.argmin(1)
        column = group * size + groups[each, group].argmin(1)
        best.offer(rows, chunk, column)
        scores[each, column] = math.inf
        limits = _limits(best, rows, bounds)
        row, group = (minima < limits).nonzero(as_tuple=True)
    survivor, member = (groups[row, group] < limits.index_select(0, row)).nonzero(as_tuple=True)
    return row[survivor], member.add(group[survivor], alpha=size)


def _limits(best: Best, rows: Tensor, bounds: Bounds) -> Tensor:
    """The score (rows, 1) to get under. It is rounded up, so that the cast never rules a candidate out."""
    limits = ((best.to_beat(rows) - bounds.floors[rows]) / bounds.scale).to(bounds.dtype)[:, None]
    return limits.nextafter(torch.full_like(limits, math.inf))
