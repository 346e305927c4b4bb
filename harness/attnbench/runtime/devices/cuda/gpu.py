"""Which GPUs there are, and what their sensors say."""

import contextlib
import ctypes
import functools
import os
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from attnbench.errors import InputError
from attnbench.problem.dtypes import QUANTISED
from attnbench.runtime.devices.base import Builds, Device
from attnbench.runtime.devices.cuda import driver
from attnbench.runtime.devices.cuda.builds import builds_for
from attnbench.runtime.devices.cuda.peaks import flops_per_clock, peak_gbps

# The compute capability from which tensor cores take a format.
_FIRST_WITH = {"bfloat16": (8, 0), "float32": (8, 0), QUANTISED: (8, 9)}
_CLOSED_MODES = {2: "prohibited", 3: "exclusive-process"}
# Bits of NVML's clock event reasons.
_THROTTLING = {0x4: "power limit", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_FULL_SPEED = 0.98
_NVML_SM_CLOCK = 1


@dataclass(frozen=True, kw_only=True)
class Gpu(Device):
    kind = "cuda"
    usual_dtype = "bfloat16"
    default_cache = "cold"
    sampling_budget_s = 0.008
    run_error = (0.005, 0.0002)
    sensor_package = "nvidia-ml-py"
    monitor = "nvidia-smi"
    troubleshooting = "nvidia-smi and CUDA_VISIBLE_DEVICES"

    bus_id: str = ""
    top_clock_mhz: float = 0.0
    capability: tuple[int, int] | None = None
    driver_cuda: int | None = None  # the newest major version that the driver runs
    closed_mode: str | None = None

    @property
    def default_dtype(self) -> str:
        """Before Ampere, tensor cores and fused kernels take only float16. A GPU elsewhere is known by its name."""
        if self.capability:
            is_older = self.capability < _FIRST_WITH[self.usual_dtype]
        else:
            is_older = bool(re.search(r"\b(t4|v100)|\brtx.?20[678]0", self.name, re.IGNORECASE))
        return "float16" if is_older else self.usual_dtype

    @property
    def builds(self) -> Builds:
        return builds_for(self.name, self.driver_cuda, self.capability)

    def vet(self, warn: Callable[[str], None]) -> None:
        if self.closed_mode:
            raise InputError(
                f"{self} ({self.name}) is in {self.closed_mode} mode, and the reference and each backend need a "
                "process on it. Ask your scheduler for the default mode (LSF: -gpu mode=shared), or have root run "
                "`nvidia-smi --compute-mode=DEFAULT`."
            )
        if _is_slice(self.name):
            warn(
                f"{self} is a MIG slice ({self.name}), with {self.sm_count} SMs and a share of the memory's bandwidth. "
                "Its times and winners are not the whole GPU's."
            )

    def ceiling_tflops(self, dtype: str, precision: str) -> float | None:
        if self.capability and self.capability < _FIRST_WITH.get(dtype, (0, 0)):
            return None
        if dtype == QUANTISED and "GeForce" in self.name:  # its rate differs twofold with the instruction
            return None
        return super().ceiling_tflops(dtype, precision)

    def headroom(self, dtype: str, clock_mhz: float) -> float:
        """The driver reports the rated boost clock, which GeForce and workstation GPUs pass while they are cool.

        A GeForce also runs at twice its peak where a kernel sums in float16.
        """
        fastest_mhz = max(self.top_clock_mhz, clock_mhz, self._most_clock_mhz)
        boost = fastest_mhz / self.top_clock_mhz if self.top_clock_mhz else 1.0
        return boost * (2 if dtype == "float16" and "GeForce" in self.name else 1)

    @functools.cached_property
    def _most_clock_mhz(self) -> float:
        return self._sense("nvmlDeviceGetMaxClockInfo", _NVML_SM_CLOCK) or 0

    def environment(self) -> dict[str, str]:
        visible = [entry.strip() for entry in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if entry.strip()]
        # CUDA numbers GPUs in the order of that list, but may pass over slices of a GPU: those go by their own UUID.
        if (own := f"MIG-{self.uuid}") in visible or _is_slice(self.name):
            return {"CUDA_VISIBLE_DEVICES": own}
        return {"CUDA_VISIBLE_DEVICES": visible[self.index] if visible else str(self.index)}

    def process_count(self) -> int:
        return len(self._sense("nvmlDeviceGetComputeRunningProcesses") or ())

    def used_bytes(self) -> int:
        return getattr(self._sense("nvmlDeviceGetMemoryInfo"), "used", 0)

    def has_room(self, nbytes: int) -> bool:
        """A quarter stays free, since the next job's scratch space is not known yet."""
        return self.memory_bytes - self.used_bytes() > max(nbytes, self.memory_bytes / 4)

    def throttling(self, clock_mhz: float) -> list[str]:
        """Returns the reasons for a low clock.

        Their flags stay set after the load ends, so they count only if the clock is low.
        """
        if not 0 < clock_mhz < _FULL_SPEED * self.top_clock_mhz:
            return []
        reasons = self._sense("nvmlDeviceGetCurrentClocksEventReasons")
        if reasons is None:  # by its name before driver 535
            reasons = self._sense("nvmlDeviceGetCurrentClocksThrottleReasons") or 0
        return sorted({name for bit, name in _THROTTLING.items() if reasons & bit})

    def _sense(self, function: str, *arguments: Any) -> Any:
        # By bus address, because NVML numbers GPUs differently from CUDA. A MIG slice has its GPU's sensors.
        handle = _nvml_handle(self.bus_id)
        return None if handle is None else _nvml(function, handle, *arguments)


def discover() -> list[Device]:
    if why_absent():
        return []
    return [_describe(index) for index in range(driver.fetch(ctypes.c_int, "cuDeviceGetCount").value)]


def why_absent() -> str | None:
    try:
        driver.call("cuInit", 0)
    except OSError:
        return "there is no NVIDIA driver (libcuda.so.1); if there is a GPU, install one, or run the container with it"
    except driver.DriverError as error:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return f"{error}; check {'nvidia-smi' if visible is None else f'CUDA_VISIBLE_DEVICES, which is {visible!r}'}"
    return None


def form_factor(name: str) -> str:
    """The driver does not report it, but product names tell: the SXM H100 is named "H100 80GB HBM3"."""
    words = name.upper()
    if "PCIE" in words or "NVL" in words:
        return "PCIe"
    return "SXM" if any(mark in words for mark in ("SXM", "HBM3", " H200", " B200")) and "GH200" not in words else ""


def _describe(index: int) -> Gpu:
    def read(which: int) -> int:
        return driver.attribute(which, index)

    name = driver.fetch(ctypes.c_char * 256, "cuDeviceGetName", 256, index).value.decode()
    rate = flops_per_clock(name)
    bandwidth = peak_gbps(
        name, read(driver.MEMORY_CLOCK_KHZ), read(driver.MEMORY_BUS_BITS), bool(read(driver.INTEGRATED))
    )
    version = driver.fetch(ctypes.c_int, "cuDriverGetVersion").value
    # an old driver must not raise here, so that it can be refused with a clear message
    get_uuid = "cuDeviceGetUuid_v2" if version >= 11040 else "cuDeviceGetUuid"
    return Gpu(
        index=index,
        uuid=str(uuid.UUID(bytes=driver.fetch(ctypes.c_char * 16, get_uuid, index).raw)),
        name=name,
        vendor="nvidia",
        form_factor=form_factor(name),
        driver=os.fsdecode(_nvml("nvmlSystemGetDriverVersion") or ""),  # an older pynvml gives bytes
        memory_bytes=driver.fetch(ctypes.c_size_t, "cuDeviceTotalMem_v2", index).value,
        peak_tflops=rate and rate * read(driver.SM_COUNT) * read(driver.SM_CLOCK_KHZ) / 1e9,
        peak_gbps=None if _is_slice(name) else bandwidth,
        sm_count=read(driver.SM_COUNT),
        top_clock_mhz=read(driver.SM_CLOCK_KHZ) / 1e3,
        bus_id=driver.fetch(ctypes.c_char * 32, "cuDeviceGetPCIBusId", 32, index).value.decode(),
        capability=(read(driver.CAPABILITY_MAJOR), read(driver.CAPABILITY_MINOR)),
        driver_cuda=version // 1000,
        closed_mode=None if _is_shared_by_mps(index) else _CLOSED_MODES.get(read(driver.COMPUTE_MODE)),
    )


def _is_slice(name: str) -> bool:
    return "MIG" in name.split()


def _is_shared_by_mps(index: int) -> bool:
    """Its clients count as one process."""
    try:
        return bool(driver.attribute(driver.MPS_ENABLED, index))
    except driver.DriverError:  # a driver before 545 cannot tell
        return "CUDA_MPS_PIPE_DIRECTORY" in os.environ


@functools.cache
def _nvml_handle(bus_id: str) -> Any:
    return _nvml("nvmlDeviceGetHandleByPciBusId", bus_id.encode())


@functools.cache
def _nvml_module() -> Any:
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:  # not installed, or no management library in this container
        return None
    return pynvml


def _nvml(function: str, *arguments: Any) -> Any:
    """Calls NVML, and returns None if the figure is unavailable. A missing sensor must never fail a run."""
    if pynvml := _nvml_module():
        with contextlib.suppress(pynvml.NVMLError, AttributeError):  # an older pynvml lacks some
            return getattr(pynvml, function)(*arguments)
    return None
