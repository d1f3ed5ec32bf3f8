"""The network of a run from its config, for training it and for opening it again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from imle.data.schema import Schema
from imle.models.condition import Condition
from imle.models.networks.cells import Cells
from imle.models.networks.code_space import CodeSpace
from imle.models.networks.generator import Started
from imle.models.networks.mlp import MLP
from imle.models.sampling import Sampler
from imle.runs.build import call


@dataclass(frozen=True)
class Codes:
    """The settings of a code space, as in conf/codes/learned.yaml."""

    share: Annotated[float, Field(gt=0, lt=1)]
    noise: NonNegativeFloat
    encoder_width: PositiveInt
    steps: PositiveInt
    batch_size: PositiveInt
    lr: PositiveFloat
    average: Annotated[float, Field(gt=0, lt=1)] | None
    latent_dim: PositiveInt
    width: PositiveInt
    depth: PositiveInt
    cells: PositiveInt
    spread: PositiveFloat
    contrast: Annotated[float, Field(ge=1, le=10)] = 1.0


def build_network(
    kind: Callable[..., nn.Module],
    settings: Mapping[str, Any],
    code_settings: Mapping[str, Any] | None,
    schema: Schema,
    condition: Condition | None,
) -> nn.Module:
    """In a code space, the configured model is the decoder, and the condition goes to the prior."""
    takes_schema = isinstance(kind, type) and issubclass(kind, Started)
    given: dict[str, Any] = {"shape": schema.shape} | ({"schema": schema} if takes_schema else {})
    if not code_settings:
        return call(kind, settings, "model", **given, **({"condition": condition} if condition else {}))
    codes, decoder = call(Codes, code_settings, "codes"), call(kind, settings, "model", **given)
    prior = MLP((Sampler(decoder).latent_dim,), codes.latent_dim, codes.width, codes.depth, condition=condition)
    cells = Cells(prior.shape[0], codes.cells, codes.spread, condition)
    return CodeSpace(prior, decoder, cells, codes.contrast if schema.is_image else 1)


def frozen_networks(config: Mapping[str, Any]) -> list[str]:
    """The names of those that a run trains against."""
    sections = (config.get(name) or {} for name in ("distance", "estimator", "tuning"))
    return [section["network"] for section in sections if isinstance(section.get("network"), str)]


def restore_weights(model: nn.Module, weights: Mapping[str, Any], prefix: str = "generator.") -> None:
    model.load_state_dict({key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)})
