"""Each column's own axis: its spikes, and narrow intervals between which its other values fall."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from imle.errors import UserError

Columns = slice | Tensor

_EDGES, _KNOTS, _FAR = 1024, 100, 1e3
_STRETCH, _LONGEST_GAP = 0.6, 4  # in scores
_MOST_OUTSIDE = 0.05
_FLATTEST = 0.02  # of the usual slope, so that one wild response does not bend the whole axis
_REACH, _TAIL_EDGES, _OPEN_STRETCH = 100, 32, 1.5
_RUN, _END_RUN = 10, 3  # values whose mean is a knot, so that none of them is stored


@dataclass(frozen=True)
class Axis:
    """What a model is told of a column, in the units that it sees. By default, a plain number."""

    spikes: Sequence[float] = ()  # in order. A category has nothing else
    has_missing: bool = False
    has_range: bool = True  # whether it takes values beside those
    is_ordered: bool = True
    ends: tuple[float, float] | None = None
    step: float = 0.0

    @property
    def states(self) -> int:
        return len(self.spikes) + self.has_missing


class Located(NamedTuple):
    """Each is (columns, n)."""

    states: Tensor  # the spike, after which come a missing value and then any other
    scores: Tensor  # about N(0, 1)
    low: Tensor  # the scores at the ends of the value's interval
    high: Tensor
    log_share: Tensor  # of that interval, which a spike takes


class Margins(nn.Module):
    """From values to their states and scores, and from scores back to values. All are (columns, n)."""

    edges: Tensor
    scores: Tensor
    spikes: Tensor
    steps: Tensor
    others: Tensor

    def __init__(self, axes: Sequence[Axis]) -> None:
        super().__init__()
        self.axes, widest = list(axes), max(len(axis.spikes) for axis in axes) + 1
        padded = [[*axis.spikes, *[np.inf] * (widest - len(axis.spikes))] for axis in axes]
        self.register_buffer("spikes", torch.tensor(padded), persistent=False)
        self.register_buffer("steps", torch.tensor([[axis.step] for axis in axes]), persistent=False)
        self.register_buffer("others", torch.tensor([[axis.states] for axis in axes]), persistent=False)
        for name in "edges", "scores":
            self.register_buffer(name, torch.linspace(-4, 4, _EDGES).repeat(len(axes), 1))

    def calibrate(self, values: Tensor, is_open: bool = False) -> None:
        """If it `is_open`, the axes go on evenly beyond the values, as a prediction may."""
        for at, (axis, column) in enumerate(zip(self.axes, values.detach().cpu().double().numpy(), strict=True)):
            ordered = np.sort(column[~np.isnan(column)])
            grid = _open_grid if is_open and axis.is_ordered else _grid
            self.edges[at], self.scores[at] = map(torch.from_numpy, grid(ordered, axis))

    def check_covers(self, values: Tensor, names: Sequence[str]) -> None:
        """The axes are never redrawn, so further training cannot take a model beyond them."""
        values = values.to(self.edges)
        is_closed = values.new_tensor([[not axis.has_range] for axis in self.axes]) > 0
        is_new = is_closed & (self.locate(values).states == self.others)
        outside = (is_new | (values < self.edges[:, :1]) | (values > self.edges[:, -1:])).sum(1)
        if outside.max() > max(_RUN, _MOST_OUTSIDE * values.shape[1]):
            name, share = names[int(outside.argmax())], outside.max() / values.shape[1]
            raise UserError(f"{share:.0%} of column {name} lies outside what this model can draw: train a new one")

    def locate(self, values: Tensor, at: Columns = slice(None)) -> Located:
        spikes, edges, scores, steps, others = (
            table[at] for table in (self.spikes, self.edges, self.scores, self.steps, self.others)
        )
        is_missing = values.isnan()
        values = values.where(~is_missing, 0).contiguous()
        spike = _below(spikes, values - steps / 2)
        is_spike = spikes.gather(1, spike) <= values + steps / 2
        interval = _interval(edges, values)
        start, end = edges.gather(1, interval), edges.gather(1, interval + 1)
        low, high = scores.gather(1, interval), scores.gather(1, interval + 1)
        share = (steps / (end - start + 1e-30)).clamp(max=1).where(is_spike, 1).where(~is_missing, 0)
        return Located(
            torch.where(is_missing, others - 1, spike.where(is_spike, others)),
            ((low + high) / 2).where(~is_missing, 0),
            low.where(start > edges[:, :1], -_FAR),  # the outer intervals take the tails
            high.where(end < edges[:, -1:], _FAR),
            share.log(),
        )

    def values(self, scores: Tensor, at: Columns) -> Tensor:
        interval = _interval(self.scores[at], scores)
        (low, high), (start, end) = (
            [table[at].gather(1, interval + side) for side in (0, 1)] for table in (self.scores, self.edges)
        )
        return start + (end - start) * ((scores - low) / (high - low + 1e-12)).clamp(0.01, 0.99)


def beyond(low: float, high: float) -> tuple[float, float]:
    """How far a prediction may go, if the data lie between these."""
    return low - _REACH * (high - low), high + _REACH * (high - low)


def _below(ordered: Tensor, values: Tensor) -> Tensor:
    """How many of its row's `ordered` lie below each value."""
    if torch.compiler.is_exporting():  # ONNX has no search
        return (ordered[:, None] < values[..., None]).sum(2)
    return torch.searchsorted(ordered, values)


