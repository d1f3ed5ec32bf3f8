"""The last step of a prior: a correction that gives its codes the data's density and spread, cell by cell."""

import warnings
from copy import deepcopy

import torch
from torch import Tensor, nn

from imle.models.condition import Condition
from imle.models.sampling import seeded
from imle.pairwise.points import spread as thinned

MOST_CODES = 50_000  # of the examples, to fit the cells to
_EXAMPLES_A_VALUE = 4  # in a cell, for each value of a code: fewer would tell too little of a covariance, and copy
_CLUSTERING_STEPS, _BALANCING_STEPS = 8, 40
_LONGEST_STEP = 2  # of the usual gap between a draw's two best cells. With longer ones, a few cells can take all
_FINE_STEPS, _COARSE_DRAWS = 8, 30_000  # only the last steps take all the draws


class Cells(nn.Module):
    """IMLE moves a sample to the mean of the examples that choose it, and minds only that each region has some.

    So its codes lie too close together, and in the wrong proportions. The data's codes are clustered, and each
    cluster takes its share of the prior's codes and maps them to its own mean and covariance.

    Args:
        size: of a code.
        count: the most cells. Classes have their own; any other condition leaves one.
        spread: multiplies each cell's standard deviations.
    """

    centres: Tensor
    handicaps: Tensor  # added to the squared distance to a centre; infinite for a cell that is not in use
    owners: Tensor  # the class of each cell
    shifts: Tensor

    def __init__(self, size: int, count: int, spread: float, condition: Condition | None) -> None:
        super().__init__()
        self.spread, self.classes = spread, condition.classes if condition else 0
        count = min(count, MOST_CODES // (_EXAMPLES_A_VALUE * size))
        count = max(1, count, self.classes) if self.classes or not condition else 1
        self.register_buffer("centres", torch.zeros(count, size))
        self.register_buffer("handicaps", torch.zeros(count))
        self.register_buffer("owners", torch.zeros(count, dtype=torch.long))
        self.register_buffer("shifts", torch.zeros(count, size))
        only_noise = torch.cat([torch.zeros(size, size), torch.eye(size)])
        self.maps = nn.Embedding.from_pretrained(only_noise.flatten().repeat(count, 1))

    def forward(self, codes: Tensor, noise: Tensor, conditions: Tensor | None) -> Tensor:
        with torch.autocast(codes.device.type, enabled=False):
            costs = _costs(codes, self.centres) + self.handicaps
            if self.classes and conditions is not None:
                costs = costs.where(conditions[:, None] == self.owners, torch.inf)
            cell = costs.argmin(1)
            maps = self.maps(cell).unflatten(1, (-1, codes.shape[1]))
            return self.shifts[cell] + (torch.cat([codes, noise], 1)[:, None] @ maps)[:, 0]

    @torch.no_grad()
    def fitted(self, drawn: Tensor, codes: Tensor, conditions: Tensor | None) -> Cells:
        """A copy that takes the prior's `drawn` to the data's `codes`. `conditions` are of both, row by row."""
        cells = deepcopy(self).cpu()
        labels = conditions if self.classes and conditions is not None else torch.zeros(len(drawn), dtype=torch.long)
        cells.handicaps.fill_(torch.inf)
        used, spare = 0, len(self.centres) - len(labels.unique())
        for label in labels.unique():
            own, offered = codes[labels[: len(codes)] == label], drawn[labels == label]
            count = max(1, min(1 + spare * len(own) // len(codes), len(own) // (_EXAMPLES_A_VALUE * own.shape[1])))
            with torch.autocast("cpu", enabled=False):
                centres, members = cluster(own, count)
                handicaps, taken = _balance(offered, own, centres, members)
            for cell in members.unique().tolist():
                cells.centres[used], cells.handicaps[used], cells.owners[used] = centres[cell], handicaps[cell], label
                cells._match_moments(used, offered[taken == cell].double(), own[members == cell].double())
                used += 1
        return cells

    def _match_moments(self, cell: int, drawn: Tensor, codes: Tensor) -> None:
        drawn = drawn if len(drawn) else codes[:1]
        has, wanted = (torch.atleast_2d(points.T.cov(correction=0)) for points in (drawn, self.spread * codes))
        # Of all linear maps between the two covariances, this one moves the codes least.
        root, inverse = _power(has, 0.5), _power(has + 1e-4 * torch.eye(len(has)), -0.5)
        gain = inverse @ _power(root @ wanted @ root, 0.5) @ inverse
        noise = _power(wanted - gain @ has @ gain, 0.5)  # in directions where there was nothing to stretch
        self.shifts[cell] = codes.mean(0) - drawn.mean(0) @ gain
        self.maps.weight[cell] = torch.cat([gain, noise]).flatten()


def _costs(codes: Tensor, centres: Tensor) -> Tensor:
    """Squared distances to the centres, less the codes' own squared lengths."""
    return centres.square().sum(1) - 2 * codes @ centres.T


def cluster(codes: Tensor, count: int, start: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The centres of k-means, and each code's. A centre that loses all its codes is dropped."""
    from scipy.cluster.vq import kmeans2

    start = codes[torch.randperm(len(codes), generator=seeded(0))[:count]] if start is None else start
    with warnings.catch_warnings(action="ignore"):  # that a cluster is empty
        centres, members = kmeans2(codes.numpy(), start.numpy(), _CLUSTERING_STEPS, minit="matrix")
    used, members = torch.from_numpy(members).unique(return_inverse=True)
    return torch.from_numpy(centres)[used], members


def _balance(drawn: Tensor, codes: Tensor, centres: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """Handicaps at which each cell takes as large a share of `drawn` as it has of `codes`, and what each takes."""
    if len(centres) == 1:
        return torch.zeros(1), torch.zeros(len(drawn), dtype=torch.long)
    # This start would be right if the prior were the data, moved and shrunk.
    shrinkage, shares = (drawn.var(0).sum() / codes.var(0).sum()).sqrt(), torch.bincount(members) / len(codes)
    handicaps = shrinkage * _costs(codes.mean(0), centres) - _costs(drawn.mean(0), centres)
    few = thinned(drawn, _COARSE_DRAWS)
    gap = (_costs(few, centres) + handicaps).topk(2, largest=False).values.diff().median()
    steps, before = gap / 2, torch.zeros_like(shares)
    for left in reversed(range(_BALANCING_STEPS)):
        some = drawn if left < _FINE_STEPS else few
        taken = torch.bincount(_cheapest(some, centres, handicaps), minlength=len(shares))
        excess = ((taken + 1) / (shares * len(some) + 1)).log().clamp(-0.5, 0.5)
        steps, before = steps * torch.where(excess * before < 0, 0.5, 1.15), excess  # shorter after an overshoot
        is_first_fine = left == _FINE_STEPS - 1 and len(few) < len(drawn)
        steps = steps.clamp(is_first_fine * gap / 2, _LONGEST_STEP * gap)
        handicaps += steps * excess
    return handicaps, _cheapest(drawn, centres, handicaps)


def _cheapest(codes: Tensor, centres: Tensor, handicaps: Tensor) -> Tensor:
    """NumPy's argmin, on blocks that stay in the cache, takes a fifth of torch's time."""
    bias = centres.square().sum(1) + handicaps
    blocks = (torch.addmm(bias, block, centres.T, alpha=-2).numpy() for block in codes.split(2048))
    return torch.cat([torch.from_numpy(costs.argmin(1)) for costs in blocks])


def _power(matrix: Tensor, exponent: float) -> Tensor:
    """Of the positive part of a symmetric matrix."""
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp_min(0) ** exponent @ vectors.T
