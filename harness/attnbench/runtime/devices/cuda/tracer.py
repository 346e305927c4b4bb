"""The CUPTI timer: how long the GPU was busy, whichever framework gave it the work."""

import contextlib
import ctypes
import functools
import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from attnbench.runtime.devices.base import HostTimer, Sample
from attnbench.runtime.devices.cuda import driver

# A call is fenced by two memsets of these sizes. They lie on the GPU's own timeline, so no record is lost to a
# difference between the GPU's clock and the host's.
BEGIN, END = "memset 4093", "memset 4091"
_BUFFER_BYTES = 1 << 20
_LONGEST_NAME = 160


class Record(NamedTuple):
    start_ns: int
    end_ns: int
    name: str
    is_kernel: bool
    in_graph: bool = False


class CuptiTimer(HostTimer):
    name = "cupti"

    def __init__(self) -> None:
        from cupti import cupti

        self._cupti = cupti
        self._kinds = (cupti.ActivityKind.CONCURRENT_KERNEL, cupti.ActivityKind.MEMSET, cupti.ActivityKind.MEMCPY)
        self._records: list[Record] = []
        self._launches: dict[str, str] = {}
        self._fence = driver.wide(driver.allocate(4096))
        cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._collect)
        with self.recording():  # fails here, and not in the middle of a row, where tracing does not work
            self.begin()
            self.end()

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Sample]]:
        samples: list[Sample] = []
        self._calls = 0
        self._records.clear()
        self._launches.clear()
        for kind in self._kinds:
            self._cupti.activity_enable(kind)
        try:
            yield samples
        finally:
            for kind in self._kinds:
                self._cupti.activity_disable(kind)
            self._cupti.activity_flush_all(1)
        samples += samples_from(self._records)
        if len(samples) != self._calls:
            raise RuntimeError(f"CUPTI reported {len(samples)} of {self._calls} calls; is another profiler attached?")

    def launch_of(self, kernel: str) -> str | None:
        return self._launches.get(kernel)

    def begin(self) -> None:
        self._mark(BEGIN)

    def end(self) -> None:
        driver.call("cuCtxSynchronize")
        self._mark(END)
        self._calls += 1

    def _mark(self, fence: str) -> None:
        driver.call("cuMemsetD8_v2", self._fence, 0, driver.wide(int(fence.split()[1])))
        driver.call("cuCtxSynchronize")

    def _collect(self, activities: list[Any]) -> None:
        kernel, memset, memcpy = self._kinds
        for activity in activities:
            if (kind := activity.kind) == kernel:  # each field is slow to read
                name = activity.name
                self._records.append(Record(activity.start, activity.end, name, True, bool(activity.graph_id)))
                if readable(name) not in self._launches:
                    self._launches[readable(name)] = _launch(activity)
            elif kind in (memset, memcpy):
                name = f"memset {activity.bytes}" if kind == memset else "memcpy"
                self._records.append(Record(activity.start, activity.end, name, False))


def _launch(kernel: Any) -> str:
    return (
        f"grid={kernel.grid_x}x{kernel.grid_y}x{kernel.grid_z} "
        f"block={kernel.block_x}x{kernel.block_y}x{kernel.block_z} "
        f"registers={kernel.registers_per_thread} shared={kernel.static_shared_memory + kernel.dynamic_shared_memory}"
    )


def samples_from(records: list[Record]) -> list[Sample]:
    samples = []
    inside: list[Record] | None = None
    for record in sorted(records):
        if record.name == BEGIN:
            inside = []
        elif record.name == END and inside is not None:
            samples.append(_sample(inside))
            inside = None
        elif inside is not None:
            inside.append(record)
    return samples


def _sample(records: list[Record]) -> Sample:
    busy_ns = covered_until = 0
    for record in records:  # the union of the intervals: overlapping streams are charged once
        busy_ns += max(0, record.end_ns - max(record.start_ns, covered_until))
        covered_until = max(covered_until, record.end_ns)
    kernels = tuple(
        (readable(record.name) if record.is_kernel else record.name.split()[0], (record.end_ns - record.start_ns) / 1e6)
        for record in records
    )
    single = next((readable(record.name) for record in records if record.is_kernel and not record.in_graph), None)
    return Sample(busy_ns / 1e6, kernels, computed=any(record.is_kernel for record in records), launched_singly=single)


@functools.cache
def readable(symbol: str) -> str:
    """The demangled name. A long one is cut, and ends in a digest so that different kernels stay different."""
    name = symbol
    if symbol.startswith("_Z"):
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        demangle.restype = ctypes.c_char_p
        name = (demangle(symbol.encode(), None, None, None) or symbol.encode()).decode()
    name = name.removeprefix("void ")
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}...#{hashlib.sha256(name.encode()).hexdigest()[:6]}"
