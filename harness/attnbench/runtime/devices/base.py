"""What the harness needs from a kind of device."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar

from attnbench.problem.dtypes import QUANTISED
from attnbench.runtime.clock import perf_counter


def usable_cores() -> tuple[int, ...]:
    return tuple(sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


@dataclass(frozen=True)
class Builds:
    """What to install for a device."""

    extra: str  # of attnbench, for `make`
    worker_requirements: tuple[str, ...] = ()  # for its best timer
    constraints: tuple[str, ...] = ()
    renamed_extras: tuple[tuple[str, str], ...] = ()  # of other packages: as plugins write them, and as they are here
    obstacle: str | None = None  # why there are none


@dataclass(frozen=True, kw_only=True)
class Device:
    """A device as the coordinator sees it: nothing here creates a context on it."""

    kind: ClassVar[str]
    usual_dtype: ClassVar[str]
    default_cache: ClassVar[str]
    sampling_budget_s: ClassVar[float]  # for each row, beyond the first six turns
    run_error: ClassVar[tuple[float, float]] = (0, 0)  # of its own timer, if it has one. See `HostTimer`.
    worker_bytes: ClassVar[int] = 1536 << 20  # of the host's memory, for a worker that has loaded its libraries
    sensor_package: ClassVar[str] = ""  # what reads its driver's version and its clocks
    monitor: ClassVar[str] = "top"  # the command that shows who is using it
    troubleshooting: ClassVar[str] = "its driver"  # what to check when none is found

    index: int
    name: str
    vendor: str
    memory_bytes: int
    cores: tuple[int, ...] = field(default_factory=usable_cores)  # of the host, for its workers
    uuid: str = ""
    form_factor: str = ""
    driver: str = ""
    peak_tflops: float | None = None
    peak_gbps: float | None = None
    sm_count: int | None = None

    def __str__(self) -> str:
        return f"{self.kind}:{self.index}"

    @abstractmethod
    def environment(self) -> dict[str, str]:
        """Variables under which a worker sees this device alone."""

    @property
    def default_dtype(self) -> str:
        return self.usual_dtype

    @property
    def builds(self) -> Builds:
        return Builds(extra=self.kind)

    def vet(self, warn: Callable[[str], None]) -> None:
        """Refuse a device that can give no row, and warn of one that is not what its name suggests."""

    def with_cores(self, cores: tuple[int, ...]) -> "Device":
        return replace(self, cores=cores)

    def ceiling_tflops(self, dtype: str, precision: str) -> float | None:
        """Returns the dtype's peak TFLOP/s, or None for strict float32, which kernels compute on different units."""
        if dtype == QUANTISED:
            return self.peak_tflops and 2 * self.peak_tflops
        if dtype != "float32":
            return self.peak_tflops
        return self.peak_tflops / 2 if self.peak_tflops and precision == "tf32" else None

    def headroom(self, dtype: str, clock_mhz: float) -> float:
        """Returns the factor by which a correct kernel can exceed `peak_tflops`, if the device ran at this clock."""
        return 1.0

    def process_count(self) -> int:
        """How many processes hold the device, as far as it can tell."""
        return 0

    def used_bytes(self) -> int:
        """Returns the device memory that all processes use, or 0 if that is unknown or the device has none."""
        return 0

    @abstractmethod
    def has_room(self, nbytes: int) -> bool:
        """Whether one more job may join those that hold memory, with this much left for the judge."""

    def throttling(self, clock_mhz: float) -> list[str]:
        """Why the clock was as low as this, if that is low."""
        return []


@dataclass(frozen=True)
class Sample:
    milliseconds: float
    kernels: tuple[tuple[str, float], ...] = ()  # name and milliseconds, in launch order
    computed: bool = True  # false when the device ran nothing but copies
    launched_singly: str | None = None  # a kernel that was no part of a graph


class HostTimer:
    """Times whatever stands between `begin` and `end`. The device is idle at both."""

    name = "host"
    # What all samples of one run share, as from where their arrays lie: a share of the time, and milliseconds.
    run_error = (0.025, 0.005)

    def launch_of(self, kernel: str) -> str | None:
        """Its grid, block, registers and shared memory, as it was first launched in the last recording."""
        return None

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Sample]]:
        """Yields a list that holds the samples once the block has ended."""
        self._samples: list[Sample] = []
        yield self._samples

    def begin(self) -> None:
        self._began = perf_counter()

    def end(self) -> None:
        self._samples.append(Sample((perf_counter() - self._began) * 1e3))


class Runtime(ABC):
    """A device as a worker drives it. Memory is named by address, so every framework takes the same path."""

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Copy between any two addresses, and wait for it."""

    def copy_all(self, copies: Iterable[tuple[int, int, int]]) -> None:
        """Makes the copies in order, and waits once. Each entry has the arguments of `copy`."""
        for copy in copies:
            self.copy(*copy)

    @abstractmethod
    def checksums(self, spans: list[tuple[int, int]]) -> list[int]:
        """For each address and number of bytes, a 32-bit checksum that depends on every bit and on its place."""

    @abstractmethod
    def flush_cache(self) -> None: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    def is_low_on_memory(self) -> bool:
        """Whether pooled memory should go back, for the next process to use."""
        return False

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all work of this process, on every stream. Raises once a fault has ruined the context."""

    def clock_mhz(self) -> float:
        """The device's true clock at this moment, or 0 if it cannot be measured."""
        return 0.0

    def take_place(self, turn: int) -> None:  # noqa: B027
        """Moves this process to the core that all workers use for their samples of that turn."""

    @contextlib.contextmanager
    def interference(self) -> Iterator[list[float]]:
        """Yields a list that, once the block has ended, holds the seconds that it may have lost to other processes."""
        yield []

    def hold_pool(self, address: int) -> None:  # noqa: B027
        """If the address came from a pool of the driver's, have that pool keep its memory until `release_memory`."""

    def release_memory(self) -> None:  # noqa: B027
        """Return what the driver pools for this process."""

    def suspend(self) -> None:  # noqa: B027
        """Return the memory that the driver keeps ready for this process's kernels. None may run before `resume`."""

    def resume(self) -> None:  # noqa: B027
        """Undo `suspend`, if it was called."""

    def timer(self) -> tuple[HostTimer, str | None]:
        """The best timer, and a warning if the device has a better one that cannot be used."""
        return HostTimer(), None

    def share(self, nbytes: int) -> tuple[int, str] | None:
        """Allocate memory that other processes can `attach`: its address and handle. None if the device cannot."""
        return None

    def unshare(self, address: int) -> None:
        raise NotImplementedError

    def map_host(self, address: int, nbytes: int) -> int:
        """The address under which the device's kernels reach this memory of the host."""
        return address

    def unmap_host(self, address: int) -> None:  # noqa: B027
        """Undo `map_host`, given the host's address."""

    def attach(self, handle: str) -> int:
        raise NotImplementedError

    def detach(self, address: int) -> None:
        raise NotImplementedError

    @contextlib.contextmanager
    def launch_lock(self, lock_path: str, on_wait: Callable[[bool], None]) -> Iterator[None]:
        """Within the block, work on the device only while no other worker does."""
        yield
