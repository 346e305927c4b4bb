"""Runs the command as a fork of a process that has already imported it, which halves the cost of a small run.

It is still a process of its own, and so is each of its servers. It also spends less time on optional samples.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import typer

import warm_servers
from attnbench.run.pool import _REFERENCE_VARIABLES
from attnbench.runtime.devices.cpu import Cpu

_PACKAGES = ("attnbench.ui.cli", "attnbench.ui.terminal", "attnbench.plan", "attnbench.run", "attnbench.analysis")
# Neither Python nor a module reads these as it starts, so a fork can be given other values.
_READ_LATER = ("ATTNBENCH_", "PYTEST_", "JAX_", "XLA_", "UV_", "COMP_", "_ATTNBENCH_COMPLETE")


def can_fork(env, usual):
    """Whether a fork of a Python that started with the usual variables can be given these."""
    added = _added_folders(env, usual)
    if added is None or any(Path(folder, "sitecustomize.py").exists() for folder in added):
        return False
    return _start_up_variables(env | {"PYTHONPATH": usual["PYTHONPATH"]}) == _start_up_variables(usual)


def _start_up_variables(env):
    return {name: value for name, value in env.items() if not name.startswith(_READ_LATER)}


def _added_folders(env, usual):
    """Those at the end of PYTHONPATH. None if it differs in another way."""
    own, first = (one.get("PYTHONPATH", "").split(os.pathsep) for one in (env, usual))
    added = own[len(first) :]
    return added if own[: len(first)] == first and all(map(os.path.isabs, added)) else None


class PreloadedCommand:
    """The tests' handle on that process. It runs one command at a time, and starts again if the variables change."""

    def __init__(self):
        self._server, self._variables, self._busy = None, None, threading.Lock()
        atexit.register(self._stop)

    def run(self, arguments, folder, env, usual, timeout):
        """Returns the exit status, the standard output and the standard error."""
        with self._busy, tempfile.TemporaryDirectory() as scratch:
            if (variables := _start_up_variables(usual)) != self._variables:
                self._stop()
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
                command = [sys.executable, "-P", __file__]
                self._server = subprocess.Popen(command, env=variables | _REFERENCE_VARIABLES, **pipes)
                self._variables = variables
            streams = [f"{scratch}/out", f"{scratch}/err"]
            print(json.dumps([arguments, str(folder), env, streams, timeout]), file=self._server.stdin, flush=True)
            pid = int(self._server.stdout.readline())
            try:
                code = int(self._server.stdout.readline())
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                self._stop()
                raise
            return code, *(Path(stream).read_text() for stream in streams)

    def _stop(self):
        if self._server:
            self._server.communicate()
            self._server = self._variables = None


def _serve():
    """Returns only in a fork, with the request that it is to run."""
    for package in map(importlib.import_module, _PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            with contextlib.suppress(ModuleNotFoundError):  # a GPU machine may lack what only reports need
                importlib.import_module(module.name)
    importlib.import_module("numpy.random")
    Cpu.sampling_budget_s /= 10
    warm_up = typer.Typer()  # typer imports its converters when it first parses an option
    warm_up.command()(lambda number=1: None)
    warm_up(["--number", "2"], standalone_mode=False)
    gc.freeze()
    for line in sys.stdin:
        if not (pid := os.fork()):
            return json.loads(line)
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    sys.exit()


def _run_command(arguments, folder, env, streams, timeout):
    signal.alarm(timeout)
    os.chdir(folder)
    end = sys.path.index(next(entry for entry in sys.path if entry.endswith(".zip")))  # the standard library's start
    sys.path[end:end] = _added_folders(env, os.environ)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate([os.devnull, *streams]):
        with Path(path).open("w" if descriptor else "r") as file:
            os.dup2(file.fileno(), descriptor)
    warm_servers.hold_ready()
    sys.path.insert(0, folder)  # as `python -m` does
    sys.argv[1:] = arguments
    importlib.import_module("attnbench.__main__")


if __name__ == "__main__":
    _run_command(*_serve())
