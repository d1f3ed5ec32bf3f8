"""Nearest neighbours by KeOps, which compiles the distance and the argmin into one CPU or CUDA kernel."""

import os
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor

from imle.errors import UserError

# KeOps adds a distance's terms one by one. Up to this width float32 still ranks them to within 1e-5.
FLOAT32_WIDTH = 64


def argmin(queries: Tensor, candidates: Tensor) -> Tensor:
    """The index of each query's nearest candidate, among fewer than 1.6e7: KeOps counts in floats."""
    if queries.shape[1] > FLOAT32_WIDTH or _squares_may_underflow(queries, candidates):
        queries, candidates = queries.double(), candidates.double()
    if reason := why_unavailable(queries.device, queries.shape[1], queries.dtype):
        raise UserError(f"KeOps cannot run here: {reason}. The auto and matmul matchers are exact without it.")
    return _run(queries, candidates)


@cache
def why_unavailable(device: torch.device, width: int, dtype: torch.dtype) -> str | None:
    """Compiles the kernel for this width, since KeOps finds out what it lacks only then."""
    os.environ.setdefault("PYKEOPS_VERBOSE", "0")
    cache_folder = Path(os.environ.get("KEOPS_CACHE_FOLDER") or Path.home() / ".cache")
    try:
        cache_folder.mkdir(parents=True, exist_ok=True)
        # The jobs of a sweep share KeOps' cache, which has no lock of its own.
        with FileLock(cache_folder / "imle-keops.lock"):
            import pykeops

            if device.type == "cuda" and not pykeops.config.gpu_available:
                return "it found no CUDA toolkit (nvrtc and the CUDA headers)"
            _run(*torch.zeros(2, 1, width, dtype=dtype, device=device))
    except EOFError:
        return f"its cache is damaged: delete KeOps' files under {cache_folder}"
    except Exception as error:  # a missing compiler surfaces as any of several types
        if isinstance(error, ModuleNotFoundError) and error.name == "pykeops":
            return "pykeops is not installed (it does not support Windows)"
        return f"it could not build its kernel, which takes a C++ compiler and Python's headers ({error})"
    return None


def _run(queries: Tensor, candidates: Tensor) -> Tensor:
    from pykeops.torch import LazyTensor

    distances = LazyTensor(queries[:, None]).sqdist(LazyTensor(candidates[None]))
    # KeOps' own "auto" would move CPU tensors to a GPU.
    return distances.argmin(dim=1, backend="CPU" if queries.is_cpu else "GPU")[:, 0].long()


def _squares_may_underflow(*points: Tensor) -> bool:
    # Two different floats differ by at least 6e-8 of the larger, so only tiny values can.
    return any(((rows.abs() < 1e-10) & (rows != 0)).any() for rows in points)