def _interval(edges: Tensor, values: Tensor) -> Tensor:
    """Edges repeat where a column has few values, and an empty interval is never found."""
    first = (edges <= edges[:, :1]).sum(1, keepdim=True)
    return (_below(edges, values.minimum(edges[:, -1:])).maximum(first) - 1).clamp(max=_EDGES - 2)


def _open_grid(ordered: np.ndarray, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """Beyond the values, scores rise as over the outermost stretch, but no faster than on average."""
    first, last = ordered[:_END_RUN].mean(), ordered[-_END_RUN:].mean()
    ends, step = axis.ends or beyond(first, last), axis.step
    if step:
        first, last = (ends[0] + step * to((end - ends[0]) / step) for end, to in ((first, np.floor), (last, np.ceil)))
    core = replace(axis, ends=(max(first, ends[0]), min(last, ends[1])))
    edges, scores = _grid(ordered, core, _EDGES - 2 * _TAIL_EDGES, _OPEN_STRETCH, _FLATTEST)
    inward = np.interp([scores[0] + 1, scores[-1] - 1], scores, edges) - edges[[0, -1]]
    slopes = np.minimum(1 / (np.abs(inward) + 1e-9), np.interp(ordered, edges, scores).std() / (ordered.std() + 1e-9))
    tails = []
    for room in edges[0] - ends[0] + step / 2, ends[1] + step / 2 - edges[-1]:
        lengths = max(0, room) * np.geomspace(1e-4, 1, _TAIL_EDGES)
        tails.append(step * (lengths / step).round() if step else lengths)
    below, above = tails[0][::-1], tails[1]
    return (
        np.r_[edges[0] - below, edges, edges[-1] + above],
        np.r_[scores[0] - slopes[0] * below, scores, scores[-1] + slopes[1] * above],
    )


def _grid(
    ordered: np.ndarray, axis: Axis, size: int = _EDGES, stretch: float = _STRETCH, flattest: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Edges, halfway between the steps of a rounded column, and their scores."""
    count = len(ordered)
    low, high = axis.ends or (ordered[:_END_RUN].mean(), ordered[-_END_RUN:].mean())
    if not (axis.is_ordered and count and high > low):
        return np.linspace(low - 1e-9, high + 1e-9, size), np.zeros(size)
    cuts = np.linspace(0, count, 1 + max(1, count // _RUN)).astype(int)
    means = np.add.reduceat(ordered.clip(low, high), cuts[:-1]) / np.diff(cuts)
    # Of many runs, some that are even by rank, and those on both sides of each gap.
    beside = means.searchsorted(np.linspace(low, high, _KNOTS))[:, None] - [0, 1]
    runs = np.unique(np.append(np.linspace(0, len(means) - 1, _KNOTS).astype(int), beside).clip(0, len(means) - 1))
    means, ranks = means[runs], np.r_[0.5, (cuts[runs] + cuts[runs + 1]) / 2, count - 0.5] / count
    knots, tie = np.unique(np.r_[low, means, high].astype(np.float32), return_inverse=True)
    normal = np.bincount(tie, torch.special.ndtri(torch.from_numpy(ranks)).numpy()) / np.bincount(tie)
    by_rank = np.interp(np.linspace(normal[0], normal[-1], size // 2), normal, knots)
    edges = np.sort(np.r_[by_rank.clip(low, high), np.linspace(low, high, size // 2)])
    if axis.step:
        edges = low + (((edges - low) / axis.step).round() - 0.5) * axis.step
        edges[-1] += axis.step
    edges = edges.astype(np.float32).astype(float)
    # The outer steps reach half a step beyond the knots.
    scores = _evened(knots.astype(float), normal, stretch, flattest)
    halves = np.diff(scores)[[0, -1]] / np.diff(knots)[[0, -1]] * axis.step / 2
    knots, scores = np.r_[edges[0], knots, edges[-1]], np.r_[scores[0] - halves[0], scores, scores[-1] + halves[1]]
    return edges, np.interp(edges, knots, scores)


def _evened(knots: np.ndarray, normal: np.ndarray, stretch: float, flattest: float) -> np.ndarray:
    """Scores that rise as the normal scores do over a wide stretch. That evens out tails, but keeps gaps and peaks."""
    lengths, middles, shares = np.diff(knots), (normal[1:] + normal[:-1]) / 2, np.diff(normal)
    weights = shares * np.exp(-0.5 * ((middles[:, None] - middles) / stretch) ** 2)
    slopes = np.maximum(shares / lengths, flattest * np.median(shares / lengths))
    rises = lengths * np.exp(weights @ np.log(slopes) / weights.sum(1))
    scores = np.r_[0, np.cumsum(_LONGEST_GAP * np.arcsinh(rises / _LONGEST_GAP))]
    some = np.interp(np.linspace(-1.5, 1.5, 31), normal, scores)
    return (scores - some.mean()) / max(1, some.std())
