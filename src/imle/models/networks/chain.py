"""A generator of tables and points, which draws one column after another."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear, silu

from imle.errors import UserError
from imle.models.condition import Condition
from imle.models.networks.generator import Generator, is_image
from imle.models.networks.margins import Axis, Columns, Located, Margins
from imle.models.networks.offers import NEVER, Offers, starting_cells

_WAVES, _LEAST_SCALE = 16, 2e-4
_BLOCK = 24  # columns at a time, which then stay in the cache


class _Layers(nn.Module):
    """A linear layer for each column: (columns, n, inputs) -> (columns, n, outputs)"""

    def __init__(self, columns: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(columns, inputs, outputs) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(columns, 1, outputs))

    def forward(self, inputs: Tensor, at: Columns) -> Tensor:
        return torch.baddbmm(self.bias[at], inputs, self.weight[at])


class Chain(Generator):
    """For each column, a network sees the earlier ones and offers samples, each with a weight and its own noise.

    There is one for each of the `cells`, with bell-shaped noise, and one without noise for each category, each spike
    and a missing value. Of a column's two latent values, one picks a sample by its weight and the other is its noise.
    Cells start at the k-means clusters of what a linear regression on the earlier columns leaves.

    Args:
        schema: the data's, if it is that of a synthetic table. Without one, every value is a plain number.
        width, depth: of each column's network.

    >>> IMLE(Chain(splits.shape, splits.schema), patience=6)  # doctest: +SKIP
    """

    start_slopes: Tensor
    spreads: Tensor
    means: Tensor
    firsts: Tensor  # each column's first row of the embedding
    order: Tensor
    flags: Tensor  # whether a column is ordered, and whether it has cells
    amplitudes: Tensor
    is_calibrated: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        schema: Any = None,
        width: PositiveInt = 64,
        depth: PositiveInt = 2,
        cells: PositiveInt = 16,
        condition: Condition | None = None,
    ) -> None:
        if is_image(shape) or condition:
            raise UserError("a chain draws whole rows of a table, or points: for images or a condition try model=mlp")
        count = math.prod(shape)
        super().__init__(shape, 2 * count, None)
        self.axes: Sequence[Axis] = schema.axes if schema else [Axis()] * count
        self.margins, self.cells, self.sizes = Margins(self.axes), cells, [axis.states for axis in self.axes]
        self.register_buffer("firsts", torch.tensor([0, *(n + 1 for n in self.sizes[:-1])]).cumsum(0)[:, None], False)
        self.register_buffer("order", torch.arange(count)[:, None], False)
        self.register_buffer("flags", torch.tensor([[[a.is_ordered, a.has_range]] for a in self.axes]), False)
        # What a column tells the later ones
        self.embedding = nn.Embedding.from_pretrained(0.1 * torch.randn(sum(self.sizes) + count, width), freeze=False)
        self.frequencies = nn.Parameter(torch.logspace(-0.5, 1.3, _WAVES).repeat(count, 1, 1))
        # Fast waves are faint, so that the prior lets only many examples use them.
        self.register_buffer("amplitudes", self.frequencies.detach()[:1].clamp(min=1).repeat(1, 1, 2) ** -0.75, False)
        self.features = _Layers(count, 1 + 2 * _WAVES, width, 0.2)
        self.features.weight.data[:, 0] *= 8
        # What a column offers
        self.places = nn.Parameter(0.3 * torch.randn(count, 1, width))
        self.hidden = nn.ModuleList(_Layers(count, width, width) for _ in range(depth))
        self.to_cells = _Layers(count, width, 3 * cells, 0.02)
        self.state_weight = nn.Parameter(0.005 * torch.randn(sum(self.sizes) or 1, width))
        self.state_bias = nn.Parameter(torch.zeros(sum(self.sizes) or 1))
        self.slope_weight = nn.Parameter(torch.zeros(count, count))
        self.register_buffer("start_slopes", torch.zeros(count, count))
        self.register_buffer("spreads", torch.ones(count, 1, 1))
        self.register_buffer("means", torch.zeros(count, 1))
        self.register_buffer("is_calibrated", torch.tensor(False))

    def forward(self, latents: Tensor, conditions: None = None) -> Tensor:
        if not torch.compiler.is_exporting():
            return self.draw(latents)[0]
        # As a loop, since a graph with a copy of its body for each column takes minutes to convert.
        uniform, seen, scores = self._start(latents)

        def body(at: Tensor, seen: Tensor, scores: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
            values = self._pick(*self._offered(seen, scores, at, max(self.sizes) or 1), uniform[at][0], at)
            seen, scores = self._tell(seen, scores, self.margins.locate(values, at), at)
            return at + 1, seen, scores, rows.index_put((at,), values)

        start = self.firsts.new_zeros(1), seen, scores, torch.zeros_like(scores)
        rows = torch.while_loop(lambda at, *_: at.sum() < len(self.sizes), body, start)[-1]
        return rows.T.unflatten(1, self.shape)

    def draw(self, latents: Tensor, fixed: dict[int, float] | None = None) -> tuple[Tensor, Tensor]:
        """Rows in which some columns may be `fixed`, and for each row the log-likelihood of those."""
        uniform, seen, scores = self._start(latents)
        rows, log_likelihoods = [], torch.zeros_like(scores[0])
        for column, size in enumerate(self.sizes):
            at, is_fixed = slice(column, column + 1), column in (fixed or ())
            offers, logits = self._offered(seen, scores, at, size)
            if fixed and is_fixed:
                rows.append(torch.full_like(scores[:1], fixed[column]))
            else:
                rows.append(self._pick(offers, logits, uniform[column], at))
            found = self.margins.locate(rows[-1], at)
            if is_fixed:
                log_likelihoods += offers.log_terms([logits], found).logsumexp(2)[0]
            seen, scores = self._tell(seen, scores, found, at)
        return torch.cat(rows).T.unflatten(1, self.shape), log_likelihoods

    def log_terms(self, examples: Tensor) -> Tensor:
        """log w_j + log p(x | sample j) for each column x: (n, columns, samples). Earlier columns are the example's."""
        with torch.autocast(examples.device.type, enabled=False):
            found = self.margins.locate(examples.flatten(1).T)
            trends, heads = self._slopes(slice(None)) @ (found.scores - self.means), self._heads()
            seen, terms = trends.new_zeros(()), []
            for at in (slice(start, start + _BLOCK) for start in range(0, len(heads), _BLOCK)):
                own = Located(*(part[at] for part in found))
                told = self._told(own, at)
                earlier = told.new_ones(len(told), len(told)).tril(-1) @ told.flatten(1)  # quicker than cumsum
                states = self._state(seen + earlier.view_as(told), at)
                logits = [linear(state, *head) for state, head in zip(states.unbind(), heads[at], strict=True)]
                terms.append(self._offers(states, trends[at], at).log_terms(logits, own))
                seen = seen + told.sum(0)
            return torch.cat(terms).transpose(0, 1)

    def weights(self) -> list[Tensor]:
        """With these at 0, the columns are related only by the regression that it starts from."""
        return [weight for name, weight in self.named_parameters() if name.endswith("weight")]

    @torch.no_grad()
    def start_from(self, examples: Tensor) -> None:
        """Takes the margins, a linear regression of each column on the earlier ones, and the cells."""
        self.margins.calibrate(values := examples.flatten(1).T)
        found, (count, n) = self.margins.locate(values), values.shape
        covariance = torch.atleast_2d(found.scores.cpu().double().cov(correction=0))
        root = torch.linalg.cholesky(covariance + (1e-5 + 0.1 * count / n * covariance.diag()).diag())
        self.start_slopes.copy_(torch.eye(count) - root.diag()[:, None] * root.inverse())
        self.spreads.copy_(root.diag()[:, None, None])
        self.means.copy_(found.scores.mean(1, keepdim=True))
        residuals = (root.inverse().to(values) @ (found.scores - self.means)).cpu()
        for column, (_, bias) in enumerate(self._heads()):
            shares = (torch.bincount(found.states[column], minlength=len(bias) + 1).cpu() + 0.5) / n
            bias.copy_(shares[:-1].log())
            own = residuals[column, found.states[column].cpu() == len(bias)]
            self.to_cells.bias[column, 0] = starting_cells(own, self.cells, shares[-1])
        self.is_calibrated.fill_(True)

    def _told(self, found: Located, at: Columns) -> Tensor:
        angles = (scores := found.scores[..., None]) * self.frequencies[at]
        waves = torch.cat([angles.sin(), angles.cos()], 2) * self.amplitudes
        features = torch.cat([scores, waves], 2) * self.flags[at, :, :1]
        return self.embedding(found.states + self.firsts[at]) + self.features(features, at)

    def _state(self, seen: Tensor, at: Columns) -> Tensor:
        state = seen + self.places[at]
        for layer in self.hidden:
            state = state + silu(layer(layer_norm(state, state.shape[2:]), at))
        return state

    def _slopes(self, at: Columns) -> Tensor:
        return (self.start_slopes[at] + 0.1 * self.slope_weight[at]) * (self.order[at] > self.order[:, 0])

    def _heads(self) -> list[tuple[Tensor, Tensor]]:
        weights, biases = (part[: sum(self.sizes)].split(self.sizes) for part in (self.state_weight, self.state_bias))
        return list(zip(weights, biases, strict=True))

    def _offers(self, state: Tensor, trend: Tensor, at: Columns) -> Offers:
        logits, centres, log_scales = self.to_cells(state, at).float().chunk(3, 2)
        return Offers(
            logits.where(self.flags[at, :, 1:], NEVER),
            (self.means[at] + trend)[..., None] + self.spreads[at] * centres,
            self.spreads[at] * log_scales.clamp(-7, 3).exp() + _LEAST_SCALE,
        )

    def _start(self, latents: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Uniform draws (columns, 2, n); and what no column has told yet, and no column's score."""
        uniform = (0.5 + 0.5 * torch.erf(latents.float().T * 0.5**0.5)).clamp(1e-7, 1 - 1e-7).unflatten(0, (-1, 2))
        n = latents.shape[0]
        return uniform, uniform.new_zeros(1, n, self.places.shape[2]), uniform.new_zeros(len(self.sizes), n)

    def _offered(self, seen: Tensor, scores: Tensor, at: Columns, size: int) -> tuple[Offers, Tensor]:
        """One column's cells, and `size` logits of which its states take the first."""
        state, places = self._state(seen, at), torch.arange(size, device=seen.device)
        own = (self.firsts[at] - self.order[at] + places)[0].clamp(max=self.state_bias.shape[0] - 1)
        logits = linear(state[0], self.state_weight[own], self.state_bias[own]).float()
        logits = logits.where(places < self.margins.others[at], NEVER)
        return self._offers(state, self._slopes(at) @ scores, at), logits

    def _pick(self, offers: Offers, logits: Tensor, uniform: Tensor, at: Columns) -> Tensor:
        chosen, scores = offers.pick(logits, *uniform.unbind())
        # Rounding may carry a choice past the last state.
        state = torch.minimum(chosen - self.cells, self.margins.others[at] - 1)
        exact = self.margins.spikes[at].gather(1, state.clamp(min=0))
        return torch.where(state < 0, self.margins.values(scores, at), exact.where(exact < torch.inf, torch.nan))

    def _tell(self, seen: Tensor, scores: Tensor, found: Located, at: Columns) -> tuple[Tensor, Tensor]:
        place, score = (self.order[at][0],), found.scores - self.means[at]
        scores = scores.index_put(place, score) if torch.compiler.is_exporting() else scores.index_put_(place, score)
        return seen + self._told(found, at), scores
