"""Choices that depend on what the machine can do."""

import torch

from imle.errors import UserError


def choose_device(setting: str | torch.device) -> torch.device:
    """`auto` means CUDA or the CPU. It passes over Apple's MPS, which has no float64 to match with."""
    available = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    name = {"auto": "cuda" if available["cuda"] else "cpu", "gpu": "cuda"}.get(str(setting), str(setting))
    if not available.get(name.partition(":")[0]):
        usable = ", ".join(kind for kind, is_there in available.items() if is_there)
        raise UserError(f"there is no device {setting} here: choose auto, {usable}")
    return torch.device(name)


def has_fast_bf16(device: torch.device) -> bool:
    """Without instructions for it, bf16 is emulated and many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    try:
        # oneDNN's answer respects ONEDNN_MAX_CPU_ISA, but is also yes for emulation on plain AVX-512.
        is_supported = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    except (AttributeError, RuntimeError):  # both are private to torch
        return False
    return device.type == "cpu" and is_supported
