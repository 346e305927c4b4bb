"""The host's processor."""

import contextlib
import ctypes
import functools
import os
import platform
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from attnbench.runtime.clock import perf_counter, process_time
from attnbench.runtime.devices import cgroup
from attnbench.runtime.devices.base import Device, Runtime, usable_cores

_SWEEP_BYTES = 256 << 20  # above any one last-level cache


class Cpu(Device):
    kind = "cpu"
    usual_dtype = "float32"
    default_cache = "warm"  # one thread's sweep cannot empty the other cores' private caches
    worker_bytes = 512 << 20
    sampling_budget_s = 0.1

    def environment(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": ""}

    def has_room(self, nbytes: int) -> bool:
        import psutil

        return min(psutil.virtual_memory().available, cgroup.free_memory()) > nbytes

    def with_cores(self, cores: tuple[int, ...]) -> Device:
        return replace(self, cores=cores, name=f"{self.name.rpartition(', ')[0]}, {len(cores)} cores")


def discover() -> list[Device]:
    cpuinfo = Path("/proc/cpuinfo")
    facts = dict(re.findall(r"^(\w[\w ]*?)\s*: (.*)$", cpuinfo.read_text() if cpuinfo.exists() else "", re.MULTILINE))
    vendor = facts.get("vendor_id", platform.machine())
    return [
        Cpu(
            index=0,
            name=f"{facts.get('model name', platform.machine())}, {len(usable_cores())} cores",
            vendor={"GenuineIntel": "intel", "AuthenticAMD": "amd"}.get(vendor, vendor),
            memory_bytes=int(min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), cgroup.memory_limit())),
        )
    ]


def why_absent() -> str | None:
    return None


class CpuRuntime(Runtime):
    def copy(self, target: int, source: int, nbytes: int) -> None:
        # Through the Python API, which keeps the GIL: a plugin's thread must not finish its work during the copy.
        _memmove(target, source, nbytes)

    def checksums(self, spans: list[tuple[int, int]]) -> list[int]:
        return [zlib.crc32((ctypes.c_char * nbytes).from_address(address)) for address, nbytes in spans]

    def take_place(self, turn: int) -> None:
        """A process tends to stay on its core, and a virtual machine's cores can differ by half for seconds on end."""
        if hasattr(os, "sched_setaffinity"):
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [cores[turn % len(cores)]])
            os.sched_setaffinity(0, cores)

    @contextlib.contextmanager
    def interference(self) -> Iterator[list[float]]:
        """The time that this process's threads waited for a core, while its other threads did not fill the cores."""
        delay_s: list[float] = []
        waited_s, used_s, began = _waited_s(), process_time(), perf_counter()
        yield delay_s
        unused_s = (perf_counter() - began) * len(usable_cores()) - (process_time() - used_s)
        delay_s.append(max(0.0, min(_waited_s() - waited_s, unused_s)))

    def flush_cache(self) -> None:
        self._sweep.find(1)

    def free_bytes(self) -> int:
        pages = "SC_AVPHYS_PAGES" if "SC_AVPHYS_PAGES" in os.sysconf_names else "SC_PHYS_PAGES"
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf(pages)

    @functools.cached_property
    def _sweep(self) -> bytes:
        return b"\2" * _SWEEP_BYTES


def _waited_s() -> float:
    """Returns how long all threads have waited on the scheduler's run queue.

    It is 0 where the kernel keeps no such count.
    """
    nanoseconds = 0
    for thread in os.listdir("/proc/self/task"):  # noqa: PTH208 (it runs beside each sample, and Path is slow)
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/schedstat", "rb", 0) as counts:  # noqa: PTH123
            nanoseconds += int(counts.read().split()[1])
    return nanoseconds / 1e9


_memmove = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memmove", ctypes.CDLL(None))
)
DEVICE = Cpu
open_runtime = CpuRuntime
