"""A run: rounds of parallel compilation and of measuring one case at a time, then whatever ran out of memory, alone."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from attnbench.errors import Limit
from attnbench.grouping import grouped
from attnbench.judge.server import ReferenceServer
from attnbench.plan.backends import Backend
from attnbench.plan.plan import Job
from attnbench.problem.case import Case
from attnbench.problem.storage import shared_bytes
from attnbench.results.columns import Row
from attnbench.run.case_run import CaseRunner
from attnbench.run.compiling import Compiled, ParallelCompilation, compile_job
from attnbench.run.findings import Findings
from attnbench.run.observer import Observer
from attnbench.run.pool import Pool, free_host_bytes
from attnbench.run.process import Failure
from attnbench.run.reference_process import ReferenceFailure
from attnbench.run.rows import make_row
from attnbench.run.scheduling import in_turns
from attnbench.runtime.status import Status
from attnbench.runtime.worker.server import BackendServer

_CASES_IN_A_ROUND = 25  # bounds memory: the compiled code that workers hold, and how many it pays to start
_MOST_NAMED = 3
_COPIES_OF_A_CASE = 5  # the shared buffer, three of the reference's input sets, and the backend's


class Run:
    def __init__(self, pool: Pool, observer: Observer, on_row: Callable[[Job, Row], None]) -> None:
        self._pool, self._settings, self._observer, self._on_row = pool, pool.settings, observer, on_row
        self._compiled: dict[Job, Compiled] = {}
        self._to_retry: list[Job] = []
        self._alone = False
        self._cases = CaseRunner(pool, observer, self._compile, functools.partial(self._finish, may_retry=True))

    def start_workers(self, backends: list[Backend]) -> None:
        def start(backend: Backend) -> None:
            with contextlib.suppress(Failure):
                self._pool.start(backend)

        self._observer.activity("starting the workers")
        for turn in self._turns(filter(self._can_start, backends)):
            self._pool.in_parallel(start, turn)

    def run(self, jobs: list[Job]) -> None:
        self._alone = False
        jobs = list(filter(self._is_feasible, jobs))
        for turn in self._turns(job.backend for job in jobs):
            self._run_rounds([job for job in jobs if job.backend in turn])
        self._retry_alone()

    def _turns(self, backends: Iterable[Backend]) -> Iterator[Sequence[Backend]]:
        """Yields the backends in groups.

        They form one group, unless the host's memory is too small for their workers.
        """
        worker_bytes = self._settings.device.worker_bytes
        room = free_host_bytes() + self._pool.count() * worker_bytes
        for turn in (turns := in_turns(list(dict.fromkeys(backends)), room, worker_bytes)):
            if len(turns) > 1:
                self._observer.warn("host memory is low, so backends take turns; the run would be faster with more")
                self._pool.stop_workers()
            yield turn

    def _run_rounds(self, jobs: list[Job]) -> None:
        waiting = _by_case(jobs)
        while waiting:
            batch, waiting = waiting[:_CASES_IN_A_ROUND], waiting[_CASES_IN_A_ROUND:]
            postponed = set(self._compile_all([job for _, case_jobs in batch for job in case_jobs]))
            for case, case_jobs in batch:
                self._run_case(case, [job for job in case_jobs if job in self._compiled])
            waiting[:0] = _by_case([job for _, case_jobs in batch for job in case_jobs if job in postponed])
            if waiting:
                self._pool.ask_all_workers(BackendServer.drop_compiled)

    def _can_start(self, backend: Backend) -> bool:
        return backend.starts_on(self._settings.device.kind)

    def _is_feasible(self, job: Job) -> bool:
        device = self._settings.device
        if not self._can_start(job.backend):
            reason = f"it does not run on {device.kind}; its DEVICES are {', '.join(job.backend.devices)}"
            self._finish(job, Findings(), Failure(Status.UNSUPPORTED, f"{Limit.LIBRARY}: {reason}"))
        elif (needed := _COPIES_OF_A_CASE * shared_bytes(job.case)) > device.memory_bytes:
            sizes = f"needs over {needed / 2**30:.0f} GiB, and the device has {device.memory_bytes / 2**30:.0f}"
            self._finish(job, Findings(), Failure(Status.OOM, f"checking this case {sizes}; use a smaller shape"))
        else:
            return True
        return False

    def _compile_all(self, jobs: list[Job]) -> list[Job]:
        out_of_memory: list[Job] = []
        done: list[Job] = []

        def on_done(job: Job, outcome: Compiled | Failure) -> None:
            done.append(job)
            if isinstance(outcome, Compiled):
                self._compiled[job] = outcome
            elif outcome.status == Status.OOM:
                out_of_memory.append(job)
            else:
                self._finish(job, Findings(), outcome)

        def on_tick(at_work: list[str]) -> None:
            last = f", waiting for {', '.join(at_work)}" if 0 < len(at_work) <= _MOST_NAMED else ""
            self._observer.activity(f"importing and compiling: {len(done)} of {len(jobs)}{last}")

        with self._pool.profile.in_parallel():
            postponed = ParallelCompilation(self._pool, jobs).run(on_done, on_tick)
        if self._pool.reference.warning:
            self._observer.warn(self._pool.reference.warning)
        for job in out_of_memory:
            self._compile_now(job)
        return postponed

    def _compile_now(self, job: Job) -> bool:
        self._observer.activity(f"compiling {job.contender}")
        try:
            self._compiled[job] = self._compile(job)
        except Failure as failure:
            self._finish(job, Findings(), failure, may_retry=True)
            return False
        return True

    def _compile(self, job: Job) -> Compiled:
        if self._alone:
            self._pool.stop_workers(sparing=job.backend)
            with contextlib.suppress(Failure):
                self._pool.reference.ask(ReferenceServer.release_memory)
        return compile_job(self._pool, job)

    def _run_case(self, case: Case, jobs: list[Job]) -> None:
        if jobs:
            self._cases.run(case, {job: self._compiled.pop(job) for job in jobs}, save_memory=self._alone)

    def _retry_alone(self) -> None:
        jobs, self._to_retry, self._alone = self._to_retry, [], True
        if jobs:
            self._pool.stop_workers()
        for job in sorted(jobs, key=lambda job: job.backend.name):
            if self._compile_now(job):
                self._run_case(job.case, [job])

    def _finish(self, job: Job, findings: Findings, failure: Failure | None, may_retry: bool = False) -> None:
        self._compiled.pop(job, None)
        if failure and may_retry and not self._alone and _may_be_anothers_fault(failure):
            self._to_retry.append(job)
            return
        row = make_row(job, self._settings, self._pool.loaded.get(job.backend), findings, failure)
        if row["plugin_digest"] != job.backend.source.digest:
            self._observer.warn(
                f"{job.backend.name} was edited during the run; plugin_digest says which code each row ran"
            )
        self._on_row(job, row)


def _by_case(jobs: list[Job]) -> list[tuple[Case, list[Job]]]:
    return list(grouped(jobs, lambda job: job.case).items())


def _may_be_anothers_fault(failure: Failure) -> bool:
    """Returns whether the failure may be due to another backend's memory use, or to a crash of the reference."""
    return failure.status == Status.OOM or (failure.status == Status.CRASHED and isinstance(failure, ReferenceFailure))
