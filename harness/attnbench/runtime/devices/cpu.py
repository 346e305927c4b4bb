"""The host's processor."""

import ctypes
import functools
import os
import platform
import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from attnbench.problem.dtypes import DTYPES
from attnbench.runtime.devices import cgroup
from attnbench.runtime.devices.base import Device, Runtime, usable_cores

_SWEEP_BYTES = 256 << 20  # above any one last-level cache


class Cpu(Device):
    kind = "cpu"
    default_dtype = "float32"
    default_cache = "warm"  # one thread's sweep cannot empty the other cores' private caches
    worker_bytes = 512 << 20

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
            memory_bytes=int(min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), cgroup.memory_limit())),
        )
    ]


def why_absent() -> str | None:
    return None


class CpuRuntime(Runtime):
    sampling_budget_s = 0.5

    def copy(self, target: int, source: int, nbytes: int) -> None:
        # Through the Python API, which keeps the GIL: a plugin's thread must not finish its work during the copy.
        _memmove(target, source, nbytes)

    def copy_negating(self, target: int, source: int, nbytes: int, signs: bytes) -> None:
        import numpy as np

        rows, out = (_array_at(address, nbytes).reshape(-1, len(signs)) for address in (source, target))
        np.bitwise_xor(rows, np.frombuffer(signs, np.uint8), out=out)

    def rows_within(self, got: int, first: int, allowed: int, shape: tuple[int, int], dtype: str, signs: bytes) -> bool:
        import numpy as np

        def values(raw: Any) -> Any:
            return (
                (raw.view("uint16").astype("uint32") << 16).view("float32") if dtype == "bfloat16" else raw.view(dtype)
            )

        rows, columns = shape
        ours, theirs = (_array_at(at, rows * columns * DTYPES[dtype].itemsize).reshape(rows, -1) for at in (got, first))
        ours = ours ^ np.frombuffer(signs, np.uint8) if signs else ours
        if np.array_equal(ours, theirs):
            return True
        a, b = (values(raw).astype("float64") for raw in (ours, theirs))
        with np.errstate(invalid="ignore"):
            distances = np.linalg.norm(np.where(a == b, 0, a - b), axis=1)
        return bool((distances <= _array_at(allowed, 4 * rows).view("float32")).all())

    def checksums(self, spans: list[tuple[int, int]]) -> list[int]:
        return [zlib.crc32((ctypes.c_char * nbytes).from_address(address)) for address, nbytes in spans]

    def flush_cache(self) -> None:
        self._sweep.find(1)

    def free_bytes(self) -> int:
        pages = "SC_AVPHYS_PAGES" if "SC_AVPHYS_PAGES" in os.sysconf_names else "SC_PHYS_PAGES"
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf(pages)

    @functools.cached_property
    def _sweep(self) -> bytes:
        return b"\2" * _SWEEP_BYTES


def _array_at(address: int, nbytes: int) -> Any:
    import numpy as np

    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)


_memmove = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memmove", ctypes.CDLL(None))
)
DEVICE = Cpu
open_runtime = CpuRuntime
