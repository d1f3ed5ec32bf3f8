"""Small networks that read the same inputs, and share no weight."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from imle.models.networks.layers import Layers, ridge
from imle.models.networks.margins import Axis, Margins

_WAVES, _MOST_WAVES = 16, 256  # for each number, and for all
_FEWEST_GAPS = 10  # in a column, to learn from them what one means
_GAIN_RATE, _LEAST_GAIN, _PRIOR = 3, 0.3, 3
_REACH = 5  # in standard deviations, beyond which an input grows like its logarithm
_MOST_FOR_TRENDS = 2**22  # values


class Members(nn.Module):
    """From inputs (n, columns) to each member's state (members, n, width), and its trends (members, n, outputs).

    A number enters as it is, by its rank, and by waves of that. Each member learns a gain for each column.

    Args:
        levels: for each column, how many categories it has; 0 for a number. NaN is a missing value in either.
    """

    numbers: Tensor
    owners: Tensor  # the column of each indicator
    places: Tensor  # the category that it stands for
    gain_of: Tensor
    frequencies: Tensor
    amplitudes: Tensor
    offsets: Tensor
    units: Tensor
    stand_ins: Tensor  # (members, 1, columns), for a gap; NaN where the data have gaps to learn from
    spreads: Tensor  # of what the linear trends leave
    slopes: Tensor
    intercepts: Tensor

    def __init__(self, levels: Sequence[int], count: int, width: int, depth: int, outputs: int) -> None:
        super().__init__()
        sizes, columns = torch.tensor(levels), torch.arange(len(levels))
        numbers, owners = columns[sizes == 0], columns.repeat_interleave(sizes)
        waves = min(_WAVES, _MOST_WAVES // max(1, len(numbers)))
        frequencies = torch.logspace(-0.5, 2.5 * waves / _WAVES - 0.5, waves)
        plain = torch.cat([numbers, owners, columns, numbers])
        fixed = {
            "numbers": numbers,
            "owners": owners,
            "places": torch.arange(len(owners)) - (sizes.cumsum(0) - sizes)[owners],
            "gain_of": torch.cat([plain, len(levels) + numbers.repeat_interleave(2 * waves)]),
            "frequencies": frequencies,
            "amplitudes": frequencies.clamp(min=1).repeat(2) ** -0.5,
        }
        for name, value in fixed.items():
            self.register_buffer(name, value, persistent=False)
        self.margins, self.plain, self.linear = Margins([Axis()] * len(levels)), len(plain), len(plain) - len(numbers)
        self.gains = nn.Parameter(torch.zeros(count, 2 * len(levels), 1))
        self.first = Layers(count, len(self.gain_of), width)
        nn.init.normal_(self.first.weight.data[:, : self.plain], std=(2 * len(levels)) ** -0.5)
        nn.init.normal_(self.first.weight.data[:, self.plain :], std=0.2 * (1 + 2 * waves * len(numbers)) ** -0.5)
        self.hidden = nn.ModuleList(Layers(count, width, width) for _ in range(depth))
        self.last = Layers(count, width, outputs, 0.02)
        self.register_buffer("spreads", torch.ones(outputs))
        self.register_buffer("offsets", torch.zeros(len(levels)))
        self.register_buffer("units", torch.ones(len(levels)))
        self.register_buffer("stand_ins", torch.zeros(count, 1, len(levels)))
        self.register_buffer("slopes", torch.zeros(count, self.linear, outputs))
        self.register_buffer("intercepts", torch.zeros(count, 1, outputs))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        gains = (_GAIN_RATE * self.gains).exp().index_select(1, self.gain_of)
        is_filled = inputs.isnan() & self.stand_ins[0].isfinite()
        if torch.compiler.is_exporting() or not inputs.is_cpu or is_filled.any():  # to ask a GPU is to wait for it
            each = self._features(self.stand_ins.where(is_filled, inputs).flatten(0, 1)).unflatten(0, (len(gains), -1))
        else:
            each = self._features(inputs).expand(len(gains), -1, -1)
        state = torch.baddbmm(self.first.bias, each, self.first.weight * gains)
        for layer in self.hidden:
            state = state + silu(layer(layer_norm(state, state.shape[2:])))
        trends = torch.baddbmm(self.intercepts, each[..., : self.linear], self.slopes)
        return state, trends + self.spreads * self.last(state)

    def penalty(self) -> Tensor:
        """The size of the waves' weights, so that only those that many rows need are used."""
        return _PRIOR * torch.linalg.vector_norm(self.first.weight[:, self.plain :], dim=2).sum(1).mean()

    @torch.no_grad()
    def start_from(self, inputs: Tensor, outputs: Tensor, is_own: Tensor) -> Tensor:
        """Each member's trends start as a ridge regression on its own rows, (members, n). It gives what they leave."""
        known = inputs.nanmean(0).nan_to_num()
        spreads = (inputs - known).square().nanmean(0).sqrt()
        self.offsets.copy_(known)
        self.units.copy_(spreads.where(spreads > 0, torch.inf))
        self._choose_stand_ins(inputs)
        self.margins.calibrate(_thinned(inputs.where(inputs.isfinite().any(0), 0).T))
        step = 1 + _MOST_FOR_TRENDS // len(self.gain_of)
        some = slice(max(2000, _MOST_FOR_TRENDS // self.plain))
        features = torch.cat([self._features(rows)[:, : self.plain].clone() for rows in inputs[some].split(step)])
        for member, own in enumerate(is_own[:, some]):
            x, y = features[own], outputs[some][own]
            (x, x_mean), (y, y_mean) = ((side - side.mean(0), side.mean(0)) for side in (x, y))
            self.slopes[member] = ridge(x[:, : self.linear], y, 2 * len(self.units))
            self.intercepts[member] = y_mean - x_mean[: self.linear] @ self.slopes[member]
            gains = self._relevance(x, y, y - x[:, : self.linear] @ self.slopes[member])
            self.gains[member, :, 0] = gains.log().repeat(2) / _GAIN_RATE
        slopes, intercepts = self.slopes.mean(0), self.intercepts.mean(0)
        residuals = outputs - torch.cat(
            [self._features(rows)[:, : self.linear] @ slopes for rows in inputs.split(step)]
        )
        self.spreads.copy_((residuals - intercepts).std(0, correction=0) + 1e-6)
        return residuals - intercepts

    def _relevance(self, features: Tensor, outputs: Tensor, residuals: Tensor) -> Tensor:
        """Less for each column that shows no relation to the outputs, to their residuals or to the size of those."""
        x = torch.cat([features, features[:, self.linear :].square()], 1)
        y = torch.stack([outputs, residuals, residuals.abs()], 1)
        x, y = ((side - side.mean(0)) / (side.std(0) + 1e-6) for side in (x, y))
        tests = (torch.einsum("nf,nko->fko", x, y).square() / len(x)).mean(2).amax(1)  # χ², where there is none
        owners = torch.cat([self.gain_of[: self.plain], self.numbers])
        strongest = torch.zeros_like(self.units).scatter_reduce(0, owners, tests, "amax")
        gains = _LEAST_GAIN + (1 - _LEAST_GAIN) * (strongest / 2 - math.log(5 * len(self.units))).sigmoid()
        return gains / gains.square().mean().sqrt()

    def _features(self, inputs: Tensor) -> Tensor:
        is_missing = inputs.isnan()
        standard = ((inputs - self.offsets) / self.units).where(~is_missing, 0)[:, self.numbers]
        scores = self.margins.locate(inputs.T).scores.T[:, self.numbers]
        ranks = 3**0.5 * torch.erf(scores * 0.5**0.5)
        angles, is_there = ranks[..., None] * self.frequencies, ~is_missing[:, self.numbers, None]
        waves = torch.cat([angles.sin(), angles.cos()], 2) * self.amplitudes * is_there
        flags = torch.cat([inputs[:, self.owners] == self.places, is_missing], 1).to(inputs)
        inside = standard.clamp(-_REACH, _REACH)
        softened = inside + standard.sign() * (1 + (standard - inside).abs()).log()
        return torch.cat([softened, flags, ranks, waves.flatten(1)], 1)

    def _choose_stand_ins(self, inputs: Tensor) -> None:
        """Each member fills a gap from another part of the column's range, so that together they are as unsure."""
        count, rng = len(self.stand_ins), torch.Generator().manual_seed(0)
        for at, column in enumerate(inputs.T.cpu()):
            known = column[~column.isnan()].sort().values
            if len(known) and len(column) - len(known) < _FEWEST_GAPS:
                parts = known.repeat_interleave(count if len(known) < count else 1).tensor_split(count)
                values = torch.stack([part.mean() if at in self.numbers else part.median() for part in parts])
                self.stand_ins[:, 0, at] = values[torch.randperm(count, generator=rng)]
            else:
                self.stand_ins[:, 0, at] = torch.nan


def _thinned(columns: Tensor) -> Tensor:
    """Of k equal values √k stay, so that a column of mostly zeros does not crowd its other values' ranks together."""
    ordered = columns.nan_to_num(torch.inf).sort(1).values.contiguous()
    first, last = (torch.searchsorted(ordered, ordered, right=right) for right in (False, True))
    is_kept = (torch.arange(ordered.shape[1], device=ordered.device) - first) ** 2 < last - first
    return ordered.where(is_kept & (ordered < torch.finfo(ordered.dtype).max), torch.nan)
