"""The second half of a round, for one job: check, time, check again. It has the device to itself."""

import contextlib
import sys
import time
from typing import Any

from attnbench.plan.plan import Job
from attnbench.run.compiling import Warm
from attnbench.run.pool import ReferenceFailure, Workers, request_for
from attnbench.run.process import Failure
from attnbench.run.rows import Findings


class Trial:
    def __init__(self, workers: Workers, job: Job, warm: Warm, findings: Findings) -> None:
        self._workers, self._settings, self._job, self._lane = workers, workers.settings, job, warm.lane
        self._findings = findings
        self._remaining_s = self._settings.timeout_s - warm.setup_s
        self._layout = workers.loaded[job.backend].layout

    def run(self, area: dict[str, Any], timed: bool) -> None:
        """Fills in the findings. Raises Failure for any status but ok."""
        self._workers.pause_lanes()
        try:
            self._workers.ask_reference("offer", layout=self._layout, input_set="random")
            self._ask("open", job=request_for(self._job), area=area)
            self._check_and_time(timed)
        except ReferenceFailure:
            raise
        except Failure as failure:
            raise self._workers.explained(failure, self._job.backend, self._lane) from None
        finally:
            self._tidy()

    def _check_and_time(self, timed: bool) -> None:
        verdict = self._call_on("random", offer=False)
        if not _passes(verdict):
            raise self._why_wrong(verdict, first_set=True)
        if self._job.contender is self._settings.baseline:
            self._workers.ask_reference("keep_as_baseline")
        self._findings.differences = self._workers.ask_reference("baseline_differences")
        if timed:
            self._time()
        else:
            self._findings.repeatable = self._call_on("random")["same_as_before"]
        verdict = self._call_on("edges")
        if not _passes(verdict):
            raise self._why_wrong(verdict, first_set=False)
        if self._findings.worst["error"] > self._findings.worst["error_limit"]:
            raise Failure("wrong", "right on some calls and wrong on others, with the same inputs")

    def _time(self) -> None:
        settings, findings = self._settings, self._findings
        if settings.load == "rested":
            began = time.monotonic()
            settings.device.cool_down()
            self._workers.profile.record("device.cool_down", time.monotonic() - began, {})
        with settings.device.watch() as findings.health:
            times = self._ask("time_device", cold=settings.cache == "cold", sustained=settings.load == "sustained")
        findings.shared_device = findings.health.process_count > self._workers.count()
        findings.times = times | self._ask("time_host")

    def _call_on(self, input_set: str, offer: bool = True, record: bool = True) -> dict[str, Any]:
        if offer:
            self._workers.ask_reference("offer", layout=self._layout, input_set=input_set)
        called = self._ask("run")
        self._findings.notes, self._findings.peak_bytes = called["notes"], called["peak_bytes"]
        verdict = self._workers.ask_reference("judge")
        if record:
            self._findings.record(verdict)
        if changed := verdict["changed_inputs"]:
            raise Failure("wrong", f"it changes its inputs ({', '.join(changed)}); work on a copy")
        return verdict

    def _why_wrong(self, verdict: dict[str, Any], first_set: bool) -> Failure:
        size = f"row error {verdict['error']:.2g}, limit {verdict['error_limit']:.2g}"
        try:
            cause, place = self._investigate(verdict, first_set)
        except Failure:  # the verdict stands without an explanation
            cause, place = None, "the output differs from the reference"
        inputs = "" if first_set else ", on inputs that stress the mask's edges"
        return Failure("wrong", f"{cause + ': ' if cause else ''}{place}; {size}{inputs}")

    def _investigate(self, verdict: dict[str, Any], first_set: bool) -> tuple[str | None, str]:
        found = self._workers.ask_reference("diagnose")
        cause, place = found["cause"], found["place"]
        self._ask("hand_over_again")
        if _passes(self._workers.ask_reference("judge")):
            return "its work is still running when it returns; wait for its threads", place
        other = self._call_on("edges" if first_set else "random", record=False)
        if (other if first_set else verdict)["same_as_before"] and not other["all_zero"]:
            return "a cached result, the same for different inputs", place
        if not first_set and not _passes(other):
            return "right only on its first calls", place
        if first_set and not cause and not _passes(other):
            cause = self._workers.ask_reference("diagnose")["cause"]
        return cause, place

    def _ask(self, method: str, **arguments: Any) -> dict[str, Any]:
        try:
            return self._lane.call(method, self._remaining_s, **arguments)
        finally:
            self._remaining_s -= self._lane.request_s

    def _tidy(self) -> None:
        if sys.exc_info()[0] in (None, Failure, ReferenceFailure):  # not on an interrupt, with a reply still owed
            with contextlib.suppress(Failure):
                if self._lane.alive:
                    self._lane.call("close", self._workers.patience_s)
            with contextlib.suppress(Failure):
                self._workers.ask_reference("end_job")


def _passes(verdict: dict[str, Any]) -> bool:
    return verdict["error"] <= verdict["error_limit"]
