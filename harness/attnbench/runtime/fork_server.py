"""A process that imports a framework once, and forks the workers that need it. It never touches the device."""

import gc
import importlib
import os
import socket
from pathlib import Path

from attnbench.runtime.bytecode import cache_bytecode_for
from attnbench.runtime.serve import BaseServer, serve


class ForkServer(BaseServer):
    def start(self, framework: str, descriptor: int) -> None:
        """Each worker's channel will arrive on that socket."""
        self._channels = socket.socket(fileno=descriptor)
        cache_bytecode_for(framework)
        gc.disable()  # collections take a tenth of the import's time, and free little
        importlib.import_module(framework)
        gc.freeze()  # a collection would write to every object, and so copy its page
        gc.enable()

    def fork(self, module: str, server: str, log: str) -> int:
        """Returns the worker's pid."""
        _, (channel,), _, _ = socket.recv_fds(self._channels, 1, 1)
        server_class = getattr(importlib.import_module(module), server)
        with Path(log).open("ab") as output:
            if pid := os.fork():
                os.setpgid(pid, pid)  # one group to kill, grandchildren included
                os.close(channel)
                return pid
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        self._channels.close()
        try:
            serve(server_class, channel)
        finally:
            os._exit(1)  # it must never answer on this server's channel

    def reap(self, pid: int) -> int:
        """The exit code of a worker that has ended, as `subprocess` gives it."""
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
