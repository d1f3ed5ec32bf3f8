"""Scores that ask what lies nearest to what."""

import torch
from torch import Tensor

from imle.data.split import Split
from imle.metrics.scorer import Scorer
from imle.pairwise import nearest, nearest_among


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
    """

    def __init__(self, train: Split | Tensor, held_out: Split | Tensor) -> None:
        super().__init__()
        self.train_set, self.held_out = train, held_out

    def score(self, samples: Tensor) -> dict[str, Tensor]:
        to_train, to_held_out = (nearest_among(samples, split)[0] for split in (self.train_set, self.held_out))
        ties = (to_train == to_held_out).sum().double() / (len(self.train_set) + len(self.held_out))
        train = (to_train < to_held_out).sum().double() / len(self.train_set) + ties
        held_out = (to_train > to_held_out).sum().double() / len(self.held_out) + ties
        return {"copying": train / (train + held_out)}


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
