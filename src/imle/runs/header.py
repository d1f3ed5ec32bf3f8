"""What a checkpoint says about its model beside the weights, as plain values."""

from dataclasses import asdict
from typing import Any

from imle.models.condition import Condition
from imle.models.sampling import Sampler
from imle.runs.folder import FORMAT_VERSION


def checkpoint_header(sampler: Sampler) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "shape": list(sampler.footprint.shape),
        "latent_dim": sampler.latent_dim,
        "columns": sampler.columns,
        "condition": sampler.condition and asdict(sampler.condition),
    }


def stored_condition(stored: dict[str, Any]) -> Condition | None:
    return Condition(**stored["condition"]) if stored.get("condition") else None
