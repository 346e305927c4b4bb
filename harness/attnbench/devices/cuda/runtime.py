"""A card as a worker drives it, through the primary context that every framework uses."""

import contextlib
import ctypes
import functools
import time
from collections.abc import Callable, Iterator

from attnbench.devices.base import HostTimer, Runtime
from attnbench.devices.cuda import driver
from attnbench.devices.cuda.driver import call, fetch, wide
from attnbench.devices.cuda.flush import CacheFlush
from attnbench.devices.cuda.tracer import CuptiTimer
from attnbench.devices.cuda.turns import Turns

_LAZY_PEER_ACCESS = 1
_LONGEST_REST_S = 0.25


class CudaRuntime(Runtime):
    sampling_budget_s = 0.25

    def __init__(self) -> None:
        call("cuInit", 0)
        call("cuCtxSetCurrent", fetch(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", 0))

    def copy(self, target: int, source: int, nbytes: int) -> None:
        call("cuMemcpy", wide(target), wide(source), wide(nbytes))
        self.synchronize()

    def flush_cache(self) -> None:
        self._flush()

    def free_bytes(self) -> int:
        return fetch(ctypes.c_size_t, "cuMemGetInfo_v2", ctypes.byref(ctypes.c_size_t())).value

    def synchronize(self) -> None:
        call("cuCtxSynchronize")

    def rest(self, busy_s: float) -> None:
        time.sleep(min(busy_s, _LONGEST_REST_S))

    def release_memory(self) -> None:
        self.synchronize()
        with contextlib.suppress(driver.DriverError):  # a card without memory pools has nothing to return
            call("cuMemPoolTrimTo", fetch(ctypes.c_void_p, "cuDeviceGetDefaultMemPool", 0), wide(0))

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

    def attach(self, handle: str) -> int:
        opaque = driver.IpcHandle.from_buffer_copy(bytes.fromhex(handle))
        return fetch(ctypes.c_uint64, "cuIpcOpenMemHandle_v2", opaque, _LAZY_PEER_ACCESS).value

    def detach(self, address: int) -> None:
        call("cuIpcCloseMemHandle", wide(address))

    @contextlib.contextmanager
    def taking_turns(self, lock_path: str, on_wait: Callable[[bool], None]) -> Iterator[None]:
        with self._turns.taken(lock_path, on_wait):
            yield

    @functools.cached_property
    def _flush(self) -> CacheFlush:
        return CacheFlush()

    @functools.cached_property
    def _turns(self) -> Turns:
        return Turns()

    @functools.cached_property
    def _timer(self) -> tuple[HostTimer, str | None]:
        try:
            return CuptiTimer(), None
        except Exception as error:  # missing, of the wrong version, or taken by a profiler
            return HostTimer(), (
                f"timed on the host clock, launch cost included, because CUPTI is not usable ({error}); "
                "install the cupti-python that matches this CUDA version"
            )
