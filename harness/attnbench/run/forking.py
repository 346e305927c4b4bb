"""Starting workers as forks, which spares each the import of its framework, and shares that memory."""

import contextlib
import signal
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from attnbench.run.process import Failure, Process
from attnbench.runtime.fork_server import ForkServer
from attnbench.runtime.serve import BaseServer

_POLL_S = 0.002


class Forker:
    """One fork server, for any number of threads."""

    def __init__(self, spawn: Callable[[int], Process[ForkServer]], framework: str, timeout_s: float) -> None:
        """`spawn` starts it, with that descriptor left open."""
        self._framework, self._timeout_s, self._asking = framework, timeout_s, threading.Lock()
        self._channels, theirs = socket.socketpair()
        with theirs:
            self._descriptor, self.process = theirs.fileno(), spawn(theirs.fileno())
        self._has_imported = False

    def is_ready(self) -> bool:
        """Waits for the import. Where that fails, a worker that starts by itself will tell why."""
        with self._asking:
            if self.process.alive and not self._has_imported:
                try:
                    self.process.call(self._timeout_s, ForkServer.start, self._framework, self._descriptor)
                    self._has_imported = True
                except Failure:
                    self.process.stop()
            return self.process.alive

    def fork(self, server: type[BaseServer], channel: int, log: Path) -> "Fork":
        with self._asking:
            socket.send_fds(self._channels, [b"."], [channel])
            pid = self.process.call(self._timeout_s, ForkServer.fork, server.__module__, server.__name__, str(log))
        return Fork(pid, self)

    def reap(self, pid: int) -> int:
        with self._asking:
            try:
                return self.process.call(self._timeout_s, ForkServer.reap, pid)
            except Failure:  # the server has gone too, and the code with it
                return -signal.SIGKILL

    def interrupt(self) -> None:
        """End an import that others wait for. A server that has workers stays, to reap them."""
        if not self._has_imported:
            self.process.kill()

    def close(self) -> None:
        self.process.stop()
        self._channels.close()


class Fork:
    """A `Child` that is the fork server's, and not ours."""

    def __init__(self, pid: int, forker: Forker) -> None:
        self.pid, self._forker, self._reaping = pid, forker, threading.Lock()
        self.returncode: int | None = None

    def poll(self) -> int | None:
        with self._reaping:
            if self.returncode is None and not self._is_running():
                self.returncode = self._forker.reap(self.pid)
        return self.returncode

    def wait(self) -> int:
        while (code := self.poll()) is None:
            time.sleep(_POLL_S)
        return code

    def _is_running(self) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        return False
