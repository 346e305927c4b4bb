"""Gives a preloaded command its first reference process on a CPU as a fork, which spares a third of a small run.

The fork is made before the command has read anything, and then runs the real `boot.main`. Workers, later reference
processes and those of a GPU start as usual, and so does everything under a command that has a new Python.
"""

import fcntl
import json
import os
import socket
import sys
import threading
import traceback

from attnbench.judge.server import ReferenceServer
from attnbench.run.process import Interpreter
from attnbench.runtime import boot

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


def hold_one_ready():
    ours, theirs = socket.socketpair()
    if not (pid := os.fork()):
        try:
            ours.close()
            _become_the_reference(theirs)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    theirs.close()
    os.setpgid(pid, pid)
    usual, unused = Interpreter.start, threading.Lock()

    def start(self, server, channel, log):
        is_on_cpu = self.environment.get("CUDA_VISIBLE_DEVICES") == ""
        if not (server is ReferenceServer and is_on_cpu and unused.acquire(blocking=False)):
            return usual(self, server, channel, log)
        arguments = [server.__module__, server.__name__, str(channel), *map(str, self.cores)]
        with ours, log.open("ab") as output:
            socket.send_fds(ours, [b"."], [output.fileno(), output.fileno(), channel, *self.keep])
            ours.sendall(json.dumps([arguments, self.environment, [1, 2, channel, *self.keep]]).encode())
        return _Child(pid)

    Interpreter.start = start


def _become_the_reference(line):
    _, received, _, _ = socket.recv_fds(line, 1, 8)
    if not received:  # the command has ended, and needed none
        return
    with line, line.makefile() as text:
        sys.argv[1:], environment, numbers = json.load(text)
    copies = [fcntl.fcntl(one, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR) for one in received]
    os.closerange(3, _HIGH_DESCRIPTOR)
    for copy, number in zip(copies, numbers, strict=True):
        os.dup2(copy, number)
        os.close(copy)
    os.environ.clear()
    os.environ.update(environment)
    boot.main()
