"""Reductions by KeOps, which compiles the distance and its reduction into one CPU or CUDA kernel."""

import atexit
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from imle.errors import UserError

# KeOps adds a distance's terms one by one. Up to this width float32 still ranks them to within 1e-5.
FLOAT32_WIDTH = 64
_FEWEST_PAIRS = 2**28


def argmin(queries: Tensor, candidates: Tensor, k: int) -> Tensor:
    """The indices (n, k) of each query's nearest candidates, among fewer than 1.6e7: KeOps counts in floats."""
    if queries.shape[1] > FLOAT32_WIDTH or _squares_may_underflow(queries, candidates):
        queries, candidates = queries.double(), candidates.double()
    _require(queries)
    return _run(queries, candidates, k)


def is_faster(queries: Tensor, candidates: int) -> bool:
    """Than a matrix product: on a GPU, for narrow data, if it runs and there are enough pairs to repay compiling."""
    count, width = queries.shape
    suits = queries.is_cuda and width <= FLOAT32_WIDTH and count * candidates >= _FEWEST_PAIRS
    return suits and not why_unavailable(queries.device, width, queries.dtype)


def kernel_sum(queries: Tensor, candidates: Tensor, profile: Callable[[Any], Any], weights: Tensor) -> Tensor:
    _require(queries)
    from pykeops.torch import LazyTensor

    terms = profile(_squared_distances(queries, candidates)) * LazyTensor(weights.contiguous()[None, :, None])
    return terms.sum(dim=1, backend=_backend(queries))[:, 0]


@cache
def why_unavailable(device: torch.device, width: int, dtype: torch.dtype) -> str | None:
    """Compiles the kernel for this width, since KeOps finds out what it lacks only then."""
    try:
        pykeops = _import_keops()
        if device.type == "cuda" and not pykeops.config.gpu_available:
            return "it found no CUDA toolkit (nvrtc and the CUDA headers)"
        _run(*torch.zeros(2, 2, width, dtype=dtype, device=device))  # a single row would compile another formula
    except EOFError:
        return f"its cache is damaged: delete KeOps' files under {_cache_folder()}"
    except Exception as error:  # a missing compiler surfaces as any of several types
        if isinstance(error, ModuleNotFoundError) and error.name == "pykeops":
            return "pykeops is not installed (it does not support Windows)"
        return f"it could not build its kernel, which takes a C++ compiler and Python's headers ({error})"
    return None


@cache
def _import_keops() -> Any:
    """With a lock around all that reads or writes its cache, which the jobs of a sweep share."""
    for name in "KEOPS_VERBOSE", "PYKEOPS_VERBOSE":  # or it would say "Switching to CPU only" of a run on a GPU
        os.environ.setdefault(name, "0")
    lock = FileLock(_cache_folder() / "imle-keops.lock")
    atexit.register(lock.release)  # these run backwards, and between the two KeOps rewrites its index
    with lock:
        import pykeops

        atexit.register(lock.acquire)
    for binder in pykeops.common.keops_io.keops_binder.values():
        binder.cls = lock(binder.cls)  # it compiles or loads each new formula, a gradient's too
    return pykeops


def _cache_folder() -> Path:
    return Path(os.environ.get("KEOPS_CACHE_FOLDER") or Path.home() / ".cache")


def _require(queries: Tensor) -> None:
    if reason := why_unavailable(queries.device, queries.shape[1], queries.dtype):
        raise UserError(f"KeOps cannot run here: {reason}. The auto and matmul matchers are exact without it.")


def _run(queries: Tensor, candidates: Tensor, k: int = 1) -> Tensor:
    distances, along = _squared_distances(queries, candidates), {"dim": 1, "backend": _backend(queries)}
    return (distances.argmin(**along) if k == 1 else distances.argKmin(k, **along)).long()


def _squared_distances(queries: Tensor, candidates: Tensor) -> Any:
    from pykeops.torch import LazyTensor

    return LazyTensor(queries.contiguous()[:, None]).sqdist(LazyTensor(candidates.contiguous()[None]))


def _backend(queries: Tensor) -> str:
    return "CPU" if queries.is_cpu else "GPU"  # KeOps' own "auto" would move CPU tensors to a GPU


def _squares_may_underflow(*points: Tensor) -> bool:
    # Two different floats differ by at least 6e-8 of the larger, so only tiny values can.
    return any(((rows.abs() < 1e-10) & (rows != 0)).any() for rows in points)
