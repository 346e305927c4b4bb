"""The coordinator's handle on the process that judges."""

from collections.abc import Callable
from typing import Any, Concatenate

from attnbench.judge.server import ReferenceServer
from attnbench.run.process import Arguments, Failure, Process, Result
from attnbench.runtime.messages import Wanted
from attnbench.runtime.status import Status

_NEED_NO_CASE: set[object] = {ReferenceServer.open, ReferenceServer.close, ReferenceServer.release_memory}


class ReferenceFailure(Failure):
    """The reference failed, which is not the backend's fault."""


class ReferenceProcess:
    """It is started by the first request that needs no open case, and again after it has died."""

    def __init__(
        self, spawn: Callable[[], Process[ReferenceServer]], device: str, descriptor: int, timeout_s: float
    ) -> None:
        self._spawn, self._start_arguments, self._timeout_s = spawn, (device, descriptor), timeout_s
        self.process: Process[ReferenceServer] | None = None
        self._is_ready = False
        self.warning: str | None = None
        self.failures = 0  # each drops the open case

    def ask(
        self,
        request: Callable[Concatenate[ReferenceServer, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        return self.converse(None, request, *args, **kwargs)

    def converse(
        self, answer: Callable[[Wanted], bool] | None, request: Callable[..., Result], *args: Any, **kwargs: Any
    ) -> Result:
        try:
            if not (self.process and self.process.alive and self._is_ready):
                if request not in _NEED_NO_CASE:
                    raise Failure(Status.CRASHED, "its worker died")
                self._start()
            assert self.process
            return self.process.converse(self._timeout_s, answer, request, args, kwargs)
        except Failure as failure:
            self.failures += 1
            has_log = self.process and failure.status != Status.UNSUPPORTED
            log = f". Log: {self.process.log_name}" if self.process and has_log else ""
            raise ReferenceFailure(failure.status, f"the reference failed: {failure.reason.rstrip('.')}{log}") from None

    def _start(self) -> None:
        if self.process:
            self.process.stop()
        self._is_ready, self.process = False, self._spawn()
        self.warning = self.process.call(self._timeout_s, ReferenceServer.start, *self._start_arguments)
        self._is_ready = True
