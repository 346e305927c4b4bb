"""A workload: the cases of a run, each with its number of calls. Every source of cases returns one."""

import collections
from collections.abc import Iterable
from dataclasses import dataclass, replace

from attnbench.errors import InputError
from attnbench.grouping import grouped
from attnbench.integrations.known_backends import called_shares, program_backend_of
from attnbench.operators.grid import MOST_CASES, expand
from attnbench.problem.case import Case
from attnbench.problem.definitions import Grid
from attnbench.results.columns import Row, as_row


@dataclass(frozen=True)
class CountedCase:
    """A case and its use in the user's program. The fields are result columns, and no part of the case's id."""

    case: Case
    calls: int = 1
    distinct_shapes: int | None = None
    called_from: str | None = None
    program_backend: str | None = None
    program_ms: float | None = None
    program_s: float | None = None
    startup_s: float | None = None
    left_out_s: float | None = None

    @property
    def columns(self) -> Row:
        return as_row({name: value for name, value in vars(self).items() if name != "case"})


@dataclass(frozen=True)
class Workload:
    name: str  # of the scenario, shape list, model or input file
    entries: tuple[CountedCase, ...]  # each case once
    remarks: tuple[str, ...] = ()  # what was read, assumed or left out, which the user sees before the run

    @classmethod
    def of_grids(cls, name: str, grids: list[Grid], default_dtype: str) -> "Workload":
        """The distinct cases of these grids, with one call each."""
        return cls(name, tuple(map(CountedCase, expand(grids, default_dtype))))

    @classmethod
    def added_up(cls, name: str, entries: Iterable[CountedCase], remarks: Iterable[str] = ()) -> "Workload":
        """Entries of the same case become one, with the sum of their calls."""
        by_case = grouped(entries, lambda entry: entry.case.id)
        if len(by_case) > MOST_CASES:
            raise InputError(
                f"that makes {len(by_case):,} cases, and the limit is {MOST_CASES:,}. Split it into several runs."
            )
        return cls(name, tuple(map(_sum_of, by_case.values())), tuple(remarks))

    @property
    def cases(self) -> list[Case]:
        return [entry.case for entry in self.entries]

    @property
    def called_backends(self) -> list[str]:
        """The labels of the backends that the program called, such as "torch-sdpa [mask_tensor=true]"."""
        return sorted({label for entry in self.entries for label in called_shares(entry.program_backend)})


def _sum_of(entries: list[CountedCase]) -> CountedCase:
    """The entry that takes the most time, or else has the most calls, names the place."""
    if len(entries) == 1:
        return entries[0]
    timed = [(entry.calls, entry.program_ms) for entry in entries if entry.program_ms is not None]
    by_backend: dict[str, float] = collections.defaultdict(float)
    for entry in entries:
        for label, share in called_shares(entry.program_backend).items():
            by_backend[label] += share * entry.calls
    return replace(
        max(entries, key=lambda entry: (entry.calls * (entry.program_ms or 0), entry.calls)),
        program_backend=program_backend_of(by_backend),
        calls=sum(entry.calls for entry in entries),
        distinct_shapes=max(entry.distinct_shapes or 0 for entry in entries) or None,
        program_ms=sum(calls * ms for calls, ms in timed) / sum(calls for calls, _ in timed) if timed else None,
    )
