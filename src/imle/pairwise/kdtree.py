"""SciPy's k-d tree, which beats comparing all pairs where the data have few dimensions of their own."""

import torch
from torch import Tensor

from imle.pairwise.points import spread

_ALWAYS_NARROW, _WIDEST = 3, 64
_BUILD_COST = 25  # for each value of a candidate, in scores of the matrix-product search


def argmin(queries: Tensor, candidates: Tensor, k: int) -> Tensor:
    """The indices (n, k) of each query's nearest candidates."""
    from scipy.spatial import KDTree

    tree = KDTree(candidates.numpy(force=True), leafsize=32, balanced_tree=False, compact_nodes=False)
    _, indices = tree.query(queries.numpy(force=True), k, workers=torch.get_num_threads())
    return torch.from_numpy(indices).view(-1, k).to(queries.device)


def pays(queries: Tensor, candidates: Tensor) -> bool:
    """A tree visits about the candidates within twice the least distance; a probe counts those."""
    (count, width), size = queries.shape, len(candidates)
    building = _BUILD_COST * size * width
    if width > _WIDEST or building > count * size:
        return False
    if width <= _ALWAYS_NARROW:
        return True
    probe = spread(candidates, 1024)
    distances = torch.cdist(spread(queries, 32), probe, compute_mode="donot_use_mm_for_euclid_dist")
    # The second least, since the least alone is often 0 or close to it by chance.
    radii = 2 * distances.kthvalue(min(2, len(probe)), keepdim=True).values
    visited = (distances <= radii).sum().item() / len(distances) * (size / len(probe)) ** 0.5
    return building + count * visited * width < count * size
