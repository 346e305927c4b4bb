"""The limits that Slurm or a container puts on this process, which the host's own figures do not show."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The limit, the use, and the entry of memory.stat for cached files that can be dropped: in version 2, then in 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def cpu_limit() -> float:
    """Returns the CPU quota, as a number of cores."""
    limits = []
    for folder in _folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # "max" and -1 mean no limit
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                limits += [quota / period] * (quota > 0)
    return min(limits, default=math.inf)


def memory_limit() -> float:
    return min((limit for limit, _ in _memory()), default=math.inf)


def free_memory() -> float:
    return min((limit - used for limit, used in _memory()), default=math.inf)


def _memory() -> Iterator[tuple[int, int]]:
    for folder in _folders("memory"):
        for limit, usage, cached in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):
                most, used = (int((folder / name).read_text()) for name in (limit, usage))
                droppable = re.findall(rf"^{cached} (\d+)", (folder / "memory.stat").read_text(), re.MULTILINE)
                yield most, used - sum(map(int, droppable))


def _folders(controller: str) -> Iterator[Path]:
    """The process's own group and those above it, since a job's limit lies above its step's group."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (_ROOT / controllers / folder for folder in (group, *group.parents))
