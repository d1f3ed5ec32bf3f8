"""Other ways to find nearest neighbours, each written to be as fast as it can be. All return indices."""

import os
from functools import partial

import numpy as np
import torch

os.environ.setdefault("PYKEOPS_VERBOSE", "0")


def numpy_blocks(queries, candidates, k=None):
    x, y = queries.numpy(), candidates.numpy()
    half_norms, step = (
        0.5 * np.einsum("ij,ij->i", y, y),
        512 if x.shape[1] > 100 else max(32, 2**22 // len(y)),
    )
    indices = []
    for start in range(0, len(x), step):
        scores = x[start : start + step] @ y.T
        scores -= half_norms
        indices.append(_largest(scores, k) if k else scores.argmax(1))
    return np.concatenate(indices)


def _largest(scores, k):
    some = scores.argpartition(-k, 1)[:, -k:]
    return np.take_along_axis(some, np.take_along_axis(-scores, some, 1).argsort(1), 1)


def torch_cdist(queries, candidates):
    step = 1024 if queries.is_cpu else 8192
    if queries.is_cpu and queries.shape[1] <= 100:
        step = max(32, 2**22 // len(candidates))
    return torch.cat([torch.cdist(block, candidates).min(1).indices for block in queries.split(step)])


def faiss_flat(queries, candidates, k=1):
    import faiss

    index = faiss.IndexFlatL2(candidates.shape[1])
    index.add(candidates.numpy())
    return index.search(queries.numpy(), k)[1]


def scikit_learn(queries, candidates):
    from sklearn.metrics import pairwise_distances_argmin

    return pairwise_distances_argmin(queries.numpy(), candidates.numpy())


def plain_keops(queries, candidates):
    from pykeops.torch import LazyTensor

    distances = LazyTensor(queries[:, None]).sqdist(LazyTensor(candidates[None]))
    return distances.argmin(dim=1, backend="CPU" if queries.is_cpu else "GPU")[:, 0]


def kd_tree(queries, candidates):
    from scipy.spatial import KDTree

    tree = KDTree(candidates.numpy(), balanced_tree=False, compact_nodes=False)
    return tree.query(queries.numpy(), workers=-1 if len(queries) > 1000 else 1)[1]


def peers_for(queries, k=None):
    if k:
        return {"NumPy": partial(numpy_blocks, k=k), "faiss": partial(faiss_flat, k=k)} if queries.is_cpu else {}
    if not queries.is_cpu:
        return {"cdist": torch_cdist, "KeOps": plain_keops}
    peers = {"NumPy": numpy_blocks, "cdist": torch_cdist, "faiss": faiss_flat, "sklearn": scikit_learn}
    return peers | {"KeOps": plain_keops} | ({"k-d tree": kd_tree} if queries.shape[1] <= 16 else {})
