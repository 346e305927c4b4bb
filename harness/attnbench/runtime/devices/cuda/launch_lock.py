"""Lets workers compile side by side, yet autotune on a quiet GPU.

Compilers interleave long stretches of CPU work with short measurements, and tell nobody which is which. CUPTI reports
each launch before it happens, so a worker takes the GPU's lock at its first launch and gives it up when it goes quiet.
This decides only which kernel a tuner picks: nothing at all runs while a row is timed.
"""

import contextlib
import fcntl
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from attnbench.runtime.devices.cuda.tuners import timing_within

_QUIET_S = 0.03
_TICK_S = 0.003  # quiet enough for a worker that has only allocated, since it cannot be measuring
# A worker with this much scratch space in use keeps the lock for longer, or the next one's would come on top of it.
_SCRATCH_BYTES, _QUIET_WITH_SCRATCH_S = 2 << 30, 0.5
_LAUNCHES = ("cuLaunchKernel", "cuLaunchCooperativeKernel", "cuGraphLaunch", "cuEventRecord")
# They take the lock too, or every worker that waits for it would hold its scratch space meanwhile.
_ALLOCATIONS = ("cuMemAlloc",)
_WAITS = ("cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize", *_ALLOCATIONS)


class LaunchLock:
    def __init__(self, make_room: Callable[[], None], free_bytes: Callable[[], int]) -> None:
        """`make_room` is called, on another thread, before a quiet worker gives the lock up."""
        self._make_room, self._free_bytes, self._state = make_room, free_bytes, threading.Lock()
        self._active = self._held = self._has_launched = self._is_tuning = False
        self._waiting_threads = 0
        self._last_use = 0.0
        try:
            from cupti import cupti

            self._cupti = cupti
            calls = cupti.driver_api_trace_cbid.__members__
            self._launches, self._allocations, self._waits = (
                {int(cbid) for name, cbid in calls.items() if name.startswith(kinds)}
                for kinds in (_LAUNCHES, _ALLOCATIONS, _WAITS)
            )
            self._subscriber = cupti.subscribe(self._on_call, 0)
        except Exception:  # without CUPTI, a worker holds the lock for its whole set-up
            self._subscriber = None
        self._wrapped_tuners = contextlib.ExitStack()  # never closed, since tuners keep the timer that they first got
        self._wrapped_tuners.enter_context(timing_within(self._tuning))

    @contextlib.contextmanager
    def held(self, lock_path: str, on_wait: Callable[[bool], None]) -> Iterator[None]:
        self._on_wait = on_wait
        with Path(lock_path).open("a") as self._lock:  # closing the file gives the lock up
            if self._subscriber is None:
                self._take()
                yield
                return
            done = threading.Event()
            watcher = threading.Thread(target=self._give_up_when_quiet, args=(done,), daemon=True)
            self._active, self._held, self._waiting_threads = True, False, 0
            self._listen(True)
            watcher.start()
            try:
                yield
            finally:
                done.set()
                watcher.join()
                with self._state:
                    self._active = False
                self._listen(False)

    @contextlib.contextmanager
    def _tuning(self) -> Iterator[None]:
        """Holds the lock, and has no launch reported.

        Reports delay a launch by up to 100 µs. A tuner's events count that only against kernels so short that the GPU
        waits for the host, so it would pick a slower one.
        """
        if not self._active or self._is_tuning:
            yield
            return
        with self._state:
            if not self._held:
                self._take()
            self._is_tuning = self._has_launched = True
        self._listen(False)
        try:
            yield
        finally:
            self._listen(True)
            with self._state:
                self._is_tuning, self._last_use = False, time.monotonic()

    def _listen(self, enabled: bool) -> None:
        """Call this between CUDA calls, on the thread that makes them. Otherwise CUPTI can lose all later timings."""
        for cbid in self._launches | self._waits:
            self._cupti.enable_callback(int(enabled), self._subscriber, self._cupti.CallbackDomain.DRIVER_API, cbid)

    def _on_call(self, _user_data: Any, _domain: int, cbid: int, data: Any) -> None:
        entering = data.callback_site == self._cupti.ApiCallbackSite.API_ENTER
        with self._state:
            if cbid in self._waits:
                self._waiting_threads = max(0, self._waiting_threads + (1 if entering else -1))
            is_launch = cbid in self._launches
            if (is_launch or cbid in self._allocations) and entering and self._active and not self._held:
                self._take()
            self._has_launched |= is_launch
            self._last_use = time.monotonic()

    def _take(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._on_wait(True)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            self._on_wait(False)
        self._held, self._has_launched, self._free_before = True, False, self._free_bytes()

    def _give_up_when_quiet(self, done: threading.Event) -> None:
        while not done.wait(_TICK_S):
            with self._state:
                quiet_s = time.monotonic() - self._last_use
                is_busy = self._is_tuning or self._waiting_threads
                if not self._held or is_busy or quiet_s < (_QUIET_S if self._has_launched else _TICK_S):
                    continue
                self._make_room()
                if quiet_s > _QUIET_WITH_SCRATCH_S or self._free_before - self._free_bytes() < _SCRATCH_BYTES:
                    fcntl.flock(self._lock, fcntl.LOCK_UN)
                    self._held = False
