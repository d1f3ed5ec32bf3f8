"""Drawing a round's samples without ever holding them all."""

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
    drawn: int = 0  # by all ranks

    def draw(self, size: int, chunk_rows: int, label: Tensor | None) -> Iterator[tuple[Tensor, Tensor]]:
        """Latents and points of `size` samples for one label or none, in even chunks that reuse one buffer."""
        ranks, size = self.round.ranks, max(size, self.round.ranks.count)
        share = -(-size // ranks.count)
        piece = min(self.sampler.batch_size, share)
        pieces, chunks = -(-share // piece), -(-share // chunk_rows)
        buffer, latents, filled = None, [], 0
        for start in range(0, size, piece * ranks.count):
            if len(new := ranks.share(self.latents(min(piece * ranks.count, size - start)))):
                points = self.points(new, None if label is None else label.expand(len(new)))
                if buffer is None:
                    buffer = points.new_empty(-(-pieces // chunks) * piece, points.shape[1])
                buffer[filled : filled + len(new)] = points
                latents.append(new)
                filled += len(new)
            is_last = not self.round.may_draw_more(self.drawn, self.size) or start + piece * ranks.count >= size
            if buffer is not None and filled and (is_last or filled == len(buffer)):
                admitted = self.admit(buffer[:filled]) if self.admit else slice(filled)
                yield torch.cat(latents)[admitted], buffer[admitted]
                latents, filled = [], 0
            if is_last:
                return

    def latents(self, count: int) -> Tensor:
        """Every rank draws them all, which keeps the ranks' random streams as one."""
        self._decode  # noqa: B018  # its calibration draws first
        self.drawn += count
        return self.sampler.latents(count, self.round.rng)

    def points(self, latents: Tensor, conditions: Tensor | None) -> Tensor:
        """Latents (k, n, ·) give k·n points for n conditions."""
        with self.round.timed("pool"), self.round.autocast():
            if conditions is not None and latents.ndim == 3:
                samples = self.sampler.decode_several(latents, conditions).flatten(0, 1)
            else:
                samples = self._decode(latents) if conditions is None else self.sampler.decode(latents, conditions)
            points = self.distance.embed(samples)
            self.round.require_finite(points.sum().isfinite(), "the samples are")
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
    def _decode(self) -> Callable[[Tensor], Tensor]:
        if self.in_bytes and can_quantise(self.sampler.model):
            return QuantisedMLP(self.sampler.model, self.sampler.latents(256, self.round.rng))
        return self.sampler.decode
