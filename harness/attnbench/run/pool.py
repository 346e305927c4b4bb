"""The processes of a run: starting them, and making sure that none is left."""

import collections
import contextlib
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar

from attnbench.plan.backends import Backend
from attnbench.plan.environments.faults import known_fault
from attnbench.plan.plan import Job
from attnbench.problem.case import properties
from attnbench.run.process import Failure, Process
from attnbench.run.profile import Profile
from attnbench.run.settings import Settings
from attnbench.runtime.frameworks import worker_environment

_LEAST_PATIENCE_S = 600  # for the harness's own work: importing a framework, computing a reference
# The reference's products are small. BLAS threads would spin while a row is timed, and crawl on a busy machine.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}

Item = TypeVar("Item")


@dataclass(frozen=True)
class Loaded:
    """What a worker says once it has imported its plugin."""

    framework: str
    layout: str
    versions: dict[str, str]
    timer: str
    timer_warning: str | None
    seconds: float


class Workers:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.patience_s = max(_LEAST_PATIENCE_S, settings.timeout_s)
        self.loaded: dict[Backend, Loaded] = {}
        self.broken: dict[Backend, Failure] = {}
        self._lanes: dict[Backend, list[Process]] = collections.defaultdict(list)
        self._reference: Process | None = None
        self._reference_ready = False
        self.reference_warning: str | None = None
        self.reference_failures = 0
        self.compile_threads = 1
        self.profile = Profile()
        self._spawning = threading.Lock()
        self._closed = False
        self._log_names: collections.Counter[str] = collections.Counter()
        self._shared = _nameless_file()

    def lanes(self, backend: Backend) -> list[Process]:
        """The backend's live workers. It has several only when compiling on one core would be slow."""
        return [lane for lane in self._lanes[backend] if lane.alive]

    def count(self) -> int:
        return sum(process.alive for process in self._all())

    def start(self, backend: Backend) -> Process:
        if backend in self.broken:
            raise self.broken[backend]
        began = time.monotonic()
        lane, environment = None, backend.environment
        try:
            if environment.problem:
                raise Failure(*environment.problem)
            with self._spawning:
                lane = self._spawn(
                    backend.name, environment.interpreter, "attnbench.runtime.worker.backend", _path_for(backend)
                )
                self._lanes[backend].append(lane)
            hint = backend.source.declared("FRAMEWORK")
            lane.call("start", self.patience_s, device=self.settings.device.kind, framework=hint)
            found = lane.call(
                "load",
                self.settings.timeout_s,
                path=str(backend.path),
                package=backend.found.package,
                libraries=backend.source.libraries,
                distributions=environment.distributions,
            )
        except Failure as failure:
            explained = self.explained(failure, backend, lane)
            if lane:
                lane.stop()
            if backend not in self.loaded and failure.status != "oom":  # it would only fail again
                self.broken[backend] = explained
            raise explained from None
        self.loaded.setdefault(backend, Loaded(**found, seconds=time.monotonic() - began))
        return lane

    def explained(self, failure: Failure, backend: Backend | None, process: Process | None) -> Failure:
        """The failure, with how to get a missing library or where to read more."""
        status, reason = failure.status, failure.reason.rstrip(".")
        if status in ("unavailable", "error", "unsupported") and (fault := known_fault(reason)):
            status, reason = "unavailable", f"{reason}. {fault}"  # so that --resume tries again, once it is mended
        elif status == "unavailable" and backend:
            ways = filter(None, [backend.source.declared("INSTALL"), backend.environment.remedy])
            reason += f". To get it: {'; or '.join(map(str, ways)) or 'install it, or see --python and --import-path'}"
        if status not in ("unsupported", "wrong") and process:
            reason += f". Log: {process.log.parent.name}/{process.log.name}"
        return Failure(status, reason)

    def ask_reference(self, method: str, **arguments: Any) -> dict[str, Any]:
        try:
            if not (self._reference and self._reference.alive and self._reference_ready):
                if method not in ("open", "close", "release_memory"):
                    raise Failure("crashed", "its worker died")
                self._start_reference()
            assert self._reference
            return self._reference.call(method, self.patience_s, **arguments)
        except Failure as failure:
            self.reference_failures += 1
            failure = self.explained(failure, None, self._reference)
            raise ReferenceFailure(failure.status, f"the reference failed: {failure.reason}") from None

    def pause_lanes(self) -> None:
        for lanes in self._lanes.values():
            for lane in lanes:
                lane.pause()

    def ask_all_lanes(self, method: str) -> None:
        def ask(lane: Process) -> None:
            with contextlib.suppress(Failure):
                lane.call(method, self.patience_s)

        self.in_parallel(ask, [lane for backend in list(self.loaded) for lane in self.lanes(backend)])

    def in_parallel(self, work: Callable[[Item], None], items: Iterable[Item]) -> None:
        with self.profile.in_parallel(), ThreadPoolExecutor(self.settings.jobs) as threads:
            try:
                list(threads.map(work, items))
            except BaseException:
                self.kill_all()
                raise

    def stop_lanes(self, sparing: Backend | None = None) -> None:
        stopping = [lane for backend, lanes in self._lanes.items() if backend is not sparing for lane in lanes]
        _stop(stopping)

    def kill_all(self) -> None:
        """Safe while other threads are still talking to workers."""
        with self._spawning:
            self._closed = True
        for process in self._all():
            process.kill()

    def close(self) -> None:
        self.kill_all()
        _stop(self._all())
        self._shared.close()
        self.profile.save(self.settings.log_folder / f"{self.settings.log_prefix}profile.json")

    def _all(self) -> list[Process]:
        lanes = [lane for lanes in list(self._lanes.values()) for lane in lanes]
        return [*lanes, self._reference] if self._reference else lanes

    def _start_reference(self) -> None:
        if self._reference:
            self._reference.stop()
        self._reference_ready = False
        with self._spawning:
            self._reference = self._spawn("_reference", sys.executable, "attnbench.reference.server", _ONE_THREAD)
        arguments = {"device": self.settings.device.kind, "descriptor": self._shared.fileno()}
        self.reference_warning = self._reference.call("start", self.patience_s, **arguments)["warning"]
        self._reference_ready = True

    def _spawn(self, name: str, python: str, server: str, variables: dict[str, str]) -> Process:
        if self._closed:
            raise Failure("crashed", "the run was stopped")
        device = self.settings.device
        environment = (
            worker_environment(device.kind, self.compile_threads) | dict(os.environ) | device.environment() | variables
        )
        self._log_names[name] += 1
        number = f".{self._log_names[name]}" if self._log_names[name] > 1 else ""
        log = self.settings.log_folder / f"{self.settings.log_prefix}{name}{number}.log"
        return Process(python, server, environment, log, device.cores, [self._shared.fileno()], self.profile)


class ReferenceFailure(Failure):
    """No fault of the backend's."""


def request_for(job: Job) -> dict[str, Any]:
    variant = job.contender.variant
    return {"key": f"{job.case.id} {variant.name}", "case": properties(job.case), "options": variant.options}


def _path_for(backend: Backend) -> dict[str, str]:
    environment = backend.environment
    # A cached environment exists to differ from ours, so our own path must not shadow it.
    folders = [*environment.import_path, None if environment.cached_python else os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


def _nameless_file() -> BinaryIO:
    """It needs no room in /dev/shm, and cannot be left behind."""
    return os.fdopen(os.memfd_create("attnbench"), "rb") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _stop(processes: list[Process]) -> None:
    for process in processes:  # all at once: a GPU process takes a while to die
        process.kill()
    for process in processes:
        process.stop()
