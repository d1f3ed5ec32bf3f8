"""Implicit Maximum Likelihood Estimation: Algorithm 1 of Li and Malik (2018)."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from pydantic import NonNegativeInt, PositiveInt, validate_call
from torch import Tensor, nn

from imle.models.quantised import QuantisedMLP, can_quantise
from imle.objectives import Distance, Euclidean
from imle.pairwise.search import Backend, Search
from imle.training.budget import seconds_left, spent
from imle.training.estimator import Estimator, OptimizerFactory
from imle.training.pool import pool_chunks

_ADAM = partial(torch.optim.Adam, lr=1e-3, betas=(0.9, 0.99))


class IMLE(Estimator):
    """Minimises E Σ_i min_j ‖x_i - G(z_j)‖²: every example must have a sample near it.

    Args:
        generator: G, any module from latents (batch, latent_dim) to examples (batch, ...).
        pool_size: m, the samples drawn for each matching.
        matched: |S|, the examples matched in each round; all of them if there are fewer.
        steps: L, the optimiser steps on each matching.
        batch_size: the pairs in a mini-batch. Accumulated batches make one step together.
        optimizer: makes an optimiser from parameters. Its rate falls linearly to 0 over the Trainer's budget.
        warmup_steps: the first steps, over which the rate rises from 0.
        matcher: the backend of `imle.nearest`.
        distance: Euclidean by default.
        int8_pool: draw the pool in bytes where that is possible: from our MLP of images, on an x86 CPU.
        latent_dim: needed if the generator has no such attribute and does not start with a linear layer.
        seed: of the pools and batches; torch's current seed by default.

    >>> lightning.Trainer(max_epochs=50).fit(IMLE(generator), imle.DataModule(examples))  # doctest: +SKIP
    """

    @validate_call(config={"arbitrary_types_allowed": True})
    def __init__(
        self,
        generator: nn.Module,
        pool_size: PositiveInt = 10_000,
        matched: PositiveInt = 2048,
        steps: PositiveInt = 16,
        batch_size: PositiveInt = 128,
        optimizer: OptimizerFactory = _ADAM,
        warmup_steps: NonNegativeInt = 0,
        matcher: Backend = "auto",
        distance: Distance | None = None,
        int8_pool: bool = False,
        latent_dim: PositiveInt | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(generator, steps, batch_size, optimizer, warmup_steps, latent_dim, seed)
        self.pool_size, self.matched, self.matcher = pool_size, matched, matcher
        self.distance, self.int8_pool = distance or Euclidean(), int8_pool

    @property
    def passes_per_round(self) -> int:
        return self.pool_size + super().passes_per_round

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self.distance.calibrate(self.examples.at_most(4096)[:])

    @torch.no_grad()
    def start_round(self) -> None:
        """Picks the batch S, draws m samples, and keeps the latent of each example's nearest."""
        started, searching = self.clock(), 0.0
        self.refresh_batch_norm()
        self.chosen = torch.randperm(len(self.examples), generator=self.rng, device=self.device)[: self.matched]
        search = Search(self.distance.embed(self.examples[self.chosen]), self.pool_size, self.matcher)
        self.latents = torch.empty(len(self.chosen), self.sampler.latent_dim, device=self.device)
        drawn = 0
        for latents, points in self._pool(search.chunk_rows):
            searching -= self.clock()
            self.show_progress("matching", drawn + len(latents), self.pool_size, drawn / self.passes_per_round)
            search.add(self.checked(points))
            winners = search.indices.to(self.device)[:, None] - drawn
            self.latents = torch.where(winners >= 0, latents[winners[:, 0].clamp_min(0)], self.latents)
            drawn += len(latents)
            searching += self.clock()
        self.batches = self.shuffled_batches(len(self.chosen))
        self.figures |= {
            "train/match_distance": search.distances.mean().item(),
            "train/distinct_matches": len(search.indices.unique()) / len(self.chosen),
            "train/pool_size": float(drawn),
            "time/pool": self.clock() - started - searching,
            "time/matching": searching,
        }

    def training_step(self, batch: int, batch_idx: int) -> Tensor:
        pairs = self.batches[batch_idx]
        return self.distance(self.generator(self.latents[pairs]), self.examples[self.chosen[pairs]]).mean()

    def _pool(self, chunk_rows: int) -> Iterator[tuple[Tensor, Tensor]]:
        """The pool's latents and embedded samples. Under a limit in time, it leaves half for the steps."""
        deadline, is_late = time.monotonic() + seconds_left(self.trainer) / 2, spent(self.trainer, 0) > 0.8
        decode: Callable[[Tensor], Tensor] = self.draw
        if self.int8_pool and can_quantise(self.generator):
            decode = QuantisedMLP(self.generator, self.sampler.latents(256, self.rng))
        drawn = 0

        def draw(count: int) -> tuple[Tensor, Tensor]:
            nonlocal drawn
            self.show_progress("pool", drawn, self.pool_size, drawn / self.passes_per_round)
            latents, drawn = self.sampler.latents(count, self.rng), drawn + count
            return latents, self.distance.embed(decode(latents))

        yield from pool_chunks(draw, self.pool_size, self.sampler.batch_size, chunk_rows, deadline)
        if drawn < self.pool_size and not is_late:
            logging.getLogger(__name__).warning(
                f"The time limit cut this pool to {drawn:,} of {self.pool_size:,} samples."
            )
