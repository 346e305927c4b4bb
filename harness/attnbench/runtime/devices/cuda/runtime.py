"""A GPU as a worker drives it, through the primary context that every framework uses."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterable, Iterator

from attnbench.runtime.devices.base import HostTimer, Runtime
from attnbench.runtime.devices.cuda import driver
from attnbench.runtime.devices.cuda.checksum import Checksums
from attnbench.runtime.devices.cuda.clock import ClockProbe
from attnbench.runtime.devices.cuda.driver import call, fetch, wide
from attnbench.runtime.devices.cuda.flush import CacheFlush
from attnbench.runtime.devices.cuda.launch_lock import LaunchLock
from attnbench.runtime.devices.cuda.tracer import CuptiTimer

_LAZY_PEER_ACCESS = 1
_DEVICE_MAP = 2
_POOL_OF_POINTER = 17
_RELEASE_THRESHOLD = 4
_STACK_SIZE = 0
_KEPT_FREE = 1 / 2  # of the GPU's memory: with less, pools go back


class CudaRuntime(Runtime):
    def __init__(self) -> None:
        self._pools: set[int] = set()
        self._flush: CacheFlush | None = None
        self._suspended_stack_bytes = 0
        call("cuInit", 0)
        self._context = fetch(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", 0)
        call("cuCtxSetCurrent", self._context)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self.copy_all([(target, source, nbytes)])

    def copy_all(self, copies: Iterable[tuple[int, int, int]]) -> None:
        for copy in copies:
            call("cuMemcpy", *map(wide, copy))
        self.synchronize()

    def checksums(self, spans: list[tuple[int, int]]) -> list[int]:
        return self._checksums(spans)

    def flush_cache(self) -> None:
        self._flush = self._flush or CacheFlush()
        self._flush()

    def free_bytes(self) -> int:
        return fetch(ctypes.c_size_t, "cuMemGetInfo_v2", ctypes.byref(ctypes.c_size_t())).value

    def is_low_on_memory(self) -> bool:
        total = ctypes.c_size_t()
        return fetch(ctypes.c_size_t, "cuMemGetInfo_v2", ctypes.byref(total)).value < total.value * _KEPT_FREE

    def synchronize(self) -> None:
        call("cuCtxSynchronize")

    def clock_mhz(self) -> float:
        return self._clock.mhz()

    def hold_pool(self, address: int) -> None:
        # Left alone, a pool unmaps its memory at every wait, and the next call pays milliseconds to map it again.
        with contextlib.suppress(driver.DriverError):
            if pool := fetch(ctypes.c_void_p, "cuPointerGetAttribute", _POOL_OF_POINTER, wide(address)).value:
                call("cuMemPoolSetAttribute", wide(pool), _RELEASE_THRESHOLD, ctypes.byref(wide(2**64 - 1)))
                self._pools.add(pool)

    def release_memory(self) -> None:
        self.synchronize()
        if self._flush:
            self._flush.close()
            self._flush = None
        self._trim_pools()

    def _free_bytes_on_any_thread(self) -> int:
        with contextlib.suppress(driver.DriverError):  # the worker's own thread will meet the fault, and report it
            call("cuCtxSetCurrent", self._context)
            return self.free_bytes()
        return 0

    def _trim_pools(self) -> None:
        for pool in list(self._pools):
            call("cuMemPoolTrimTo", wide(pool), wide(0))

    def suspend(self) -> None:
        # Every thread that the GPU can hold has a stack: 264 MiB on an H100, or two fifths of a context.
        self._suspended_stack_bytes = (
            self._suspended_stack_bytes or fetch(ctypes.c_size_t, "cuCtxGetLimit", _STACK_SIZE).value
        )
        call("cuCtxSetLimit", _STACK_SIZE, wide(0))

    def resume(self) -> None:
        if self._suspended_stack_bytes:
            call("cuCtxSetLimit", _STACK_SIZE, wide(self._suspended_stack_bytes))
            self._suspended_stack_bytes = 0

    def timer(self) -> tuple[HostTimer, str | None]:
        return self._timer

    def share(self, nbytes: int) -> tuple[int, str] | None:
        address = driver.allocate(nbytes)
        try:
            return address, bytes(fetch(driver.IpcHandle, "cuIpcGetMemHandle", wide(address))).hex()
        except driver.DriverError:
            self.unshare(address)
            return None

    def unshare(self, address: int) -> None:
        call("cuMemFree_v2", wide(address))

    def map_host(self, address: int, nbytes: int) -> int:
        call("cuMemHostRegister_v2", wide(address), wide(nbytes), _DEVICE_MAP)
        return fetch(ctypes.c_uint64, "cuMemHostGetDevicePointer_v2", wide(address), 0).value

    def unmap_host(self, address: int) -> None:
        call("cuMemHostUnregister", wide(address))

    def attach(self, handle: str) -> int:
        opaque = driver.IpcHandle.from_buffer_copy(bytes.fromhex(handle))
        return fetch(ctypes.c_uint64, "cuIpcOpenMemHandle_v2", opaque, _LAZY_PEER_ACCESS).value

    def detach(self, address: int) -> None:
        call("cuIpcCloseMemHandle", wide(address))

    @contextlib.contextmanager
    def launch_lock(self, lock_path: str, on_wait: Callable[[bool], None]) -> Iterator[None]:
        with self._launch_lock.held(lock_path, on_wait):
            yield

    @functools.cached_property
    def _checksums(self) -> Checksums:
        return Checksums()

    @functools.cached_property
    def _clock(self) -> ClockProbe:
        return ClockProbe()

    @functools.cached_property
    def _launch_lock(self) -> LaunchLock:
        return LaunchLock(self._trim_pools, self._free_bytes_on_any_thread)

    @functools.cached_property
    def _timer(self) -> tuple[HostTimer, str | None]:
        try:
            return CuptiTimer(), None
        except Exception as error:  # missing, of the wrong version, or taken by a profiler
            return HostTimer(), (
                f"timed on the host clock, launch cost included, because CUPTI is not usable ({error}); "
                "install the cupti-python that matches this CUDA version"
            )
