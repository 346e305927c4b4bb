"""The request loop: one JSON line in, one out, on a socket of its own, where no library's prints can land."""

import contextlib
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator

from attnbench.errors import CaseCodeError, Spoilt, Unsupported, shortened
from attnbench.runtime.devices.base import Runtime
from attnbench.runtime.messages import Call, Message, Raised, Returned, Wanted, decode, encode
from attnbench.runtime.status import Status

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "failed to allocate", "alloc_failed", "bad_alloc")
_LONGEST_REASON = 400


class BaseServer:
    """Each public method is a request."""

    runtime: Runtime | None = None

    def __init__(self, send: Callable[[Message], None], receive: Callable[[], Message]) -> None:
        self._send, self._receive = send, receive
        self._stages_s: dict[str, float] = {}

    def _ask(self, wanted: Wanted) -> bool:
        """Asks the coordinator, in the middle of a request."""
        self._send(wanted)
        reply = self._receive()
        assert isinstance(reply, Returned)
        return reply.result

    @contextlib.contextmanager
    def _spent_on(self, stage: str) -> Iterator[None]:
        """Counts the block's time under another stage of the run's profile than the rest of the request."""
        began = time.monotonic()
        yield
        self._stages_s[stage] = self._stages_s.get(stage, 0.0) + time.monotonic() - began

    def _explain(self, error: BaseException) -> tuple[Status, str]:
        """The status and reason for a request that raised."""
        if isinstance(error, Unsupported):
            return Status.UNSUPPORTED, brief(str(error)) or "the plugin gave no reason"
        if isinstance(error, CaseCodeError):
            return Status.ERROR, brief(str(error))
        reason = brief(f"{type(error).__name__}: {error}")
        if isinstance(error, MemoryError) or any(text in str(error).lower() for text in _OUT_OF_MEMORY):
            return Status.OOM, reason
        return Status.ERROR, reason

    def close(self) -> None:
        """Drop the work in hand."""

    def release_memory(self) -> None:
        """Return all pooled memory to the device."""

    def _make_room(self) -> None:
        """Filling a pool again is slow, so it is kept for as long as the device has plenty."""
        if self.runtime and self.runtime.is_low_on_memory():
            self.release_memory()

    def _recover(self) -> bool:
        """False if the process is of no further use, as after an illegal access on a GPU."""
        try:
            if self.runtime:
                self.runtime.synchronize()
                self.close()
                self.release_memory()
        except Exception:
            return False
        return True


def brief(text: str) -> str:
    return shortened(text, _LONGEST_REASON)


def serve(server_class: type[BaseServer], descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    channel, sending = socket.socket(fileno=descriptor), threading.Lock()

    def send(message: Message) -> None:
        with sending:
            channel.sendall(encode(message))

    lines = channel.makefile("rb")
    server = server_class(send, lambda: decode(lines.readline()))
    for line in lines:
        call = decode(line)
        assert isinstance(call, Call)
        send(_answer(server, call))
    os._exit(0)  # libraries' exit handlers can hang


def _answer(server: BaseServer, call: Call) -> Returned | Raised:
    server._stages_s = {}
    try:
        return Returned(getattr(server, call.method)(*call.args, **call.kwargs), server._stages_s)
    except BaseException as error:  # a plugin may call sys.exit
        traceback.print_exc(file=sys.__stderr__)
        (status, reason), is_spoilt = server._explain(error), isinstance(error, Spoilt)
    # Out here, where the traceback no longer holds the failed call's arrays.
    return Raised(status, reason, is_fatal=is_spoilt or not server._recover())
