"""Putting backends through the suite, then through crossed cases, and shrinking what fails."""

import contextlib
import itertools
import random
import time
from collections.abc import Collection
from pathlib import Path

from attnbench.errors import InputError, unknown
from attnbench.grouping import grouped
from attnbench.operators.registry import build_case
from attnbench.plan.backends import is_glob, select_backends
from attnbench.plan.commits import record_commits
from attnbench.plan.plan import Contender, Job, default_backends
from attnbench.plan.provisioning import assign, provide
from attnbench.plan.request import Request
from attnbench.plan.variants import Variant
from attnbench.problem.case import Case
from attnbench.problem.definitions import Grid
from attnbench.results.columns import Row
from attnbench.results.wording import case_title
from attnbench.run.conformance.crossing import Crossing
from attnbench.run.conformance.invariance import compare_bits, probe_cases
from attnbench.run.conformance.shrink import shrunk
from attnbench.run.conformance.suite import narrowed_suites, suite, topic_name
from attnbench.run.conformance.table import Invariance, Outcomes, has_failed
from attnbench.run.observer import Observer
from attnbench.run.pool import Pool
from attnbench.run.rounds import Run
from attnbench.run.untimed import untimed_run
from attnbench.runtime.devices import find_device
from attnbench.runtime.status import Status

_CROSSED, _SEARCHED = "combinations", "search"
MOST_CROSSED = 180
_MOST_RETRIED = 30  # for the combinations that were only in cases that the backend refused
_DRAWN_AT_ONCE = 6  # their compilations overlap, and the time is looked at in between
_Entry = tuple[Contender, str]  # a backend, and one operator on which it is checked


def _entry_of(job: Job) -> _Entry:
    return job.contender, job.case.operator


class _FirstFailure(Exception):
    """Ends a run that is to stop at its first failure."""


