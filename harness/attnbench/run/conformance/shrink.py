"""Making a failing case small."""

import contextlib
import re
import time
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.operators.grid import checked_case
from attnbench.operators.registry import operator_in
from attnbench.plan.plan import Job
from attnbench.problem.case import Case, essentials, operator_of
from attnbench.problem.conformance import Point, ShrinkStep, half
from attnbench.problem.properties import lengths_of
from attnbench.problem.requests import lengths, spelling_of
from attnbench.problem.storage import shared_bytes
from attnbench.problem.tensors import gradients_of
from attnbench.results.columns import Row
from attnbench.run.rounds import Run
from attnbench.runtime.status import Status

_SHRINKING_S = 60
_MOST_FAULTS = 4  # of one backend
_NEVER_DROPPED = ("operator", "requests")


def _requests(change: Callable[[tuple[int, ...]], tuple[int, ...]]) -> ShrinkStep:
    def step(values: Point) -> Point:
        spelling = values.get("requests")
        return values | {"requests": spelling_of(*map(change, lengths(spelling)))} if spelling else values

    return step


def _dense(values: Point) -> Point:
    own = {one.name for one in operator_in(values).properties}
    longest = {name: length for name, length in lengths_of(values.get("requests")).items() if name in own}
    return values | longest | {"requests": None}


def _without(name: str) -> ShrinkStep:
    return lambda values: {key: value for key, value in values.items() if key != name}


def _steps(case: Case) -> list[ShrinkStep]:
    operator = operator_of(case)
    optional = [one.name for one in operator.properties if not (one.always_in_id or one.name in _NEVER_DROPPED)]
    return [
        lambda values: values | {"phase": "fwd"},
        _dense,
        lambda values: values | {"batch": 1},
        half("batch"),
        _requests(lambda lens: lens[len(lens) // 2 :]),
        _requests(lambda lens: lens[1:] or lens),
        _requests(lambda lens: lens[:-1] or lens),
        *operator.conformance().shrink_steps([_without(name) for name in reversed(optional)]),
        _requests(lambda lens: tuple(-(-length // 2) for length in lens)),
        half("head_dim", least=16),
    ]


def shrink(case: Case) -> Generator[Case, bool, None]:
    """Yields smaller cases. Send whether each still fails; the last that did is the smallest."""
    for step in _steps(case) * 2:  # a later step may have freed an earlier one, such as halving once a layout is gone
        while True:
            try:
                smaller = checked_case(step(essentials(case)))
            except InputError:
                break
            if smaller == case or not (yield smaller):
                break
            case = smaller


def shrunk(failures: list[Job], run: Run, rows: dict[Job, Row]) -> list[Job]:
    """A small case for each backend's commonest faults. They shrink in step, so that compilations overlap."""
    smallest: list[Job] = []
    for own in grouped(failures, lambda job: (job.contender, job.case.operator)).values():
        alike = grouped(own, lambda job: _fault(job, rows)).items()
        ranked = sorted(alike, key=lambda group: (group[0].status != Status.WRONG, not group[0].cause, -len(group[1])))
        smallest += [min(jobs, key=lambda job: shared_bytes(job.case)) for _, jobs in ranked[:_MOST_FAULTS]]
    shrinkers = {n: shrink(job.case) for n, job in enumerate(smallest) if rows[job]["status"] != Status.TIMEOUT}
    answers: dict[int, Any] = dict.fromkeys(shrinkers)
    deadline = time.monotonic() + _SHRINKING_S
    while answers and time.monotonic() < deadline:
        trying = {}
        for n, still_fails in answers.items():
            with contextlib.suppress(StopIteration):
                trying[n] = Job(shrinkers[n].send(still_fails), smallest[n].contender)
        run.run([job for job in dict.fromkeys(trying.values()) if job not in rows])
        answers = {n: _is_the_same(_fault(job, rows), _fault(smallest[n], rows)) for n, job in trying.items()}
        smallest = [trying[n] if answers.get(n) else job for n, job in enumerate(smallest)]
    distinct = grouped(smallest, lambda job: (job.contender, job.case.operator, _fault(job, rows)))
    return [first for first, *_ in distinct.values()]


class _Fault(NamedTuple):
    """What tells one fault from another. The sizes in a cause are left out, since they change as its case shrinks."""

    status: Status
    cause: str
    symptom: tuple[bool, bool] | None  # without a cause: whether only gradients are wrong, and whether one is NaN


def _fault(job: Job, rows: dict[Job, Row]) -> _Fault:
    row = rows[job]
    cause = re.sub(r"[0-9][0-9.]*", "", row["cause"] or "")
    place = None if cause else re.match(r"(\w+) is (NaN|zero|wrong) in", row["reason"] or "")
    gradients = [tensor.name for tensor in gradients_of(job.case)]
    return _Fault(row["status"], cause, place and (place[1] in gradients, place[2] == "NaN"))


def _is_the_same(fault: _Fault, before: _Fault) -> bool:
    """A smaller case may reveal the cause."""
    return fault == before or (fault.status == before.status and bool(fault.cause) and not before.cause)
