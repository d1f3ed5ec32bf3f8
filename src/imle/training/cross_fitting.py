"""Training a committee so that every row is also a held-out one, for stopping and for the width of the ranges."""

from itertools import product

import torch
from torch import Tensor

from imle.data.schema import Schema
from imle.data.split import Split
from imle.models.networks.committee import Committee
from imle.models.networks.folds import held_out_by, trains_on
from imle.models.networks.offers import Offers
from imle.models.sampling import evaluating, seeded
from imle.objectives.energy import kernel_scores
from imle.runs.forecasts import Forecasts

_MOST_ROWS, _FEWEST_ROWS, _DRAWS, _MOST_VALUES = 2000, 300, 16_000, 2**16
_FACTORS, _FLOORS = (0.6, 0.9, 1.3, 2.0), (0.0, 0.4, 0.9, 1.8, 3.5)  # the latter in typical scales
_LEVEL, _MOST_SURPRISE, _FEWEST_VALUES = 0.9, 8, 20
_WILD = 0.005  # the share of values at each end that the score clips, so that they do not decide when to stop
_BEYOND_TWO = 0.8  # how much more all members cover than two, as a share of what two gain on one


class CrossFitting:
    def __init__(self, model: Committee, examples: Split, schema: Schema, device: torch.device) -> None:
        values, conditions = examples[:], examples.given()
        assert conditions is not None
        self.schema, self.count = schema, model.count
        self.pairs = held_out_by(values, conditions, model.count).to(device)
        rows = examples.some_rows(max(_FEWEST_ROWS, min(_MOST_ROWS, _MOST_VALUES // schema.size)))
        self.examples, self.conditions = values[rows].to(device), conditions[rows].to(device)
        self.judges = self.pairs[:, rows]

    def losses(self, model: Committee, of_members: Tensor, rows: Tensor) -> Tensor:
        """For each row, the mean over the members that may see it: (members, n) -> (n,)"""
        own = of_members.where(trains_on(self.pairs[:, rows], self.count), 0)
        return own.sum(0) / (self.count - 2) + model.members.penalty() / self.pairs.shape[1]

    def score(self, model: Committee) -> float:
        """The whole committee's energy score. Its terms need only pairs of draws, so two members estimate it fairly."""
        n = len(self.examples)
        count = 2 * min(32, max(2, _DRAWS // (2 * n * self.schema.size)))
        latents = torch.randn(count, n, model.latent_dim, generator=seeded(0)).to(self.examples.device)
        _reset(model)
        with evaluating(model):
            draws = model.draws(latents, self.conditions, self.judges.repeat(count // 2, 1))
        points, truth = Forecasts(draws.flatten(2), self.examples.flatten(1), self.schema).points()
        ends = truth.quantile(truth.new_tensor([_WILD, 1 - _WILD]), 0, interpolation="nearest")
        points, truth = points.clamp(*ends), truth.clamp(*ends)
        alone = (kernel_scores(points[0::2], truth) + kernel_scores(points[1::2], truth)) / 2
        return kernel_scores(points, truth).lerp(alone, 1 / self.count).mean().item()

    def calibrate(self, model: Committee) -> None:
        """Each column's noise takes the shape that held-out rows find likeliest, at the size that covers 90%."""
        _reset(model)
        with evaluating(model):
            context = model.context(self.conditions, self.judges)
            offers, low, high, counts = model.offered(context, self.examples.flatten(1).repeat(2, 1))
            offers = offers._replace(logits=offers.logits.log_softmax(2))
            counts = counts.chunk(2, 1)[0]
            typical = (offers.logits.exp() * offers.scales).sum(2).median(1).values
            ones = torch.ones_like(typical)
            grid = typical.new_tensor([*product(_FACTORS, _FLOORS, model.tails)])
            shapes = grid[:, None] * torch.stack([ones, typical, ones], 1)
            fits = torch.stack(
                [(_log_likelihoods(offers.widened(shape), low, high) * counts).sum(1) for shape in shapes]
            )
            shape = sized = shapes[fits.argmax(0), torch.arange(len(typical))]
            for step in 2.0 ** -torch.arange(7):
                is_short = _cover(offers.widened(sized), low, high, counts) < _LEVEL
                sized = sized * 2 ** (torch.where(is_short, step, -step)[:, None] * sized.new_tensor([1, 1, 0]))
            model.widening.copy_(sized.where(counts.sum(1, True) >= _FEWEST_VALUES, shape))


def _reset(model: Committee) -> None:
    model.widening[:] = torch.tensor([1.0, 0.0, 1.0])


def _log_likelihoods(offers: Offers, low: Tensor, high: Tensor) -> Tensor:
    """Under the two members together, with a floor so that an outlier does not decide: (columns, n)"""
    alone = (offers.logits + offers.log_between(low, high)).logsumexp(2)
    least = (high - low).clamp(1e-6, 1).log() - _MOST_SURPRISE
    return alone.logaddexp(least).unflatten(1, (2, -1)).logsumexp(1)


def _cover(offers: Offers, low: Tensor, high: Tensor, counts: Tensor) -> Tensor:
    """What all members' middle 90% would cover of new rows. A rounded value counts by the part of it that is inside."""
    start, end = ((offers.logits.exp() * offers.below(side)).sum(2).unflatten(1, (2, -1)) for side in (low, high))

    def inside(start: Tensor, end: Tensor) -> Tensor:
        length, tail = (end - start).clamp(min=1e-6), (1 - _LEVEL) / 2
        shares = ((1 - tail - start) / length).clamp(0, 1) - ((tail - start) / length).clamp(0, 1)
        return (shares.mean(1) * counts).sum(1) / (counts.sum(1) + 1)

    one, two = inside(start, end), inside(start.mean(1, True), end.mean(1, True))
    return two + _BEYOND_TWO * (two - one)
