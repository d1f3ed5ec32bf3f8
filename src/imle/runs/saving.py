"""A run folder for a model that was trained from Python."""

import logging
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from imle.data.schema import Schema
from imle.models.networks.generator import Generator
from imle.models.networks.traced import Traced, trace
from imle.models.sampling import Sampler, seeded
from imle.runs.build import is_ours
from imle.runs.folder import RunFolder, write_tensors
from imle.runs.header import checkpoint_header
from imle.runs.networks import build_network
from imle.runs.sampler import DataSampler


def save_run(path: str | Path, sampler: DataSampler, estimator: str) -> None:
    """One of our networks is stored by its settings, and any other module by what it computes."""
    folder, model = RunFolder(path), deepcopy(sampler.inner).cpu().eval()
    folder.check_unused()
    own, name = Sampler(model, sampler.latent_dim), f"{type(model).__module__}.{type(model).__name__}"
    settings: dict[str, Any] = {"_target_": name}
    if isinstance(model, Generator) and is_ours(name, "imle.models") and _is_as_built(model, own, sampler.schema):
        settings |= model.settings
    elif not isinstance(model, Traced):
        try:
            model, settings = (
                trace(model, own.blank_inputs(2), own.condition),
                {"_target_": f"{Traced.__module__}.Traced"},
            )
        except Exception as error:  # torch.export fails in too many ways to list
            logging.getLogger(__name__).warning(
                f"torch cannot export this model ({str(error).splitlines()[0]:.100}), so only its weights are saved. "
                f"To open them, pass an instance: imle.load(run, trust={type(model).__name__}(…))."
            )
    choices = {"data": "data from Python", "model": type(sampler.inner).__name__, "estimator": estimator}
    with folder.writing({"model": settings, "data": {}, "choices": choices, "overrides": []}):
        write_tensors(folder.checkpoint("last"), checkpoint_header(DataSampler(model, own.latent_dim, sampler.schema)))


def _is_as_built(model: Generator, own: Sampler, schema: Schema) -> bool:
    """Its layers may have been changed since."""
    with torch.random.fork_rng(devices=[]):
        twin = build_network(type(model), model.settings, None, schema, own.condition)
    try:
        twin.load_state_dict(model.state_dict())
    except RuntimeError:
        return False
    latents, conditions = own.latents(2, seeded(0)), own.blank_inputs(2)[1:]
    return torch.allclose(Sampler(twin).decode(latents, *conditions), own.decode(latents, *conditions), equal_nan=True)
