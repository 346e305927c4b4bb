"""The compiled jobs of one case: check each of them, then sample those that pass, in groups that fit in memory."""

import collections
import contextlib
from collections.abc import Callable

from attnbench.errors import Limit
from attnbench.judge.server import ReferenceServer
from attnbench.plan.plan import Job
from attnbench.problem.case import Case
from attnbench.problem.storage import bytes_to_judge
from attnbench.run.checking import check
from attnbench.run.compiling import Compiled
from attnbench.run.findings import Findings
from attnbench.run.observer import Observer
from attnbench.run.open_job import OpenJob
from attnbench.run.pool import Pool, Worker
from attnbench.run.process import Failure
from attnbench.run.reference_process import ReferenceFailure
from attnbench.run.sampling import Sampler
from attnbench.runtime.messages import CaseInfo
from attnbench.runtime.status import Status

_TRIES_WHILE_EDITED = 3


class CaseRunner:
    def __init__(
        self,
        pool: Pool,
        observer: Observer,
        compile_job: Callable[[Job], Compiled],
        finish: Callable[[Job, Findings, Failure | None], None],
    ) -> None:
        """`compile_job` is for a job whose worker has died since it compiled."""
        self._pool, self._settings, self._observer = pool, pool.settings, observer
        self._compile, self._finish, self._sampler = compile_job, finish, Sampler(pool)

    def run(self, case: Case, compiled: dict[Job, Compiled], save_memory: bool) -> None:
        self._compiled, self._tries = dict(compiled), collections.Counter[Job]()
        waiting, reference = list(compiled), None
        while waiting:
            try:
                reference = reference or self._open_reference(case, waiting[0], save_memory)
            except Failure as failure:
                for job in waiting:
                    self._finish(job, Findings(), failure)
                return
            failures_before = self._pool.reference.failures
            waiting = self._run_group(waiting, reference)
            if self._pool.reference.failures != failures_before:  # it has dropped the case
                reference = None
        with contextlib.suppress(Failure):
            self._pool.reference.ask(ReferenceServer.close)

    def _open_reference(self, case: Case, first: Job, save_memory: bool) -> CaseInfo:
        self._observer.activity("computing the reference")
        reference, baseline = self._pool.open_case(case, save_memory), self._settings.baseline
        if baseline and first.contender is not baseline and baseline.backend.starts_on(self._settings.device.kind):
            # Its row exists already, but the others are compared with its outputs.
            self._checked(Job(case, baseline), reference, is_timed=False).close()
        return reference

    def _run_group(self, waiting: list[Job], reference: CaseInfo) -> list[Job]:
        """Returns the jobs that are left. A worker holds one job at a time, since `prepare` may set its globals."""
        group: list[OpenJob] = []
        held: dict[Worker | None, OpenJob] = {}
        done: set[Job] = set()
        try:
            for job in waiting:
                if self._worker_for(job) in held:
                    continue
                emulated = job.backend.emulates(self._settings.device.kind)
                one = self._checked(job, reference, is_timed=self._settings.timed and not emulated)
                if isinstance(one.failure, ReferenceFailure):
                    group.append(one)
                    raise one.failure
                if held and one.failure and one.failure.status == Status.OOM:  # the others' memory may be to blame
                    break
                group.append(one)
                if not self._settings.timed:
                    break
                if emulated and not one.failure:
                    reason = "it passed the check in an emulator, so it is not timed"
                    one.end(Failure(Status.UNSUPPORTED, f"{Limit.LIBRARY}: {reason}"))
                if not one.failure:
                    held[one.worker] = one
                elif not (one.is_baseline or self._pool.workers_in_doubt(job.backend)):
                    done |= self._finish_group([group.pop()])  # now, so that a run that is stopped keeps this row
                if not self._settings.device.has_room(bytes_to_judge(job.case)):
                    break
            if held:
                self._observer.activity(f"timing {len(held)} in turns" if len(held) > 1 else "timing")
                self._sampler.sample(list(held.values()))
        except ReferenceFailure as failure:
            for one in held.values():
                one.end(one.failure or failure)
        done |= self._finish_group(group)
        return [job for job in waiting if job not in done]

    def _worker_for(self, job: Job) -> Worker | None:
        """Returns a live worker for the job, or None if a new one must be started."""
        worker = self._compiled[job].worker
        return worker if worker.alive else next(iter(self._pool.workers(job.backend)), None)

    def _checked(self, job: Job, reference: CaseInfo, is_timed: bool) -> OpenJob:
        self._observer.activity(f"checking {job.contender}")
        compiled = self._compiled.get(job)
        one = OpenJob(self._pool, job, Findings(reference=reference, setup_s=compiled.setup_s if compiled else None))
        with contextlib.suppress(ReferenceFailure), one.guarded():
            one.open(compiled if compiled and compiled.worker.alive else self._compile(job))
            check(one, is_timed)
        one.pause()
        return one

    def _finish_group(self, group: list[OpenJob]) -> set[Job]:
        """A job whose files were edited while it ran is left to run again."""
        self._pool.in_parallel(OpenJob.close, group)
        edited = {one.job.backend for one in group if self._pool.workers_in_doubt(one.job.backend)}
        for worker in [worker for backend in edited for worker in self._pool.workers_in_doubt(backend)]:
            worker.stop()
        has_lost_baseline = any(one.is_baseline and one.failure for one in group)
        done = set()
        for one in group:
            self._tries[one.job] += 1
            if one.job.backend in edited and self._tries[one.job] < _TRIES_WHILE_EDITED:
                continue
            if one.job.backend in edited:
                one.failure = Failure(
                    Status.ERROR, "its files keep changing, so it is unknown what ran; build elsewhere"
                )
            if has_lost_baseline:
                one.findings.differences = None
            done.add(one.job)
            self._finish(one.job, one.findings, one.failure)
        return done