class Examination:
    def __init__(
        self, request: Request, search_s: float = 0, topics: Collection[str] = (), fail_fast: bool = False
    ) -> None:
        """`topics` narrows the suite to those."""
        self._request, self._search_s, self.fail_fast = request, search_s, fail_fast
        self.device = find_device(request.device, request.gpu)
        operators = request.source.overrides.get("operator", ())
        asked = [build_case({"operator": name, "dtype": self.device.default_dtype}) for name in operators]
        self._backends = select_backends(request.backends) or default_backends(self.device, asked)
        self._named = select_backends(selector for selector in request.backends if not is_glob(selector))
        assign(self._backends, request.environment_options)
        self._has_files = any(request.source.overrides.get("inputs", ()))
        if self._has_files and search_s:
            raise InputError("--search draws shapes, and --inputs fixes them. Choose one.")
        self._overrides: dict[_Entry, Grid] = {
            (who, operator): overrides
            for who in (Contender(backend, Variant()) for backend in self._backends)
            for operator, overrides in narrowed_suites(who.backend, request.source.overrides).items()
        }
        self._topics: dict[Contender, dict[str, list[Case]]] = {}
        suites: dict[str, dict[str, list[Case]]] = {}
        for (who, operator), overrides in self._overrides.items():
            if (key := f"{operator} {overrides}") not in suites:
                suites[key] = suite(overrides, self.device, operator)
            self._topics.setdefault(who, {}).update(suites[key])
        for topic in set(topics) - set(self.topic_names):
            raise unknown("topic", topic, self.topic_names)
        # Combinations are made of the values that passed by themselves, so they need all other topics.
        self._is_whole = not self._has_files and (not topics or any(topic in topics for topic in self._crossed_topics))
        if topics and not self._is_whole:
            if search_s:
                raise InputError("--search draws on all topics. Drop --topic.")
            self._topics = {who: {t: own[t] for t in own if t in topics} for who, own in self._topics.items()}
        self._rows: dict[Job, Row] = {}
        self._is_shrinking = False
        self.smallest_failures: list[Row] = []
        self.invariance: Invariance = {}

    def run(self, logs: Path, observer: Observer, shrink: bool = True) -> None:
        def keep(job: Job, row: Row) -> None:
            self._rows[job] = row
            if has_failed(row) and not self._is_shrinking:
                observer.say(f"{row['backend']}: {row['status']} on {case_title(row)}: {row['reason']}")
                if self.fail_fast:
                    self.smallest_failures = [row]
                    raise _FirstFailure

        request = self._request
        record_commits(self._backends)
        self.device.vet(observer.warn)
        provide(self._backends, self.device, request.environment_options.install, observer.say)
        untimed = untimed_run(
            self.device, logs, keep, observer, total=len(self.jobs), timeout_s=request.timeout_s, seed=request.seed
        )
        with contextlib.suppress(_FirstFailure), untimed as (run, pool):
            if self.fail_fast:  # most faults show in the first case, so it does not wait for the others to compile
                run.run(self.jobs[:1])
            run.run([job for job in self.jobs if job not in self._rows])
            if self._is_whole:
                by_entry = grouped(self._with(Status.OK), _entry_of)
                passed = {who: [job.case for job in by_entry.get(who, ())] for who in self._overrides}
                crossings = {who: Crossing(cases, self._overrides[who]) for who, cases in passed.items() if cases}
                self._cross(run, crossings)
                self._probe(pool, passed, observer)
                self._search(run, crossings)
            self._is_shrinking = True
            if self._has_files or not shrink:
                jobs = self.failures[:1]
            else:
                jobs = shrunk([job for job in self.failures if job.backend not in pool.broken], run, self._rows)
            self.smallest_failures = [self._rows[job] for job in jobs]

    def _cross(self, run: Run, crossings: dict[_Entry, Crossing]) -> None:
        """Backends that take the same values get the same cases, and so share their references."""
        for attempt, most in enumerate((MOST_CROSSED, _MOST_RETRIED)):
            cases = {who: crossing.covering(random.Random(attempt), most) for who, crossing in crossings.items()}
            for job in self._add(run, _CROSSED, cases):
                if self._rows[job]["status"] != Status.UNSUPPORTED:
                    crossings[_entry_of(job)].has_run(job.case)

    def _probe(self, pool: Pool, passed: dict[_Entry, list[Case]], observer: Observer) -> None:
        on_gpu = self.device.kind != "cpu"
        for (who, operator), cases in passed.items():
            observer.activity(f"probing the batch invariance of {who}")
            jobs = (Job(case, who) for case in probe_cases(cases, self._overrides[who, operator], on_gpu))
            found = [one for job in jobs for one in compare_bits(pool, job)]
            self.invariance.setdefault(who.backend.name, []).extend(found)

    def _search(self, run: Run, crossings: dict[_Entry, Crossing]) -> None:
        deadline = time.monotonic() + self._search_s
        draws = {who: crossing.drawn(random.Random(self._request.seed)) for who, crossing in crossings.items()}
        while time.monotonic() < deadline:
            cases = {who: list(itertools.islice(drawn, _DRAWN_AT_ONCE)) for who, drawn in draws.items()}
            if not self._add(run, _SEARCHED, cases):
                return

    def _add(self, run: Run, topic: str, cases: dict[_Entry, list[Case]]) -> list[Job]:
        jobs = [Job(case, who) for (who, _), own in cases.items() for case in dict.fromkeys(own)]
        for (who, operator), own in cases.items():
            if own:
                title = topic_name(operator, topic)
                self._topics[who][title] = list(dict.fromkeys([*self._topics[who].get(title, []), *own]))
        run.run([job for job in jobs if job not in self._rows])
        return jobs

    def _with(self, *statuses: Status) -> list[Job]:
        return [job for job in self.jobs if job in self._rows and self._rows[job]["status"] in statuses]

    @property
    def suits_the_device(self) -> bool:
        return any(backend.runs_on(self.device.kind) for backend in self._backends)

    @property
    def topic_names(self) -> list[str]:
        names = [topic for topics in self._topics.values() for topic, cases in topics.items() if cases]
        return list(dict.fromkeys(names + self._crossed_topics))

    @property
    def _crossed_topics(self) -> list[str]:
        return [] if self._has_files else [topic_name(operator, _CROSSED) for _, operator in self._overrides]

    @property
    def jobs(self) -> list[Job]:
        """Those planned so far, without the steps of shrinking."""
        pairs = ((case, who) for who, topics in self._topics.items() for cases in topics.values() for case in cases)
        return list(dict.fromkeys(Job(*pair) for pair in pairs))

    @property
    def passed(self) -> int:
        return len(self._with(Status.OK))

    @property
    def failures(self) -> list[Job]:
        return [job for job in self.jobs if job in self._rows and has_failed(self._rows[job])]

    @property
    def named_without_a_pass(self) -> list[str]:
        """A glob or the default list takes in backends that cannot run here. One that was named is meant to run."""
        if self.fail_fast and self.failures:  # the others were not reached
            return []
        passing = {job.backend.name for job in self._with(Status.OK)}
        return [backend.name for backend in self._named if backend.name not in passing]

    @property
    def outcomes(self) -> Outcomes:
        return {
            who.backend.name: {
                topic: [self._rows.get(Job(case, who)) for case in cases] for topic, cases in topics.items()
            }
            for who, topics in self._topics.items()
        }
