"""Gives a preloaded command its reference and its fork servers as forks, which spares over half of a small run.

Each fork is made before the command has read anything, and later runs the real `boot.main`. A server starts as usual if
it is for a GPU, another Python or another import path, and so does every server of a command that has a new Python.
"""

import fcntl
import json
import os
import socket
import sys
import threading
import traceback

from attnbench.run.process import Interpreter
from attnbench.runtime import boot

_SPARES = 3
_HIGH_DESCRIPTOR = 512


class _Child:
    def __init__(self, pid):
        self.pid, self._code, self._reaping = pid, None, threading.Lock()

    def poll(self, flags=os.WNOHANG):
        with self._reaping:
            if self._code is None and (found := os.waitpid(self.pid, flags))[0]:
                self._code = os.waitstatus_to_exitcode(found[1])
        return self._code

    def wait(self):
        return self.poll(0)


def hold_ready():
    spares = []
    for _ in range(_SPARES):
        spares.append(_spare(spares))
    usual, taking = Interpreter.start, threading.Lock()
    own = sys.executable, os.environ["PYTHONPATH"], ""

    def start(self, server, channel, log):
        wanted = self.python, self.environment.get("PYTHONPATH"), self.environment.get("CUDA_VISIBLE_DEVICES")
        with taking:
            spare = spares.pop() if spares and wanted == own else None
        if not spare:
            return usual(self, server, channel, log)
        pid, line = spare
        arguments = [server.__module__, server.__name__, str(channel), *map(str, self.cores)]
        with line, log.open("ab") as output:
            socket.send_fds(line, [b"."], [output.fileno(), output.fileno(), channel, *self.keep])
            line.sendall(json.dumps([arguments, self.environment, [1, 2, channel, *self.keep]]).encode() + b"\n")
        return _Child(pid)

    Interpreter.start = start


def _spare(earlier):
    ours, theirs = socket.socketpair()
    if not (pid := os.fork()):
        try:
            for line in (ours, *(line for _, line in earlier)):
                line.close()
            _become_a_server(theirs)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    theirs.close()
    os.setpgid(pid, pid)
    return pid, ours


def _become_a_server(line):
    _, received, _, _ = socket.recv_fds(line, 1, 8)
    if not received:  # the command has ended, and needed none
        return
    with line, line.makefile() as text:
        sys.argv[1:], environment, numbers = json.loads(text.readline())
    copies = [fcntl.fcntl(one, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR) for one in received]
    os.closerange(3, _HIGH_DESCRIPTOR)
    for copy, number in zip(copies, numbers, strict=True):
        os.dup2(copy, number)
        os.close(copy)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout.reconfigure(line_buffering=True)  # a server is killed, and never flushes
    boot.main()
