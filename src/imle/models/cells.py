"""The last step of a prior: a correction that gives its codes the data's density and spread, cell by cell."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from imle.models.condition import Condition
from imle.models.sampling import seeded
from imle.pairwise import nearest

_EXAMPLES_A_VALUE = 4  # in a cell, for each value of a code: fewer would tell too little of a covariance, and copy
_CLUSTERING_STEPS, _BALANCING_STEPS = 8, 40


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
        count = max(count, self.classes) if self.classes or not condition else 1
        self.register_buffer("centres", torch.zeros(count, size))
        self.register_buffer("handicaps", torch.zeros(count))
        self.register_buffer("owners", torch.zeros(count, dtype=torch.long))
        self.register_buffer("shifts", torch.zeros(count, size))
        only_noise = torch.cat([torch.zeros(size, size), torch.eye(size)])
        self.maps = nn.Embedding.from_pretrained(only_noise.flatten().repeat(count, 1))

    def forward(self, codes: Tensor, noise: Tensor, conditions: Tensor | None) -> Tensor:
        with torch.autocast(codes.device.type, enabled=False):
            cell = (self._costs(codes, conditions) + self.handicaps).argmin(1)
            maps = self.maps(cell).unflatten(1, (-1, codes.shape[1]))
            return self.shifts[cell] + (torch.cat([codes, noise], 1)[:, None] @ maps)[:, 0]

    @torch.no_grad()
    def fitted(self, drawn: Tensor, codes: Tensor, conditions: Tensor | None) -> "Cells":
        """A copy that takes the prior's `drawn` to the data's `codes`. `conditions` are of both, row by row."""
        cells = deepcopy(self).cpu()
        labels = conditions if self.classes and conditions is not None else torch.zeros(len(drawn), dtype=torch.long)
        with torch.autocast("cpu", enabled=False):
            members = cells._cluster(codes, labels[: len(codes)])
            counts = torch.bincount(members, minlength=len(cells.centres))
            taken = cells._balance(cells._costs(drawn, labels), counts * len(drawn) / len(codes))
            for cell in counts.nonzero()[:, 0].tolist():
                cells._match_moments(cell, drawn[taken == cell].double(), codes[members == cell].double())
        return cells

    def _costs(self, codes: Tensor, labels: Tensor | None) -> Tensor:
        """Squared distances to the centres, less the codes' own squared lengths."""
        costs = self.centres.square().sum(1) - 2 * codes @ self.centres.T
        return costs + 1e9 * (labels[:, None] != self.owners) if self.classes and labels is not None else costs

    def _cluster(self, codes: Tensor, labels: Tensor) -> Tensor:
        """k-means within each class. Returns each code's cell."""
        members, used, spare = torch.empty_like(labels), 0, len(self.centres) - len(labels.unique())
        for label in labels.unique():
            own = codes[labels == label]
            count = max(1, min(1 + spare * len(own) // len(codes), len(own) // (_EXAMPLES_A_VALUE * own.shape[1])))
            centres = own[torch.randperm(len(own), generator=seeded(0))[:count]]
            for _ in range(_CLUSTERING_STEPS):
                closest = nearest(own, centres)[1]
                sizes = torch.bincount(closest, minlength=count).clamp_min(1)
                centres = torch.zeros_like(centres).index_add_(0, closest, own) / sizes[:, None]
            self.centres[used : used + count], self.owners[used : used + count] = centres, label
            members[labels == label], used = used + closest, used + count
        return members

    def _balance(self, costs: Tensor, wanted: Tensor) -> Tensor:
        """Sets the handicaps so that each cell takes about `wanted` rows of `costs`. Returns each row's cell."""
        self.handicaps = torch.where(wanted > 0, 0, torch.inf)
        gaps = (costs + self.handicaps).topk(min(2, len(wanted)), largest=False).values.diff()
        steps, before = gaps[gaps < 1e8].median().nan_to_num() / 2, torch.zeros_like(wanted)
        for _ in range(_BALANCING_STEPS if steps else 0):
            taken = torch.bincount((costs + self.handicaps).argmin(1), minlength=len(wanted))
            excess = ((taken + 1) / (wanted + 1)).log().clamp(-0.5, 0.5)
            steps, before = steps * torch.where(excess * before < 0, 0.5, 1.15), excess  # shorter after an overshoot
            self.handicaps += steps * excess
        return (costs + self.handicaps).argmin(1)

    def _match_moments(self, cell: int, drawn: Tensor, codes: Tensor) -> None:
        drawn = drawn if len(drawn) else codes[:1]
        has, wanted = (torch.atleast_2d(points.T.cov(correction=0)) for points in (drawn, self.spread * codes))
        # Of all linear maps between the two covariances, this one moves the codes least.
        root, inverse = _power(has, 0.5), _power(has + 1e-4 * torch.eye(len(has)), -0.5)
        gain = inverse @ _power(root @ wanted @ root, 0.5) @ inverse
        noise = _power(wanted - gain @ has @ gain, 0.5)  # in directions where there was nothing to stretch
        self.shifts[cell] = codes.mean(0) - drawn.mean(0) @ gain
        self.maps.weight[cell] = torch.cat([gain, noise]).flatten()


def _power(matrix: Tensor, exponent: float) -> Tensor:
    """Of the positive part of a symmetric matrix."""
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp_min(0) ** exponent @ vectors.T
