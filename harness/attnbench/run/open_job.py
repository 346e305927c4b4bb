"""A job while its worker holds the kernel and its arrays. It is checked and then sampled in that state."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Concatenate

from attnbench.judge.server import ReferenceServer
from attnbench.plan.plan import Job
from attnbench.run.compiling import Compiled
from attnbench.run.findings import Findings
from attnbench.run.pool import Pool, spec_of
from attnbench.run.process import Arguments, Failure, Result
from attnbench.run.reference_process import ReferenceFailure
from attnbench.runtime.messages import CheckResult, Wanted
from attnbench.runtime.status import Status
from attnbench.runtime.worker.server import BackendServer


class OpenJob:
    def __init__(self, pool: Pool, job: Job, compiled: Compiled, findings: Findings) -> None:
        self.pool, self.job, self.findings, self._worker = pool, job, findings, compiled.worker
        self._remaining_s = pool.settings.timeout_s - compiled.setup_s
        self.layout = pool.code[self._worker].layout
        findings.digest = pool.code[self._worker].source.digest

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
        try:
            return self._worker.call(self._remaining_s, request, *args, **kwargs)
        finally:
            self._remaining_s -= self._worker.request_s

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
        self.findings.cause = result.cause
        if result.wrong:
            raise Failure(Status.WRONG, result.wrong)
        if failures:
            raise failures[0]
        return result

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Within the block it has the device to itself. A Failure leaves the block with its remedy or its log."""
        assert self.findings.reference
        self.pool.pause_workers()
        try:
            self.pool.reference.ask(ReferenceServer.write_inputs, self.layout)
            spec = spec_of(self.job, self.pool.settings)
            self.findings.plan_ms = self.ask(BackendServer.open, spec, self.findings.reference.buffer)
            yield
        except Failure as failure:
            self._close()
            raise failure if isinstance(failure, ReferenceFailure) else self._disqualified(failure) from None
        self._close()  # not on an interrupt, when a reply is still owed

    def _disqualified(self, failure: Failure) -> Failure:
        if self.is_baseline:
            self.findings.differences = None
            with contextlib.suppress(Failure):
                self.pool.reference.ask(ReferenceServer.drop_baseline)
        return self.pool.explained(failure, self.job.backend, self._worker)

    def _close(self) -> None:
        with contextlib.suppress(Failure):
            if self._worker.alive:
                self._worker.call(self.pool.harness_timeout_s, BackendServer.close)
