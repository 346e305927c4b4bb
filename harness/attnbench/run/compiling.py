"""The first half of a round: import and compile on all cores. Nothing is timed until all of it is over."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from attnbench.grouping import grouped
from attnbench.judge.server import ReferenceServer
from attnbench.plan.backends import Backend
from attnbench.plan.plan import Contender, Job
from attnbench.problem.storage import shared_bytes
from attnbench.run.pool import Pool, Worker, free_host_bytes, spec_of
from attnbench.run.process import Failure
from attnbench.run.scheduling import (
    QUICK_JOBS_AT_ONCE,
    Backlog,
    Usage,
    compile_threads,
    is_quick,
    may_start,
    next_to_grow,
)
from attnbench.runtime.worker.server import BackendServer

_LONGEST_S = 120  # no row is saved before its round has compiled, so this bounds what an interrupt loses
_TICK_S = 0.02
_MOST_LANES, _MOST_WORKERS = 8, 24


@dataclass(frozen=True)
class Compiled:
    """A job whose compiled code waits in this worker."""

    worker: Worker
    setup_s: float


def compile_job(pool: Pool, job: Job, worker: Worker | None = None) -> Compiled:
    if not (worker and worker.alive):
        worker = next(iter(pool.workers(job.backend)), None) or pool.start(job.backend)
    settings = pool.settings
    lock_path = settings.log_folder / f".{settings.log_prefix}launch.lock"
    try:
        worker.call(settings.timeout_s, BackendServer.compile, spec_of(job, settings), str(lock_path))
    except Failure as failure:
        raise pool.explained(failure, job.backend, worker) from None
    return Compiled(worker, worker.request_s)


class Lane(NamedTuple):
    """Some of a backend's variants, with workers of their own. A worker holds one job of a case's turns."""

    backend: Backend
    number: int
    among: int  # so many lanes of the backend


def _lanes(pool: Pool, jobs: list[Job]) -> dict[Lane, list[Job]]:
    by_backend, settings = grouped(jobs, lambda job: job.backend), pool.settings
    workers = min(_MOST_WORKERS, pool.count() + free_host_bytes() // settings.device.worker_bytes - 2)
    most = max(1, min(_MOST_LANES, workers // len(by_backend))) if settings.timed else 1
    lanes: dict[Contender, Lane] = {}
    for backend, own in by_backend.items():
        variants = list(dict.fromkeys(job.contender for job in own))
        count = min(most, len(variants))
        lanes |= {variant: Lane(backend, n % count, count) for n, variant in enumerate(variants)}
    return grouped(jobs, lambda job: lanes[job.contender])


class ParallelCompilation:
    """One thread drives each worker. `scheduling` decides how many there are, and when their jobs start."""

    def __init__(self, pool: Pool, jobs: list[Job]) -> None:
        self._pool, self._job_count = pool, len(jobs)
        by_lane = _lanes(pool, jobs)
        self._queues = {lane: collections.deque(own) for lane, own in by_lane.items()}
        self._finished: collections.deque[tuple[Job, Compiled | Failure]] = collections.deque()
        self._past_first_job: set[Lane] = set()
        self._later_jobs_s: dict[Lane, list[float]] = {lane: [] for lane in self._queues}
        self._threads: list[tuple[Lane | None, threading.Thread]] = []
        self._idle = {lane: pool.workers(lane.backend)[lane.number :: lane.among] for lane in self._queues}
        self._device_bytes, self._cores = pool.settings.device.memory_bytes, pool.settings.jobs
        pool.compile_threads = compile_threads(len(jobs), self._cores)
        self._deadline = time.monotonic() + _LONGEST_S
        self._admission = threading.Condition()
        self._running_bytes: list[int] = []
        self._quick_jobs = threading.Semaphore(QUICK_JOBS_AT_ONCE)

    def run(
        self, on_done: Callable[[Job, Compiled | Failure], None], on_tick: Callable[[list[str]], None]
    ) -> list[Job]:
        """`on_tick` gets the names of the backends that are at work. Returns the jobs left for the next round."""
        try:
            self._launch(None, self._start_reference)
            for lane in self._queues:
                self._add_worker(lane)
            while (busy := self._busy()) or self._finished:
                while self._finished:
                    on_done(*self._finished.popleft())
                on_tick(sorted({lane.backend.name for lane in busy if lane}))
                behind = next_to_grow(self._backlogs(busy), self._usage(busy))
                if behind and time.monotonic() < self._deadline:
                    self._add_worker(behind, is_extra=True)
                with self._admission:  # a worker may have begun to wait for the lock
                    self._admission.notify_all()
                time.sleep(_TICK_S)
        except BaseException:
            self._pool.kill_all()
            for queue in self._queues.values():
                queue.clear()
            for _, thread in self._threads:
                thread.join()
            raise
        return [job for queue in self._queues.values() for job in queue]

    def _busy(self) -> list[Lane | None]:
        return [lane for lane, thread in self._threads if thread.is_alive()]

    def _backlogs(self, busy: list[Lane | None]) -> dict[Lane, Backlog]:
        return {
            lane: Backlog(
                jobs=len(queue),
                busy_workers=busy.count(lane),
                has_idle_worker=bool(self._idle[lane]),
                start_s=self._pool.start_s[lane.backend],
                current_job_s=next((worker.request_s for worker in self._pool.workers(lane.backend)), 0.0),
                has_finished_a_job=lane in self._past_first_job,
                later_jobs_s=tuple(self._later_jobs_s[lane]),
            )
            for lane, queue in self._queues.items()
            if lane.backend in self._pool.start_s
        }

    def _usage(self, busy: list[Lane | None]) -> Usage:
        quick = sum(is_quick(self._later_jobs_s[lane]) for lane in busy if lane)
        return Usage(
            cores=self._cores,
            device_bytes=self._device_bytes,
            free_host_bytes=free_host_bytes(),
            processes=self._pool.count(),
            busy=len(busy),
            waiting=self._waiting() + max(0, quick - QUICK_JOBS_AT_ONCE),
            share_left=sum(map(len, self._queues.values())) / self._job_count,
        )

    def _waiting(self) -> int:
        """Counts the workers that wait for the launch lock. They leave their cores idle."""
        backends = {lane.backend for lane in self._queues}
        return sum(worker.waits_for_lock for backend in backends for worker in self._pool.workers(backend))

    def _launch(self, lane: Lane | None, work: Callable[[], None]) -> None:
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self._threads.append((lane, thread))

    def _start_reference(self) -> None:
        with contextlib.suppress(Failure):  # it is tried again, and reported, when a case needs it
            self._pool.reference.ask(ReferenceServer.close)

    def _add_worker(self, lane: Lane, is_extra: bool = False) -> None:
        idle = self._idle[lane].pop(0) if self._idle[lane] else None
        self._launch(lane, lambda: self._drain(lane, idle or (self._start_extra(lane) if is_extra else None)))

    def _start_extra(self, lane: Lane) -> Worker | None:
        """Starts an extra worker before giving it a job.

        The others may finish all jobs meanwhile, and a worker's first job is slow.
        """
        with contextlib.suppress(Failure), self._admitted(0):
            return self._pool.start(lane.backend)
        return None

    def _drain(self, lane: Lane, worker: Worker | None) -> None:
        is_first = True
        while time.monotonic() < self._deadline:
            try:
                job = self._queues[lane].popleft()
            except IndexError:
                return
            turn = self._quick_jobs if is_quick(self._later_jobs_s[lane]) else contextlib.nullcontext()
            try:
                with turn, self._admitted(shared_bytes(job.case)):
                    worker = worker if worker and worker.alive else self._pool.start(lane.backend)
                    compiled = compile_job(self._pool, job, worker)
                if not is_first:
                    self._later_jobs_s[lane].append(compiled.setup_s)
                is_first = False
                self._past_first_job.add(lane)
                self._finished.append((job, compiled))
            except Failure as failure:
                self._finished.append((job, failure))

    @contextlib.contextmanager
    def _admitted(self, nbytes: int) -> Iterator[None]:
        with self._admission:
            while not may_start(nbytes, self._running_bytes, self._cores + self._waiting(), self._device_bytes):
                self._admission.wait()
            self._running_bytes.append(nbytes)
        try:
            yield
        finally:
            with self._admission:
                self._running_bytes.remove(nbytes)
                self._admission.notify_all()
