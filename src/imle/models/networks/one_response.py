"""A committee's distribution of a single response is a known mixture, so it needs no draws."""

from dataclasses import dataclass

import torch
from torch import Tensor

from imle.models.networks.committee import ChainCommittee
from imle.models.networks.margins import Margins
from imle.models.networks.offers import Offers, as_uniform, noise_at

_HALVINGS, _NODES, _GOLDEN, _ALL = 18, 9, 0.618034, slice(None)


@dataclass
class OneResponse:
    """All members' cells and spikes for n rows, with their weights. Values are as the model sees them."""

    margins: Margins
    cells: Offers  # each (1, n, cells)
    of_cells: Tensor
    spikes: Tensor  # (spikes,), in order
    of_spikes: Tensor  # (n, spikes)

    @classmethod
    def of(cls, model: ChainCommittee, conditions: Tensor) -> OneResponse:
        chain, (offers, logits) = model.chain, model.chain.first_offers(model.context(conditions))
        weights, cells = torch.cat([offers.logits[0], logits], 1).softmax(1) / model.count, offers.logits.shape[2]

        def by_row(part: Tensor) -> Tensor:
            return part.reshape(model.count, len(conditions), -1).transpose(0, 1).flatten(1)[None]

        of_spikes = weights[:, cells:].unflatten(0, (model.count, -1)).sum(0)
        spikes = chain.margins.spikes[0, : of_spikes.shape[1]]
        return cls(chain.margins, Offers(*map(by_row, offers)), by_row(weights[:, :cells]), spikes, of_spikes)

    def quantiles(self, levels: Tensor) -> Tensor:
        """(n, levels)"""
        n, levels = len(self.of_spikes), levels[:, None]
        at_spikes = self.margins.locate(self.spikes[None]).scores.T.expand(-1, n)
        ends = self._below(at_spikes).T + self.of_spikes.cumsum(1)
        is_passed = ends < levels[..., None]
        wanted = levels - (self.of_spikes * is_passed).sum(2)
        reach = self.cells.scales * noise_at(levels.new_tensor(1 - 1e-6))
        low, high = (self.cells.centres - reach).amin(2), (self.cells.centres + reach).amax(2)
        step, scores = (high - low) / 2, ((low + high) / 2).expand_as(wanted)
        for _ in range(_HALVINGS):
            scores = scores + (step := step / 2).where(self._below(scores) < wanted, -step)
        values = self.margins.values(scores.reshape(1, -1), _ALL).view_as(scores)
        if not len(self.spikes):
            return values.T
        # The next spike takes every level that the cells would reach only beyond it.
        upcoming = is_passed.sum(2).clamp(max=len(self.spikes) - 1)
        starts = (ends - self.of_spikes).gather(1, upcoming.T).T
        is_spike = (starts <= levels) & (~is_passed[..., -1] | (self.of_cells.sum(2) == 0))
        return self.spikes[upcoming].where(is_spike, values).T

    def nodes(self) -> tuple[Tensor, Tensor]:
        """Values (n, nodes) and their weights, which stand for the distribution in a mean.

        It is the trapezoid rule over a Gaussian. Each cell's grid is shifted, which evens out a response's rounding.
        """
        shifts = torch.arange(self.of_cells.shape[2])[:, None] * _GOLDEN % 1
        points = (torch.arange(_NODES) + shifts - _NODES / 2).to(self.spikes)
        scores = self.cells.centres[..., None] + self.cells.scales[..., None] * noise_at(as_uniform(points))
        values = self.margins.values(scores.flatten(1), _ALL).view(len(self.of_spikes), -1)
        shares = (self.of_cells[0, ..., None] * (-points.square() / 2).softmax(1)).flatten(1)
        return torch.cat([values, self.spikes.expand(len(values), -1)], 1), torch.cat([shares, self.of_spikes], 1)

    def _below(self, scores: Tensor) -> Tensor:
        return (self.of_cells * self.cells.below(scores)).sum(2)
