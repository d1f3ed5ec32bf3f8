"""A robot's policy from demonstrations."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from imle.data.windows import episodes
from imle.methods.imle import IMLE
from imle.methods.variants import Rejection
from imle.models.networks.planner import Planner
from imle.objectives import Loss
from imle.runs.build import checked_settings
from imle.runs.saving import save_run
from imle.tabular.fitting import fit_quietly

RECIPE: Any = {"candidates": 8, "matched": 4096, "steps": 16, "batch_size": 256, "warmup_steps": 100}
ADAMW = partial(torch.optim.AdamW, lr=3e-3, betas=(0.9, 0.99), weight_decay=0.05)


class Policy(BaseEstimator):
    """Learns to plan as the demonstrations did, with their variety, in one pass of a network (IMLE Policy).

    It is `data=episodes`, and trains on all of them.

    Args:
        seen, predicted: steps of states up to the present one, and of actions from it.
        angles: the states that are angles, in radians.
        exclude: columns that are neither states nor actions.
        width, depth: the `Planner`'s.
        rejection: the radius of a `Rejection`.
        max_epochs: of 16 steps each.

    >>> Policy().fit(frame, ["action_x", "action_y"]).plan(states)  # doctest: +SKIP
    """

    def __init__(
        self,
        seen: int = 2,
        predicted: int = 16,
        angles: Sequence[str] = (),
        exclude: Sequence[str] = (),
        width: int = 192,
        depth: int = 6,
        rejection: float | None = None,
        max_epochs: int = 400,
        accelerator: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.seen, self.predicted, self.angles, self.exclude = seen, predicted, angles, exclude
        self.width, self.depth, self.rejection, self.max_epochs = width, depth, rejection, max_epochs
        self.accelerator, self.random_state = accelerator, random_state

    def fit(self, demonstrations: Any, actions: Sequence[str] | str, episode: str = "episode") -> Self:
        """From a DataFrame or a file with a row for each step. All its other columns are the state."""
        sizes = checked_settings(Planner, {"width": self.width, "depth": self.depth}, "")
        steps = checked_settings(episodes, {"seen": self.seen, "predicted": self.predicted}, "")
        data = episodes(demonstrations, actions, episode, angles=self.angles, exclude=self.exclude, **steps)
        data = data.all_trained_on()

        def make(seed: int) -> IMLE:
            model = Planner(data.shape, data.schema, condition=data.condition, **sizes)
            rejection = Rejection(self.rejection) if self.rejection else None
            return IMLE(model, optimizer=ADAMW, loss=Loss("unsquared"), rejection=rejection, seed=seed, **RECIPE)

        self.sampler_, _ = fit_quietly(make, data, self)
        assert data.schema.given is not None
        self.states_, self.actions_ = (side.one_step().value_names for side in (data.schema.given, data.schema))
        return self

    def plan(self, states: Any, continuing: Any = None, draws: int = 8, seed: int | None = None) -> np.ndarray:
        """The next actions (predicted, columns), for states in the order of `states_`. See `DataSampler.plan`."""
        if not hasattr(self, "sampler_"):  # the check alone takes a tenth of a millisecond
            check_is_fitted(self)
        return self.sampler_.plan(states, continuing, draws, seed)

    def save(self, path: str | Path) -> None:
        """Writes a run folder that `imle.load`, `imle-sample` and `imle-export` open."""
        check_is_fitted(self)
        save_run(path, self.sampler_, "IMLE")
