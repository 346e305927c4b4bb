"""The rows that may be ranked together: one case of one scenario, measured in one way on one kind of device.

The page ranks again whenever its controls change, by the same rules, in `report/templates/ranking.js`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from attnbench.analysis.investigation.kernels import same_kernel_as, time_around_kernel
from attnbench.analysis.ranking import RUN_TO_RUN_NOISE, ranked
from attnbench.grouping import grouped
from attnbench.problem.conditions import Conditions
from attnbench.results.columns import Row
from attnbench.results.standing import is_exact, is_timed, time_of
from attnbench.results.wording import clock_name

SAME_KERNEL_SPREAD = 1.03  # two timings of one kernel can differ by this much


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
    timed: list[Row]  # the exact ones, fastest first
    lossy: list[Row]  # timed too, and never ranked
    failed: list[Row]

    @property
    def case(self) -> Row:
        return (self.timed or self.lossy or self.failed)[0]

    @cached_property
    def teams(self) -> list[list[Row]]:
        """Each backend's best variant, fastest first. Backends that did the same work form one team.

        A backend that runs alone competes with its own variants.
        """
        best = [rows[0] for rows in grouped(self.timed, lambda row: row["backend"]).values()]
        if len(best) == 1:
            return [[row] for row in self.timed]
        teams: list[list[Row]] = []
        for row in best:
            if team := next((team for team in teams if _does_the_same_work(team[0], row)), None):
                team.append(row)
            else:
                teams.append([row])
        return teams

    @cached_property
    def winning_teams(self) -> list[list[Row]]:
        return self.teams[: sum(rank == 1 for rank, _ in ranked([team[0] for team in self.teams]))]

    @property
    def winners(self) -> list[Row]:
        return [row for team in self.winning_teams for row in team]

    @property
    def lead(self) -> float | None:
        """The runner-up's time over the best time. The runner-up is the fastest contender that is not a winner."""
        rest = self.teams[len(self.winning_teams) :]
        return time_of(rest[0][0]) / time_of(self.timed[0]) if rest else None


def _does_the_same_work(faster: Row, slower: Row) -> bool:
    """Whether both ran the same kernel, and only noise makes one slower. Extra work around the kernel is not noise."""
    return (
        time_of(slower) <= SAME_KERNEL_SPREAD * time_of(faster)
        and same_kernel_as(slower, [faster]) is not None
        and time_around_kernel(slower) - time_around_kernel(faster) <= RUN_TO_RUN_NOISE * time_of(faster)
    )


def place_of(row: Row) -> tuple[str | None, str, str | None, Conditions]:
    """A failed row has no timer, so it belongs to every contest of its place."""
    return row["scenario"], row["case_id"], row["device"], Conditions.of(row)


def contests_of(rows: list[Row]) -> list[Contest]:
    contests = []
    for (*_, device, conditions), own in grouped(rows, place_of).items():
        timed = sorted(filter(is_timed, own), key=time_of)
        failed = [row for row in own if not is_timed(row)]
        for timer, alike in (grouped(timed, lambda row: row["timer"]) or {None: []}).items():
            lossy = [row for row in alike if not is_exact(row)]
            contests.append(Contest(Setup(device, timer, conditions), list(filter(is_exact, alike)), lossy, failed))
    return contests
