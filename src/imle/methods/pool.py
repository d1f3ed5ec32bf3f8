"""Drawing a round's samples without ever holding them all."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from imle.models.networks.quantised import QuantisedMLP, can_quantise
from imle.models.sampling import Sampler
from imle.objectives import Distance
from imle.training.rounds import Round

Matches = tuple[Tensor, Tensor]  # each example's latent, and the squared distance to that sample


@dataclass
class Pool:
    """This rank's share of a round's samples, embedded by `distance`."""

    sampler: Sampler
    distance: Distance
    round: Round
    size: int  # in all; or for each example, where each has its own condition
    admit: Callable[[Tensor], Tensor] | None = None  # picks the rows of a chunk that may be matched
    too_near: float = -1.0  # a squared distance within which an example passes over its own candidates
    in_bytes: bool = False
    compiled: Callable[..., Tensor] | None = None  # the model, for pieces of the full size
    drawn: int = 0  # by all ranks
    _total: Tensor | float = 0.0  # of all points, which is finite if they are

    def draw(self, size: int, chunk_rows: int, label: Tensor | None) -> Iterator[tuple[Tensor, Tensor]]:
        """Latents and points of `size` samples for one label or none, in even chunks that reuse one buffer."""
        ranks, size = self.round.ranks, max(size, self.round.ranks.count)
        share = -(-size // ranks.count)
        piece = min(self.sampler.batch_size, share)
        pieces, chunks = -(-share // piece), -(-share // chunk_rows)
        buffer, starts, is_last = None, range(0, size, piece * ranks.count), False
        for first in range(0, len(starts), together := -(-pieces // chunks)):
            latents, filled = [], 0
            with self.drawing():
                for start in starts[first : first + together]:
                    if len(new := ranks.share(self.latents(min(starts.step, size - start)))):
                        points = self.points(new, None if label is None else label.expand(len(new)))
                        buffer = points.new_empty(together * piece, points.shape[1]) if buffer is None else buffer
                        buffer[filled : filled + len(new)] = points
                        latents.append(new)
                        filled += len(new)
                    if is_last := not self.round.may_draw_more(self.drawn, self.size):
                        break
            if buffer is not None and filled:
                admitted = self.admit(buffer[:filled]) if self.admit else slice(filled)
                yield torch.cat(latents)[admitted], buffer[admitted]
            if is_last:
                return

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Times the calls of `points` within it, and checks their results. Only its two ends wait for a GPU."""
        with self.round.timed("pool"):
            yield
        self.round.require_finite(math.isfinite(self._total), "the samples are")

    def latents(self, count: int) -> Tensor:
        """Every rank draws them all, which keeps the ranks' random streams as one."""
        self._in_bytes  # noqa: B018  # its calibration draws first
        self.drawn += count
        return self.sampler.latents(count, self.round.rng)

    def points(self, latents: Tensor, conditions: Tensor | None) -> Tensor:
        """Latents (k, n, ·) give k·n points for n conditions."""
        with self.round.autocast():
            if conditions is not None and latents.ndim == 3 and hasattr(self.sampler.model, "draws"):
                samples = self.sampler.decode_several(latents, conditions).flatten(0, 1)
            elif self._in_bytes and conditions is None:
                samples = self._in_bytes(latents)
            else:
                latents = latents.flatten(0, -2)
                is_full = len(latents) == self.sampler.batch_size
                samples = self.sampler.decode(latents, conditions, by=self.compiled if is_full else None)
            points = self.distance.embed(samples)
        self._total = self._total + points.sum()
        return points

    def distances(self, examples: Tensor, conditions: Tensor | None, latents: Tensor) -> Tensor:
        """From each example to the sample of its latent."""
        with self.round.autocast():
            samples = self.sampler.decode(latents, conditions)
        return self.round.ranks.largest((self.distance.embed(samples) - examples).square().sum(1))

    @contextmanager
    def matching(self) -> Iterator[None]:
        """Times a matching, less the drawing within it."""
        with self.round.timed("matching"):
            yield
        self.round.figures["time/matching"] -= self.round.figures.get("time/pool", 0.0)

    def settle(self, latents: Tensor, distances: Tensor) -> Matches:
        """The best over all ranks, whose figures it records."""
        latents, distances = self.round.ranks.nearest(latents, distances)
        self.round.figures |= {
            "train/match_distance": distances.mean().item(),
            "train/distinct_matches": len(latents.cpu().double().sum(1).unique()) / len(latents),
            "train/pool_size": float(self.drawn),
        }
        return latents, distances

    @cached_property
    def _in_bytes(self) -> QuantisedMLP | None:
        if self.in_bytes and can_quantise(self.sampler.model):
            return QuantisedMLP(self.sampler.model, self.sampler.latents(256, self.round.rng))
        return None
