"""The verdict on one candidate kernel. It is a public name, so importing it needs only the standard library."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from attnbench.runtime.status import PASSED, Status

if TYPE_CHECKING:
    from attnbench.results.columns import Row


@dataclass(frozen=True)
class CandidateVerdict:
    """What `Bench.evaluate` found. Times are totals over the cases, each counted as often as the workload calls it."""

    status: Status  # a string such as "ok" or "wrong". It is that of the first case that did not pass, if any.
    cause: str | None = None  # of a wrong result, such as "mask ignored", if a known mistake explains it
    reason: str | None = None  # why the status is not "ok", in full
    failed_case: str | None = None
    time_ms: float | None = None
    baseline_ms: float | None = None  # of the fastest right rival in each case. None if a case has none.
    speedup: float | None = None  # `baseline_ms` over `time_ms`
    is_faster: bool = False  # than the baseline, by more than the measurement's noise
    rows: list[Row] = field(default_factory=list, repr=False)  # one for each case that ran, by the CSV's columns

    @property
    def passed(self) -> bool:
        return self.status in PASSED
