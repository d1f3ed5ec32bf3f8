"""Drawing a round's samples without ever holding them all."""

import logging
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from imle.models.networks.quantised import QuantisedMLP, can_quantise
from imle.objectives import Distance
from imle.training.budget import seconds_left, spent
from imle.training.estimator import Diverged, Estimator


class Pool:
    """This rank's share of `size` samples, embedded by `distance`. It leaves half of any time limit for the steps."""

    def __init__(self, estimator: Estimator, distance: Distance, size: int, in_bytes: bool) -> None:
        self.estimator, self.distance, self.size = estimator, distance, size
        self.drawn, self.seconds = 0, 0.0  # by all ranks; on this one
        self._deadline = time.monotonic() + seconds_left(estimator.trainer) / 2
        self._is_early = spent(estimator.trainer, 0) < 0.8
        self._decode: Callable[..., Tensor] = estimator.draw
        if in_bytes and can_quantise(estimator.generator):
            self._decode = QuantisedMLP(estimator.generator, estimator.sampler.latents(256, estimator.rng))

    def latents(self, count: int) -> Tensor:
        """Every rank draws them all, which keeps the ranks' random streams as one."""
        self.drawn += count
        return self.estimator.sampler.latents(count, self.estimator.rng)

    def points(self, latents: Tensor, conditions: Tensor | None) -> Tensor:
        estimator = self.estimator
        started = estimator.clock()
        with estimator.mixed_precision():
            points = self.distance.embed(
                self._decode(latents) if conditions is None else estimator.draw(latents, conditions)
            )
        if not points.sum().isfinite():
            raise Diverged(f"the samples are not finite in epoch {estimator.current_epoch}")
        self.seconds += estimator.clock() - started
        return points

    def has_time(self) -> bool:
        """Every rank must ask equally often. It is also where a long draw answers a signal."""
        estimator = self.estimator
        estimator.report("pool", self.drawn, self.size, self.drawn / estimator.passes_per_round)
        estimator.stop_if_signalled()
        is_late = estimator.ranks.agree(time.monotonic() > self._deadline)[0]
        if is_late and self._is_early and self.drawn < self.size and estimator.trainer.is_global_zero:
            self._is_early = False
            logging.getLogger(__name__).warning(
                f"The time limit cut this pool to {self.drawn:,} of {self.size:,} samples."
            )
        return not is_late

    def chunks(self, size: int, chunk_rows: int, label: Tensor | None) -> Iterator[tuple[Tensor, Tensor]]:
        """Latents and points of `size` samples for one label or none, in even chunks that reuse one buffer."""
        ranks = self.estimator.ranks
        share = -(-size // ranks.count)
        piece = min(self.estimator.sampler.batch_size, share)
        pieces, chunks = -(-share // piece), -(-share // chunk_rows)
        buffer, latents, filled = None, [], 0
        for start in range(0, size, piece * ranks.count):
            new = ranks.share(self.latents(min(piece * ranks.count, size - start)))
            if len(new):
                points = self.points(new, None if label is None else label.expand(len(new)))
                if buffer is None:
                    buffer = points.new_empty(-(-pieces // chunks) * piece, points.shape[1])
                buffer[filled : filled + len(new)] = points
                latents.append(new)
                filled += len(new)
            is_last = not self.has_time() or start + piece * ranks.count >= size
            if buffer is not None and filled and (is_last or filled == len(buffer)):
                yield torch.cat(latents), buffer[:filled]
                latents, filled = [], 0
            if is_last:
                return
