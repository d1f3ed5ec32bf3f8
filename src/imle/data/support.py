"""Which values a column takes. It holds none of them, unless many rows share it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from imle.models.networks.margins import beyond

MANY = 10  # rows, which must share a value before a run may store it
FEW = 3  # rows at each end, whose mean is the bound
_MOST_SPIKES, _FEW_VALUES, _MOST_DECIMALS, _NEIGHBOURS = 255, 20, 9, 5


@dataclass(frozen=True)
class Support:
    spikes: Sequence[float] = ()  # values that are far more common than those beside them
    bounds: tuple[float, float] | None = None  # None if there are no values but the spikes
    step: tuple[int, int] | None = None  # the fraction of which every value is a multiple
    has_missing: bool = False

    @classmethod
    def of(cls, values: np.ndarray, unit: int = 1, is_response: bool = False) -> Support:
        """`unit` is the number of seconds in a day for times, whose steps are no decimals.

        A response to new inputs may pass the data's extremes, unless many rows share one, but not change its sign.
        """
        ordered = np.sort(values[~np.isnan(values)])
        has_missing, step = len(ordered) < len(values), _step(ordered, unit)
        ordered = ordered.astype(float)
        if step:
            ordered = (ordered * step[1] / step[0]).round() * step[0] / step[1]
        distinct, counts = np.unique(ordered, return_counts=True)
        few = 0 if is_response and counts.min(initial=MANY) < MANY else _FEW_VALUES  # counts keep their order
        spikes = distinct[_spikes(distinct, counts, step[0] / step[1] if step else 0, few)]
        bounds = None if len(spikes) == len(distinct) else (ordered[:FEW].mean().item(), ordered[-FEW:].mean().item())
        if is_response and bounds:
            first, last = distinct[[0, -1]].tolist()
            low, high = beyond(first, last)
            bounds = (
                first if counts[0] >= MANY else max(low, 0.0) if first >= 0 else low,
                last if counts[-1] >= MANY else high,
            )
        return cls(tuple(spikes.tolist()), bounds, step, has_missing)

    @property
    def spacing(self) -> float:
        return self.step[0] / self.step[1] if self.step else 0.0

    @property
    def ends(self) -> tuple[float, float]:
        """The bounds, out to the next step: a rare 1 among zeros must still be drawn."""
        low, high = self.bounds or (min(self.spikes, default=0.0), max(self.spikes, default=0.0))
        if not self.step:
            return low, high
        steps = math.floor(low / self.spacing + 1e-3), math.ceil(high / self.spacing - 1e-3)
        return steps[0] * self.step[0] / self.step[1], steps[1] * self.step[0] / self.step[1]


ANYTHING = Support(bounds=(-math.inf, math.inf), has_missing=True)  # what a committee takes as an input


def possible(values: Tensor, supports: Sequence[Support], centres: Sequence[float]) -> Tensor:
    """The nearest values (n, columns) that the columns take, for ones that went through float32 about `centres`."""
    rows = [(*(support.step or (1, 1)), *support.ends, bool(support.step)) for support in supports]
    step, parts, low, high, is_rounded = values.new_tensor(rows).T
    values = torch.where(is_rounded > 0, (values * parts / step).round() * step / parts + 0.0, values)
    values = torch.where(values < low, low, torch.where(values > high, high, values))
    for at, (support, centre) in enumerate(zip(supports, centres, strict=True)):
        blurs = [2e-7 * abs(spike - centre) + 1e-15 * abs(centre) for spike in support.spikes]
        if blurs and 2 * max(blurs) >= support.spacing:  # else rounding has restored them
            spikes, own = values.new_tensor(support.spikes), values[:, at : at + 1]
            is_spike = (own - spikes).abs() <= values.new_tensor(blurs)
            is_changed = is_spike.any(1, keepdim=True) & (torch.arange(len(rows), device=values.device) == at)
            values = torch.where(is_changed, spikes[is_spike.int().argmax(1, keepdim=True)], values)
    return values


def _step(values: np.ndarray, unit: int) -> tuple[int, int] | None:
    def is_whole(multiples: np.ndarray) -> bool:
        slack = 2 * np.finfo(values.dtype).eps if values.dtype == np.float32 else 1e-13
        return bool((np.abs(multiples - multiples.round()) <= slack * np.abs(multiples)).all())

    largest = float(np.abs(values).max(initial=0))
    if largest >= 2**53:  # where every float is whole
        return (1, 1) if is_whole(values) else None
    for parts in (unit * 10**decimals for decimals in range(_MOST_DECIMALS + 1)):
        if largest * parts >= 2**53 or (parts > unit and largest * parts > (2e6 if values.itemsize == 4 else 1e12)):
            break  # beyond, any number would pass for whole
        if all(is_whole(some.astype(float) * parts) for some in (values[:: 1 + len(values) // 99], values)):
            multiples = (values.astype(float) * parts).round().astype(np.int64)
            # The step between a few values would be one of them, or their difference.
            is_telling = np.count_nonzero(multiples) >= MANY
            return int(np.gcd.reduce(multiples)) if is_telling else 1, parts
    return None


def _spikes(distinct: np.ndarray, counts: np.ndarray, spacing: float, few: int) -> np.ndarray:
    """Their places. Among many different values, one must stand well above the usual count of its neighbours."""
    common = np.flatnonzero(counts >= MANY)
    if len(distinct) > few and spacing:
        around = (common[:, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)).clip(0, len(distinct) - 1)
        first, last = around[:, 0], around[:, -1]
        filled = (last - first + 1) / ((distinct[last] - distinct[first]) / spacing + 1)
        usual = np.median(counts[around], axis=1) * filled
        common = common[counts[common] >= 3 * (usual + np.sqrt(usual))]
    return np.sort(common[np.argsort(-counts[common], stable=True)[:_MOST_SPIKES]])
