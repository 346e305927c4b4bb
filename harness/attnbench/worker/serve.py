"""The request loop: one JSON line in, one out, on a socket of its own, where no library's prints can land."""

import json
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from attnbench.devices.base import Runtime
from attnbench.errors import Unsupported
from attnbench.masks.custom import MaskError

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "failed to allocate", "alloc_failed", "bad_alloc")
_LONGEST_REASON = 400

Reply = dict[str, Any]


class BaseServer:
    """Each public method is a request."""

    runtime: Runtime | None = None

    def __init__(self, send: Callable[[Reply], None]) -> None:
        self._send = send

    def _explain(self, error: BaseException) -> tuple[str, str]:
        """The status and reason for a request that raised."""
        if isinstance(error, Unsupported):
            return "unsupported", brief(str(error)) or "the plugin gave no reason"
        if isinstance(error, MaskError):
            return "error", brief(str(error))
        reason = brief(f"{type(error).__name__}: {error}")
        if isinstance(error, MemoryError) or any(text in str(error).lower() for text in _OUT_OF_MEMORY):
            return "oom", reason
        return "error", reason

    def close(self) -> None:
        """Drop the work in hand, and its memory."""

    def _recover(self) -> bool:
        """False if the process is of no further use, as after an illegal access on a GPU."""
        try:
            if self.runtime:
                self.runtime.synchronize()
                self.close()
        except Exception:
            return False
        return True


def brief(text: str) -> str:
    line = " ".join(text.split())
    half = _LONGEST_REASON // 2  # both ends, since compilers put the cause after a listing
    return line if len(line) <= _LONGEST_REASON else f"{line[:half]} ... {line[-half:]}"


def serve(server_class: type[BaseServer], descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    channel, sending = socket.socket(fileno=descriptor), threading.Lock()

    def send(message: Reply) -> None:
        with sending:
            channel.sendall(json.dumps(message).encode() + b"\n")

    server = server_class(send)
    for line in channel.makefile("rb"):
        method, arguments = json.loads(line)
        try:
            reply = {"result": getattr(server, method)(**arguments) or {}}
        except BaseException as error:  # a plugin may call sys.exit
            traceback.print_exc(file=sys.__stderr__)
            status, reason = server._explain(error)
            reply = {"status": status, "reason": reason}
        if "status" in reply:  # out here, where the traceback no longer holds the failed call's arrays
            reply["fatal"] = not server._recover()
        send(reply)
    os._exit(0)  # libraries' exit handlers can hang
