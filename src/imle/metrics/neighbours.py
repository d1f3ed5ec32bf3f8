"""Scores that ask what lies nearest to what."""

import numpy as np
import torch
from torch import Tensor

from imle.data.split import Split
from imle.metrics.scorer import Scorer
from imle.models.networks.generator import is_image
from imle.pairwise import nearest, nearest_among
from imle.pairwise.aligning import aligned

_SPLITS = 1000
_FEW = 1000  # held-out images. With more, chance stays under the score's limit


class MatchDistance(Scorer):
    """The mean squared distance from a held-out example to its nearest sample: IMLE's own objective."""

    def __init__(self, held_out: Tensor) -> None:
        super().__init__()
        self.held_out = held_out

    def score(self, samples: Tensor) -> dict[str, Tensor]:
        return {"match_distance": nearest(self.held_out.to(samples.device), samples)[0].mean()}


class Copying(Scorer):
    """The share of samples nearer to the training set than to an equally large held-out set.

    0.5 is ideal, 1 is pure copying, and above 0.6 fails. Cutting a larger training set down to size would
    hide the copies of all that was cut. So both sets are searched whole, and the samples that each one wins
    are counted per example in it.

    An image is first mirrored and shifted, by up to an eighth, to where it is nearest to any example. It is one of the
    `near_copies` if it is then under half as far from a training image as any held-out image is.
    A few plain images are nearest to most samples, so the side on which they fell moves the score: where few are held
    out, `copying_by_chance` says how far.
    """

    def __init__(self, train: Split | Tensor, held_out: Split | Tensor) -> None:
        super().__init__()
        self.train_set, self.held_out = train, held_out

    def score(self, samples: Tensor) -> dict[str, Tensor]:
        sets, shape = (self.train_set, self.held_out), self.train_set[:1].shape[1:]
        found = [nearest_among(samples, split) for split in sets]
        (to_train, sources), (to_held_out, others) = found
        if is_image(shape):
            moved = aligned(samples.view(-1, *shape), sets, to_train.minimum(to_held_out)).flatten(1)
            rows = (moved != samples.flatten(1)).any(1)
            for (distances, indices), split in zip(found, sets, strict=True) if rows.any() else ():
                nearer, indices[rows] = nearest_among(moved[rows], split)
                distances[rows] = nearer.to(distances)
        ties = (to_train == to_held_out).sum().double() / (len(self.train_set) + len(self.held_out))
        train = (to_train < to_held_out).sum().double() / len(self.train_set) + ties
        held_out = (to_train > to_held_out).sum().double() / len(self.held_out) + ties
        scores = {"copying": train / (train + held_out)}
        if is_image(shape):
            if len(self.held_out) < _FEW:
                winners = sources.where(to_train <= to_held_out, others + len(self.train_set)).cpu()
                scores["copying_by_chance"] = _by_chance(winners, *map(len, sets)).to(samples.device)
            sources, which = sources.cpu().unique(return_inverse=True)
            gaps = nearest_among(self.train_set[sources].to(samples.device), self.held_out)[0][which]
            scores["near_copies"] = (4 * to_train < gaps).double().mean()
        return scores


def _by_chance(winners: Tensor, train: int, held_out: int) -> Tensor:
    """The score that 1 in 100 random splits of the examples would exceed, if each won the samples that it does."""
    wins = winners.unique(return_counts=True)[1].double()
    kinds = [1] * len(wins) + [train + held_out - len(wins)]  # the last are those that win none
    draws = np.random.default_rng(0).multivariate_hypergeometric(kinds, held_out, _SPLITS)
    unseen = torch.from_numpy(draws[:, :-1]).double() @ wins
    seen = (len(winners) - unseen) / train
    return (seen / (seen + unseen / held_out)).quantile(0.99)


class ModeCoverage(Scorer):
    """For a mixture with known centres: the modes covered, the share of samples on a mode, and their shares' error.

    A point is on a mode within 3 standard deviations. A mode is covered if its share of the samples is at
    least a tenth of its share of the real examples. The error is the total variation from the true `weights`,
    or else from those shares.
    """

    def __init__(self, modes: Tensor, scale: float, real: Tensor, weights: Tensor | None = None) -> None:
        super().__init__()
        self.modes, self.scale, self.real_shares = modes, scale, _shares(real, modes, scale)
        self.weights = self.real_shares if weights is None else weights

    def score(self, samples: Tensor) -> dict[str, Tensor]:
        shares = _shares(samples.cpu(), self.modes, self.scale)
        covered = (shares > 0) & (shares >= self.real_shares / 10)
        error = (shares / shares.sum().clamp(min=1e-9) - self.weights / self.weights.sum()).abs().sum() / 2
        return {"modes_covered": covered.sum(), "on_mode": shares.sum(), "share_error": error}


def _shares(points: Tensor, modes: Tensor, scale: float) -> Tensor:
    distances, mode = nearest(points, modes)
    return torch.bincount(mode[distances <= (3 * scale) ** 2], minlength=len(modes)) / len(points)
