"""One worker process, as its supervisor sees it."""

import contextlib
import os
import re
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from attnbench import runtime
from attnbench.run.profile import Profile
from attnbench.runtime.messages import Call, LockWait, Raised, Returned, Wanted, decode, encode
from attnbench.runtime.serve import BaseServer
from attnbench.runtime.status import Status

_BOOT = Path(runtime.__file__).with_name("boot.py")
_POLL_S = 0.05
_DYING_S = 5
_LONGEST_LOG = 16 << 20
_KEPT_LOG = 1 << 20
# Waits on a pipe that only the coordinator holds, so it outlives even `kill -9` for just long enough to clean up.
_GUARD = 'read line; kill -s KILL -- "-$0"'

Server = TypeVar("Server", bound=BaseServer)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Start = Callable[[type[BaseServer], int, Path], "Child"]  # given the server's channel and its log


class Failure(Exception):
    """A request that ended in a row's status."""

    digest: str | None = None  # of the code that failed

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason


class Child(Protocol):
    """What is needed of `subprocess.Popen`."""

    pid: int

    def poll(self) -> int | None: ...

    def wait(self) -> int: ...


@dataclass(frozen=True)
class Interpreter:
    """Starts a server in a new Python."""

    python: str
    environment: dict[str, str]
    cores: Sequence[int]
    keep: Sequence[int]  # descriptors

    def start(self, server: type[BaseServer], channel: int, log: Path) -> Child:
        with log.open("ab") as output:
            return subprocess.Popen(
                [self.python, "-u", _BOOT, server.__module__, server.__name__, str(channel), *map(str, self.cores)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self.environment,
                pass_fds=[channel, *self.keep],
                start_new_session=True,  # one group to kill, grandchildren included, and Ctrl-C reaches only us
            )


class Process(Generic[Server]):
    def __init__(self, start: Start, server: type[Server], log: Path, profile: Profile) -> None:
        self.log, self._profile = log, profile
        self._oom_kills = _oom_kills()
        self._received = b""
        self._spent_s = 0.0
        self._since: float | None = None
        self.waits_for_lock = False
        self._channel, theirs = socket.socketpair()
        try:
            with theirs:
                self._child = start(server, theirs.fileno(), log)
        except (OSError, Failure) as error:
            self._channel.close()
            raise Failure(Status.UNAVAILABLE, f"cannot start its worker: {error}") from None
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, str(self._child.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def log_name(self) -> str:
        return f"{self.log.parent.name}/{self.log.name}"

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    @property
    def request_s(self) -> float:
        """How long the current or last request has taken, without its waits for the launch lock."""
        since = self._since
        return self._spent_s + (0.0 if since is None else time.monotonic() - since)

    def call(
        self,
        timeout_s: float,
        request: Callable[Concatenate[Server, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Have the process run a method of its server."""
        return self.converse(timeout_s, None, request, args, kwargs)

    def converse(
        self,
        timeout_s: float,
        answer: Callable[[Wanted], bool] | None,
        request: Callable[..., Result],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Result:
        """Works like `call`, for a request during which the process asks for things.

        The timeout does not run meanwhile.
        """
        self._signal(signal.SIGCONT)
        began = time.monotonic()
        self._spent_s, self._since = 0.0, began
        self._send(Call(request.__name__, list(args), kwargs))
        while isinstance(reply := self._receive(timeout_s), LockWait | Wanted):
            self._spent_s, self._since = self.request_s, None
            if isinstance(reply, Wanted):
                assert answer
                self._send(Returned(answer(reply), {}))
                began = time.monotonic() - self._spent_s  # the profile has that time under the worker's name
            self.waits_for_lock = isinstance(reply, LockWait) and reply.is_waiting
            self._since = None if self.waits_for_lock else time.monotonic()
        self._spent_s, self._since = self.request_s, None
        seconds = time.monotonic() - began
        stages_s = reply.stages_s if isinstance(reply, Returned) else {}
        self._profile.record(request, seconds, stages_s | {"waiting": seconds - self._spent_s})
        if isinstance(reply, Returned):
            return reply.result
        if reply.is_fatal:
            self.stop()
        raise Failure(Status(reply.status), reply.reason)

    def pause(self) -> None:
        """Suspends the process until the next request.

        A plugin's leftover threads would otherwise slow the other backends' rows.
        """
        self._signal(signal.SIGSTOP)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def stop(self) -> None:
        """Kill the worker and all that it started, and wait until its memory is free."""
        self.kill()
        self._guard.kill()
        self._guard.wait()
        assert self._guard.stdin
        self._guard.stdin.close()
        self._child.wait()
        self._channel.close()
        self._trim_log()

    def _send(self, message: Call | Returned) -> None:
        with contextlib.suppress(OSError):  # a dead worker is noticed when its reply is awaited
            self._channel.sendall(encode(message))

    def _signal(self, number: int) -> None:
        if self._guard.returncode is None:  # once stopped, the group's number may belong to someone else
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, number)

    def _receive(self, timeout_s: float) -> Returned | Raised | LockWait | Wanted:
        while b"\n" not in self._received:
            self._trim_log()
            was_alive = self.alive  # its children may hold the channel open after it has died
            if self._channel.fileno() >= 0 and select.select([self._channel], [], [], _POLL_S)[0]:
                with contextlib.suppress(ConnectionError):
                    if data := self._channel.recv(1 << 16):
                        self._received += data
                        continue
                raise self._death()
            if not was_alive:
                raise self._death()
            if self.request_s > timeout_s:
                self._stop_with_traceback()
                raise Failure(Status.TIMEOUT, "no answer in time; if it is only slow, raise --timeout")
        line, self._received = self._received.split(b"\n", 1)
        message = decode(line)
        assert not isinstance(message, Call)
        return message

    def _stop_with_traceback(self) -> None:
        """Have the worker log where it is stuck, then stop it."""
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._child.pid, signal.SIGUSR1)
        time.sleep(_POLL_S)
        self.stop()

    def _death(self) -> Failure:
        deadline = time.monotonic() + _DYING_S
        while (code := self._child.poll()) is None and time.monotonic() < deadline:
            time.sleep(_POLL_S / 10)
        self.stop()
        if code == -signal.SIGKILL and _oom_kills() > self._oom_kills:
            return Failure(Status.OOM, "the host ran out of memory, and the kernel killed the worker")
        if code is None:
            return Failure(Status.CRASHED, "the worker closed its channel")
        ending = f"exited with status {code}" if code >= 0 else f"died of signal {-code} ({signal.strsignal(-code)})"
        return Failure(Status.CRASHED, f"the worker {ending}")

    def _trim_log(self) -> None:
        with contextlib.suppress(OSError):
            if self.log.stat().st_size > _LONGEST_LOG:
                os.truncate(self.log, _KEPT_LOG)
                with self.log.open("a") as log:
                    log.write("\n[attnbench cut a flood of output here]\n")


def _oom_kills() -> int:
    with contextlib.suppress(OSError):
        if match := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(match[1])
    return 0
