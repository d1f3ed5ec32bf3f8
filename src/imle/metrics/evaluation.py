"""Every score of a model, each beside the score that real data get in its place."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from imle.data.split import Split
from imle.data.splits import Splits
from imle.errors import UserError
from imle.metrics.conditional import baseline_score, label_agreement
from imle.metrics.distribution import FrechetDistance, KernelDistance
from imle.metrics.features import load_features
from imle.metrics.manifold import PrecisionRecall
from imle.metrics.neighbours import Copying, MatchDistance, ModeCoverage
from imle.metrics.parzen import ParzenScore
from imle.metrics.published import DINOV2, SCORE_NAMES, distances_to, in_batches
from imle.metrics.remembered import remembered
from imle.metrics.scorer import Scorer
from imle.models.sampling import Sampler
from imle.runs.forecasts import Forecasts
from imle.runs.sampler import DataSampler

_MOST_REAL, _ENOUGH_UNSEEN, _FEWEST = 10_000, 1000, 4
_FOR_COPYING = 5000  # samples, whatever the size of the training set. The score is then good to about 0.01
_MOST_VALUES = 2**26  # in one set of examples
_WORTH_KEEPING = 10**7  # pairs
_DRAWS = 10  # for each input
_STANDARD_NAMES = {"inception/kernel": "inception/kid"}


class Evaluation:
    """Scores samples against one held-out split, both as the data's schema encodes them.

    It never touches the global random stream.

    Args:
        samples: how many to score. No more than there are training examples, since as many of those
            stand in for a perfect model, and most scores depend on the count.
        split: "validation" while tuning, "test" for a final figure.
        features: see `load_features`.
        resolution: the side, in pixels, at which a Hugging Face model sees the images.
        target: of a table, the column whose prediction measures how useful the samples are.
        trained_on: the frozen networks of the fit, whose features would flatter the model.
    """

    def __init__(
        self,
        splits: Splits,
        samples: Annotated[int, Field(ge=_FEWEST)] = 10_000,
        split: Literal["test", "validation"] = "test",
        features: str = "auto",
        resolution: PositiveInt | None = None,
        trained_on: str | Sequence[str] | None = None,
        target: str | int | None = None,
    ) -> None:
        if min(len(splits.train), len(splits.validation), len(splits.test)) < _FEWEST:
            raise UserError(f"scoring needs at least {_FEWEST} examples in each split")
        for network in [trained_on] if isinstance(trained_on, str) else trained_on or ():
            if _same_network(DINOV2 if features == "dinov2" else features, network):
                raise UserError(f"the model trains on the features of {network}, so it cannot be scored in them too")
        splits = _in_standard_units(splits)
        self.schema, self.table = splits.schema, None
        if self.schema.is_whole_table:
            from imle.metrics.tables import TableEvaluation  # scikit-learn takes a while to load

            self.table = TableEvaluation(splits, target)
        elif target is not None:
            raise UserError("a target is for a model of a whole table")
        self.splits = splits = splits if self.schema.given else _as_points(splits)
        self.split, self.most = split, max(_FEWEST, min(_MOST_REAL, _MOST_VALUES // splits.schema.size))
        fitting = min(samples, max(_FEWEST, _MOST_VALUES // splits.schema.size))
        self.count, self.count_for_copying = min(fitting, len(splits.train)), min(fitting, _FOR_COPYING)
        self.samples = samples
        self.most_forecasts = samples // _DRAWS if self.schema.is_image else samples
        self.held_out, self.other = (splits.test, splits.validation)[:: 1 if split == "test" else -1]
        self.features = load_features(features, splits.train, resolution)

    def score_model(self, model: DataSampler) -> dict[str, float]:
        """All scores that suit the model."""
        sampler = model.encoded_as(self.schema)
        count, device = sampler.affordable(self.count), _scoring_device(sampler)
        if sampler.has_own_conditions:
            in_features = self._given_images(sampler, count, device) if self.schema.is_image else {}
            return self._forecasts(sampler) | in_features
        requested, drawn = self._draw(sampler)
        samples, points = drawn[:count], self.schema.points(drawn)
        scores = (self.table(samples, self.split) if self.table else {}) | self(points[:count], points)
        if self.features.name in SCORE_NAMES:
            scores |= self._as_published(sampler, device)
        if requested is not None:
            known, stand_ins = self.held_out.at_most(self.most), self.splits.train.at_most(count)
            real = self.features(known[:].to(device))
            for prefix, points, labels in (
                (self.split, samples, requested[:count]),
                ("real", stand_ins[:], stand_ins.conditions),
            ):
                agreement = label_agreement(self.features(points.to(device)), labels, real, known.conditions)
                scores[f"{prefix}/{self.features.name}/label_agreement"] = agreement
            scores = self._forecasts(sampler) | scores
        return scores

    def copying(self, model: DataSampler) -> dict[str, float]:
        """The copying check alone, as `score_model` makes it."""
        points = self.schema.points(self._draw(model.encoded_as(self.schema))[1])
        return _copying(self.splits.train, self._unseen(), points)

    def __call__(self, samples: Tensor, more: Tensor | None = None) -> dict[str, float]:
        """`test/…` or `validation/…` for the samples, and `real/…` for as many real examples.

        The copying score does not depend on their number, so it is less noisy on `more`.
        """
        samples = samples.cpu() if samples.is_mps else samples  # scores are summed in float64
        splits, device = self.splits, samples.device
        real = self.held_out.at_most(self.most)[:].to(device)
        folds = [
            (tune, test if self.split == "test" else tune)
            for tune, test in splits.folds or [(splits.validation, splits.test)]
        ]
        on_values: list[Scorer] = []
        if not self.schema.has_corners:  # among which a density would mean nothing
            parzen = ParzenScore([(tune.at_most(self.most)[:], test.at_most(self.most)[:]) for tune, test in folds])
            on_values += [parzen, MatchDistance(real)]
        if splits.modes is not None:
            on_values.append(
                ModeCoverage(splits.modes, splits.mode_scale, splits.train.at_most(10**6)[:], splits.mode_shares)
            )
        real_features = self.features(real)
        on_features = _distribution_metrics(real_features) if on_values else []

        def scored(points: Tensor, for_copying: Tensor, unseen: Split) -> dict[str, float]:
            in_features = _score(on_features, self.features(points), f"{self.features.name}/")
            return _score(on_values, points) | in_features | _copying(splits.train, unseen, for_copying)

        def of_real() -> dict[str, float]:
            # Training examples copy by definition, so the other held-out split stands in for that score.
            stand_ins, unseen = (split.at_most(len(samples))[:].to(device) for split in (splits.train, self.other))
            return scored(stand_ins, unseen, self.held_out)

        if len(samples) * len(real) < _WORTH_KEEPING or splits.modes is not None:
            real_scores = of_real()
        else:
            data = [split.values for split in (splits.train, self.other, self.held_out, *chain(*splits.folds or []))]
            real_scores = remembered((len(samples), self.split, self.features.name), [*data, real_features], of_real)
        own = scored(samples, samples if more is None else more, self._unseen())
        return {"samples": len(samples)} | _prefixed(self.split, own) | _prefixed("real", real_scores)

    def _draw(self, sampler: Sampler) -> tuple[Tensor | None, Tensor]:
        """Any labels, and samples for them: enough for the copying check too."""
        most = max(sampler.affordable(self.count), sampler.affordable(10 * self.count_for_copying) // 10)
        requested = sampler.conditions(most, seed=0)
        return requested, sampler.draw(most, 0, requested).to(_scoring_device(sampler))

    def _unseen(self) -> Split:
        """A few hundred examples make the copying score noisy, so a final one takes all that there are."""
        is_small = self.split == "test" and len(self.held_out) < _ENOUGH_UNSEEN
        return Split(torch.cat([self.held_out[:], self.other[:]])) if is_small else self.held_out

    def _as_published(self, sampler: Sampler, device: torch.device | str) -> dict[str, float]:
        """Against the whole training set, of which our validation examples were a part. No set is held as images."""
        count, name = sampler.affordable(self.samples), self.features.name
        reference = [self.splits.train, self.other] if self.split == "test" else [self.splits.train]
        sets = sampler.batches(count, 0, sampler.conditions(count, seed=0)), in_batches(self.held_out)
        ours, real = distances_to(reference, lambda batch: self.features(batch.to(device)), sets)
        key = f"{name}/{SCORE_NAMES[name]}"
        return {f"{self.split}/{key}": ours, f"{self.split}/{key}_samples": count, f"real/{key}": real}

    def _forecasts(self, sampler: Sampler) -> dict[str, float]:
        rows = Forecasts.rows_for(sampler, self.held_out, self.schema, self.most_forecasts)
        forecasts = Forecasts.of(sampler, rows, self.schema)
        baseline = baseline_score(self.splits.train, self.other, rows, self.schema)
        own = forecasts.scores()
        scores = {forecasts.name: own[forecasts.name], f"baseline_{forecasts.name}": baseline} | own
        if sampler.has_own_conditions:
            distances = forecasts.own_distances()[:_DRAWS]
            scores |= {"nearest_own": distances.amin(0).mean().item(), "mean_own": distances.mean().item()}
        return {"samples": forecasts.draws.shape[:2].numel()} | _prefixed(self.split, scores)

    def _given_images(self, sampler: Sampler, count: int, device: torch.device | str) -> dict[str, float]:
        """Of one sample for each input of the other held-out split."""
        inputs, real = self.other.at_most(count), self.held_out.at_most(self.most)[:].to(device)
        metrics, scores = _distribution_metrics(self.features(real)), dict[str, float](samples=len(inputs))
        for prefix, values in (self.split, sampler.draw(len(inputs), 0, inputs.given())), ("real", inputs[:]):
            scores |= _prefixed(prefix, _score(metrics, self.features(values.to(device)), f"{self.features.name}/"))
        return scores


def _copying(train: Split, unseen: Split, samples: Tensor) -> dict[str, float]:
    """Of some from all over, since the samples may be in order of their labels."""
    return _score([Copying(train, unseen)], Split(samples).at_most(_FOR_COPYING)[:])


def _scoring_device(sampler: Sampler) -> torch.device | str:
    return "cpu" if sampler.device.type == "mps" else sampler.device


def _as_points(splits: Splits) -> Splits:
    if not splits.schema.has_corners:
        return splits
    sides = splits.train, splits.validation, splits.test
    train, validation, test = (Split(splits.schema.points(side[:])) for side in sides)
    return Splits(train, validation, test)


def _in_standard_units(splits: Splits) -> Splits:
    """Columns are, unless they were read for a run of format 1."""
    schema, some = splits.schema, splits.train
    if schema.is_encoded or schema.is_synthetic or not schema.columns:
        return splits
    given = schema.given.standardised(some.conditions) if schema.given and some.conditions is not None else None
    return splits.recoded(replace(schema.standardised(some.values), given=given))


def _same_network(first: str, second: str) -> bool:
    return Path(first).name.casefold() == Path(second).name.casefold()


def _distribution_metrics(real: Tensor) -> list[Scorer]:
    return [kind(real) for kind in (PrecisionRecall, FrechetDistance, KernelDistance)]


def _prefixed(prefix: str, scores: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}/{_STANDARD_NAMES.get(name, name)}": value for name, value in scores.items()}


@torch.no_grad()
def _score(metrics: Sequence[Scorer], points: Tensor, prefix: str = "") -> dict[str, float]:
    return {
        prefix + name: value.item() for metric in metrics for name, value in metric.score(points.flatten(1)).items()
    }
