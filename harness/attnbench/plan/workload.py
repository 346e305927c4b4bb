"""A workload: the cases of a run, each with its number of calls. Every source of cases returns one."""

from collections.abc import Iterable
from dataclasses import dataclass

from attnbench.operators.grid import expand
from attnbench.problem.case import Case
from attnbench.problem.definitions import Grid


@dataclass(frozen=True)
class CountedCase:
    case: Case
    calls: int = 1  # how often the user's program makes this call. It is no part of the case's id.


@dataclass(frozen=True)
class Workload:
    name: str  # of the scenario, shape list, model or input file
    entries: tuple[CountedCase, ...]  # each case once
    remarks: tuple[str, ...] = ()  # what was read, assumed or left out, which the user sees before the run

    @classmethod
    def of_grids(cls, name: str, grids: list[Grid], default_dtype: str, remarks: Iterable[str] = ()) -> "Workload":
        """The distinct cases of these grids, with one call each."""
        return cls(name, tuple(map(CountedCase, expand(grids, default_dtype))), tuple(remarks))

    @property
    def cases(self) -> list[Case]:
        return [entry.case for entry in self.entries]
