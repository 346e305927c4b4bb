"""The rows that may be ranked together: one case, measured in one way on one kind of device."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from attnbench.analysis.ranking import ranked
from attnbench.grouping import grouped
from attnbench.problem.conditions import Conditions
from attnbench.results.columns import Row
from attnbench.results.standing import is_timed, time_of
from attnbench.results.wording import clock_name


class Setup(NamedTuple):
    device: str | None
    timer: str | None
    conditions: Conditions

    def __str__(self) -> str:
        clock = self.timer and clock_name(self.timer)
        return ", ".join(filter(None, (self.device, clock, str(self.conditions))))


@dataclass(eq=False)
class Contest:
    setup: Setup
    timed: list[Row]  # fastest first
    failed: list[Row]

    @property
    def case(self) -> Row:
        return (self.timed or self.failed)[0]

    @cached_property
    def finalists(self) -> list[Row]:
        """Each backend's best variant. A backend that runs alone competes with its own variants."""
        best = [rows[0] for rows in grouped(self.timed, lambda row: row["backend"]).values()]
        return best if len(best) > 1 else self.timed

    @cached_property
    def winners(self) -> list[Row]:
        return [row for rank, row in ranked(self.finalists) if rank == 1]


def place_of(row: Row) -> tuple[str, str | None, Conditions]:
    """A failed row has no timer, so it belongs to every contest of its place."""
    return row["case_id"], row["device"], Conditions.of(row)


def contests_of(rows: list[Row]) -> list[Contest]:
    contests = []
    for (_, device, conditions), own in grouped(rows, place_of).items():
        timed = sorted(filter(is_timed, own), key=time_of)
        failed = [row for row in own if not is_timed(row)]
        for timer, comparable in (grouped(timed, lambda row: row["timer"]) or {None: []}).items():
            contests.append(Contest(Setup(device, timer, conditions), comparable, failed))
    return contests
