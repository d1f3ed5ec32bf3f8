"""Every score of a model, each beside the score that real data get in its place."""

from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from imle.data.splits import Splits
from imle.errors import UserError
from imle.metrics.base import SampleMetric
from imle.metrics.distribution import FrechetDistance, KernelDistance
from imle.metrics.features import load_features
from imle.metrics.manifold import PrecisionRecall
from imle.metrics.neighbours import Copying, MatchDistance, ModeCoverage
from imle.metrics.parzen import ParzenScore
from imle.models.sampling import Sampler

_MOST_REAL, _FEWEST = 10_000, 4
_STANDARD_NAMES = {"inception/frechet": "inception/fid", "inception/kernel": "inception/kid"}


class Evaluation:
    """Scores samples against one held-out split. It never touches the global random stream.

    Args:
        samples: how many to score. No more than there are training examples, since as many of those
            stand in for a perfect model, and most scores depend on the count.
        split: "validation" while tuning, "test" for a final figure.
        features: see `load_features`.
        resolution: the side, in pixels, at which a Hugging Face model sees the images.
    """

    def __init__(
        self,
        splits: Splits,
        samples: Annotated[int, Field(ge=_FEWEST)] = 10_000,
        split: Literal["test", "validation"] = "test",
        features: str = "auto",
        resolution: PositiveInt | None = None,
    ) -> None:
        if min(len(splits.train), len(splits.validation), len(splits.test)) < _FEWEST:
            raise UserError(f"scoring needs at least {_FEWEST} examples in each split")
        self.splits, self.split, self.count = splits, split, min(samples, len(splits.train))
        self.features = load_features(features, splits.train, resolution)

    def draw(self, sampler: Sampler) -> Tensor:
        return sampler.sample(sampler.affordable(self.count), seed=0)

    def __call__(self, samples: Tensor) -> dict[str, float]:
        """`test/…` or `validation/…` for the samples, and `real/…` for as many real examples."""
        samples = samples.cpu() if samples.is_mps else samples  # scores are summed in float64
        splits, device = self.splits, samples.device
        held_out, other = (splits.test, splits.validation)[:: 1 if self.split == "test" else -1]
        real = held_out.at_most(_MOST_REAL)[:].to(device)
        folds = splits.folds or [(splits.validation, splits.test)]
        on_values: list[SampleMetric] = [
            ParzenScore([(tune[:], (test if self.split == "test" else tune)[:]) for tune, test in folds]),
            MatchDistance(real),
        ]
        if splits.modes is not None:
            on_values.append(ModeCoverage(splits.modes, splits.mode_scale, splits.train[:]))
        real_features = self.features(real)
        on_features = [kind(real_features) for kind in (PrecisionRecall, FrechetDistance, KernelDistance)]

        stand_ins = splits.train.at_most(len(samples))[:].to(device)
        # Training examples copy by definition, so the other held-out split stands in for that score.
        unseen = other.at_most(len(samples))[:].to(device)
        scores: dict[str, float] = {"samples": len(samples)}
        for prefix, points, for_copying in (self.split, samples, samples), ("real", stand_ins, unseen):
            in_features = _score(on_features, self.features(points), f"{self.features.name}/")
            named = _score(on_values, points) | in_features | _score([Copying(splits.train, held_out)], for_copying)
            scores |= {f"{prefix}/{_STANDARD_NAMES.get(name, name)}": value for name, value in named.items()}
        return scores


@torch.no_grad()
def _score(metrics: Sequence[SampleMetric], points: Tensor, prefix: str = "") -> dict[str, float]:
    return {
        prefix + name: value.item() for metric in metrics for name, value in metric.score(points.flatten(1)).items()
    }
