"""Choices that depend on what the machine can do."""

import logging
import os
import re
import shutil
from functools import cache

import torch

from imle.errors import UserError


def choose_device(setting: str | torch.device) -> torch.device:
    """`auto` means CUDA or the CPU. It passes over Apple's MPS, which has no float64 to match with."""
    counts = {"cpu": 1, "cuda": torch.cuda.is_available() and torch.cuda.device_count(), "mps": _has_mps()}
    if setting == "auto" and not counts["cuda"]:
        _warn_once(_unused_gpu())
    name = {"auto": "cuda" if counts["cuda"] else "cpu", "gpu": "cuda"}.get(str(setting), str(setting))
    parts = re.fullmatch(r"(cpu|cuda|mps)(?::(0|[1-9]\d*))?", name)
    if not parts or int(parts[2] or 0) >= counts[parts[1]]:
        numbered = [f"cuda:{index}" for index in range(counts["cuda"])] if counts["cuda"] > 1 else []
        usable = ", ".join([*filter(counts.get, counts), *numbered])
        reason = f". {_unused_gpu()}" if name.startswith("cuda") and not counts["cuda"] and _unused_gpu() else ""
        raise UserError(f"there is no device {setting} here: choose auto, {usable}{reason}")
    return torch.device("cpu" if parts[1] == "cpu" else name)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return "Apple's GPU" if device.type == "mps" else f"{threads} thread{'s' * (threads > 1)}"


def has_fast_bf16(device: torch.device) -> bool:
    """Without instructions for it, bf16 is emulated and many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    try:
        # oneDNN's answer respects ONEDNN_MAX_CPU_ISA, but is also yes for emulation on plain AVX-512.
        is_supported = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    except AttributeError, RuntimeError:  # both are private to torch
        return False
    return device.type == "cpu" and is_supported


def _has_mps() -> bool:
    return torch.backends.mps.is_available()


def _unused_gpu() -> str:
    """Why torch finds no GPU on a machine that seems to have one. Empty if it has none, or the user hid it."""
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ""
    cuda = torch.version.cuda
    cause = f"finds no GPU with a driver for CUDA {cuda}" if cuda else "was built without CUDA"
    return f"NVIDIA's driver is installed, but torch {torch.__version__} {cause}: see GPUs in imle's README."


@cache
def _warn_once(reason: str) -> None:
    if reason:
        logging.getLogger(__name__).warning(f"Running on the CPU. {reason}")
