"""Feature matching: the parts of the samples are to be distributed like the parts of the examples."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, validate_call
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from imle.data.splits import Splits
from imle.methods.variants import Share
from imle.models.condition import several
from imle.models.sampling import seeded
from imle.objectives.energy import kernel_scores
from imle.objectives.local_features import SHRINKINGS, LocalFeatures
from imle.objectives.transport import Moments, Neighbours
from imle.training.estimator import Estimator, OptimizerFactory
from imle.training.rounds import READING

ADAM = partial(torch.optim.Adam, lr=1e-3, betas=(0.5, 0.99))
_OF_PATCHES, _OF_DEEPEST = 0.5, 2.4  # weights of the moments. Each earlier stage has half of the next one's
_PATCH_FLOOR, _STAGE_FLOOR = 1e-3, 0.05
_MEASURED_PLACES, _KEPT_PLACES, _MATCHED_PLACES = 48_000, 20_000, 128
_PIECE_PIXELS, _REMEMBERED_PIXELS, _FEWEST_REMEMBERED = 2**17, 2**25, 64
_GRADIENT_NORM = 0.01


class FeatureMatching(Estimator):
    """Compares samples with examples in patches of pixels and in a frozen network, place by place.

    In every layer it minimises the Fréchet distance between all places of the samples and all of the examples. In
    the deepest, it also pulls each place, and each whole sample, to a like one of the examples. A model that is given
    a tensor draws twice for each example, and adds the energy score of their pixels.

    Args:
        network: a convolutional model of transformers, by its name on Hugging Face or its folder.
        stages: how many of its stages to compare, beside its stem.
        resolution: smaller images are enlarged to this side for it.
        remembered: the examples, or views of them, whose features are taken first. Fewer of large images.
        places: the weight of the pull on places.
        wholes: and on whole samples. It spreads them over the data.
        faithfulness: the weight of that energy score. Less gives sharper objects, and ranges that are too narrow.

    The other arguments are as for `IMLE`.
    """

    draws_whole_batches = shares_work = True

    @validate_call(config={"arbitrary_types_allowed": True})
    def __init__(
        self,
        generator: nn.Module,
        network: str = "microsoft/resnet-18",
        stages: PositiveInt = 3,
        resolution: PositiveInt = 64,
        remembered: PositiveInt = 3000,
        places: NonNegativeFloat = 1.0,
        wholes: NonNegativeFloat = 1.0,
        faithfulness: NonNegativeFloat = 4.0,
        steps: PositiveInt = 25,
        batch_size: PositiveInt = 16,
        optimizer: OptimizerFactory = ADAM,
        warmup_steps: NonNegativeInt = 20,
        average: Share | None = 0.98,
        latent_dim: PositiveInt | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(generator, steps, batch_size, optimizer, warmup_steps, average, latent_dim, seed)
        self.features = LocalFeatures(network, stages, resolution)
        self.remembered, self.places, self.wholes, self.faithfulness = remembered, places, wholes, faithfulness
        self.weights = [_OF_PATCHES] * len(SHRINKINGS) + [_OF_DEEPEST / 2**back for back in range(stages, -1, -1)]
        # No submodules: they come from the data, and a checkpoint holds only what they learn from the samples.
        self.moments: list[Moments] = []
        self.neighbours: list[Neighbours] = []

    def training_step(self, batch: int, batch_idx: int) -> Tensor:
        ranks, size = self.round.ranks, self.batch_size
        rows = ranks.share(self.batches[batch_idx].repeat(size)[:size])
        examples, conditions = self.take(rows) if self.network.condition else (None, None)
        draws = 2 if self.network.has_own_conditions else 1
        latents = torch.stack([ranks.share(self.network.latents(size, self.rng)) for _ in range(draws)])
        model = self.fast_generator
        samples = model(latents[0]) if conditions is None else several(model, latents, conditions).flatten(0, 1)
        jitter = torch.cat([ranks.share(_jitter(size, self.rng)) for _ in range(draws)])
        layers, total = self.features(samples, self.global_step, jitter), draws * size
        labels, (of_places, of_wholes) = self._labels(conditions), self.neighbours
        with torch.autocast(self.device.type, enabled=False):
            places, owners = _some_places(layers[-1], labels, max(1, _MATCHED_PLACES // total), self.rng)
            loss = self.places * of_places(places, owners, ranks.average, total * len(places) // len(samples))
            loss += self.wholes * of_wholes(_wholes(layers[-1]), labels, ranks.average, total)
            for weight, term, maps in zip(self.weights, self.moments, layers, strict=True):
                loss += weight * term(maps.flatten(0, 2), ranks.average, total * maps.shape[1:3].numel())
            if examples is not None and self.network.has_own_conditions:
                loss += self.faithfulness * _energy(samples.float(), examples)
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Every gradient gets one length, or a rare wild sample would throw the model into saturation."""
        if not getattr(self.trainer.precision_plugin, "scaler", None):  # which may not have undone its scaling yet
            nn.utils.clip_grad_norm_(self.generator.parameters(), _GRADIENT_NORM)

    @torch.no_grad()
    def prepare(self) -> None:
        self.features.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        count = min(self.remembered, max(_FEWEST_REMEMBERED, _REMEMBERED_PIXELS // self.examples[0][0].numel()))
        count = count if self.augmentation else min(count, len(self.examples))
        rng, measured, kept = seeded(self.seed, READING, device=self.device), [], []
        for offset, (examples, labels) in enumerate(self._views(count)):
            with self.round.autocast():
                maps = self.features(examples, offset, _jitter(len(examples), rng))
            measured.append([_some_places(layer, None, -(-_MEASURED_PLACES // count), rng)[0] for layer in maps])
            kept.append((*_some_places(maps[-1], labels, -(-_KEPT_PLACES // count), rng), _wholes(maps[-1]), labels))
        floors = [_PATCH_FLOOR] * len(SHRINKINGS) + [_STAGE_FLOOR] * (self.features.stages + 1)
        self.moments = list(map(Moments, map(torch.cat, zip(*measured, strict=True)), floors, strict=True))
        places, owners, wholes, classes = map(_joined, zip(*kept, strict=True))
        self.neighbours = [Neighbours(places, owners), Neighbours(wholes, classes)]

    def check(self, data: Splits, processes: int) -> None:
        super().check(data, processes)
        self.features.check(data.shape)

    def progress(self) -> dict[str, Any]:
        return super().progress() | {"terms": [term.state_dict() for term in (*self.moments, *self.neighbours)]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        for term, stored in zip((*self.moments, *self.neighbours), state["terms"], strict=True):
            term.load_state_dict(stored)

    def _views(self, count: int) -> Iterator[tuple[Tensor, Tensor | None]]:
        """So many examples and their labels, a piece at a time. Few examples come again, in other views."""
        order, piece = self.examples.some_rows(count), max(1, _PIECE_PIXELS // self.examples[0][0].numel())
        for start in range(0, count, len(order)):
            self.feed.hold(order, seeded(self.seed, READING, -1, start).initial_seed())
            for examples, conditions in map(self.take, order[: count - start].to(self.device).split(piece)):
                yield examples, self._labels(conditions)

    def _labels(self, conditions: Tensor | None) -> Tensor | None:
        return None if self.network.has_own_conditions else conditions


def _some_places(maps: Tensor, labels: Tensor | None, count: int, rng: torch.Generator) -> tuple[Tensor, Any]:
    """`count` of each map (batch, height, width, values), in rows, and their labels."""
    places = maps.flatten(1, 2)
    places = places[:, torch.randperm(places.shape[1], generator=rng, device=rng.device)[:count]]
    return places.flatten(0, 1), None if labels is None else labels[:, None].expand(places.shape[:2]).flatten()


def _jitter(count: int, rng: torch.Generator) -> Tensor:
    return torch.rand(count, 2, 2, generator=rng, device=rng.device)


def _wholes(maps: Tensor) -> Tensor:
    """Each map over 3 x 3 regions."""
    return adaptive_avg_pool2d(maps.permute(0, 3, 1, 2), 3).permute(0, 2, 3, 1).flatten(1)


def _energy(draws: Tensor, real: Tensor) -> Tensor:
    """The energy score of each example against its own draws, in root mean squares."""
    draws, real = draws.flatten(1).unflatten(0, (-1, len(real))), real.flatten(1)
    return kernel_scores(draws, real).mean() / real.shape[1] ** 0.5


def _joined(pieces: Any) -> Any:
    return None if pieces[0] is None else torch.cat(pieces)
