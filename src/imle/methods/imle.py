"""Implicit Maximum Likelihood Estimation: Algorithm 1 of Li and Malik (2018)."""

from functools import partial
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveInt, validate_call
from torch import Tensor, nn

from imle.data.splits import Splits
from imle.errors import UserError
from imle.methods.conditional import match_by_condition
from imle.methods.pool import Matches, Pool
from imle.methods.variants import Rejection, Rematching, Share, pairs_for_strays
from imle.models.condition import inputs
from imle.models.networks.committee import NoiseCommittee
from imle.objectives import Distance, Euclidean, Loss, SoftMinimum
from imle.pairwise import keops
from imle.pairwise.search import Backend, Search
from imle.training.estimator import Estimator, OptimizerFactory

_ADAM = partial(torch.optim.Adam, lr=1e-3, betas=(0.9, 0.99))


class IMLE(Estimator):
    """Minimises E Σ_i min_j ‖x_i - G(z_j)‖²: every example must have a sample near it.

    Args:
        generator: G, any module from latents (batch, latent_dim) to examples (batch, ...). If it has a
            `condition`, it is called with the examples' conditions too.
        pool_size: m, the samples drawn for each matching. Classes divide it among them.
        matched: |S|, the examples matched in each round; all of them if there are fewer.
        steps: L, the optimiser steps on each matching.
        batch_size: the pairs in a mini-batch, over all devices. Accumulated batches make one step together.
        optimizer: makes an optimiser from parameters. Its rate falls linearly to 0 over the Trainer's budget.
        warmup_steps: the first steps, over which the rate rises from 0.
        matcher: the backend of `imle.nearest`.
        distance: Euclidean by default.
        int8_pool: draw the pool in bytes where that is possible: from our MLP of images, on an x86 CPU.
        latent_dim: needed if the generator has no such attribute and does not start with a linear layer.
        seed: of the pools and batches; torch's current seed by default.
        candidates: samples for each example, in place of the pool, where the conditions are not labels.
        loss: what the steps minimise for a pair; the squared distance by default. A `Chain` takes the `SoftMinimum`,
            which weighs all of its few samples in every step, and so has no pool or matching.
        rematching: whom to match anew; everyone by default.
        rejection: which samples to drop; none by default.
        average: the decay of a moving average of the weights, which then is the model that results.
        strays: also pull samples that lie where there are no examples.
        patience: stop after so many rounds without a better held-out score, and keep the best weights.

    >>> lightning.Trainer(max_epochs=50).fit(IMLE(generator), imle.DataModule(examples))  # doctest: +SKIP
    """

    fits_chains = True
    round_state = ("batches", "chosen", "latents")
    shares_work = True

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
        candidates: PositiveInt = 20,
        loss: Loss | None = None,
        rematching: Rematching | None = None,
        rejection: Rejection | None = None,
        average: Share | None = None,
        strays: bool = False,
        patience: PositiveInt | None = None,
    ) -> None:
        super().__init__(generator, steps, batch_size, optimizer, warmup_steps, average, latent_dim, seed, patience)
        self.pool_size, self.matched, self.candidates = pool_size, matched, candidates
        self.matcher, self.int8_pool = matcher, int8_pool
        self.distance, self.strays = distance or Euclidean(), strays
        self.loss = loss or (SoftMinimum() if hasattr(self.generator, "log_terms") else Loss())
        self.rematching, self.rejection = rematching or Rematching(), rejection

    # Algorithm 1

    @torch.no_grad()
    def start_round(self) -> None:
        """Chooses S, gives each example in it the latent of its nearest sample, and deals the pairs into L batches."""
        order = torch.randperm(len(self.examples), generator=self.rng, device=self.device)
        self.chosen = self.hold(order[: self.matched].clone())
        if self.loss.is_soft:  # each step weighs all samples, so nothing is matched
            self.batches, self.latents = self.shuffled_batches(len(self.chosen)), torch.zeros_like(self.chosen)
            return
        examples, conditions = self.embedded(self.chosen)
        pool = self.new_pool(examples)
        due = self.rematching.due(self.chosen, partial(pool.distances, examples, conditions))
        latents, distances = match_by_condition(self.match, pool, examples, conditions, due)
        self.batches = self.shuffled_batches(len(self.chosen))
        self.latents = self.rematching.update(self.chosen, due, latents, distances, self.batches.numel() / len(due))
        if self.strays and not self.network.has_own_conditions:
            self.add_pairs(*pairs_for_strays(pool, examples, conditions))

    def match(self, examples: Tensor, pool: Pool, m: int, label: Tensor | None) -> Matches:
        """σ(i) = argmin_j ‖x_i - G(z_j)‖² over m samples, which are drawn a chunk at a time and not kept."""
        search = Search(examples, m, self.matcher)
        for latents, samples in pool.draw(m, search.chunk_rows, label):
            search.add(samples, tags=latents)
        return search.tags, search.distances

    def training_step(self, batch: int, batch_idx: int) -> Tensor:
        """The mean of ‖x_i - G(z_σ(i))‖² over a mini-batch."""
        pairs = self.round.ranks.share(self.batches[batch_idx])
        examples, conditions = self.take(self.chosen[pairs])
        losses = self.loss(self.distance, self.fast_generator, inputs(self.latents[pairs], conditions), examples)
        prior = self.loss.of_weights(self.generator) / len(self.examples)
        return self.round.ranks.mean(self.of_rows(losses, self.chosen[pairs]), self.batches.shape[1]) + prior

    # Its parts

    def embedded(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """In pieces, since a few hundred numbers may stand for a large image."""
        pieces = [(self.distance.embed(examples), given) for examples, given in map(self.take, rows.split(1024))]
        conditions = [given for _, given in pieces if given is not None]
        return torch.cat([points for points, _ in pieces]), torch.cat(conditions) if conditions else None

    def add_pairs(self, places: Tensor, latents: Tensor) -> None:
        if len(places):
            self.chosen = torch.cat([self.chosen, self.chosen[places]])
            self.latents = torch.cat([self.latents, latents])
            self.batches = self.shuffled_batches(len(self.chosen))

    def new_pool(self, examples: Tensor) -> Pool:
        self.refresh_batch_norm(self.generator)
        size = self.candidates if self.network.has_own_conditions else self.pool_size
        admit = partial(self.rejection.admit, examples) if self.rejection else None
        too_near = self.rejection.threshold if self.rejection else -1.0
        return Pool(self.network, self.distance, self.round, size, admit, too_near, self.int8_pool, self.compiled)

    @property
    def passes_per_round(self) -> int:
        own = self.candidates * min(self.matched, len(self.examples))
        drawn = 0 if self.loss.is_soft else own if self.network.has_own_conditions else self.pool_size
        return drawn + super().passes_per_round

    def check(self, data: Splits, processes: int) -> None:
        super().check(data, processes)
        self.loss.check(self.generator)
        self.rematching.check(data.train)
        if processes > self.matched:
            raise UserError(f"{processes} devices share each batch, so matched must be at least {processes}")
        if isinstance(self.generator, NoiseCommittee):
            raise UserError("this committee is fitted by the energy score: use MMD")
        if self.loss.is_soft and (self.rejection or self.strays or type(self.rematching) is not Rematching):
            raise UserError("the soft minimum has no matching, so rejection, rematching and strays do not apply")

    @torch.no_grad()
    def prepare(self) -> None:
        self.distance.calibrate(self.examples.glimpse()[:].to(self.device))
        self.rematching.reset(len(self.examples), self.network.latent_dim, self.device)
        if self.device.type == "cuda" and not self.loss.is_soft:  # KeOps compiles now, before the clock starts
            point = self.embedded(torch.arange(1))[0]
            keops.is_faster(point.expand(min(self.matched, len(self.examples)), -1), self.pool_size)
        if self.rejection:
            self.rejection.calibrate(self.embedded(self.examples.some_rows(self.matched))[0])

    def progress(self) -> dict[str, Any]:
        return super().progress() | {"rematching": self.rematching.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.rematching.load_state_dict(state["rematching"])
