"""Generators of a response to some inputs. Each row is held out from two members, so all rows can check the ranges."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from imle.errors import UserError
from imle.models.condition import Condition
from imle.models.networks.chain import Chain, Context
from imle.models.networks.folds import held_out_by, trains_on
from imle.models.networks.generator import Started, is_image
from imle.models.networks.members import Members
from imle.models.networks.offers import Offers, as_uniform

MemberCount = Annotated[int, Field(ge=4)]

_SHARED_NOISE, _DIRECTIONS, _PROBES, _WIDE = 16, 24, 8, -0.5
_MOST_FOR_DIRECTIONS = 4000  # rows
_GAUSSIAN = 1.657  # the standard deviation of a cell's noise


class Committee(Started):
    """The first latent value picks a member. From its state and the other values, a head draws the response."""

    takes_gaps = True
    tails: tuple[float, ...] = (1.0,)  # that its head can draw
    widening: Tensor  # see `Offers.widened`. Training does not see it

    def __init__(
        self, shape: Sequence[int], schema: Any, condition: Condition | None, noise: int, sizes: tuple[int, int, int]
    ) -> None:
        if is_image(shape) or not condition or condition.classes:
            raise UserError("a committee predicts numbers or categories from others: give data.target")
        super().__init__(shape, 1 + noise, condition)
        columns, self.count = schema.given.columns if schema and schema.given else (), sizes[0]
        levels = [len(column.levels) * bool(column.support) for column in columns for _ in column.value_names]
        self.members = Members(levels or [0] * math.prod(condition.shape), *sizes, math.prod(shape))
        self.register_buffer("widening", torch.tensor([1.0, 0.0, 1.0]).repeat(math.prod(shape), 1))

    def forward(self, latents: Tensor, conditions: Tensor) -> Tensor:
        return self.draws(latents[None], conditions)[0]

    def draws(self, latents: Tensor, conditions: Tensor, members: Tensor | None = None) -> Tensor:
        """k samples for each of n conditions. `members` (k, n) are the ones to ask, in place of the latents' picks."""
        members = (as_uniform(latents[..., 0]) * self.count).long() if members is None else members
        samples = self._head(latents[..., 1:].flatten(0, 1), self.context(conditions, members))
        return samples.reshape(latents.shape[0], latents.shape[1], *self.shape)

    def context(self, conditions: Tensor, members: Tensor | None = None) -> Context:
        """Of these members (k, n) or of all, one after another."""
        with torch.autocast(conditions.device.type, enabled=False):
            states, trends = self.members(conditions.flatten(1).float())
        if members is not None:
            rows = torch.arange(conditions.shape[0], device=conditions.device)
            states, trends = states[members, rows], trends[members, rows]
        return Context(states.flatten(0, 1)[None], trends.flatten(0, 1).T, None if self.training else self.widening)

    def offered(self, context: Context, examples: Tensor) -> tuple[Offers, Tensor, Tensor, Tensor]:
        """The cells for each value, the scores between which it lies, and whether it is the cells' to draw."""
        raise NotImplementedError

    def _head(self, latents: Tensor, context: Context) -> Tensor:
        raise NotImplementedError

    def _start_trends(self, examples: Tensor, conditions: Tensor, outputs: Tensor) -> Tensor:
        is_own = trains_on(held_out_by(examples, conditions, self.count), self.count)
        return self.members.start_from(conditions.flatten(1), outputs, is_own)


class ChainCommittee(Committee):
    """Its head is a `Chain`, for a few columns of any kind. It is fitted by IMLE's soft minimum.

    Args:
        schema: the data's, which says which inputs and responses are categories. Without one, all are numbers.
        width, depth: of each member.

    >>> IMLE(ChainCommittee(splits.shape, splits.schema, condition=splits.condition), patience=10)  # doctest: +SKIP
    """

    tails = (1.0, 2.0, 3.5, 6.0)

    def __init__(
        self,
        shape: Sequence[int],
        schema: Any = None,
        members: MemberCount = 12,
        width: PositiveInt = 64,
        depth: PositiveInt = 2,
        cells: PositiveInt = 4,
        condition: Condition | None = None,
    ) -> None:
        count = math.prod(shape)
        super().__init__(shape, schema, condition, 2 * count, (members, width, depth))
        self.chain = Chain(shape, schema, width, int(count > 1), cells)
        self.axes = self.chain.axes
        for part in self.chain.embedding, self.chain.features, self.chain.frequencies:
            part.requires_grad_(count > 1)  # else no later column listens

    def log_terms(self, examples: Tensor, conditions: Tensor) -> Tensor:
        """The chain's, for each member: (members, n, columns, samples)"""
        terms = self.chain.log_terms(examples.flatten(1).repeat(self.count, 1), self.context(conditions))
        return terms.unflatten(0, (self.count, -1))

    def weights(self) -> list[Tensor]:
        """By which one response tells of the next."""
        return [self.chain.features.weight, self.chain.slope_weight]

    def offered(self, context: Context, examples: Tensor) -> tuple[Offers, Tensor, Tensor, Tensor]:
        blocks = [
            (*offers, found.low, found.high, found.states) for offers, _, found in self.chain.along(examples, context)
        ]
        *cells, low, high, states = map(torch.cat, zip(*blocks, strict=True))
        return Offers(*cells), low, high, states == self.chain.margins.others

    def check_covers(self, examples: Tensor, names: Sequence[str]) -> None:
        self.chain.check_covers(examples, names)

    @torch.no_grad()
    def start_from(self, examples: Tensor, conditions: Tensor) -> None:
        self.chain.margins.calibrate(values := examples.flatten(1).T, is_open=True)
        found = self.chain.margins.locate(values)
        residuals = self._start_trends(examples, conditions, found.scores.T)
        self.chain.start_cells(found._replace(scores=residuals.T))
        self.chain.to_cells.bias[..., 2 * self.chain.cells :].clamp_(min=_WIDE)  # until the members know the rest

    def _head(self, latents: Tensor, context: Context) -> Tensor:
        return self.chain(latents, context=context)


