"""A generator of a robot's next actions, given its last few states."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from imle.errors import UserError
from imle.models.condition import Condition
from imle.models.networks.generator import Started
from imle.models.networks.layers import ridge

_OF_DIFFERENCES = 20


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.first, self.second = nn.LayerNorm(width), nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, state: Tensor) -> Tensor:
        return state + self.second(nn.functional.silu(self.first(self.norm(state))))


class Planner(Started):
    """From states (batch, seen, columns) to actions (batch, predicted, actions), in one pass.

    It sees the last state, and how each earlier one differs from it. Its actions are relative to a linear regression
    on the last state, which for a target position is about where the robot stands. Noise joins in the last layer, so
    further plans cost little. Only its signs count, so that no plan need lie between two ways of going.

    Args:
        schema: that of `imle.data.episodes`, which says which columns are angles.
        depth: residual blocks before the noise.
        jitter: noise on the last state in training, in standard deviations, so that it recovers from small errors.
            The differences get 20 times as much, so that it does not merely keep on moving.
    """

    angles: Tensor
    radians: Tensor  # in a unit of each angle
    offset: Tensor
    scale: Tensor
    slopes: Tensor
    intercepts: Tensor
    spreads: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        schema: Any = None,
        latent_dim: PositiveInt = 8,
        width: PositiveInt = 192,
        depth: PositiveInt = 6,
        jitter: NonNegativeFloat = 0.01,
        condition: Condition | None = None,
    ) -> None:
        if len(shape) != 2 or not condition or len(condition.shape) != 2:
            raise UserError("a planner maps some states to some actions: use data=episodes")
        super().__init__(shape, latent_dim, condition)
        seen, count = condition.shape
        columns = schema.given.columns[:count] if schema and schema.given else ()
        angles = {at: column.scale for at, column in enumerate(columns) if column.is_angle}
        self.register_buffer("angles", torch.tensor([*angles], dtype=torch.long), persistent=False)
        self.register_buffer("radians", torch.tensor([*angles.values()]), persistent=False)
        self.jitter, self.count = jitter, count + len(angles)
        self.first, self.noise = nn.Linear(seen * self.count, width), nn.Linear(latent_dim, width)
        self.trunk = nn.Sequential(*(_Block(width) for _ in range(depth)))
        self.hidden = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.direct, self.last = nn.Linear(width, math.prod(shape)), nn.Linear(width, math.prod(shape))
        self.register_buffer("offset", torch.zeros(seen * self.count))
        self.register_buffer("scale", torch.ones(seen * self.count))
        self.register_buffer("slopes", torch.zeros(self.count, shape[1]))
        self.register_buffer("intercepts", torch.zeros(shape[1]))
        self.register_buffer("spreads", torch.ones(shape[1]))

    def forward(self, latents: Tensor, conditions: Tensor) -> Tensor:
        return self.draws(latents[None], conditions)[0]

    def draws(self, latents: Tensor, conditions: Tensor) -> Tensor:
        features = (self._features(conditions) - self.offset) / self.scale
        usual = self.intercepts + (features[:, : self.count, None] * self.slopes).sum(1)  # never in half precision
        if self.training:
            noise = self.jitter * torch.randn_like(features)
            features = features + torch.cat([noise[:, : self.count], _OF_DIFFERENCES * noise[:, self.count :]], 1)
        state = self.trunk(self.first(features))
        outputs = self.direct(state) + self.last(nn.functional.silu(self.hidden(state) + self.noise(latents.sign())))
        return usual[:, None] + self.spreads * outputs.float().unflatten(2, self.shape)

    @torch.no_grad()
    def start_from(self, examples: Tensor, conditions: Tensor) -> None:
        features = self._features(conditions)
        spreads = features.std(0, correction=0)
        self.offset.copy_(features.mean(0))
        self.scale.copy_(spreads.where(spreads > 1e-6, 1))
        last, first = ((features - self.offset) / self.scale)[:, : self.count], examples[:, 0]
        self.intercepts.copy_(first.mean(0))
        self.slopes.copy_(ridge(last, first - self.intercepts, 1))
        residuals = examples - (self.intercepts + last @ self.slopes)[:, None]
        self.spreads.copy_(residuals.square().mean((0, 1)).sqrt() + 1e-6)

    def _features(self, states: Tensor) -> Tensor:
        if self.angles.shape[0]:
            turns = states[..., self.angles] * self.radians
            states = torch.cat([states.index_copy(2, self.angles, turns.sin()), turns.cos()], 2)
        return torch.cat([states[:, -1], (states[:, -1:] - states[:, :-1]).flatten(1)], 1)
