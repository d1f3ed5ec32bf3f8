"""What a checkpoint says about its model: the weights, and beside them plain values."""

from dataclasses import asdict
from typing import Any

from imle.data.schema import Schema
from imle.models.condition import Condition
from imle.models.networks.traced import Traced
from imle.runs.folder import FORMAT_VERSION
from imle.runs.sampler import DataSampler


def checkpoint_header(sampler: DataSampler) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "latent_dim": sampler.latent_dim,
        "schema": asdict(sampler.schema),
        "condition": sampler.condition and asdict(sampler.condition),
        "state_dict": sampler.inner.state_dict(prefix="generator."),
    } | ({"graph": sampler.inner.graph} if isinstance(sampler.inner, Traced) else {})


def stored_condition(stored: dict[str, Any]) -> Condition | None:
    return Condition(**stored["condition"]) if stored.get("condition") else None


def stored_schema(stored: dict[str, Any]) -> Schema:
    return Schema.from_plain(stored["schema"])
