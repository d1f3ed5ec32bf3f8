"""Refusing what cannot fit in memory, before the system has to kill it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from imle.errors import UserError


def free_memory() -> float:
    """Bytes that this process may still take: the least that the machine, its cgroups and `ulimit -v` leave."""
    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    with suppress(AttributeError):  # only Linux has it
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        free.append(math.inf if limit == psutil.RLIM_INFINITY else limit - used.vms)
    with suppress(OSError):  # containers and SLURM jobs
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for level in (group, *group.parents):
                for file in Path(level, "memory.max"), Path("memory", level, "memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):
                        free.append(int(Path("/sys/fs/cgroup", file).read_text()) - used.rss)
    return max(0, min(free))


def require_memory(needs: Mapping[str, float], free: float | None = None) -> None:
    """`needs` maps the settings that users could lower to the bytes that they take."""
    total, free = sum(needs.values()), free_memory() if free is None else free
    if total > free:
        setting = max(needs, key=needs.__getitem__)
        raise UserError(
            f"this needs about {total / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free: {setting}"
        )


def is_out_of_memory(error: BaseException) -> bool:
    """torch raises a plain RuntimeError on a CPU."""
    said = str(error).lower()
    return isinstance(error, MemoryError) or "can't allocate memory" in said or "out of memory" in said
