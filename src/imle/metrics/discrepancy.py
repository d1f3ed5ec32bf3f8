"""A quick score that only the data's own distribution minimises, so that blur cannot win it."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, pad

from imle.models.networks.generator import is_image
from imle.objectives.kernels import Kernel, bandwidth_shares, median_distance

_SCALES, _REGIONS = 3, 4


@torch.autocast("cpu", enabled=False)
def discrepancy(samples: Tensor, real: Tensor) -> float:
    """The unbiased MMD² under Cauchy kernels, which are quick, of five widths. Near 0 it may be negative."""
    images = is_image(real.shape[1:])
    parts = zip(*(_seen(x.cpu()) if images else [x.cpu().flatten(1)] for x in (samples, real)), strict=True)
    pairs = [(drawn / (unit := known.var(0, correction=0).sum().sqrt() or 1), known / unit) for drawn, known in parts]
    x, y = (torch.cat(side, 1) for side in zip(*pairs, strict=True))
    median = median_distance(y[:300]) if (y[:300] != y[0]).any() else 1
    kernel = Kernel("cauchy", [share * median for share in bandwidth_shares(images)], torch.ones(()))

    def within(points: Tensor) -> Tensor:
        return (kernel.mean(points, points).double().mean() * len(points) - 1) / max(1, len(points) - 1)

    return (within(x) + within(y) - 2 * kernel.mean(x, y).double().mean()).item()


def _seen(images: Tensor) -> list[Tensor]:
    """A thumbnail, and at three scales how steep and how curved each region is. Each of these counts alike."""
    parts, grey = [adaptive_avg_pool2d(images, 8).flatten(1)], images.mean(1, keepdim=True)
    for _ in range(_SCALES):
        padded = pad(grey, [1] * 4, "replicate")
        for order in 1, 2:
            squares = [adaptive_avg_pool2d(padded.diff(order, dim).square(), _REGIONS) for dim in (2, 3)]
            parts.append(torch.cat(squares, 1).sqrt().flatten(1))
        grey = avg_pool2d(grey, 2, ceil_mode=True)
    return parts
