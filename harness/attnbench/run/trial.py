"""The second half of a round, for one job: check, time, check again. It has the device to itself."""

import contextlib
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Concatenate

from attnbench.plan.plan import Job
from attnbench.reference.input_sets import MAIN
from attnbench.reference.server import ReferenceServer
from attnbench.run.compiling import Compiled
from attnbench.run.findings import Findings
from attnbench.run.pool import Pool, ReferenceFailure, spec_of
from attnbench.run.process import Arguments, Failure, Result
from attnbench.runtime.devices.base import Device
from attnbench.runtime.messages import BadCall, DeviceTimes, Diagnosis, HostTimes, Verdict
from attnbench.runtime.status import Status
from attnbench.runtime.worker.server import BackendServer

_EDGES = "edges"
_CACHED = "a cached result, the same for different inputs"
_SLOWER_THAN_QUEUED = 1.015


def _met_a_slow_spell(on_device: DeviceTimes, on_host: HostTimes) -> bool:
    """Six samples can all lie in one, and so agree. Queued calls load the device more, so should be no quicker."""
    queued_ms = on_host.queued_ms
    return on_device.timer != "host" and queued_ms is not None and on_device.time_ms > _SLOWER_THAN_QUEUED * queued_ms


class Trial:
    def __init__(self, pool: Pool, job: Job, compiled: Compiled, findings: Findings) -> None:
        self._pool, self._settings, self._job, self._worker = pool, pool.settings, job, compiled.worker
        self._findings = findings
        self._remaining_s = self._settings.timeout_s - compiled.setup_s
        assert findings.reference
        self._case, self._layout = findings.reference, pool.code[self._worker].layout
        findings.digest = pool.code[self._worker].source.digest

    def run(self, timed: bool) -> None:
        """Fills in the findings. Raises Failure for any status but ok."""
        self._pool.pause_workers()
        try:
            self._pool.ask_reference(ReferenceServer.write_inputs, self._layout, MAIN)
            self._findings.plan_ms = self._ask(
                BackendServer.open, spec_of(self._job, self._settings), self._case.buffer
            )
            self._check_and_time(timed)
        except ReferenceFailure:
            raise
        except Failure as failure:
            if self._job.contender is self._settings.baseline:
                self._findings.differences = None
                with contextlib.suppress(Failure):
                    self._pool.ask_reference(ReferenceServer.drop_baseline)
            raise self._pool.explained(failure, self._job.backend, self._worker) from None
        finally:
            self._clean_up()

    def _check_and_time(self, timed: bool) -> None:
        self._require_right(self._call_on(MAIN, write_inputs=False))
        if self._job.contender is self._settings.baseline:
            self._pool.ask_reference(ReferenceServer.keep_as_baseline)
        self._findings.differences = self._pool.ask_reference(ReferenceServer.baseline_differences)
        if timed:
            self._time()
        else:
            self._require_right(again := self._call_on(MAIN), "its second call")
            self._findings.repeatable = again.same_as_before
        for input_set, phrase in self._case.later_sets.items():
            self._require_right(self._call_on(input_set), phrase, input_set)
        if self._case.has_hidden_slots and not timed:
            self._findings.ignores_hidden_nan = self._ignores_hidden_nan()

    def _require_right(self, verdict: Verdict, when: str = "", input_set: str = MAIN) -> None:
        if verdict.passes:
            return
        if not (tolerance := self._settings.tolerance):
            raise self._why_wrong(verdict, when, input_set)
        if objection := self._pool.ask_reference(ReferenceServer.why_not_lossy, tolerance):
            raise self._why_wrong(verdict, when, input_set, objection=objection)
        self._findings.is_approximate = True

    def _time(self) -> None:
        settings, findings = self._settings, self._findings
        on_device = self._time_device(settings.always_rests)
        may_repeat = not (settings.always_rests or settings.conditions.sustained)
        if may_repeat and findings.health.throttling:
            on_device, may_repeat = self._time_device(rests=True), False
        findings.shared_device = findings.health.process_count > self._pool.count()
        if isinstance(on_host := self._ask(BackendServer.time_host), BadCall):
            raise self._why_bad(on_host)
        if may_repeat and _met_a_slow_spell(on_device, on_host):
            on_device = self._time_device(rests=True)
        findings.times = on_device, on_host

    def _time_device(self, rests: bool) -> DeviceTimes:
        settings = self._settings
        if not settings.conditions.sustained:
            began = time.monotonic()
            settings.device.cool_down()
            self._pool.profile.record(Device.cool_down, time.monotonic() - began, {})
        with settings.device.watch() as self._findings.health:
            times = self._ask(BackendServer.time_device, settings.conditions, rests)
        if isinstance(times, BadCall):
            raise self._why_bad(times)
        return times

    def _ignores_hidden_nan(self) -> bool:
        """Only reported: most kernels multiply a hidden value by zero, and no contract forbids that."""
        self._pool.ask_reference(ReferenceServer.hide_nan, self._layout)
        try:
            self._ask(BackendServer.run)
        except Failure as failure:
            if failure.status == Status.WRONG:  # as when it clears the NaN in place, in slots that it does not own
                raise
            return False
        return self._pool.ask_reference(ReferenceServer.judge).passes

    def _call_on(self, input_set: str, write_inputs: bool = True, record: bool = True) -> Verdict:
        if write_inputs:
            self._pool.ask_reference(ReferenceServer.write_inputs, self._layout, input_set)
        called = self._ask(BackendServer.run)
        self._findings.notes, self._findings.peak_bytes = called.notes, called.peak_bytes
        verdict = self._pool.ask_reference(ReferenceServer.judge)
        if record:
            self._findings.verdicts.append(verdict)
        return verdict

    def _why_bad(self, call: BadCall) -> Failure:
        self._findings.verdicts.append(verdict := self._pool.ask_reference(ReferenceServer.judge))
        return self._why_wrong(verdict, f"timed call {call.number}", has_outputs=False)

    def _why_wrong(
        self, verdict: Verdict, when: str, input_set: str = MAIN, has_outputs: bool = True, objection: str = ""
    ) -> Failure:
        """`when` is empty for the first call. The `objection` says why a tolerance does not cover it."""
        size = f"row error {verdict.error:.2g}, limit {verdict.error_limit:.2g}"
        try:
            found = self._pool.ask_reference(ReferenceServer.diagnose)
            if objection:  # further calls would tell nothing, since a lossy kernel passes none
                found = replace(found, cause=objection)
            elif has_outputs and self._was_still_running():
                found = replace(found, cause="its work is still running when it returns; wait for its threads")
            else:
                found = replace(found, cause=self._cause(found.cause, input_set, was_right=bool(when)))
        except Failure:  # the verdict stands without an explanation
            found = Diagnosis(None, "the output differs from the reference")
        self._findings.cause = found.cause
        return Failure(
            Status.WRONG, f"{found.cause + ': ' if found.cause else ''}{found.place}; {size}{when and ', on '}{when}"
        )

    def _was_still_running(self) -> bool:
        self._ask(BackendServer.store_outputs_again)
        return self._pool.ask_reference(ReferenceServer.judge).passes

    def _cause(self, fitting: str | None, input_set: str, was_right: bool) -> str | None:
        """What further calls show of its behaviour comes before the mistake that fits one output."""
        if self._call_on(input_set, record=False).passes:
            if self._call_on(_EDGES if input_set == MAIN else MAIN, record=False).same_as_before:
                return _CACHED
            return self._kept_inputs(was_right) or "right on some calls and wrong on others"
        other = self._call_on(_EDGES if input_set == MAIN else MAIN, record=False)
        if other.same_as_before and not other.all_zero:
            return _CACHED
        if was_right and not other.passes:
            return "right only on its first calls"
        if not (fitting or other.passes):
            fitting = self._pool.ask_reference(ReferenceServer.diagnose).cause
        return fitting or (None if other.all_zero else self._kept_inputs(was_right))

    def _kept_inputs(self, was_right: bool) -> str | None:
        case = self._job.case
        # A kernel that was right once does depend on K, so only then does an unchanged result tell of K alone.
        alone = [["v"], *([["k"]] if was_right and case.kv_seq > 1 else [])]
        suspects = [["k", "v"], *([] if case.latent else alone)]  # a latent v is part of k, and cannot change alone
        kept = next((names for names in suspects if self._ignores(names)), None)
        return f"{'/'.join(kept).upper()} kept from an earlier call" if kept else None

    def _ignores(self, names: list[str]) -> bool:
        """Whether the result stays the same, bit for bit, when only these inputs change."""
        for others in ([], names):
            self._pool.ask_reference(ReferenceServer.mix_inputs, self._layout, _EDGES, others)
            self._ask(BackendServer.run)
            verdict = self._pool.ask_reference(ReferenceServer.judge)
        return verdict.same_as_before and not verdict.all_zero  # zeros come from no earlier K or V

    def _ask(
        self,
        request: Callable[Concatenate[BackendServer, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        try:
            return self._worker.call(self._remaining_s, request, *args, **kwargs)
        finally:
            self._remaining_s -= self._worker.request_s

    def _clean_up(self) -> None:
        if sys.exc_info()[0] in (None, Failure, ReferenceFailure):  # not on an interrupt, with a reply still owed
            with contextlib.suppress(Failure):
                if self._worker.alive:
                    self._worker.call(self._pool.harness_timeout_s, BackendServer.close)
            with contextlib.suppress(Failure):
                self._pool.ask_reference(ReferenceServer.end_job)
