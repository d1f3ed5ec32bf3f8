"""Plans for a control loop, which cannot wait for the checks and batches of `sample`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from imle.errors import UserError
from imle.models.condition import several

if TYPE_CHECKING:
    from imle.runs.sampler import DataSampler


def plan(sampler: "DataSampler", states: Any, continuing: Any, draws: int, seed: int | None) -> np.ndarray:
    schema, given = sampler.schema, sampler.schema.given
    if not given or not len(given.shape) == len(schema.shape) == 2:
        raise UserError("only a model of episodes makes plans")
    if hasattr(states, "columns"):
        from imle.data.table_reader import read_values

        states = read_values(states.tail(given.shape[0]), given.one_step(), schema.dialect)
    seen = _steps(states, given.shape[1], "states")[-given.shape[0] :]
    seen = seen[np.arange(len(seen) - given.shape[0], len(seen)).clip(0)]
    rest = None if continuing is None or not len(continuing) else _steps(continuing, schema.shape[1], "continuing")
    if draws < 1:
        raise UserError(f"cannot choose among {draws} draws")
    latents = np.random.default_rng(seed).standard_normal((1 if rest is None else draws, 1, sampler.latent_dim), "f")
    if sampler.inner.training:
        sampler.model.eval()
    with torch.no_grad():
        conditions = given.encode(torch.from_numpy(seen[None])).to(device := sampler.device, torch.float32)
        plans = schema.decode(several(sampler.inner, torch.from_numpy(latents).to(device), conditions)[:, 0].cpu())
    if rest is None:
        return plans[0].numpy()
    scales = [column.scale for column in schema.columns[: schema.shape[1]]] or 1
    jumps = (plans.numpy()[:, : len(rest)] - rest[: schema.shape[0]]) / scales
    return plans.numpy()[np.square(jumps).sum((1, 2)).argmin()]


def _steps(values: Any, width: int, name: str) -> np.ndarray:
    steps = np.atleast_2d(np.asarray(values, float))
    if steps.shape[1:] != (width,) or not len(steps):
        raise UserError(f"{name} must have the shape (steps, {width}), not {steps.shape}")
    if not np.isfinite(steps).all():
        raise UserError(f"there is NaN or infinity in {name}")
    return steps
