"""The processes of one device, its workers and its reference: starting them, and making sure that none is left."""

import collections
import contextlib
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, TypeVar

import psutil

from attnbench.errors import InputError
from attnbench.judge.server import ReferenceServer
from attnbench.plan.backends import Backend
from attnbench.plan.environments.faults import known_fault
from attnbench.plan.plan import Job
from attnbench.plan.plugin_source import PluginSource
from attnbench.problem.case import Case, properties
from attnbench.run.forking import Forker
from attnbench.run.process import Failure, Interpreter, Process, Server, Start
from attnbench.run.profile import Profile
from attnbench.run.reference_process import ReferenceProcess
from attnbench.run.settings import Settings
from attnbench.run.threads import on_threads
from attnbench.runtime.devices import cgroup
from attnbench.runtime.fork_server import ForkServer
from attnbench.runtime.frameworks import FRAMEWORKS, worker_environment
from attnbench.runtime.messages import CaseInfo, JobSpec, PluginInfo
from attnbench.runtime.status import Status
from attnbench.runtime.worker.server import BackendServer

_HARNESS_TIMEOUT_S = 600  # for the harness's own work: importing a framework, computing a reference
# glibc would give large arrays back to the kernel as they are freed, and fault them in again for the next tile or call.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
# The reference's products are small. BLAS threads would spin while a row is timed, and crawl on a busy machine.
_REFERENCE_VARIABLES = {"OPENBLAS_NUM_THREADS": "1", **_KEEP_FREED_MEMORY}
# A kernel's idle threads would spin, which makes `check` several times slower on a busy machine.
_NO_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE"}

Item = TypeVar("Item")
Worker = Process[BackendServer]


@dataclass(frozen=True)
class Code:
    """What one worker has loaded. The files may have been edited since the run began."""

    source: PluginSource
    layout: str = ""


