"""A job while its worker holds the kernel and its arrays. It is checked and then sampled in that state."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Concatenate

from attnbench.judge.server import ReferenceServer
from attnbench.plan.plan import Job
from attnbench.run.compiling import Compiled
from attnbench.run.findings import Findings
from attnbench.run.loaded_code import record_loaded
from attnbench.run.pool import Pool, Worker, spec_of
from attnbench.run.process import Arguments, Failure, Result
from attnbench.run.reference_process import ReferenceFailure
from attnbench.runtime.messages import CheckResult, Wanted
from attnbench.runtime.status import Status
from attnbench.runtime.worker.server import BackendServer


class OpenJob:
    def __init__(self, pool: Pool, job: Job, findings: Findings) -> None:
        self.pool, self.job, self.findings = pool, job, findings
        self.worker: Worker | None = None
        self.failure: Failure | None = None
        self._is_open = False

    def open(self, compiled: Compiled) -> None:
        assert self.findings.reference
        self.worker, self._remaining_s = compiled.worker, self.pool.settings.timeout_s - compiled.setup_s
        code = self.pool.code[self.worker]
        self.layout, self.findings.digest, self._is_open = code.layout, code.source.digest, True
        self.pool.pause_workers()
        self.pool.reference.ask(ReferenceServer.write_inputs, self.layout)
        spec = spec_of(self.job, self.pool.settings)
        self.findings.plan_ms = self.ask(BackendServer.open, spec, self.findings.reference.buffer)
        if self.pool.settings.timed:
            record_loaded(self.pool.settings.log_folder, self.job.backend.name, self.ask(BackendServer.newly_loaded))

    @property
    def is_baseline(self) -> bool:
        return self.job.contender is self.pool.settings.baseline

    def ask(
        self,
        request: Callable[Concatenate[BackendServer, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """All of a job's requests share its timeout."""
        assert self.worker
        try:
            return self.worker.call(self._remaining_s, request, *args, **kwargs)
        finally:
            self._remaining_s -= self.worker.request_s

    def judged(self, request: Callable[..., CheckResult], *args: object) -> CheckResult:
        """Has the reference judge the kernel, and makes the calls that it asks for. Raises Failure unless it passes."""
        failures: list[Failure] = []

        def answer(wanted: Wanted) -> bool:
            try:
                if wanted.what == "call":
                    called = self.ask(BackendServer.run)
                    self.findings.notes, self.findings.peak_bytes = called.notes, called.peak_bytes
                else:
                    self.ask(BackendServer.store_outputs_again)
            except Failure as failure:
                # It may refuse hidden NaN, but not clear them in slots that it does not own.
                if not wanted.has_nan or failure.status == Status.WRONG:
                    failures.append(failure)
                return False
            return True

        result = self.pool.reference.converse(answer, request, self.layout, *args)
        self.findings.verdicts += result.verdicts
        self.findings.cause, self.findings.failing_call = result.cause, result.failing_call
        if result.wrong:
            raise Failure(Status.WRONG, result.wrong)
        if failures:
            raise failures[0]
        return result

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """A Failure within the block ends the job. That of the reference is raised too, since it concerns all jobs."""
        try:
            yield
        except ReferenceFailure as failure:
            self.end(failure)
            raise
        except Failure as failure:
            self.end(self.pool.explained(failure, self.job.backend, self.worker) if self.worker else failure)
            if self.is_baseline:
                with contextlib.suppress(Failure):
                    self.pool.reference.ask(ReferenceServer.drop_baseline)

    def end(self, failure: Failure) -> None:
        self.failure = failure
        self.close()

    def pause(self) -> None:
        """Suspends the worker until its next request, so that its leftover threads cannot slow another job."""
        if self.worker:
            self.worker.pause()

    def close(self) -> None:
        if self._is_open and self.worker and self.worker.alive:
            with contextlib.suppress(Failure):
                self.worker.call(self.pool.harness_timeout_s, BackendServer.close)
            self.pause()
        self._is_open = False
