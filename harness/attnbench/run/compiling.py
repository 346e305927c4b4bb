"""The first half of a round: import and compile on all cores. Nothing is timed until all of it is over."""

import collections
import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import psutil

from attnbench.grouping import grouped
from attnbench.plan.backends import Backend
from attnbench.plan.plan import Job
from attnbench.problem.storage import shared_bytes
from attnbench.run.pool import Workers, request_for
from attnbench.run.process import Failure, Process

_LONGEST_S = 120  # no row is saved before its round's warm-up ends, so this bounds what an interrupt loses
_TICK_S = 0.02
_SET_UP_S = 2.0  # what a worker's first job may spend on starting its library, which no later job repeats
_BYTES_FOR_EACH_WORKER = 2.5 * 2**30


@dataclass(frozen=True)
class Warm:
    """A job whose compiled code waits in this worker."""

    lane: Process
    setup_s: float


def warm_up_one(workers: Workers, job: Job, lane: Process | None = None) -> Warm:
    if not (lane and lane.alive):
        lane = next(iter(workers.lanes(job.backend)), None) or workers.start(job.backend)
    settings = workers.settings
    try:
        lane.call(
            "warm_up",
            settings.timeout_s,
            job=request_for(job),
            card_lock=str(settings.log_folder / f".{settings.log_prefix}turn"),
        )
    except Failure as failure:
        raise workers.explained(failure, job.backend, lane) from None
    return Warm(lane, lane.request_s)


class WarmUp:
    """One thread drives each worker. A backend with a backlog gets more workers while there are idle cores."""

    def __init__(self, workers: Workers, jobs: list[Job], on_done: Callable[[Job, Warm | Failure], None]) -> None:
        self._workers, self._on_done = workers, on_done
        by_backend = grouped(jobs, lambda job: job.backend)
        self._queues = {backend: collections.deque(own) for backend, own in by_backend.items()}
        self._finished: collections.deque[tuple[Job, Warm | Failure]] = collections.deque()
        self._past_first_job: set[Backend] = set()
        self._later_jobs_s: dict[Backend, list[float]] = {backend: [] for backend in self._queues}
        self._threads: list[tuple[Backend | None, threading.Thread]] = []
        self._spare = {backend: workers.lanes(backend) for backend in self._queues}
        self._memory, self._cores = workers.settings.device.memory_bytes, workers.settings.jobs
        # With jobs enough to fill the cores, a compiler's helper processes would add nothing but their imports.
        workers.compile_threads = 1 if len(jobs) >= 2 * self._cores else max(1, self._cores // 4)
        self._deadline = time.monotonic() + _LONGEST_S
        self._room = threading.Condition()
        self._bytes_in_hand: list[int] = []

    def run(self) -> list[Job]:
        """Returns the jobs that are left for the next round."""
        try:
            self._launch(None, self._start_reference)
            for backend in self._queues:
                self._add_lane(backend)
            while (busy := self._busy()) or self._finished:
                while self._finished:
                    self._on_done(*self._finished.popleft())
                if len(busy) < self._cores and (behind := self._most_behind(busy)):
                    self._add_lane(behind, is_extra=True)
                time.sleep(_TICK_S)
        except BaseException:
            self._workers.kill_all()
            for queue in self._queues.values():
                queue.clear()
            for _, thread in self._threads:
                thread.join()
            raise
        return [job for queue in self._queues.values() for job in queue]

    def _busy(self) -> list[Backend | None]:
        return [backend for backend, thread in self._threads if thread.is_alive()]

    def _launch(self, backend: Backend | None, work: Callable[[], None]) -> None:
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self._threads.append((backend, thread))

    def _start_reference(self) -> None:
        with contextlib.suppress(Failure):  # it is tried again, and reported, when a case needs it
            self._workers.ask_reference("close")

    def _add_lane(self, backend: Backend, is_extra: bool = False) -> None:
        lane = self._spare[backend].pop(0) if self._spare[backend] else None
        self._launch(backend, lambda: self._drain(backend, lane or (self._start_extra(backend) if is_extra else None)))

    def _start_extra(self, backend: Backend) -> Process | None:
        """Before it takes a job, because the others may finish them all meanwhile, and a first job is a slow one."""
        with contextlib.suppress(Failure), self._admitted(0):
            return self._workers.start(backend)
        return None

    def _drain(self, backend: Backend, lane: Process | None) -> None:
        is_first = True
        while time.monotonic() < self._deadline:
            try:
                job = self._queues[backend].popleft()
            except IndexError:
                return
            try:
                with self._admitted(shared_bytes(job.case)):
                    lane = lane if lane and lane.alive else self._workers.start(backend)
                    warm = warm_up_one(self._workers, job, lane)
                if not is_first:
                    self._later_jobs_s[backend].append(warm.setup_s)
                is_first = False
                self._past_first_job.add(backend)
                self._finished.append((job, warm))
            except Failure as failure:
                self._finished.append((job, failure))

    @contextlib.contextmanager
    def _admitted(self, nbytes: int) -> Iterator[None]:
        """One job for each core, and only as many as leave most of the memory for their scratch space."""
        held = self._bytes_in_hand
        with self._room:
            self._room.wait_for(lambda: not held or (len(held) < self._cores and sum(held) + nbytes < self._memory / 3))
            held.append(nbytes)
        try:
            yield
        finally:
            with self._room:
                held.remove(nbytes)
                self._room.notify_all()

    def _most_behind(self, busy: list[Backend | None]) -> Backend | None:
        """The backend that another worker would help most, if it would repay that worker's start."""
        crowded = (
            max(self._workers.count(), len(busy)) >= min(2 * self._cores, self._memory / _BYTES_FOR_EACH_WORKER)
            or psutil.virtual_memory().available < (len(busy) + 1) * _BYTES_FOR_EACH_WORKER
        )
        gains = {}
        for backend, queue in self._queues.items():
            spare = self._spare[backend]
            if queue and backend in self._workers.loaded and (spare or not crowded):
                backlog_s = len(queue) * self._typical_job_s(backend) / max(1, busy.count(backend))
                gains[backend] = backlog_s - (0.0 if spare else self._workers.loaded[backend].seconds)
        best = max(gains, key=lambda backend: gains[backend], default=None)
        return best if best and gains[best] > 0 and time.monotonic() < self._deadline else None

    def _typical_job_s(self, backend: Backend) -> float:
        """Until a worker has finished its second job, the one in hand is the only evidence."""
        if finished_s := self._later_jobs_s[backend]:
            return statistics.median(finished_s)
        in_hand_s = next((lane.request_s for lane in self._workers.lanes(backend)), 0.0)
        return in_hand_s if backend in self._past_first_job else in_hand_s - _SET_UP_S
