"""Matrix products whose rounding error is known, whatever the caller has switched on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any

import torch
from torch import Tensor

_PRECISION_LOCKS = {"cpu": RLock(), "cuda": RLock(), "mps": RLock()}
_POINTWISE = [1, 1], [0, 0], [1, 1], 1  # stride, padding, dilation, groups


@contextmanager
def known_precision(device: torch.device) -> Iterator[None]:
    """Suspends autocast, and has products of float32 and float16 added up in full float32.

    Those settings are the whole process's, so threads that have to change them take turns.
    """
    backends: Any = torch.backends
    matmul = backends.cuda.matmul if device.type == "cuda" else backends.mkldnn.matmul
    with torch.autocast(device.type, enabled=False):
        with _PRECISION_LOCKS[device.type]:
            exact: dict[str, Any] = {} if matmul.fp32_precision in ("none", "ieee") else {"fp32_precision": "ieee"}
            if device.type == "cuda":
                exact |= {"allow_fp16_reduced_precision_reduction": False, "allow_fp16_accumulation": False}
            if before := {name: getattr(matmul, name) for name in exact}:
                _set(matmul, exact)
                try:
                    yield
                finally:
                    _set(matmul, before)
                return
        yield


def _set(backend: Any, settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        setattr(backend, name, value)


def rounding_of_sum(terms: int, dtype: torch.dtype) -> float:
    """The worst relative error of a dot product, with room for centring and the few terms added to it."""
    return (terms + 24) * torch.finfo(dtype).eps / 2


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.T"""
    if left.is_cpu and left.dtype == torch.float32 and _onednn_is_faster():
        return _onednn_product(left, right)
    return left @ right.T


@cache
def _onednn_is_faster() -> bool:
    # torch's default, MKL, leaves AVX-512 unused on AMD processors.
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and _multiplies(_onednn_product)


def _onednn_product(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")


def has_tensor_cores(device: torch.device) -> bool:
    """NVIDIA's, from 2017 on. Some of AMD's drop float16's smallest values, which the bounds do not allow for."""
    return device.type == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(device)[0] >= 7


@cache
def has_int8() -> bool:
    """Whether this CPU multiplies bytes faster than floats: every x86 from AVX2 on does."""

    def in_bytes(left: Tensor, right: Tensor) -> Tensor:
        return Int8Product(-right.to(torch.int8))(left.byte(), -left.new_ones(2), left.new_zeros(2), torch.uint8)

    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and _multiplies(in_bytes)


def _multiplies(operator: Callable[[Tensor, Tensor], Tensor]) -> bool:
    """oneDNN's operators are private to torch, so each must give a known product before it is used."""
    matrix = torch.tensor([[1, 2, 3], [4, 5, 6]], dtype=torch.float32, device="cpu")
    try:
        with torch.autocast("cpu", enabled=False):
            return operator(matrix, matrix).tolist() == [[14, 32], [32, 77]]
    except AttributeError, RuntimeError, TypeError:
        return False


class Int8Product:
    """left @ (scales[:, None] * right).T + bias, for uint8 `left` and int8 `right`, summed exactly.

    Keep the largest |left · right| under 16,384: without VNNI, x86 adds pairs of them in 16 bits.
    It is a 1 x 1 convolution, whose kernels, unlike a linear layer's, scale each sum while it is in a register.
    """

    def __init__(self, right: Tensor) -> None:
        count, width = right.shape
        self.zero_points = torch.zeros(count, dtype=torch.long)
        self.packed = torch.ops.onednn.qconv_prepack(
            right[:, :, None, None], torch.ones(count), 1.0, 0, *_POINTWISE, [1, width, 1, 1024]
        )

    def __call__(self, left: Tensor, scales: Tensor, bias: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """As uint8, the results are rounded and saturate."""
        pixels = left.view(1, 1, *left.shape).permute(0, 3, 1, 2)
        return torch.ops.onednn.qconv_pointwise(
            pixels, 1.0, 0, self.packed, scales, self.zero_points, bias, *_POINTWISE, 1.0, 0, dtype, "none", [], ""
        )[0, :, 0].T
