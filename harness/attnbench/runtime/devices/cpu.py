"""The host's processor."""

import ctypes
import functools
import os
import platform
import re
from dataclasses import replace
from pathlib import Path

from attnbench.runtime.devices.base import Device, Runtime, usable_cores

_SWEEP_BYTES = 256 << 20  # above any one last-level cache


class Cpu(Device):
    kind = "cpu"
    default_dtype = "float32"
    default_cache = "warm"  # one thread's sweep cannot empty the other cores' private caches

    def environment(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": ""}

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
            memory_bytes=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        )
    ]


def why_absent() -> str | None:
    return None


class CpuRuntime(Runtime):
    sampling_budget_s = 0.5

    def copy(self, target: int, source: int, nbytes: int) -> None:
        # Through the Python API, which keeps the GIL: a plugin's thread must not finish its work during the copy.
        _memmove(target, source, nbytes)

    def flush_cache(self) -> None:
        self._sweep.find(1)

    def free_bytes(self) -> int:
        pages = "SC_AVPHYS_PAGES" if "SC_AVPHYS_PAGES" in os.sysconf_names else "SC_PHYS_PAGES"
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf(pages)

    @functools.cached_property
    def _sweep(self) -> bytes:
        return b"\2" * _SWEEP_BYTES


_memmove = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memmove", ctypes.CDLL(None))
)
DEVICE = Cpu
open_runtime = CpuRuntime
