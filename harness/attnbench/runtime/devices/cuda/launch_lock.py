"""Lets workers compile side by side, yet autotune on a quiet card.

Compilers interleave long stretches of CPU work with short measurements, and tell nobody which is which. CUPTI reports
each launch before it happens, so a worker takes the card's lock at its first launch and gives it up when it goes quiet.
No published time depends on this: nothing at all runs while a row is timed.
"""

import contextlib
import fcntl
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_QUIET_S = 0.03
# Allocations count too, or every worker that waits for the lock would hold its scratch space meanwhile.
_LAUNCHES = ("cuLaunchKernel", "cuLaunchCooperativeKernel", "cuGraphLaunch", "cuEventRecord", "cuMemAlloc")
_WAITS = ("cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize", "cuMemAlloc")


class LaunchLock:
    def __init__(self) -> None:
        self._state = threading.Lock()
        self._active = self._held = False
        self._waiting_threads = 0
        self._last_use = 0.0
        try:
            from cupti import cupti

            self._cupti = cupti
            calls = cupti.driver_api_trace_cbid.__members__
            self._launches = {int(cbid) for name, cbid in calls.items() if name.startswith(_LAUNCHES)}
            self._waits = {int(cbid) for name, cbid in calls.items() if name.startswith(_WAITS)}
            self._subscriber = cupti.subscribe(self._on_call, 0)
        except Exception:  # without CUPTI, a worker holds the lock for its whole set-up
            self._subscriber = None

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

    def _listen(self, enabled: bool) -> None:
        for cbid in self._launches | self._waits:
            self._cupti.enable_callback(int(enabled), self._subscriber, self._cupti.CallbackDomain.DRIVER_API, cbid)

    def _on_call(self, _user_data: Any, _domain: int, cbid: int, data: Any) -> None:
        entering = data.callback_site == self._cupti.ApiCallbackSite.API_ENTER
        with self._state:
            if cbid in self._waits:
                self._waiting_threads = max(0, self._waiting_threads + (1 if entering else -1))
            if cbid in self._launches and entering and self._active and not self._held:
                self._take()
            self._last_use = time.monotonic()

    def _take(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._on_wait(True)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            self._on_wait(False)
        self._held = True

    def _give_up_when_quiet(self, done: threading.Event) -> None:
        while not done.wait(_QUIET_S / 3):
            with self._state:
                if self._held and not self._waiting_threads and time.monotonic() - self._last_use > _QUIET_S:
                    fcntl.flock(self._lock, fcntl.LOCK_UN)
                    self._held = False
