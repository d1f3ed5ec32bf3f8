"""Running a black box, in any number of processes. A simulation's seed is its number, so that changes nothing."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

Outcome = np.ndarray | str  # the rows (n, values), or what went wrong


class Simulations:
    """Args:
    shape: (n, values), of what each must give.
    store: a file to which each is added as it finishes, and from which any that it has are taken. It is a
        run of NumPy's arrays: for each simulation, its parameters, shape and seed as JSON, and then its rows.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        shape: tuple[int, int],
        budget: int,
        seed: int,
        n_jobs: int | None,
        store: Path | None,
    ) -> None:
        self.function, self.shape, self.seed, self.n_jobs, self.store = function, shape, seed, n_jobs, store
        self.count, self._stored = 0, _read(store) if store else {}
        self.progress = tqdm(total=budget, desc="Simulations", delay=2, file=sys.stderr)

    def run(self, params: Sequence[dict[str, float]]) -> list[Outcome]:
        tasks = [(own, self.shape, [self.seed, number]) for number, own in enumerate(params, self.count)]
        keys = [json.dumps(task) for task in tasks]
        found: dict[str, Outcome] = {key: self._stored.pop(key) for key in keys if key in self._stored}
        self.count += len(tasks)
        self.progress.update(len(found))
        waiting = [
            delayed(_attempt)(key, self.function, *task)
            for key, task in zip(keys, tasks, strict=True)
            if key not in found
        ]
        for key, outcome in Parallel(self.n_jobs, return_as="generator_unordered")(waiting):
            found[key] = outcome
            if self.store and not isinstance(outcome, str):
                with self.store.open("ab") as file:
                    np.save(file, key)
                    np.save(file, outcome)
            self.progress.update()
        return [found[key] for key in keys]


def _attempt(
    key: str, function: Callable[..., Any], params: dict[str, float], shape: tuple[int, int], seed: list[int]
) -> tuple[str, Outcome]:
    try:
        with np.errstate(all="ignore"):
            rows = np.array(function(dict(params), shape[0], np.random.default_rng(seed)), float)
    except Exception as error:  # the user's code may raise anything
        return key, f"it raised {type(error).__name__}: {error!s:.200}"
    if rows.shape[:1] != shape[:1] or rows.size != shape[0] * shape[1]:
        return key, f"it gave shape {rows.shape}, where {shape[0]:,} rows of {shape[1]} are needed"
    return key, rows.reshape(shape) if np.isfinite(rows).all() else "it gave NaN or infinity"


def _read(store: Path) -> dict[str, np.ndarray]:
    """A last one that a kill has cut short is cut off."""
    store.parent.mkdir(parents=True, exist_ok=True)
    found, whole = {}, 0
    with store.open("a+b") as file:
        file.seek(0)
        with suppress(EOFError, ValueError):
            while True:
                key, rows = str(np.load(file)), np.load(file)
                found[key], whole = rows, file.tell()
        file.truncate(whole)
    return found
