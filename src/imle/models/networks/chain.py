"""A generator of tables and points, which draws one column after another."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear, silu

from imle.errors import UserError
from imle.models.condition import Condition
from imle.models.networks.generator import Started, is_image
from imle.models.networks.layers import Layers
from imle.models.networks.margins import Axis, Columns, Located, Margins
from imle.models.networks.offers import NEVER, Offers, as_uniform, starting_cells

_WAVES, _LEAST_SCALE = 16, 2e-4
_BLOCK = 24  # columns at a time, which then stay in the cache


class Context(NamedTuple):
    """What is known of n rows before their first column."""

    seen: Tensor  # (1, n, width)
    shifts: Tensor  # (columns, n), of the scores
    widening: Tensor | None = None  # see `Offers.widened`


class Chain(Started):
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

    def __init__(
        self,
        shape: Sequence[int],
        schema: Any = None,
        width: PositiveInt = 64,
        depth: NonNegativeInt = 2,
        cells: PositiveInt = 16,
        condition: Condition | None = None,
    ) -> None:
        if is_image(shape) or condition:
            raise UserError(
                "a chain draws whole rows of a table, or points: for images, a condition or a target try model=mlp. "
                "To score a chain by one column, write evaluation.target=COLUMN"
            )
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
        self.features = Layers(count, 1 + 2 * _WAVES, width, 0.2)
        self.features.weight.data[:, 0] *= 8
        # What a column offers
        self.places = nn.Parameter(0.3 * torch.randn(count, 1, width))
        self.hidden = nn.ModuleList(Layers(count, width, width) for _ in range(depth))
        self.to_cells = Layers(count, width, 3 * cells, 0.02)
        self.state_weight = nn.Parameter(0.005 * torch.randn(sum(self.sizes) or 1, width), any(self.sizes))
        self.state_bias = nn.Parameter(torch.zeros(sum(self.sizes) or 1), any(self.sizes))
        self.slope_weight = nn.Parameter(torch.zeros(count, count))
        self.register_buffer("start_slopes", torch.zeros(count, count))
        self.register_buffer("spreads", torch.ones(count, 1, 1))
        self.register_buffer("means", torch.zeros(count, 1))

    def forward(self, latents: Tensor, conditions: None = None, context: Context | None = None) -> Tensor:
        if not torch.compiler.is_exporting():
            return self.draw(latents, context=context)[0]
        # As a loop, since a graph with a copy of its body for each column takes minutes to convert.
        uniform, known, scores = self._start(latents, context)

        def body(at: Tensor, seen: Tensor, scores: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
            offered = self._offered(known._replace(seen=seen), scores, at, max(self.sizes) or 1)
            values = self._pick(*offered, uniform[at][0], at)
            told, scores = self._tell(known._replace(seen=seen), scores, self.margins.locate(values, at), at)
            return at + 1, told.seen, scores, rows.index_put((at,), values)

        start = self.firsts.new_zeros(1), known.seen, scores, torch.zeros_like(scores)
        rows = torch.while_loop(lambda at, *_: at.sum() < len(self.sizes), body, start)[-1]
        return rows.T.unflatten(1, self.shape)

    def draw(
        self, latents: Tensor, fixed: dict[int, float] | None = None, context: Context | None = None
    ) -> tuple[Tensor, Tensor]:
        """Rows in which some columns may be `fixed`, and for each row the log-likelihood of those."""
        uniform, known, scores = self._start(latents, context)
        rows, log_likelihoods = [], torch.zeros_like(scores[0])
        for column, size in enumerate(self.sizes):
            at = slice(column, column + 1)
            offers, logits = self._offered(known, scores, at, size)
            if fixed and column in fixed:
                rows.append(torch.full_like(scores[:1], fixed[column]))
                log_likelihoods += offers.log_terms([logits], self.margins.locate(rows[-1], at)).logsumexp(2)[0]
            else:
                rows.append(self._pick(offers, logits, uniform[column], at))
            if len(rows) < len(self.sizes):
                known, scores = self._tell(known, scores, self.margins.locate(rows[-1], at), at)
        return torch.cat(rows).T.unflatten(1, self.shape), log_likelihoods

    def log_terms(self, examples: Tensor, context: Context | None = None) -> Tensor:
        """log w_j + log p(x | sample j) for each column x: (n, columns, samples). Earlier columns are the example's."""
        with torch.autocast(examples.device.type, enabled=False):
            blocks = self.along(examples, context)
            return torch.cat([offers.log_terms(logits, found) for offers, logits, found in blocks]).transpose(0, 1)

    def along(self, examples: Tensor, context: Context | None) -> Iterator[tuple[Offers, list[Tensor], Located]]:
        """For some columns at a time: their cells, their states' logits, and where the examples lie."""
        found, heads = self.margins.locate(examples.flatten(1).T), self._heads()
        seen, shifts, widening = context or Context(self.means.new_zeros(()), torch.zeros_like(self.means))
        trends = shifts + self._slopes(slice(None)) @ (found.scores - self.means - shifts)
        for at in (slice(start, start + _BLOCK) for start in range(0, len(heads), _BLOCK)):
            own, before = Located(*(part[at] for part in found)), seen
            if len(heads) > 1 or not context:
                told = self._told(own, at)
                earlier = told.new_ones(len(told), len(told)).tril(-1) @ told.flatten(1)  # quicker than cumsum
                before, seen = seen + earlier.view_as(told), seen + told.sum(0)
            states = self._state(before, at)
            logits = [linear(state, *head) for state, head in zip(states.unbind(), heads[at], strict=True)]
            yield self._offers(states, trends[at], at, widening), logits, own

    def first_offers(self, context: Context) -> tuple[Offers, Tensor]:
        """The first column's cells, and its states' logits."""
        return self._offered(context, torch.zeros_like(context.shifts), slice(0, 1), self.sizes[0])

    def check_covers(self, examples: Tensor, names: Sequence[str]) -> None:
        self.margins.check_covers(examples.flatten(1).T, names)

    def weights(self) -> list[Tensor]:
        """With these at 0, the columns are related only by the regression that it starts from."""
        return [weight for name, weight in self.named_parameters() if name.endswith("weight")]

    @torch.no_grad()
    def start_from(self, examples: Tensor, conditions: None = None) -> None:
        self.margins.calibrate(values := examples.flatten(1).T)
        self.start_cells(self.margins.locate(values))

    @torch.no_grad()
    def start_cells(self, found: Located) -> None:
        """Takes a linear regression of each column on the earlier ones, and the cells."""
        count, n = found.scores.shape
        covariance = torch.atleast_2d(found.scores.cpu().double().cov(correction=0))
        root = torch.linalg.cholesky(covariance + (1e-5 + 0.1 * count / n * covariance.diag()).diag())
        self.start_slopes.copy_(torch.eye(count) - root.diag()[:, None] * root.inverse())
        self.spreads.copy_(root.diag()[:, None, None])
        self.means.copy_(found.scores.mean(1, keepdim=True))
        residuals = (root.inverse().to(found.scores) @ (found.scores - self.means)).cpu()
        for column, (_, bias) in enumerate(self._heads()):
            shares = (torch.bincount(found.states[column], minlength=len(bias) + 1).cpu() + 0.5) / n
            bias.copy_(shares[:-1].log())
            own = residuals[column, found.states[column].cpu() == len(bias)]
            self.to_cells.bias[column, 0] = starting_cells(own, self.cells, shares[-1])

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

    def _offers(self, state: Tensor, trend: Tensor, at: Columns, widening: Tensor | None) -> Offers:
        logits, centres, log_scales = self.to_cells(state, at).float().chunk(3, 2)
        offers = Offers(
            logits.where(self.flags[at, :, 1:], NEVER),
            (self.means[at] + trend)[..., None] + self.spreads[at] * centres,
            self.spreads[at] * log_scales.clamp(-7, 3).exp() + _LEAST_SCALE,
        )
        return offers if widening is None else offers.widened(widening[at])

    def _start(self, latents: Tensor, context: Context | None) -> tuple[Tensor, Context, Tensor]:
        """Uniform draws (columns, 2, n), what is known, and no column's score."""
        uniform, n = as_uniform(latents.T).unflatten(0, (-1, 2)), latents.shape[0]
        known = context or Context(uniform.new_zeros(1, n, self.places.shape[2]), torch.zeros_like(self.means))
        return uniform, known, uniform.new_zeros(len(self.sizes), n)

    def _offered(self, known: Context, scores: Tensor, at: Columns, size: int) -> tuple[Offers, Tensor]:
        """One column's cells, and `size` logits of which its states take the first."""
        state, places = self._state(known.seen, at), torch.arange(size, device=scores.device)
        own = (self.firsts[at] - self.order[at] + places)[0].clamp(max=self.state_bias.shape[0] - 1)
        logits = linear(state[0], self.state_weight[own], self.state_bias[own]).float()
        logits = logits.where(places < self.margins.others[at], NEVER)
        return self._offers(state, known.shifts[at] + self._slopes(at) @ scores, at, known.widening), logits

    def _pick(self, offers: Offers, logits: Tensor, uniform: Tensor, at: Columns) -> Tensor:
        chosen, scores = offers.pick(logits, *uniform.unbind())
        # Rounding may carry a choice past the last state.
        state = torch.minimum(chosen - offers.logits.shape[2], self.margins.others[at] - 1)
        exact = self.margins.spikes[at].gather(1, state.clamp(min=0))
        return torch.where(state < 0, self.margins.values(scores, at), exact.where(exact < torch.inf, torch.nan))

    def _tell(self, known: Context, scores: Tensor, found: Located, at: Columns) -> tuple[Context, Tensor]:
        place, score = (self.order[at][0],), found.scores - self.means[at] - known.shifts[at]
        scores = scores.index_put(place, score) if torch.compiler.is_exporting() else scores.index_put_(place, score)
        return known._replace(seen=known.seen + self._told(found, at)), scores
