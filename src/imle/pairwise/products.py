"""Matrix products whose rounding error is known, whatever the caller has switched on."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor


@contextmanager
def known_precision(device: torch.device, tf32: bool = False) -> Iterator[None]:
    """Suspends autocast and sets float32 products to full precision, or on CUDA to TF32 if asked."""
    backends: Any = torch.backends
    matmul = backends.cuda.matmul if device.type == "cuda" else backends.mkldnn.matmul
    before = matmul.fp32_precision
    matmul.fp32_precision = "tf32" if tf32 and device.type == "cuda" else "ieee"
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        matmul.fp32_precision = before


def rounding_of_sum(terms: int, dtype: torch.dtype) -> float:
    """The worst relative error of a dot product, with room for centring and the few terms added to it."""
    return (terms + 24) * torch.finfo(dtype).eps / 2


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.T"""
    if left.is_cpu and left.dtype == torch.float32 and _onednn_is_faster():
        return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return left @ right.T


@cache
def _onednn_is_faster() -> bool:
    # torch's default, MKL, leaves AVX-512 unused on AMD processors.
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def has_int8() -> bool:
    """Whether this CPU multiplies bytes faster than floats: every x86 from AVX2 on does."""
    return (
        platform.machine().lower() in ("x86_64", "amd64")
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )


class Int8Product:
    """left @ (scales[:, None] * right).T + bias, for uint8 `left` and int8 `right`, summed exactly.

    Keep the largest |left · right| under 16,384: without VNNI, x86 adds pairs of them in 16 bits.
    """

    def __init__(self, right: Tensor, scales: Tensor, bias: Tensor, dtype: torch.dtype = torch.float32) -> None:
        self.packed = torch.ops.onednn.qlinear_prepack(right, None)
        self.scales, self.bias, self.dtype = scales, bias, dtype
        self.zero_points = torch.zeros(len(right), dtype=torch.long)

    def __call__(self, left: Tensor) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise(
            left, 1.0, 0, self.packed, self.scales, self.zero_points, self.bias,
            1.0, 0, self.dtype, "none", [], "",
        )  # fmt: skip
