"""The pairs of points within a short distance of each other."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

_COUNTED = 2000


def close_pairs(points: Tensor, radius: float, most: int, rng: np.random.Generator) -> tuple[Tensor, int]:
    """Indices (k, 2) of distinct points (n, d) within `radius`, each pair once, and 1.

    If there are over about `most`, a random one in g of them, and g: so time and memory stay linear.
    """
    values, order = points.numpy(force=True), rng.permutation(len(points))
    some = KDTree(values[order[:_COUNTED]])
    expected = (some.count_neighbors(some, radius) - some.n) / 2 * (len(values) / some.n) ** 2
    groups = np.array_split(order, max(1, math.ceil(expected / most)))
    pairs = [group[KDTree(values[group]).query_pairs(radius, output_type="ndarray")] for group in groups]
    return torch.from_numpy(np.concatenate(pairs)), len(groups)
