"""Timing and peak memory, shared by the benchmarks."""

import argparse
import ctypes
import platform
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from imle.hardware import has_fast_bf16

CPU, TOY = torch.device("cpu"), "--toy" in sys.argv


def command_line(usage: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--toy", action="store_true", help="a size at which the script only shows that it runs")
    return parser


def sized(full: Any, toy: Any) -> Any:
    return toy if TOY else full


@dataclass
class Measurement:
    seconds: float
    megabytes: float  # at the peak, beyond what was held before; NaN where it cannot be read
    result: Any


def measure(work: Callable[[], Any], device: torch.device, budget: float = 1.0, least: int = 2) -> Measurement:
    """The fastest of at least `least` runs, repeated for `budget` seconds, and the memory of the first."""
    budget = sized(budget, 0)
    time.sleep(sized(0.2, 0))  # the threads of the library before this one spin for a while
    held = _reset_peak(device)
    times, megabytes = [], None
    while len(times) < least or sum(times[least > 1 :]) < budget:  # the first run may compile
        started = time.perf_counter()
        result = work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
        megabytes = _peak(device) - held if megabytes is None else megabytes
    return Measurement(min(times), megabytes, result)


def matrix_rate(device: torch.device) -> float:
    """FLOP/s of a large float32 product, by the faster of torch and NumPy."""
    side = sized(2048, 64) if device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=device)
    works = [lambda: matrix @ matrix]
    if device.type == "cpu":
        array, other = matrix.numpy(), matrix.numpy().copy()
        works.append(lambda: array @ other)
    return 2 * side**3 / min(measure(work, device).seconds for work in works)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name()
    else:
        hardware = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    return f"{hardware}, {'with' if has_fast_bf16(device) else 'no'} bf16; torch {torch.__version__}"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def _reset_peak(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    elif sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    return _peak(device)


def _peak(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated() / 1e6
    if sys.platform != "linux":
        return float("nan")
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