class NoiseCommittee(Committee):
    """For an array of many numbers. It is fitted by the energy score of `MMD`.

    Noise enters through one layer, along the main directions of the data, and at each value by itself.
    The arguments are as for `ChainCommittee`.
    """

    directions: Tensor  # the principal components of what the trends leave
    rest: Tensor  # each value's spread beside those

    def __init__(
        self,
        shape: Sequence[int],
        schema: Any = None,
        members: MemberCount = 12,
        width: PositiveInt = 64,
        depth: PositiveInt = 2,
        condition: Condition | None = None,
    ) -> None:
        count = math.prod(shape)
        super().__init__(shape, schema, condition, _SHARED_NOISE + _DIRECTIONS + count, (members, width, depth))
        self.axes = schema.axes if schema else None
        for column in (column for column in schema.columns if column.levels) if schema else ():
            raise UserError(f"column {column.name} holds text, which the energy score cannot fit: use estimator=imle")
        self.noise, self.mixing = nn.Linear(_SHARED_NOISE, width, bias=False), nn.Linear(width, width)
        self.output, self.parts = nn.Linear(width, 2 * count + _DIRECTIONS), [count, count, _DIRECTIONS]
        self.output.weight.data *= 0.1
        self.output.bias.data.zero_()
        self.register_buffer("directions", torch.zeros(_DIRECTIONS, count))
        self.register_buffer("rest", torch.ones(count))

    def draws_of_all(self, latents: Tensor, conditions: Tensor) -> Tensor:
        """Every member's: (k, members, n, values)"""
        return self._drawn(latents[..., 1:].repeat(1, self.count, 1), self.context(conditions)).unflatten(
            1, (self.count, -1)
        )

    def offered(self, context: Context, examples: Tensor) -> tuple[Offers, Tensor, Tensor, Tensor]:
        values = examples.flatten(1).T
        probes = torch.randn(_PROBES, len(examples), _SHARED_NOISE, generator=torch.Generator().manual_seed(0))
        return self._offers(probes.to(values), context)[0], values, values + 1e-4, values.isfinite()

    @torch.no_grad()
    def start_from(self, examples: Tensor, conditions: Tensor) -> None:
        residuals = self._start_trends(examples, conditions, examples.flatten(1))[:_MOST_FOR_DIRECTIONS]
        standard, spreads = residuals / self.members.spreads / len(residuals) ** 0.5, self.members.spreads
        _, sizes, axes = torch.linalg.svd(standard.cpu(), full_matrices=False)
        main = (sizes[:, None] * axes)[: min(_DIRECTIONS, len(sizes) - 1)].to(spreads)
        self.directions[: len(main)] = main * spreads
        self.rest.copy_(spreads * (standard.square().sum(0) - main.square().sum(0)).clamp(min=1e-4).sqrt())

    def _head(self, latents: Tensor, context: Context) -> Tensor:
        return self._drawn(latents[None], context)[0]

    def _drawn(self, latents: Tensor, context: Context) -> Tensor:
        shared, along, own = latents.float().split([_SHARED_NOISE, _DIRECTIONS, self.parts[0]], 2)
        offers, rest, sizes = self._offers(shared, context)
        noise = rest * own + (sizes * along) @ self.directions
        if context.widening is not None:  # as a factor, which keeps a smooth response smooth
            noise = noise * (offers.widened(context.widening).scales[..., : len(latents)] / offers.scales).permute(
                2, 1, 0
            )
        return offers.centres.permute(2, 1, 0) + noise

    def _offers(self, latents: Tensor, context: Context) -> tuple[Offers, Tensor, Tensor]:
        """A cell for each of the k latents (k, n, ·); and the scales of each value's noise, and of each direction's."""
        state = context.seen + self.noise(latents)
        state = state + silu(self.mixing(layer_norm(state, state.shape[2:])))
        centres, *logs = self.output(state).float().split(self.parts, 2)
        rest, sizes = (log.clamp(-7, 3).exp() for log in logs)
        rest = self.rest * rest
        scales = (rest.square() + sizes.square() @ self.directions.square()).sqrt().permute(2, 1, 0) / _GAUSSIAN
        centres = context.shifts[..., None] + (self.members.spreads * centres).permute(2, 1, 0)
        return Offers(torch.zeros_like(centres), centres, scales), rest, sizes