class Pool:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.harness_timeout_s = max(_HARNESS_TIMEOUT_S, settings.timeout_s)
        self.loaded: dict[Backend, PluginInfo] = {}
        self.code: dict[object, Code] = {}  # by worker
        self.start_s: dict[Backend, float] = {}  # of its first worker
        self.broken: dict[Backend, Failure] = {}
        self._workers: dict[Backend, list[Process[Any]]] = collections.defaultdict(list)
        self._spares: dict[Backend, tuple[Worker, object]] = {}  # each with what it was started for
        self._forkers: dict[str, Forker] = {}  # by framework and interpreter
        self.compile_threads = 1
        self.profile = Profile()
        self._spawning = threading.Lock()
        self._closed = False
        self._log_names: collections.Counter[str] = collections.Counter()
        self._shared = _nameless_file()
        self.reference = ReferenceProcess(
            self._spawn_reference, settings.device.kind, self._shared.fileno(), self.harness_timeout_s
        )

    def workers(self, backend: Backend) -> list[Worker]:
        """The backend's live workers. It has several only when compiling on one core would be slow."""
        return [worker for worker in self._workers[backend] if worker.alive]

    def count(self) -> int:
        return sum(process.alive for process in self._all())

    def start(self, backend: Backend, tries: int = 3) -> Worker:
        if backend in self.broken:
            raise self.broken[backend]
        worker, environment, hint = None, backend.environment, backend.source.framework
        try:
            worker = self._spare_for(backend) or self.spawn(backend, BackendServer, hint)
            began = time.monotonic()
            worker.call(self.harness_timeout_s, BackendServer.start, device=self.settings.device.kind, framework=hint)
            self.code[worker] = Code(source := _current_source(backend))
            found = worker.call(
                self.settings.timeout_s,
                BackendServer.load,
                path=str(backend.path),
                package=backend.found.package,
                libraries=backend.source.libraries,
                distributions=environment.distributions,
            )
        except Failure as failure:
            explained = self.explained(failure, backend, worker)
            if worker:
                worker.stop()
            if backend not in self.loaded and failure.status != Status.OOM:  # it would only fail again
                self.broken[backend] = explained
            raise explained from None
        if tries > 1 and _current_source(backend).digest != source.digest:  # edited while it loaded
            worker.stop()
            return self.start(backend, tries - 1)
        self.code[worker] = Code(source, found.layout)
        self.loaded.setdefault(backend, found)
        self.start_s.setdefault(backend, time.monotonic() - began)
        return worker

    def spawn(self, backend: Backend, server: type[Server], framework: str | None) -> Process[Server]:
        """Starts a process in the backend's environment."""
        if problem := backend.environment.problem:
            raise Failure(Status(problem[0]), problem[1])
        allocator = {} if self.settings.timed else _KEEP_FREED_MEMORY  # a timed kernel runs as it would for its user
        interpreter = self._interpreter(backend.environment.interpreter, _path_for(backend) | allocator)
        forker = self._forker(interpreter, framework) if framework in FRAMEWORKS else None
        start = forker.fork if forker and forker.is_ready() else interpreter.start
        with self._spawning:
            worker = self._spawn(backend.name, start, server)
            self._workers[backend].append(worker)
        return worker

    def forget(self, backend: Backend) -> None:
        """Stop its workers, and drop all that is known of its code."""
        _stop(workers := self._workers.pop(backend, []))
        for worker in workers:
            self.code.pop(worker, None)
        for known in (self.loaded, self.start_s, self.broken):
            known.pop(backend, None)

    def await_edit(self, backend: Backend) -> None:
        """Forget its code, and start a process that imports its framework, for `start` to load the next code into."""
        self.forget(backend)
        with contextlib.suppress(Failure):  # `start` then fails likewise, and says why
            spare = self.spawn(backend, BackendServer, framework := backend.source.framework)
            self._spares[backend] = self._workers[backend].pop(), (backend.environment.interpreter, framework)
            spare.call(self.harness_timeout_s, BackendServer.start, self.settings.device.kind, framework)

    def _spare_for(self, backend: Backend) -> Worker | None:
        if backend not in self._spares:
            return None
        spare, purpose = self._spares.pop(backend)
        self._workers[backend].append(spare)
        fits = purpose == (backend.environment.interpreter, backend.source.framework)
        if fits and spare.alive and not backend.environment.problem:
            return spare
        spare.stop()
        return None

    def open_case(self, case: Case, save_memory: bool = False) -> CaseInfo:
        self.pause_workers()  # their idle threads spin, beside the reference
        settings = self.settings
        return self.reference.ask(ReferenceServer.open, properties(case), settings.seed, save_memory, settings.watching)

    def workers_in_doubt(self, backend: Backend) -> list[Worker]:
        """Returns the workers that may have read a file either before or after it changed."""
        companions = _current_source(backend).companions
        return [worker for worker in self.workers(backend) if self.code[worker].source.companions != companions]

    def explained(self, failure: Failure, backend: Backend | None, process: Process[Any] | None) -> Failure:
        """The failure, with how to get a missing library or where to read more."""
        status, reason = failure.status, failure.reason.rstrip(".")
        if status in (Status.UNAVAILABLE, Status.ERROR, Status.UNSUPPORTED) and (fault := known_fault(reason)):
            status, reason = Status.UNAVAILABLE, f"{reason}. {fault}"  # so that --resume tries again
        elif status == Status.UNAVAILABLE and backend:
            ways = filter(None, [backend.source.declared("INSTALL"), backend.environment.remedy])
            reason += f". To get it: {'; or '.join(map(str, ways)) or 'install it, or see --python and --import-path'}"
        if status not in (Status.UNSUPPORTED, Status.WRONG) and process:
            reason += f". Log: {process.log_name}"
        explained = Failure(status, reason)
        explained.digest = self.code[process].source.digest if process in self.code else None
        return explained

    def pause_workers(self) -> None:
        for workers in self._workers.values():
            for worker in workers:
                worker.pause()

    def ask_all_workers(self, request: Callable[[BackendServer], None]) -> None:
        def ask(worker: Worker) -> None:
            with contextlib.suppress(Failure):
                worker.call(self.harness_timeout_s, request)

        self.in_parallel(ask, [worker for backend in list(self.loaded) for worker in self.workers(backend)])

    def in_parallel(self, work: Callable[[Item], None], items: Iterable[Item]) -> None:
        with self.profile.in_parallel():
            on_threads(work, items, self.settings.jobs, self.kill_all)

    def stop_workers(self, sparing: Backend | None = None) -> None:
        stopping = [
            worker for backend, workers in self._workers.items() if backend is not sparing for worker in workers
        ]
        _stop(stopping)

    def kill_all(self) -> None:
        """Safe while other threads are still talking to workers."""
        with self._spawning:
            self._closed = True
        for process in self._all():
            process.kill()
        for forker in self._forkers.values():
            forker.interrupt()

    def close(self) -> None:
        self.kill_all()
        _stop(self._all())
        for forker in self._forkers.values():
            forker.close()
        self._shared.close()
        self.profile.save(self.settings.log_folder / f"{self.settings.log_prefix}profile.json")

    def _all(self) -> list[Process[Any]]:
        workers = [worker for workers in list(self._workers.values()) for worker in workers]
        workers += [spare for spare, _ in list(self._spares.values())]
        return [*workers, self.reference.process] if self.reference.process else workers

    def _spawn_reference(self) -> Process[ReferenceServer]:
        with self._spawning:
            return self._spawn(
                "_reference", self._interpreter(sys.executable, _REFERENCE_VARIABLES).start, ReferenceServer
            )

    def _interpreter(self, python: str, variables: dict[str, str]) -> Interpreter:
        device = self.settings.device
        defaults = worker_environment(device.kind, self.compile_threads)
        if device.kind == "cpu" and not self.settings.timed:
            defaults |= _NO_SPINNING
        environment = defaults | dict(os.environ) | device.environment() | variables
        return Interpreter(python, environment, device.cores, [self._shared.fileno()])

    def _forker(self, interpreter: Interpreter, framework: str) -> Forker:
        def spawn(descriptor: int) -> Process[ForkServer]:
            start = replace(interpreter, keep=[*interpreter.keep, descriptor]).start
            return self._spawn(f"_{framework}", start, ForkServer)

        with self._spawning:
            if (key := f"{framework} {interpreter}") not in self._forkers:
                self._forkers[key] = Forker(spawn, framework, self.harness_timeout_s)
            return self._forkers[key]

    def _spawn(self, name: str, start: Start, server: type[Server]) -> Process[Server]:
        if self._closed:
            raise Failure(Status.CRASHED, "the run was stopped")
        self._log_names[name] += 1
        number = f".{self._log_names[name]}" if self._log_names[name] > 1 else ""
        log = self.settings.log_folder / f"{self.settings.log_prefix}{name.replace(os.sep, '-')}{number}.log"
        return Process(start, server, log, self.profile)


def free_host_bytes() -> int:
    return int(min(psutil.virtual_memory().available, cgroup.free_memory()))


def spec_of(job: Job, settings: Settings) -> JobSpec:
    variant = job.contender.variant
    return JobSpec(f"{job.case.id} {variant.name}", properties(job.case), variant.options, settings.conditions.launch)


def _current_source(backend: Backend) -> PluginSource:
    try:
        source = backend.read_source()
        source.digest  # noqa: B018 (it reads the files now)
    except InputError:  # it is gone, and no worker will load it again
        return backend.source
    return source


def _path_for(backend: Backend) -> dict[str, str]:
    environment = backend.environment
    # A cached environment exists to differ from ours, so our own path must not shadow it.
    folders = [*environment.import_path, None if environment.cached_python else os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))} | backend.variables


def _nameless_file() -> BinaryIO:
    """It needs no room in /dev/shm, and cannot be left behind."""
    return os.fdopen(os.memfd_create("attnbench"), "rb") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _stop(processes: list[Process[Any]]) -> None:
    for process in processes:  # all at once: a GPU process takes a while to die
        process.kill()
    for process in processes:
        process.stop()
